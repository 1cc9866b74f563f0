"""Change detection between the frames of a camera."""

import math

from mien._kernels import ffi, lib
from mien.detection.scan import compute_sampling
from mien.image import Image
from mien.results import Box

CELLS_PER_OBJECT = 3.5  # in each direction; the smallest object then covers two whole cells


class ChangeDetector:
    """Compares thumbnails of frames of one size, fine enough to detect an object `min_size` pixels wide."""

    def __init__(self, width: int, height: int, min_size: float) -> None:
        self._cell_px = cell_px = max(min_size / CELLS_PER_OBJECT, width / (lib.MIEN_TILE_PITCH - 1))
        self._size = columns, rows = math.ceil(width / cell_px), math.ceil(height / cell_px)
        self._sampling = *compute_sampling(0, 0, cell_px), columns, rows, columns
        self._reference, self._current = (ffi.new("uint8_t[]", columns * rows) for _ in range(2))
        self._bounds = ffi.new("mien_bounds *")
        self.has_reference = False

    def reset_reference(self) -> None:
        """Report all of the next frame as changed."""
        self.has_reference = False

    def find_changed_region(self, image: Image, face_boxes: list[Box]) -> Box | None:
        """Return the bounds of what has changed since it was last reported, outside the heads of `face_boxes`."""
        if not self.has_reference:
            lib.mien_downsample_image(image.c, *self._sampling, self._reference)
            self.has_reference = True
            return Box(0, 0, image.width, image.height)
        lib.mien_downsample_image(image.c, *self._sampling, self._current)
        cell_px, bounds = self._cell_px, self._bounds
        heads = [
            [
                int(edge // cell_px)
                for edge in (x - 0.15 * w, y - 0.4 * h, x + 1.15 * w + cell_px, y + 1.1 * h + cell_px)
            ]
            for x, y, w, h in face_boxes
        ]
        if not lib.mien_find_change(self._reference, self._current, *self._size, heads, len(heads), bounds):
            return None
        return Box(
            bounds.left * cell_px,
            bounds.top * cell_px,
            (bounds.right - bounds.left) * cell_px,
            (bounds.bottom - bounds.top) * cell_px,
        )
