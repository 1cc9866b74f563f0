"""The canonical crop: a face turned upright and scaled to a fixed size, with its integral channels."""

from typing import Any

import numpy as np

from mien._kernels import ffi, lib
from mien.checks import expect, expect_array, expect_int, expect_within
from mien.component import get_pointer
from mien.image import Image


def expect_crop(size: Any, mean_shape: Any) -> None:
    expect_int("crop_size", size, 16, lib.MIEN_MAX_CROP)
    expect_array("mean_shape", mean_shape, np.float32, None, 2)
    expect_int("the number of landmarks", len(mean_shape), 2, lib.MIEN_MAX_POINTS)
    expect_within("mean_shape", mean_shape, 0, size)
    extent = np.ptp(mean_shape, axis=0).max()
    expect(extent >= 1, f"mean_shape spans {extent} pixels, expected 1 or more")


class Crop:
    """Buffers for one face at a time, and so for one thread. `shape` is the landmarks in crop pixels."""

    def __init__(self, size: int, mean_shape: np.ndarray) -> None:
        expect_crop(size, mean_shape)
        self.mean_shape = mean_shape
        self.shape = np.zeros_like(mean_shape)
        self.samples = np.zeros((2 * size + 5, 2 * size + 4), np.uint8)
        self.pixels = np.zeros((size, size), np.uint8)
        self.integrals = np.zeros((size + 1, size + 1, lib.MIEN_DIRECTIONS), np.uint16)
        buffers = {name: get_pointer(array) for name, array in vars(self).items()}
        self.c = ffi.new("mien_crop *", {"size": size, "point_count": len(mean_shape), **buffers})

    def warp_face(self, image: Image, landmarks: np.ndarray) -> None:
        """Fill the crop so that `landmarks` best match the mean shape."""
        points = np.ascontiguousarray(landmarks, np.float32).reshape(self.shape.shape)
        lib.mien_warp_face(self.c, image.c, ffi.from_buffer("float[]", points))

    def load_pixels(self, pixels: np.ndarray, shape: np.ndarray) -> None:
        """Fill the crop from stored `pixels` and their landmarks."""
        self.pixels[:] = pixels
        self.shape[:] = shape
        lib.mien_compute_integrals(self.c)

    @property
    def scale(self) -> float:
        """Image pixels per crop pixel."""
        transform = self.c.transform
        return abs(complex(transform.a, transform.b))
