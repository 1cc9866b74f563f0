"""Collecting frames of a face that the user declares to be neutral."""

from collections import deque
from typing import NamedTuple

import numpy as np

CALIBRATION_WINDOW_S, CALIBRATION_TIMEOUT_S = 0.5, 3.0
SAMPLE_PERIOD_S = 0.06
MAX_OCCLUSION_SCORE = 0.8
MAX_FEATURE_DEVIATION = 14  # the mean absolute difference of a frame's features from the window's median


class CalibrationSample(NamedTuple):
    features: np.ndarray
    occlusion_mask: int
    occlusion_score: float
    yaw_deg: float
    pitch_deg: float
    time_s: float


class Calibration:
    """Waits for a window in which the face is sharp, unoccluded and motionless, which excludes blur and blinks.

    After the timeout, as for a face in sunglasses, it accepts any window.
    """

    def __init__(self) -> None:
        self._samples: deque[CalibrationSample] = deque()
        self._elapsed_s = 0.0

    def add_sample(self, sample: CalibrationSample) -> CalibrationSample | None:
        """Return the sample with the window's median features once the window is accepted, and None until then."""
        samples = self._samples
        step_s = sample.time_s - samples[-1].time_s if samples else SAMPLE_PERIOD_S
        if 0 <= step_s < SAMPLE_PERIOD_S:
            return None
        self._elapsed_s += min(abs(step_s), CALIBRATION_WINDOW_S)
        samples.append(sample)
        if abs(sample.time_s - samples[0].time_s) < CALIBRATION_WINDOW_S:
            return None
        features = np.array([stored.features for stored in samples])
        median = np.median(features, axis=0)
        is_motionless = np.abs(features - median).mean(axis=1).max() < MAX_FEATURE_DEVIATION
        is_visible = max(stored.occlusion_score for stored in samples) < MAX_OCCLUSION_SCORE
        if (is_motionless and is_visible) or self._elapsed_s > CALIBRATION_TIMEOUT_S:
            return sample._replace(features=np.rint(median).astype(np.uint8))
        samples.popleft()
        return None
