"""Boosted splits and refined leaves, with their kernels compared to NumPy."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import oracles
from mien.component import get_pointer
from mien_export import to_bytes
from mien_trainer._kernels import lib
from mien_trainer.forest.boosting import BIN_COUNT, bin_inputs, boost_trees
from mien_trainer.forest.examples import Examples
from mien_trainer.forest.leaf_sgd import _LeafOptimizer, compute_mean_scores, refine_leaves


def create_examples(count=1500, labels=3, paired=False, seed=0):
    """The label is a band of feature 2 or, for pairs, of its change."""
    rng = np.random.default_rng(seed)
    features = rng.integers(256, size=(count, 70), dtype=np.uint8)
    current, earlier = np.arange(count), rng.permutation(count) if paired else None
    signal = features[:, 2].astype(int) - (features[earlier, 2] if paired else 0)
    expected_labels = np.digitize(signal, np.quantile(signal, np.arange(1, labels) / labels))
    return Examples(features, current, earlier, np.eye(labels)[expected_labels], np.ones(count))[:]


def get_inputs(examples):
    values = examples.features[examples.current].astype(int)
    return (
        values
        if examples.earlier is None
        else np.hstack([values, values - examples.features[examples.earlier]])
    )


@pytest.mark.parametrize("paired", [False, True])
def test_bins_match_their_thresholds(paired):
    examples = create_examples(130, paired=paired)
    columns, thresholds = bin_inputs(examples)
    assert (columns == (get_inputs(examples).T[:, :, None] > thresholds[:, None]).sum(axis=2)).all()


def test_split_search_and_descent_match_numpy():
    rng, count, damping = np.random.default_rng(0), 3000, 2.0
    columns = rng.integers(BIN_COUNT, size=(6, count), dtype=np.uint8)
    nodes = rng.integers(4, size=count, dtype=np.uint8)
    lanes = np.column_stack([rng.normal(size=(count, 7)), rng.random(count)]).astype(np.float32)
    candidates, histograms = np.array([5, 0, 3], np.int32), np.empty((4, BIN_COUNT, 8), np.float32)
    inputs = np.zeros(4, np.int32)
    threshold_bins = np.zeros(4, np.uint8)
    gains = np.zeros(4, np.float32)
    next_nodes = nodes.copy()
    arguments = (
        get_pointer(columns),
        count,
        get_pointer(candidates),
        3,
        get_pointer(nodes),
        get_pointer(lanes),
        count,
        4,
        damping,
    )
    lib.mien_find_best_splits(*arguments, *map(get_pointer, (histograms, inputs, threshold_bins, gains)))
    lib.mien_descend_level(
        get_pointer(columns),
        count,
        get_pointer(inputs),
        get_pointer(threshold_bins),
        4,
        get_pointer(nodes),
        count,
        get_pointer(next_nodes),
    )

    def compute_explained_gradient(rows):
        return (lanes[rows, :7].sum(axis=0) ** 2).sum() / (lanes[rows, 7].sum() + damping)

    for node in range(4):
        is_in_node = nodes == node
        best = max(
            (
                compute_explained_gradient(is_in_node & (columns[k] > threshold_bin))
                + compute_explained_gradient(is_in_node & (columns[k] <= threshold_bin))
                - compute_explained_gradient(is_in_node),
                k,
                threshold_bin,
            )
            for k in candidates
            for threshold_bin in range(BIN_COUNT)
        )
        assert (gains[node], inputs[node], threshold_bins[node]) == pytest.approx(best, rel=1e-3)
    assert (
        next_nodes == 2 * nodes + (columns[inputs[nodes], np.arange(count)] > threshold_bins[nodes])
    ).all()


def test_leaf_values_are_added_to_the_scores():
    rng = np.random.default_rng(0)
    leaf_values, leaves = rng.random((4, 16), np.float32), rng.integers(4, size=50, dtype=np.uint8)
    scores = np.ones((50, 16), np.float32)
    lib.mien_add_leaf_values(get_pointer(leaf_values), 16, get_pointer(leaves), 50, get_pointer(scores))
    assert (scores == 1 + leaf_values[leaves]).all()


@pytest.mark.parametrize(("labels", "paired"), [(3, False), (3, True), (9, False)])
def test_threshold_rule_generalizes_to_held_out_examples(labels, paired):
    examples = create_examples(labels=labels, paired=paired)
    held_out = create_examples(labels=labels, paired=paired, seed=1)
    (forest,), scale = refine_leaves([boost_trees(examples, 40, 3, seed=0)], examples, None, 20, seed=0)
    assert (
        compute_mean_scores(forest, scale, held_out).argmax(axis=1) == held_out.targets.argmax(axis=1)
    ).mean() > 0.85


def test_boosting_is_deterministic_and_can_split_on_changes_only():
    examples = create_examples(300, paired=True)
    first, second = (
        refine_leaves([boost_trees(examples, 5, 2, 1, changes_only=True)], examples, None, 3, 2)[0][0]
        for _ in range(2)
    )
    assert to_bytes(first) == to_bytes(second)
    assert first.inputs.min() >= examples.features.shape[1]


def test_refinement_is_gradient_descent_on_the_sampled_leaves():
    examples, rng = create_examples(40, paired=True), np.random.default_rng(0)
    forests = [boost_trees(examples, 6, 2, seed) for seed in range(2)]
    tree_ranges = np.stack([rng.integers(6, size=(40, 2)), rng.integers(1, 5, size=(40, 2))], axis=-1).astype(
        np.int32
    )
    optimizer, values = _LeafOptimizer(forests, examples, 0, 8), np.zeros((2, 24, 3))
    optimizer.update_leaves(examples, tree_ranges, np.full(40, 0.5), 0)
    trees = [oracles.build_trees(replace(f, leaves=np.arange(24, dtype=np.int8)[:, None])) for f in forests]
    for inputs, ranges, target in zip(get_inputs(examples), tree_ranges, examples.targets, strict=True):
        leaves = [
            (f, oracles.walk(trees[f][(first + i) % 6], inputs)[0])
            for f, (first, count) in enumerate(ranges)
            for i in range(count)
        ]
        index = tuple(np.transpose(leaves))
        values[index] += 0.5 * (target - softmax(values[index].mean(axis=0)))
    assert optimizer.values[:, :3] == pytest.approx(values.reshape(-1, 3), abs=1e-5)
