"""Selects the neutral and apex frames of a clip that has one label. The paper selected them by hand."""

import numpy as np

ONSET_FRAME_COUNT = 3
MAX_KEY_FRAMES = 12

_INNER_LANDMARKS = slice(17, None)  # the jaw line moves with the head more than with the expression
_MIN_APEX_FRACTION = 0.8  # of the clip's greatest deformation
_MIN_DEFORMATION = 0.015  # in eye distances; below it, a clip holds one expression throughout


def compute_deformation(shapes: np.ndarray, neutral_shape: np.ndarray) -> np.ndarray:
    """Return each shape's RMS distance from `neutral_shape`, in eye distances, after an affine fit."""
    inner_shapes, inner_neutral = shapes[:, _INNER_LANDMARKS], neutral_shape[_INNER_LANDMARKS]
    basis = np.column_stack([inner_neutral, np.ones(len(inner_neutral))])
    residuals = inner_shapes - basis @ np.linalg.pinv(basis) @ inner_shapes
    eye_distance = np.linalg.norm(neutral_shape[42:48].mean(axis=0) - neutral_shape[36:42].mean(axis=0))
    return np.sqrt((residuals**2).sum(axis=2).mean(axis=1)) / eye_distance


def subsample_evenly(indices: np.ndarray) -> np.ndarray:
    """Return up to MAX_KEY_FRAMES evenly spaced elements of `indices`."""
    return indices[np.linspace(0, len(indices) - 1, min(MAX_KEY_FRAMES, len(indices))).round().astype(int)]


def select_apex_frames(shapes: np.ndarray, neutral_shape: np.ndarray) -> np.ndarray:
    """Return indices from the half of `shapes` that is further from the subject's `neutral_shape`."""
    deformation = compute_deformation(shapes, neutral_shape)
    return subsample_evenly(np.flatnonzero(deformation >= np.median(deformation)))


def select_onset_and_apex_frames(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the first frames of a clip that is assumed to start neutral, and the frames furthest from those.

    A clip with less than the minimum deformation has no onset frames.
    """
    onset = np.arange(min(ONSET_FRAME_COUNT, max(len(shapes) // 4, 1)))
    deformation = compute_deformation(shapes, shapes[onset].mean(axis=0))
    deformation[onset] = 0
    if deformation.max() < _MIN_DEFORMATION:
        return onset[:0], subsample_evenly(np.arange(len(shapes)))
    return onset, subsample_evenly(np.flatnonzero(deformation >= _MIN_APEX_FRACTION * deformation.max()))
