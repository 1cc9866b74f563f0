"""The eye model's input: one standardised patch of the frame per eye."""

import numpy as np

from mien._kernels import ffi, lib
from mien.image import Image

PATCH_SHAPE = lib.MIEN_EYE_PATCH_HEIGHT, lib.MIEN_EYE_PATCH_WIDTH


def extract_eye_patches(image: Image, landmarks: np.ndarray) -> np.ndarray:
    """Return int8 patches (2 × height × width) of the left eye and the mirrored right eye, from 68 `landmarks`."""
    points = np.ascontiguousarray(landmarks, np.float32).reshape(68, 2)
    patches = np.empty((2, *PATCH_SHAPE), np.int8)
    lib.mien_extract_eye_patches(
        image.c, ffi.from_buffer("float[]", points), ffi.from_buffer("int8_t[]", patches)
    )
    return patches
