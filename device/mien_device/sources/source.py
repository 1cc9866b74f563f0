"""The interface of every frame source."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mien.frame import Frame

__all__ = ["POLL_INTERVAL_S", "Capture", "Frame", "Frames", "FramesOrStalls", "Source", "SourceStatus"]

POLL_INTERVAL_S = 1.0

Frames = Generator[Frame, None, None]
FramesOrStalls = Generator[Frame | None, None, None]  # None: POLL_INTERVAL_S passed without a frame


@dataclass(slots=True)
class SourceStatus:
    error: str | None = None  # why a live source is disconnected


@dataclass(frozen=True, slots=True)
class Source:
    """Nothing is opened until `frames()` is iterated. It yields None while it waits, so signals are handled."""

    name: str
    kind: Literal["image", "video", "live"]
    frames: Callable[[], FramesOrStalls]
    location: Path | str | None = None  # the path or URL of an image or a video
    status: SourceStatus = field(default_factory=SourceStatus, compare=False)


@dataclass(frozen=True, slots=True)
class Capture:
    """Capture options. `fps` is the frame rate of a camera, or of a raw stream, which has no timestamps."""

    size: tuple[int, int] | None = None  # by default 480 px high, in the aspect ratio of the sensor
    fps: float | None = None
    rotate_deg: int = 0
    flip: Literal["horizontal", "vertical"] | None = None
    retry_at_start: bool = False  # wait for a live source that is unavailable, instead of raising its error

    @property
    def camera_fps(self) -> float:
        return self.fps or 30.0
