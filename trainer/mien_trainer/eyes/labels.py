"""Faces with per-eye training targets."""

from typing import NamedTuple

import numpy as np

from mien_trainer.augmentation import AnnotatedFace

# Columns of the targets. Directions are outward (away from the nose) and up, in units of FULL_LOOK_DEG.
CLOSURE, VISIBILITY, LOOK, GAZE = 0, 1, slice(2, 4), slice(4, 6)
FULL_LOOK_DEG = 40.0
EYE_POINTS = np.array([np.arange(42, 48), np.arange(36, 42)])  # the person's left eye, then the right
TO_EYE_FRAMES = np.array([(1, 1), (-1, 1)], np.float32)  # maps (image right, up) to (outward, up) per eye
NOSE_BASE = 33
# Closure as a piecewise linear function of the gap between the lids, in frontal eye distances.
APERTURE_TO_CLOSURE = (0.015, 0.035, 0.06, 0.095, 0.13), (1, 0.82, 0.45, 0.12, 0)


class LabelledEyes(NamedTuple):
    """`targets` is eyes × outputs, with NaN where unknown. `head_deg` holds yaw and pitch."""

    face: AnnotatedFace
    head_deg: np.ndarray
    targets: np.ndarray


def build_targets(closures: np.ndarray, look_deg: np.ndarray, gaze_deg: np.ndarray) -> np.ndarray:
    """Return the targets of two visible eyes. `look_deg` is relative to the head and `gaze_deg` to the camera."""
    directions = [TO_EYE_FRAMES * angles_deg / FULL_LOOK_DEG for angles_deg in (look_deg, gaze_deg)]
    return np.column_stack([closures, np.ones(2), *directions]).astype(np.float32)


def measure_eye_distance(landmarks: np.ndarray) -> float:
    """Return the distance between the eyes in pixels, compensated for yaw by the length of the nose."""
    left, right = landmarks[EYE_POINTS].mean(axis=1)
    nose = landmarks[NOSE_BASE] - (left + right) / 2
    return float(np.sqrt(0.5 * np.square(left - right).sum() + 0.85 * np.square(nose).sum()))


def estimate_closures(landmarks: np.ndarray) -> np.ndarray:
    """Return each eye's closure, from the gap between its lid landmarks."""
    eyes = landmarks[EYE_POINTS] @ (1, 1j)
    axis = eyes[0].mean() - eyes[1].mean()
    gaps = ((eyes[:, 4:].mean(axis=1) - eyes[:, 1:3].mean(axis=1)) * np.exp(-1j * np.angle(axis))).imag
    return np.interp(gaps / measure_eye_distance(landmarks), *APERTURE_TO_CLOSURE)
