"""Refined leaves (after Ren et al., 2015): keep the splits, and fit all leaves together under one softmax."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from mien import _kernels as runtime
from mien.component import get_pointer
from mien.expression import Forest
from mien_trainer._kernels import ffi, lib
from mien_trainer.forest.examples import Examples

LANE_COUNT = 8
CHUNK_SIZE = 2048  # examples per kernel call
# A small data set gets more epochs. Fine-tuning gets far fewer, since it would overwrite what the leaves have learnt.
MIN_STEP_COUNT, MIN_FINE_TUNING_STEP_COUNT = 10_000, 400


def refine_leaves(
    forests: Sequence[Forest],
    examples: Examples,
    forest_weights: np.ndarray | None,
    sampled_count: int,
    seed: int,
    *,
    offsets: np.ndarray | None = None,
    epoch_count: float = 3.0,
    learning_rate: float = 1.0,
    initial_scale: float = 0.0,
    proximal_weight: float = 0.0,
) -> tuple[tuple[Forest, ...], float]:
    """Return the forests with new leaves, and the quantisation scale of those.

    Each step samples `sampled_count` trees for one example, in proportion to its row of `forest_weights` (Eq. 10;
    None for a single forest), as the runtime does. Its score is their mean, plus its row of `offsets`. The leaves
    start at their values times `initial_scale`, and decay toward those by exp(−`proximal_weight`) over the run.
    """
    rng = np.random.default_rng(seed)
    optimizer = _LeafOptimizer(forests, examples, initial_scale, sampled_count)
    initial_values = optimizer.values.copy() if proximal_weight else None
    min_step_count = MIN_FINE_TUNING_STEP_COUNT if initial_scale else MIN_STEP_COUNT
    step_count = max(round(epoch_count * len(examples)), min_step_count)
    epochs = [rng.permutation(len(examples)) for _ in range(-(-step_count // len(examples)))]
    order = np.concatenate(epochs)[:step_count]
    learning_rates = (
        learning_rate
        * np.linspace(1, 0, step_count, endpoint=False)
        * examples.weights[order]
        / examples.weights.mean()
    )
    for first in tqdm(range(0, step_count, CHUNK_SIZE), desc="Refining", disable=None, leave=False):
        rows = order[first : first + CHUNK_SIZE]
        tree_ranges = _sample_trees(
            forests,
            np.ones((len(rows), 1)) if forest_weights is None else forest_weights[rows],
            sampled_count,
            rng,
        )
        optimizer.update_leaves(
            examples[rows],
            tree_ranges,
            learning_rates[first : first + CHUNK_SIZE],
            0 if offsets is None else offsets[rows],
        )
        if initial_values is not None:
            optimizer.values += (initial_values - optimizer.values) * -np.expm1(
                -proximal_weight * len(rows) / step_count
            )
    return optimizer.quantize_forests()


def compute_mean_scores(forest: Forest, scale: float, examples: Examples) -> np.ndarray:
    """Return examples × labels: the mean of all the forest's refined leaves."""
    tree_ranges = np.tile(np.array([0, len(forest)], np.int32), (len(examples), 1, 1))
    return _LeafOptimizer([forest], examples, scale, len(forest)).update_leaves(
        examples[:], tree_ranges, np.zeros(len(examples)), 0
    )


def quantize_leaves(
    forests: Sequence[Forest], values: Sequence[np.ndarray]
) -> tuple[tuple[Forest, ...], float]:
    """Return each forest with its array of `values` as int8 leaves, and the scale that all of them share."""
    scale = max([1e-6, *(float(np.abs(array).max(initial=0)) / 127 for array in values)])
    return tuple(
        replace(forest, leaves=np.rint(array / scale).astype(np.int8))
        for forest, array in zip(forests, values, strict=True)
    ), scale


def _sample_trees(
    forests: Sequence[Forest], forest_weights: np.ndarray, sampled_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return examples × forests × (first, count): the runtime's allocation of trees, from a random first tree."""
    sizes = np.array([len(forest) for forest in forests])
    cumulative_weights = np.cumsum(forest_weights * (sizes > 0), axis=1, dtype=np.float64)
    cumulative_counts = np.floor(
        sampled_count * cumulative_weights / np.maximum(cumulative_weights[:, -1:], 1e-30) + 0.5
    )
    return np.stack(
        [rng.random(forest_weights.shape) * sizes, np.diff(cumulative_counts, axis=1, prepend=0)], axis=-1
    ).astype(np.int32)


class _LeafOptimizer:
    """The leaves of several forests as one table of floats."""

    def __init__(
        self, forests: Sequence[Forest], examples: Examples, scale: float, sampled_count: int
    ) -> None:
        if any(forest.inputs.max(initial=0) >= examples.input_count for forest in forests):
            raise ValueError(f"the forests split on inputs beyond the {examples.input_count} of the examples")
        self._forests, self._label_count = forests, forests[0].leaves.shape[1]
        self.values = self._pad_rows(
            scale * np.concatenate([forest.leaves for forest in forests], dtype=np.float32)
        )
        self._first_leaf = np.cumsum([0, *(len(forest.leaves) for forest in forests)], dtype=np.int64)
        self._c_forests = runtime.ffi.new("mien_forest[]", [forest.c for forest in forests])
        feature_count = examples.features.shape[1]
        self._scratch = ffi.new("int16_t[]", 2 * feature_count), ffi.new("int32_t[]", sampled_count + 1)
        sizes = len(forests), self._label_count, self.values.shape[1]
        arrays = map(get_pointer, (self._first_leaf, self.values, examples.features))
        self._c = ffi.new(
            "mien_leaf_optimizer *", (self._c_forests, *sizes, *arrays, feature_count, *self._scratch)
        )

    def update_leaves(
        self,
        examples: Examples,
        tree_ranges: np.ndarray,
        learning_rates: np.ndarray,
        offsets: np.ndarray | float,
    ) -> np.ndarray:
        """Take one gradient step for each example, and return its scores before that step."""
        targets, learning_rates = self._pad_rows(examples.targets), learning_rates.astype(np.float32)
        scores = self._pad_rows(np.broadcast_to(offsets, examples.targets.shape))
        frames = (
            get_pointer(examples.current),
            ffi.NULL if examples.earlier is None else get_pointer(examples.earlier),
        )
        lib.mien_update_leaves(
            self._c,
            *frames,
            get_pointer(tree_ranges),
            get_pointer(targets),
            get_pointer(learning_rates),
            len(examples),
            get_pointer(scores),
        )
        return scores[:, : self._label_count]

    def quantize_forests(self) -> tuple[tuple[Forest, ...], float]:
        values = np.split(self.values[:, : self._label_count], self._first_leaf[1:-1])
        return quantize_leaves(self._forests, values)

    def _pad_rows(self, rows: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(rows), -(-self._label_count // LANE_COUNT) * LANE_COUNT), np.float32)
        padded[:, : self._label_count] = rows
        return padded
