"""The mode that a camera delivers, which may differ from the requested one."""

from collections.abc import Callable
from dataclasses import dataclass

from mien_device.sources.source import Capture, Frames

DEFAULT_SIZE = (640, 480)


@dataclass(frozen=True, slots=True)
class Mode:
    size: tuple[int, int]
    fps: float
    field_of_view: tuple[float, float] = (1.0, 1.0)  # as fractions of the sensor's width and height
    is_fps_measured: bool = False

    def __str__(self) -> str:
        axes = zip(self.field_of_view, ("width", "height"), strict=True)
        crops = " and ".join(f"{fraction:.0%} of its {axis}" for fraction, axis in axes if fraction < 0.97)
        rate = f"{self.fps:.3g} fps" + " (measured)" * self.is_fps_measured
        return f"{self.size[0]}x{self.size[1]} at {rate}" + f", cropped to {crops}" * bool(crops)


ModeCallback = Callable[[Mode], None]
Driver = Callable[
    [Capture, ModeCallback], Frames
]  # it passes the mode to the callback before its first frame
