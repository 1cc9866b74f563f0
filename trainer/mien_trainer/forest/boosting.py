"""Gradient boosting of shallow, complete trees.

Only the splits are kept: `leaf_sgd.refine_leaves` then fits all leaves together.
"""

import numpy as np
from scipy.special import softmax
from tqdm import trange

from mien.component import get_pointer
from mien.expression import Forest
from mien_trainer._kernels import ffi, lib
from mien_trainer.forest.config import MAX_BOOSTED_DEPTH
from mien_trainer.forest.examples import Examples

BIN_COUNT, LANE_COUNT = lib.MIEN_BOOST_BINS, lib.MIEN_BOOST_LANES
QUANTILE_SAMPLE_SIZE = 1024
DAMPING = 0.002  # L2 regularisation, as a fraction of a batch's weight; it discourages tiny leaves


def boost_trees(
    examples: Examples,
    tree_count: int,
    depth: int,
    seed: int,
    *,
    offsets: np.ndarray | None = None,
    candidate_count: int = 96,
    batch_size: int = 16_000,
    total_learning_rate: float = 25.0,
    changes_only: bool = False,
) -> Forest:
    """Return trees with zero leaves. Each trains on one batch, and tries `candidate_count` inputs at each level.

    The scores start from `offsets` (examples × labels), and the trees' learning rates sum to `total_learning_rate`.
    With `changes_only`, pairs are split on the derivative templates alone.
    """
    if not 1 <= depth <= MAX_BOOSTED_DEPTH:
        raise ValueError(f"depth must be from 1 to {MAX_BOOSTED_DEPTH}, not {depth}")
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(examples))
    shuffled = examples[order]
    booster = _Booster(
        shuffled, None if offsets is None else offsets[order], min(batch_size, len(examples)), rng
    )
    input_range = range(examples.features.shape[1] if changes_only else 0, examples.input_count)
    splits_by_tree = [
        booster.grow_tree(depth, input_range, candidate_count, min(total_learning_rate / tree_count, 0.3))
        for _ in trange(tree_count, desc="Boosting", unit="tree", disable=None, leave=False)
    ]
    inputs, threshold_bins = (np.stack(arrays) for arrays in zip(*splits_by_tree, strict=True))
    tree_order = rng.permutation(tree_count)  # so that any range of consecutive trees is an unbiased sample
    leaves = np.zeros((tree_count, 2**depth, shuffled.targets.shape[1]), np.int8)
    return Forest.create_complete(
        inputs[tree_order], booster.thresholds[inputs, threshold_bins][tree_order], leaves
    )


def bin_inputs(examples: Examples) -> tuple[np.ndarray, np.ndarray]:
    """Return the quantile bins (inputs × examples), and the highest value in each bin of each input."""
    feature_count, count = examples.features.shape[1], len(examples)
    columns = np.empty((examples.input_count, count), np.uint8)
    thresholds = np.full((examples.input_count, BIN_COUNT), 255, np.int16)
    for start, earlier in zip(range(0, len(columns), feature_count), (None, examples.earlier), strict=False):
        sample = examples.features[examples.current[:QUANTILE_SAMPLE_SIZE]].astype(np.int16)
        if earlier is not None:
            sample -= examples.features[earlier[:QUANTILE_SAMPLE_SIZE]]
        # The bins are finer in the tails, where the rare expressions are.
        ranks = (0.5 - 0.5 * np.cos(np.pi * np.arange(1, BIN_COUNT) / BIN_COUNT)) * len(sample)
        upper_edges = thresholds[start : start + feature_count, :-1] = np.sort(sample.T.copy(), axis=1)[
            :, ranks.astype(int)
        ]
        steps = np.zeros((feature_count, 512), np.uint8)
        for edges in upper_edges.T:
            steps[np.arange(feature_count), edges + 256] += 1
        bins = np.cumsum(steps[:, :511], axis=1, dtype=np.uint8)
        frames = get_pointer(examples.current), ffi.NULL if earlier is None else get_pointer(earlier)
        lib.mien_bin_inputs(
            get_pointer(examples.features),
            feature_count,
            *frames,
            count,
            get_pointer(bins),
            get_pointer(columns[start:]),
            count,
        )
    return columns, thresholds


class _Booster:
    def __init__(
        self, examples: Examples, offsets: np.ndarray | None, batch_size: int, rng: np.random.Generator
    ) -> None:
        self._columns, self.thresholds = bin_inputs(examples)
        self._batch_size, self._rng = batch_size, rng
        # Labels come first in these arrays, so that numpy's inner loops are long.
        self._targets, self._weights = examples.targets.T.copy(), examples.weights / examples.weights.mean()
        label_count = len(self._targets)
        self._scores = np.zeros((len(examples), -(-label_count // LANE_COUNT) * LANE_COUNT), np.float32)
        prior = self._targets @ self._weights + 1e-3
        self._scores[:, :label_count] = np.log(prior / prior.sum()) if offsets is None else offsets

    def grow_tree(
        self, depth: int, input_range: range, candidate_count: int, learning_rate: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one tree's inputs and threshold bins, in level order, and add its Newton step to the scores."""
        count, label_count = len(self._scores), len(self._targets)
        start = int(
            self._rng.integers(-self._batch_size // 2, count - self._batch_size // 2).clip(
                0, count - self._batch_size
            )
        )
        rows = slice(start, start + self._batch_size)
        probabilities = softmax(self._scores[rows, :label_count].T.copy(), axis=0)
        weights = self._weights[rows]
        gradients = (self._targets[:, rows] - probabilities) * weights
        hessians = probabilities * (1 - probabilities) * weights
        lanes, damping = self._pack_gradients(gradients, hessians, weights), DAMPING * self._batch_size

        inputs, threshold_bins, gains = (
            np.zeros(2**depth - 1, dtype) for dtype in (np.int32, np.uint8, np.float32)
        )
        nodes, next_nodes = np.zeros((2, count), np.uint8)
        histograms = np.empty((2 ** (depth - 1), BIN_COUNT, LANE_COUNT), np.float32)
        for level in range(depth):
            splits = get_pointer(inputs[2**level - 1 :]), get_pointer(threshold_bins[2**level - 1 :])
            candidate_inputs = self._rng.integers(
                input_range.start, input_range.stop, size=candidate_count, dtype=np.int32
            )
            lib.mien_find_best_splits(
                *(
                    get_pointer(self._columns.ravel()[start:]),
                    count,
                    get_pointer(candidate_inputs),
                    candidate_count,
                ),
                *(get_pointer(nodes[rows]), get_pointer(lanes), self._batch_size, 2**level, damping),
                *(get_pointer(histograms), *splits, get_pointer(gains[2**level - 1 :])),
            )
            lib.mien_descend_level(
                get_pointer(self._columns),
                count,
                *splits,
                2**level,
                get_pointer(nodes),
                count,
                get_pointer(next_nodes),
            )
            nodes, next_nodes = next_nodes, nodes

        leaves, steps = nodes[rows].astype(np.intp), np.zeros((2**depth, self._scores.shape[1]), np.float32)
        for label in range(label_count):
            gradient_sums, hessian_sums = (
                np.bincount(leaves, values[label], 2**depth) for values in (gradients, hessians)
            )
            newton_steps = gradient_sums / (hessian_sums + 0.1 * damping + 0.1)
            steps[:, label] = learning_rate * newton_steps.clip(-4, 4)
        lib.mien_add_leaf_values(
            get_pointer(steps), steps.shape[1], get_pointer(nodes), count, get_pointer(self._scores)
        )
        return inputs, threshold_bins

    def _pack_gradients(self, gradients: np.ndarray, hessians: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return examples × lanes. Gradients are standardised by label; over seven are randomly projected."""
        scaled = gradients / np.sqrt(hessians.mean(axis=1, keepdims=True) + 1e-4)
        if len(scaled) >= LANE_COUNT:
            scaled = self._rng.standard_normal((LANE_COUNT - 1, len(scaled)), np.float32) @ scaled
        lanes = np.zeros((self._batch_size, LANE_COUNT), np.float32)
        lanes[:, : len(scaled)], lanes[:, -1] = scaled.T, weights
        return lanes
