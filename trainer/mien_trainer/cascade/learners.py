"""Weak learners, the search for the best one, and the stages that they make up."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mien.detection.cascade import MAX_FERN_SUM, MAX_FERN_VOTE, STORED_TYPES, Cascade
from mien.opencv import cv2
from mien_trainer._kernels import lib
from mien_trainer.cascade.features import FeatureType, get_buffer

VOTE_UNIT = 1 / 64  # votes are integers throughout, so training and the scanner agree on every window
CANDIDATE_COUNT, REFINEMENT_ROUNDS, REFINED_COUNT, PERTURBATION_COUNT = 1024, 3, 8, 16


@dataclass(frozen=True, eq=False)
class Learner:
    tests: np.ndarray
    thresholds: np.ndarray
    votes: np.ndarray

    def quantize_votes(self, step: float) -> Learner:
        """Return a learner with integer votes: the direction `votes`, times `step`."""
        return Learner(self.tests, self.thresholds, np.rint(self.votes * (step / VOTE_UNIT)).astype(np.int16))


@dataclass
class Stage:
    """As a row of `Cascade.stages`, with the learners themselves."""

    shared: list[Learner] = field(default_factory=list)
    local: list[Learner] = field(default_factory=list)
    threshold: int = 0

    @property
    def learners(self) -> list[Learner]:
        return self.shared + self.local


def count_remaining_learners(learners: Sequence[Learner], max_learners: int) -> int:
    """Return how many more learners fit within `max_learners` and keep the scanner's sums within 16 bits."""
    used = sum(int(abs(learner.votes).max()) for learner in learners)
    return min(max_learners - len(learners), (MAX_FERN_SUM - used) // MAX_FERN_VOTE)


def assemble_cascade(feature: FeatureType, stages: Sequence[Stage]) -> Cascade:
    """Return the runtime's form of `stages`. With no stages, it accepts every window."""
    learners = [learner for stage in stages for learner in stage.learners]
    window, (cut_type, vote_type) = feature.window, STORED_TYPES[feature.name]
    return Cascade(
        window.width,
        window.height,
        window.margin,
        feature.name,
        tests=feature.encode_tests(np.array([learner.tests for learner in learners])),
        thresholds=np.array([learner.thresholds for learner in learners], cut_type).reshape(
            -1, feature.depth
        ),
        votes=np.array([learner.votes for learner in learners], vote_type).reshape(-1, 2**feature.depth),
        stages=np.array([(len(s.shared), len(s.local), s.threshold) for s in stages or [Stage()]], np.int32),
        vote_unit=VOTE_UNIT,
        scale_step=window.scale_step,
    )


class WindowSet:
    """Prepared windows, in both memory orders: sampling reads rows, and tests read planes."""

    def __init__(self, feature: FeatureType, rows: np.ndarray) -> None:
        self.feature, self.rows, self.planes = feature, rows, _transpose_rows(rows)

    def compute_leaf_indices(self, tests: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """Return each window's index into the votes of the learner with `tests` and `thresholds`."""
        leaf_indices = np.zeros(len(self.rows), np.uint8)
        for test, threshold in zip(tests, thresholds, strict=True):
            leaf_indices += leaf_indices + self.feature.evaluate_test(self.planes, test, threshold).view(
                np.uint8
            )
        return leaf_indices

    def sum_votes(self, learners: Sequence[Learner]) -> np.ndarray:
        total = np.zeros(len(self.rows), np.int32)
        for learner in learners:
            total += learner.votes.take(self.compute_leaf_indices(learner.tests, learner.thresholds))
        return total

    def compute_stage_margins(self, stages: Sequence[Stage]) -> np.ndarray:
        """Return stages × windows: the score minus the stage's threshold."""
        margins, shared = np.empty((len(stages), len(self.rows)), np.int32), self.sum_votes([])
        for margin, stage in zip(margins, stages, strict=True):
            shared += self.sum_votes(stage.shared)
            margin[:] = shared + self.sum_votes(stage.local) - stage.threshold
        return margins

    def fit_learner(
        self, negative_gradients: np.ndarray, rng: np.random.Generator
    ) -> tuple[Learner, np.ndarray]:
        """Return the learner that best fits `negative_gradients`, and each window's leaf index.

        Their signs are labels and their magnitudes weights. Votes are the leaves' weighted mean labels, as in
        Gentle AdaBoost.
        """
        weights = np.abs(negative_gradients)
        tests, thresholds = _TestSearch(self, negative_gradients, weights, rng).find_best_tests()
        leaf_indices = self.compute_leaf_indices(tests, thresholds)
        index, size = leaf_indices.astype(np.intp), 2**self.feature.depth
        leaf_weights = np.bincount(index, weights, size)
        # The prior keeps a nearly empty leaf from getting a large vote.
        means = np.bincount(index, negative_gradients, size) / (
            leaf_weights + 1e-3 * leaf_weights.sum() + 1e-300
        )
        return Learner(tests, thresholds, means), leaf_indices


class _TestSearch:
    """Selects tests greedily on a sample drawn in proportion to weight, so that weighted sums are bit counts."""

    def __init__(
        self, pool: WindowSet, negative_gradients: np.ndarray, weights: np.ndarray, rng: np.random.Generator
    ) -> None:
        self._feature, self._rng = pool.feature, rng
        size, cumulative = pool.feature.sample_size, weights.cumsum(dtype=np.float64)
        indices = cumulative.searchsorted((np.arange(size) + rng.random()) * (cumulative[-1] / size))
        self._planes = _transpose_rows(pool.rows.take(indices, axis=0, mode="clip"))
        is_positive = negative_gradients.take(indices, mode="clip").reshape(8, -1) > 0
        positive_bits = np.packbits(is_positive, axis=0, bitorder="little")
        # Two bit sets per leaf so far: its positive samples, then its negative ones.
        self._groups = np.concatenate((positive_bits, ~positive_bits))

    def find_best_tests(self) -> tuple[np.ndarray, np.ndarray]:
        tests = self._feature.sample_tests(CANDIDATE_COUNT, self._rng)
        thresholds = self._sample_thresholds(tests)
        bits = self._feature.evaluate_tests_packed(self._planes, tests, thresholds)
        selected = []
        for _ in range(self._feature.depth):
            test, threshold = self._refine_tests(tests, thresholds, self._compute_gains(bits))
            selected.append((test, threshold))
            answers = self._feature.evaluate_tests_packed(self._planes, test[None], np.array([threshold]))
            self._groups = np.concatenate((self._groups & answers, self._groups & ~answers))
        return np.array([test for test, _ in selected]), np.array([threshold for _, threshold in selected])

    def _refine_tests(
        self, tests: np.ndarray, thresholds: np.ndarray, gains: np.ndarray
    ) -> tuple[np.ndarray, np.float32]:
        """Hill-climb from the best candidates by perturbing their positions or resampling their thresholds."""
        for _ in range(REFINEMENT_ROUNDS):
            best = np.argsort(-gains, kind="stable")[:REFINED_COUNT]
            neighbours, neighbour_thresholds = (
                tests[best].repeat(PERTURBATION_COUNT, axis=0),
                thresholds[best].repeat(PERTURBATION_COUNT),
            )
            moved = self._rng.random(len(neighbours)) < 0.7
            neighbours[moved] = self._feature.perturb_tests(neighbours[moved], self._rng)
            neighbour_thresholds[~moved] = self._sample_thresholds(neighbours[~moved])
            neighbour_gains = self._compute_gains(
                self._feature.evaluate_tests_packed(self._planes, neighbours, neighbour_thresholds)
            )
            tests, thresholds = (
                np.concatenate((tests[best], neighbours)),
                np.concatenate((thresholds[best], neighbour_thresholds)),
            )
            gains = np.concatenate((gains[best], neighbour_gains))
        return tests[gains.argmax()], thresholds[gains.argmax()]

    def _sample_thresholds(self, tests: np.ndarray) -> np.ndarray:
        columns = self._rng.integers(self._planes.shape[1], size=len(tests))
        return self._feature.sample_thresholds(self._planes, tests, columns)

    def _compute_gains(self, bits: np.ndarray) -> np.ndarray:
        """Return the reduction in squared error from each test, given the tests already selected."""
        true_counts = count_common_bits(bits, self._groups)
        false_counts = count_common_bits(np.full_like(bits[:1], 255), self._groups) - true_counts
        counts = np.concatenate((true_counts, false_counts), axis=1).astype(np.float64)
        positives, negatives = counts[:, 0::2], counts[:, 1::2]
        return ((positives - negatives) ** 2 / (positives + negatives + 16)).sum(axis=1)


def count_common_bits(bits: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return tests × groups: the number of bits that are set in both."""
    counts = np.empty((len(bits), len(groups)), np.int32)
    lib.mien_count_outcomes(
        *(get_buffer("uint64_t", bits), len(bits), get_buffer("uint64_t", groups), len(groups)),
        *(bits.shape[1] // 8, get_buffer("int32_t", counts)),
    )
    return counts


def _transpose_rows(rows: np.ndarray) -> np.ndarray:
    """OpenCV's is several times faster than NumPy's, most of all in blocks that fit the cache."""
    planes = np.empty(rows.shape[::-1], rows.dtype)
    for start in range(0, len(rows), 512):
        planes[:, start : start + 512] = cv2.transpose(rows[start : start + 512])
    return planes
