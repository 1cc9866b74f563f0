"""Frame labels for clips that have one label each, and contain neutral frames, an onset and a peak."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d

from mien_trainer.expression.clips import Clip

UNLABELLED = -1
START_S = 0.2  # most clips are neutral for this long
MIN_PEAK_INTENSITY, MAX_NEUTRAL_INTENSITY = 0.65, 0.3  # as fractions of the clip's peak
PEAK_PERCENTILE = 92
NEUTRAL_DISTANCE_PERCENTILE = 35  # of a subject's frames, by distance from their baseline
INPUT_RMS_FLOOR = 8.0


def infer_frame_labels(
    clips: Sequence[Clip], clip_labels: Sequence[int], neutral_index: int
) -> list[np.ndarray]:
    """Return for each frame its clip's label if it is near the peak, the neutral label, or UNLABELLED.

    A frame's intensity is its change from the subject's baseline, projected onto the sum of two directions: the
    mean change of this label for this subject, and for all subjects. `targets` are ignored.
    """
    changes = _compute_changes(clips)
    groups: defaultdict[int, defaultdict[str, list[np.ndarray]]] = defaultdict(lambda: defaultdict(list))
    distances = defaultdict(list)
    for clip, label, change in zip(clips, clip_labels, changes, strict=True):
        groups[label][clip.subject].append(change)
        distances[clip.subject].append(np.linalg.norm(change, axis=1))
    max_distances = {
        subject: np.percentile(np.concatenate(values), NEUTRAL_DISTANCE_PERCENTILE)
        for subject, values in distances.items()
    }
    directions: dict[tuple[int, str], np.ndarray] = {}
    for label, subjects in groups.items():
        means = {subject: np.concatenate(values).mean(axis=0) for subject, values in subjects.items()}
        common = _normalize_vector(np.sum(list(means.values()), axis=0))
        directions |= {(label, subject): common + _normalize_vector(mean) for subject, mean in means.items()}

    frame_labels = []
    for clip, label, change in zip(clips, clip_labels, changes, strict=True):
        projections = uniform_filter1d(change @ directions[label, clip.subject], 3, mode="nearest")
        floor = min(max(projections.min(), 0) / 2, projections.max() - 1e-3)
        intensities = (projections - floor) / max(np.percentile(projections, PEAK_PERCENTILE) - floor, 1e-3)
        is_near_baseline = np.linalg.norm(change, axis=1) <= max_distances[clip.subject]
        is_neutral = ((intensities < MAX_NEUTRAL_INTENSITY) & is_near_baseline) | (label == neutral_index)
        frame_labels.append(
            np.select([is_neutral, intensities > MIN_PEAK_INTENSITY], [neutral_index, label], UNLABELLED)
        )
    return frame_labels


def _compute_changes(clips: Sequence[Clip]) -> list[np.ndarray]:
    """Return each frame's standardised change from the median of the first frames of its subject's clips."""
    starts = defaultdict(list)
    for clip in clips:
        starts[clip.subject].append(clip.inputs[clip.times_s < clip.times_s[0] + START_S])
    baselines = {subject: np.median(np.concatenate(rows), axis=0) for subject, rows in starts.items()}
    changes = [clip.inputs - baselines[clip.subject] for clip in clips]
    scale = np.sqrt(np.square(np.concatenate(changes)).mean(axis=0)) + INPUT_RMS_FLOOR
    return [change / scale for change in changes]


def _normalize_vector(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) + 1e-9)
