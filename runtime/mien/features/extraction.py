"""Extracting a pool's features from given landmarks or from a stored crop, as trainers do."""

import numpy as np

from mien._kernels import ffi, lib
from mien.component import get_pointer
from mien.features.pool import FeaturePool
from mien.image import Image
from mien.landmarks import Crop


class FeatureExtractor:
    """A pool with the scratch memory to extract it. Each thread needs its own."""

    def __init__(self, pool: FeaturePool) -> None:
        self.pool, self._crop = pool, Crop(pool.crop_size, pool.mean_shape)
        self._geometry = ffi.new("float[]", pool.geometric_count)

    def extract_from_image(self, image: Image, landmarks: np.ndarray) -> np.ndarray:
        self._crop.warp_face(image, landmarks)
        return self.extract_from_crop(self._crop)

    def extract_from_pixels(self, pixels: np.ndarray, shape: np.ndarray) -> np.ndarray:
        """Return the features of a stored crop, whose landmarks in crop pixels are `shape`."""
        self._crop.load_pixels(pixels, shape)
        return self.extract_from_crop(self._crop)

    def extract_from_crop(self, crop: Crop) -> np.ndarray:
        if crop.pixels.shape != self._crop.pixels.shape or crop.shape.shape != self._crop.shape.shape:
            raise ValueError(
                f"crop has size {len(crop.pixels)} and {len(crop.shape)} landmarks, "
                f"expected {self.pool.crop_size} and {len(self.pool.mean_shape)}"
            )
        features = np.empty(len(self.pool), np.uint8)
        lib.mien_extract_features(self.pool.c, crop.c, self._geometry, get_pointer(features))
        return features
