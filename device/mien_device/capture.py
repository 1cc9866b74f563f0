"""The Python interface to the sources of `mien run`."""

from collections.abc import Generator
from contextlib import closing
from typing import Literal

import numpy as np

from mien.errors import InputError
from mien_device.sources.find import find_video_source
from mien_device.sources.source import Capture


def read_source(
    source: str = "camera",
    *,
    grey: bool = True,
    size: tuple[int, int] | None = None,
    fps: float | None = None,
    rotate_deg: int = 0,
    flip: Literal["horizontal", "vertical"] | None = None,
) -> Generator[tuple[np.ndarray, float] | None, None, None]:
    """Yield `(pixels, time_s)` from `camera`, `camera:N`, a URL or a video file, as `mien run` reads it.

    None stands for a second without a frame. A live source reconnects by itself, and drops frames only while
    the caller lags. `pixels` is the model's input in `mien run`, or BGR if `grey` is False. Closing the
    generator releases the source.
    """
    if rotate_deg not in (0, 90, 180, 270):
        raise InputError(f"rotate_deg is {rotate_deg!r}, expected 0, 90, 180 or 270")
    if flip not in (None, "horizontal", "vertical"):
        raise InputError(f"flip is {flip!r}, expected 'horizontal', 'vertical' or None")
    if fps is not None and not 0.2 <= fps <= 1000:
        raise InputError(f"fps is {fps!r}, expected 0.2 to 1000")
    with closing(find_video_source(str(source), Capture(size, fps, rotate_deg, flip)).frames()) as frames:
        for frame in frames:
            yield (frame.pixels if grey else frame.to_bgr(), frame.time_s) if frame else None
