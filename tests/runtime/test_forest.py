import pickle

import numpy as np
import pytest

import oracles
import toys
from mien import ModelError
from mien.expression.forest import Forest, pack_splits

INPUTS = np.random.default_rng(0).integers(0, 256, 20)


def compute_outputs(forest, inputs=INPUTS):
    return [oracles.walk(tree, inputs).tolist() for tree in oracles.build_trees(forest)]


def test_splits_unpack_to_what_was_packed():
    features, thresholds = np.array([[0, 65_535, 7]]), np.array([[-256, 255, -1]])
    forest = Forest.create_complete(features, thresholds, np.zeros((1, 4, 2)))
    assert forest.depth == 2
    assert (forest.inputs.tolist(), forest.thresholds.tolist()) == (*features.tolist(), *thresholds.tolist())


def test_only_complete_trees_of_one_depth_have_a_depth():
    assert toys.create_forest(depth=4).depth == 4
    assert toys.create_forest(complete=False).depth == 0
    assert Forest.concatenate([toys.create_forest(depth=2), toys.create_forest(depth=3)]).depth == 0
    assert Forest.create_empty(3).depth == 0


@pytest.mark.parametrize("complete", [True, False])
def test_trees_keep_their_outputs_when_rearranged(complete):
    forest = toys.create_forest(trees=30, complete=complete)
    expected = compute_outputs(forest)
    assert compute_outputs(forest.select(np.array([29, 3, 3, 0]))) == [expected[i] for i in (29, 3, 3, 0)]
    assert compute_outputs(forest.select(np.arange(30) % 2 == 0)) == expected[::2]
    assert compute_outputs(Forest.concatenate([forest, Forest.create_empty(3), forest])) == 2 * expected
    assert compute_outputs(forest.renumber_inputs(np.arange(20)[::-1]), INPUTS[::-1]) == expected
    assert compute_outputs(pickle.loads(pickle.dumps(forest))) == expected


@pytest.mark.parametrize(
    ("trees", "message"),
    [([[0]], "expected"), ([[3, 3]], "expected"), ([[1], [3, 3]], "expected"), ([[3, 1]], "cycle")],
)
def test_flags_that_make_no_tree_are_rejected(trees, message):
    flags = np.concatenate(trees)
    counts, leaves = np.uint32([len(tree) for tree in trees]), np.zeros((len(flags) + len(trees), 2), np.int8)
    with pytest.raises(ModelError, match=message):
        Forest(counts, pack_splits(0 * flags, 0 * flags, flags), leaves)


def test_a_missing_leaf_is_rejected():
    forest = toys.create_forest()
    with pytest.raises(ModelError, match="leaves has shape"):
        Forest(forest.split_counts, forest.splits, forest.leaves[1:])
