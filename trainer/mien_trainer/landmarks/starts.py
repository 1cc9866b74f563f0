"""Initial shapes for training: from a detector's box, from the previous frame, or off the face."""

import numpy as np

from mien.landmarks import BoxInitializer
from mien.results import Box
from mien_trainer.landmarks.shapes import compute_sizes, to_complex, to_points

MAX_ROLL_RAD = np.radians(52)


def sample_box_starts(
    true_landmarks: np.ndarray, mean_shape: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the mean shape in randomly shifted, scaled and rolled boxes, as detectors and tight crops give them."""
    start, count = BoxInitializer(mean_shape), len(true_landmarks)
    boxes = np.hstack([true_landmarks.min(axis=1), np.ptp(true_landmarks, axis=1)]).tolist()
    shapes = np.stack([start(Box(*box)) for box in boxes])
    is_loose = rng.random(count) < 0.45
    log_scale = np.where(is_loose, rng.normal(0.22, 0.14, count), rng.normal(0, 0.1, count))
    shift = rng.normal(size=(count, 2)) * np.where(is_loose[:, None], (0.12, 0.08), 0.06)
    shift[is_loose, 1] -= 0.09
    roll = np.where(rng.random(count) < 0.6, rng.uniform(-MAX_ROLL_RAD, MAX_ROLL_RAD, count), 0)
    return _perturb_shapes(shapes, log_scale, roll, shift)


def sample_false_starts(
    starts: np.ndarray, true_landmarks: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `starts` inverted, shrunk to a part of the face, or moved to its far end (the ear of a turned head)."""
    count, choices, points = len(starts), rng.random(len(starts)), to_complex(true_landmarks)
    is_inverted, is_inside = choices < 0.12, choices > 0.85
    offsets = (points - points.mean(axis=1, keepdims=True)) / compute_sizes(true_landmarks)[:, None]
    farthest = offsets[np.arange(count), np.abs(offsets).argmax(axis=1)]
    shift = farthest * np.where(is_inside, rng.uniform(-0.7, 0.7, count), rng.uniform(0.8, 1.3, count))
    shift += to_complex(rng.normal(0, 0.12, (count, 2)))
    log_scale = np.log(np.where(is_inside, rng.uniform(0.25, 0.5, count), rng.uniform(0.4, 1, count)))
    roll = is_inverted * rng.normal(np.pi, 0.4, count)
    return _perturb_shapes(starts, log_scale * ~is_inverted, roll, to_points(shift * ~is_inverted))


def sample_tracking_starts(
    landmarks: np.ndarray, other_shapes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `landmarks` after one frame of random motion and a partial morph toward `other_shapes`."""
    count, shapes, targets = len(landmarks), to_complex(landmarks), to_complex(other_shapes)
    centres = shapes.mean(axis=1, keepdims=True)
    targets -= targets.mean(axis=1, keepdims=True)
    targets *= (np.vecdot(targets, shapes - centres) / np.vecdot(targets, targets))[:, None]
    magnitudes = rng.random(count) ** 2
    changed = shapes + (0.7 * magnitudes * rng.random(count))[:, None] * (targets + centres - shapes)
    log_scale, roll, *shift = rng.normal(size=(4, count)) * magnitudes * [[0.05], [0.08], [0.07], [0.06]]
    return _perturb_shapes(to_points(changed), log_scale, roll, np.transpose(shift))


def _perturb_shapes(
    landmarks: np.ndarray, log_scale: np.ndarray, roll: np.ndarray, shift: np.ndarray
) -> np.ndarray:
    """`shift` is in units of each face's size."""
    shapes = to_complex(landmarks)
    centres, rotations = shapes.mean(axis=1, keepdims=True), np.exp(log_scale + 1j * roll)[:, None]
    return to_points(
        (shapes - centres) * rotations + centres + (to_complex(shift) * compute_sizes(landmarks))[:, None]
    )
