"""The shape of a detector's window, and its training images."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mien.results import Box


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """Grey pixels and, if they show the object, points whose bounding box is the object's."""

    pixels: np.ndarray
    outline: np.ndarray | None = None

    @classmethod
    def from_box(cls, pixels: np.ndarray, box: Box) -> AnnotatedImage:
        """The outline is the midpoints of the box's sides, since rotating those hardly changes their bounds."""
        midpoints = np.array([[0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]])
        return cls(pixels, midpoints * (box.w, box.h) + (box.x, box.y))

    @property
    def box(self) -> Box:
        assert self.outline is not None
        return Box(*self.outline.min(axis=0).tolist(), *np.ptp(self.outline, axis=0).tolist())


@dataclass(frozen=True)
class ScanWindow:
    """Its size in pixels, the border that is context, and the ratio of one scanned size to the next."""

    width: int = 24
    height: int = 24
    margin: int = 2
    scale_step: float = 2 ** (1 / 4)

    @classmethod
    def from_objects(cls, objects: Sequence[AnnotatedImage]) -> ScanWindow:
        """Return a window of the default area, with the median aspect ratio of `objects`."""
        stretch = float(
            np.sqrt(np.median([annotated.box.w / annotated.box.h for annotated in objects])).clip(
                0.3, 1 / 0.3
            )
        )
        side, border = cls.width - 2 * cls.margin, 2 * cls.margin
        return cls(round(side * stretch) + border, round(side / stretch) + border)

    def locate_outline(self, outline: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the centre and zoom at which the window, without its margin, has the centre and area of `outline`."""
        low, high = outline.min(axis=0), outline.max(axis=0)
        area = (self.width - 2 * self.margin) * (self.height - 2 * self.margin)
        return (low + high) / 2, float(np.sqrt((high - low).prod() / area))
