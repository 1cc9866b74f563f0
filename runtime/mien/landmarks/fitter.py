"""Running an aligner from a box or from nearby landmarks."""

import math
from typing import NamedTuple

import numpy as np

from mien._kernels import ffi, lib
from mien.component import get_pointer
from mien.errors import ModelError
from mien.image import Image
from mien.landmarks.aligner import Aligner
from mien.landmarks.crop import Crop
from mien.results import Box

CONVERGENCE_PX = 1.5  # in the crop: a pass whose RMS displacement is smaller is not repeated
MAX_ITERATIONS = 3
CONFIDENT_LOGIT = 3.0
# Other positions of a face in a loose box: its centre's x and y, and its size, as fractions of the box.
ALTERNATIVE_STARTS = (
    (0.5, 0.58, 0.72),
    (0.35, 0.58, 0.72),
    (0.65, 0.58, 0.72),
    (0.5, 0.6, 0.52),
    (0.5, 0.45, 0.65),
)


class Alignment(NamedTuple):
    """Landmarks in image pixels, and the logit that they lie on a face."""

    landmarks: np.ndarray
    logit: float


class BoxInitializer:
    """Positions a mean shape in a box: centred, with a bounding box of the same area."""

    def __init__(self, mean_shape: np.ndarray) -> None:
        low, high = mean_shape.min(axis=0), mean_shape.max(axis=0)
        self._unit_shape = (mean_shape - (low + high) / 2) / np.sqrt(np.maximum(high - low, 1).prod())

    def __call__(self, box: Box) -> np.ndarray:
        centre = np.array((box.x + box.w / 2, box.y + box.h / 2), np.float32)
        return self._unit_shape * np.float32(math.sqrt(box.w * box.h)) + centre


class LandmarkFitter:
    """An aligner with the scratch memory to run it. Each thread needs its own.

    Every method leaves in `crop` the face whose alignment it returns.
    """

    def __init__(self, aligner: Aligner) -> None:
        self.aligner = aligner
        self.crop = Crop(aligner.crop_size, aligner.mean_shape)
        self._initialize = BoxInitializer(aligner.mean_shape)
        *self._first_passes, self._last_pass = aligner.c_passes

    def align_from_box(self, image: Image, box: Box, min_logit: float = -math.inf) -> Alignment:
        """Run every pass, but stop after one whose logit is below `min_logit`."""
        landmarks = self._initialize(box)
        c_landmarks = ffi.from_buffer("float[]", landmarks)
        for c_pass in self._first_passes:
            logit = lib.mien_run_pass(c_pass, self.crop.c, image.c, c_landmarks).logit
            if logit < min_logit:
                return Alignment(landmarks, logit)
        return self.track_landmarks(image, landmarks, min_logit)

    def align_multistart(self, image: Image, box: Box) -> Alignment:
        """Align from a box that contains a face, however loosely. If the logit is low, try sub-boxes too."""
        best = self.align_from_box(image, box)
        if best.logit >= CONFIDENT_LOGIT:
            return best
        x, y, w, h = box
        for centre_x, centre_y, size in ALTERNATIVE_STARTS:
            start = Box(x + (centre_x - size / 2) * w, y + (centre_y - size / 2) * h, size * w, size * h)
            best = max(best, self.align_from_box(image, start), key=lambda alignment: alignment.logit)
            if best.logit >= CONFIDENT_LOGIT:
                break
        return self.track_landmarks(image, best.landmarks)

    def track_landmarks(self, image: Image, start: np.ndarray, min_logit: float = -math.inf) -> Alignment:
        """Repeat the last pass from landmarks that are near a face, until they converge."""
        landmarks = np.array(start, np.float32, order="C")
        if landmarks.shape != self.aligner.mean_shape.shape:
            raise ModelError(f"start has shape {landmarks.shape}, expected {self.aligner.mean_shape.shape}")
        criteria = [(MAX_ITERATIONS, CONVERGENCE_PX, min_logit)]
        logit = lib.mien_track_landmarks(
            self._last_pass, self.crop.c, image.c, get_pointer(landmarks), criteria
        )
        return Alignment(landmarks, logit)
