"""Accuracy, recall and F1, with confidence intervals from a bootstrap that is clustered by subject."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from mien_trainer.evaluation.decisions import Decisions

_RESAMPLE_COUNT = 1000
_QUANTILES = (0.025, 0.975)
_MIN_SUBJECT_COUNT = 5  # with fewer, sequences are resampled, and the interval applies only to these subjects


@dataclass(frozen=True)
class Estimate:
    """A fraction, and its 95% confidence interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{100 * self.value:.1f} ({100 * self.low:.1f}–{100 * self.high:.1f})"


@dataclass(frozen=True)
class LabelScores:
    count: int
    recall: Estimate
    f1: Estimate


@dataclass(frozen=True)
class Scores:
    """Pooled over seeds. Means are over the labels that occur. `confusion` is expected × predicted, per seed."""

    count: int
    accuracy: Estimate
    mean_recall: Estimate
    mean_f1: Estimate
    seed_accuracies: list[float]
    labels: dict[str, LabelScores]
    confusion: list[list[float]]


def compute_scores(
    runs: Sequence[Decisions], names: Sequence[str], subject_ids: np.ndarray, sequence_ids: np.ndarray
) -> Scores:
    """`runs` has the decisions of each seed. `subject_ids` and `sequence_ids` are by frame."""
    rows = np.concatenate([run.rows for run in runs])
    expected = np.concatenate([run.expected for run in runs])
    predicted = np.concatenate([run.predicted for run in runs])
    has_enough_subjects = len(np.unique(subject_ids[rows])) >= _MIN_SUBJECT_COUNT
    clusters = np.unique((subject_ids if has_enough_subjects else sequence_ids)[rows], return_inverse=True)[1]
    label_count = len(names)
    totals = _resample_counts(expected, predicted, clusters, label_count) / len(runs)
    expected_counts, predicted_counts, correct_counts = totals
    supports = np.where(expected_counts > 0, expected_counts, np.nan)
    recall, f1 = correct_counts / supports, 2 * correct_counts / (supports + predicted_counts)

    confusion = np.bincount(expected * label_count + predicted, minlength=label_count**2) / len(runs)
    total_count = expected_counts[0].sum()
    return Scores(
        round(total_count),
        _estimate_interval(correct_counts.sum(axis=1) / expected_counts.sum(axis=1), total_count),
        _estimate_interval(np.nanmean(recall, axis=1), total_count),
        _estimate_interval(np.nanmean(f1, axis=1), total_count),
        [float((run.expected == run.predicted).mean()) for run in runs],
        {
            name: LabelScores(
                round(count),
                _estimate_interval(recall[:, label], count),
                _estimate_interval(f1[:, label], count),
            )
            for label, (name, count) in enumerate(zip(names, expected_counts[0], strict=True))
            if count
        },
        confusion.reshape(label_count, label_count).tolist(),
    )


def _resample_counts(
    expected: np.ndarray, predicted: np.ndarray, clusters: np.ndarray, label_count: int
) -> np.ndarray:
    """Return (expected, predicted, correct) × samples × labels. Sample 0 is the data; the rest resample `clusters`."""
    rng, cluster_count = np.random.default_rng(0), clusters.max() + 1
    counter_indices = np.concatenate([expected, label_count + predicted, 2 * label_count + expected])
    increments = np.concatenate([np.ones(2 * len(expected)), expected == predicted])
    cluster_counts = sparse.csr_array(
        (increments, (counter_indices, np.tile(clusters, 3))), shape=(3 * label_count, cluster_count)
    )
    multiplicities = (
        np.bincount(rng.integers(cluster_count, size=cluster_count), minlength=cluster_count)
        for _ in range(_RESAMPLE_COUNT)
    )
    totals = np.array([cluster_counts.sum(axis=1), *(cluster_counts @ weights for weights in multiplicities)])
    return totals.reshape(-1, 3, label_count).transpose(1, 0, 2)


def _estimate_interval(values: np.ndarray, count: float) -> Estimate:
    """Return `values[0]` with the percentile interval of the resampled values.

    That interval has zero width if every prediction is right, so it is widened to at least Wilson's.
    """
    fraction, z = float(values[0]), ndtri(_QUANTILES)
    standard_error = np.sqrt(max(fraction * (1 - fraction), 0) / count + (z / (2 * count)) ** 2)
    wilson_bounds = (fraction + z**2 / (2 * count) + z * standard_error) / (1 + z**2 / count)
    bounds = np.concatenate([np.nanquantile(values, _QUANTILES), wilson_bounds]).clip(0, 1)
    return Estimate(fraction, float(bounds.min()), float(bounds.max()))
