"""A face image with its landmarks."""

from typing import NamedTuple

import numpy as np

from mien.results import Box

# Indices in the 68-point iBUG layout.
IBUG_POINT_COUNT = 68
EYE_POINTS, MOUTH_POINTS = np.arange(36, 48), np.arange(48, 68)
MID_NOSE, NOSE_TIP, UPPER_LIP, INNER_LOWER_LIP = 29, 30, 51, 66


class AnnotatedFace(NamedTuple):
    """A grey uint8 image, and float32 `landmarks` (points × 2) in its pixel coordinates."""

    pixels: np.ndarray
    landmarks: np.ndarray

    @property
    def box(self) -> Box:
        low, high = self.landmarks.min(axis=0), self.landmarks.max(axis=0)
        return Box(*low.tolist(), *(high - low).tolist())

    @property
    def size(self) -> float:
        """The geometric mean of the sides of `box`, in pixels."""
        return float(np.sqrt(np.ptp(self.landmarks, axis=0).prod()))

    def compute_error(self, predicted_landmarks: np.ndarray) -> float:
        """Return the mean distance from `predicted_landmarks` to `landmarks`, divided by `size`."""
        return float(np.linalg.norm(predicted_landmarks - self.landmarks, axis=1).mean()) / self.size

    def with_pixels(self, pixels: np.ndarray) -> AnnotatedFace:
        return AnnotatedFace(pixels, self.landmarks)
