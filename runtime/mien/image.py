"""Validating a caller's array and describing it to the kernels."""

from typing import Literal

import numpy as np

from mien._kernels import ffi, lib
from mien.errors import InputError

Order = Literal["bgr", "rgb"]

MAX_PIXELS = 200_000_000
MAX_SIDE = 30_000  # sample positions are 16.16 fixed point
_UINT8, _C_IMAGE = np.dtype(np.uint8), ffi.typeof("mien_image *")


class Image:
    """A view of grey, BGR or BGRA pixels. Nothing is converted until it is read."""

    __slots__ = ("c", "height", "pixels", "width")

    def __init__(self, pixels: np.ndarray, order: Order = "bgr") -> None:
        if type(pixels) is not np.ndarray or pixels.dtype is not _UINT8:
            _expect_uint8_array(pixels)
        if pixels.shape[1:] == (1, 3):  # colour is read four bytes at a time
            pixels = pixels.repeat(2, axis=1)
        self.width, self.height, _, channels, _ = layout = _compute_packed_layout(pixels.shape, order)
        try:
            start = ffi.from_buffer(pixels)
        except ValueError:  # it is not contiguous
            if not _has_packed_rows(pixels, channels):
                pixels = np.ascontiguousarray(pixels)
            start = ffi.cast("void *", pixels.ctypes.data)
            layout = (*layout[:2], pixels.strides[0], *layout[3:])
        self.pixels, self.c = pixels, ffi.new(_C_IMAGE, (start, *layout))


class FrameViewer:
    """Views a video's frames in turn, for less than an `Image` of each would cost, and keeps none of them alive."""

    __slots__ = ("_image", "_order", "_shape")

    def __init__(self, order: Order) -> None:
        self._order, self._image = order, Image(np.zeros((1, 1), np.uint8))
        self._shape: tuple[int, ...] | None = None

    def view_frame(self, frame: np.ndarray) -> Image:
        """Return a view that is valid until the next call, and while the caller holds the frame."""
        if type(frame) is np.ndarray and frame.dtype is _UINT8 and frame.shape == self._shape:
            try:
                self._image.c.pixels = ffi.from_buffer(frame)
                return self._image
            except ValueError:  # it is not contiguous
                pass
        image, reused = Image(frame, self._order), self._image
        if image.pixels is frame and frame.flags.c_contiguous:
            self._shape, reused.width, reused.height = frame.shape, image.width, image.height
            reused.c[0] = image.c[0]
        return image


def _has_packed_rows(pixels: np.ndarray, channels: int) -> bool:
    """Whether the kernels, whose offsets have 32 bits, can read this view in place."""
    return pixels[0].flags.c_contiguous and (abs(pixels.strides[0]) + channels) * len(pixels) < 2**30


def _expect_uint8_array(pixels: np.ndarray) -> None:
    if not isinstance(pixels, np.ndarray):
        remedy = "check that the file was read" if pixels is None else "convert it with numpy.asarray"
        raise InputError(f"an image must be a numpy array, not {type(pixels).__name__}; {remedy}")
    if pixels.dtype != np.uint8:
        raise InputError(
            f"an image must be uint8, not {pixels.dtype}; scale it to 0..255 and call .astype('uint8')"
        )


def _compute_packed_layout(shape: tuple[int, ...], order: Order) -> tuple[int, int, int, int, bool]:
    """Return the fields of a `mien_image` that follow its pixels."""
    channels = 1 if len(shape) == 2 else shape[2] if len(shape) == 3 else 0
    if channels not in (1, 3, 4) or 0 in shape:
        raise InputError(
            f"an image must be H×W, or H×W×C with 1, 3 or 4 channels, and not empty; this one is {shape}"
        )
    height, width = shape[:2]
    if height * width > MAX_PIXELS or height > MAX_SIDE or width > MAX_SIDE:
        raise InputError(
            f"a {width}×{height} image is past the limit of {MAX_PIXELS // 10**6} megapixels "
            f"and {MAX_SIDE} px a side; scale it down"
        )
    if order not in ("bgr", "rgb"):
        raise InputError(f"order must be 'bgr' or 'rgb', not {order!r}")
    return width, height, width * channels, channels, order == "rgb"


def simd_name() -> str:
    """Return the instruction set that the kernels use on this machine: avx2, sse2, neon or scalar."""
    return ffi.string(lib.mien_get_simd_name()).decode()
