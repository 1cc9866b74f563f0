"""One decoded frame: the image that the model reads, and its colour on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mien._kernels import ffi, lib


@dataclass(slots=True, eq=False)
class Frame:
    """`pixels` is the model's input. It does not depend on whether `to_bgr` is called, so no output can
    change a result. `jpeg` is the source's own encoding of this frame, if a browser can display it as it is.
    """

    pixels: np.ndarray
    time_s: float
    convert_to_bgr: Callable[[], np.ndarray] | None = None
    jpeg: bytes | None = None

    @property
    def has_colour(self) -> bool:
        return self.convert_to_bgr is not None or self.pixels.ndim == 3

    def to_bgr(self) -> np.ndarray:
        """Return the H×W×3 colour image, which may share memory with `pixels`. Any thread may call this."""
        if self.convert_to_bgr:
            return self.convert_to_bgr()
        return self.pixels if self.pixels.ndim == 3 else np.dstack([self.pixels] * 3)


def copy_luma(plane: Any, width: int, height: int, row_stride: int, is_full_range: bool) -> np.ndarray:
    """Copy the Y plane at the start of a buffer into a full-range grey image without row padding."""
    if is_full_range:
        return np.frombuffer(plane, np.uint8, height * row_stride).reshape(height, -1)[:, :width].copy()
    grey = np.empty((height, width), np.uint8)
    lib.mien_stretch_luma(ffi.from_buffer(plane), height, width, row_stride, ffi.from_buffer(grey))
    return grey


def has_huffman_tables(jpeg: bytes) -> bool:
    """Motion JPEG may omit the DHT segment, and then not every browser decodes it."""
    return 0 <= jpeg.find(b"\xff\xc4") < jpeg.find(b"\xff\xda")
