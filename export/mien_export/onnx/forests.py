"""A forest as a graph, with the multiplicity of each tree as an input.

A TreeEnsemble leaf holds one number, so each tree outputs the index of the leaf that it reached, and the leaf's
values are looked up in a table.
"""

from typing import Any

import numpy as np
from onnx import numpy_helper

from mien.checks import expect
from mien.expression import LEFT_IS_LEAF, RIGHT_IS_LEAF, Forest
from mien.layers import DenseLayer
from mien_export.onnx.graph import ML_DOMAIN, Graph, Tensor, concatenate
from mien_export.onnx.layers import apply_dense

MAX_LEAVES = 2**24  # float32 indexes them exactly, and the graph stays under protobuf's 2 GB
MAX_OPERATOR_LEAVES = 20_000  # onnxruntime's time to load an operator grows with the square of its size
BRANCH_LEQ = 0
# Before 1.24, onnxruntime mistakes a root for a leaf if its leaf child and its branch child have the same index.
# With this offset, the index of a tree's first leaf always exceeds that of its second split.
LEAF_INDEX_OFFSET = 2


def build_forest_graph(
    forest: Forest,
    feature_count: int,
    linear: DenseLayer | None = None,
    scale: float = 1,
    *,
    paired: bool,
    opset: int,
) -> Graph:
    """The `linear` term is added to each sampled leaf, in units of `scale`, so callers need not apply it."""
    graph, label_count = Graph("forest", opset), forest.leaves.shape[1]
    features = graph.add_input("features", np.uint8, "rows", feature_count)
    inputs = features.astype(np.float32)
    if paired:
        earlier = graph.add_input("earlier", np.uint8, "rows", feature_count)
        inputs = concatenate([inputs, inputs - earlier.astype(np.float32)], axis=1)  # Eq. 4
    draws = graph.add_input("draws", np.int32, "rows", len(forest))
    sums = (draws.unsqueeze(1) @ evaluate_trees(forest, forest.thresholds, inputs)).reshape(-1, label_count)
    if linear:
        scores = apply_dense(linear, features)
        if paired:
            scores = scores - apply_dense(linear, earlier) + linear.bias
        counts = draws.sum(1).unsqueeze(1).astype(np.float32)
        sums += (scores * counts / scale).apply("Round").astype(np.int32)
    graph.add_output("sums", sums, "rows", label_count)
    return graph


def evaluate_trees(forest: Forest, thresholds: np.ndarray, inputs: Tensor) -> Tensor:
    """Return rows × trees × labels: the leaf that each row reaches. `thresholds` are in the units of `inputs`."""
    expect(
        len(forest.leaves) < MAX_LEAVES,
        f"a forest has {len(forest.leaves):,} leaves, expected under {MAX_LEAVES:,} for ONNX; use --max-trees",
    )
    forest, thresholds = _split_single_leaf_trees(forest, thresholds.astype(np.float32))
    operator, build_attributes = (
        ("TreeEnsemble", _build_ensemble_attributes)
        if inputs.graph.opset == 5
        else ("TreeEnsembleRegressor", _build_regressor_attributes)
    )
    first_leaves = forest.first_splits + np.arange(len(forest))
    starts = 1 + np.flatnonzero(np.diff(first_leaves // MAX_OPERATOR_LEAVES))
    groups = zip(
        np.split(np.arange(len(forest)), starts),
        np.split(thresholds, forest.first_splits[starts]),
        strict=True,
    )
    leaf_indices = [
        inputs.apply(
            operator,
            domain=ML_DOMAIN,
            n_targets=len(trees),
            **build_attributes(forest.select(trees), group_thresholds),
        )
        for trees, group_thresholds in groups
    ]
    leaves = concatenate(leaf_indices, axis=1).astype(np.int32) + first_leaves
    return inputs.graph.add_constant(forest.leaves, np.int8).take(leaves, axis=0).astype(np.int32)


def evaluate_trees_once(forest: Forest, features: Tensor) -> Tensor:
    """Return trees × labels for one feature vector. Complete trees are traversed level by level, which is faster."""
    if not forest.depth:
        inputs = features.astype(np.float32).reshape(1, -1)
        return evaluate_trees(forest, forest.thresholds, inputs).reshape(len(forest), -1)
    values, trees = features.astype(np.int32), np.arange(len(forest))
    nodes = values.coerce(trees)  # indices within the level, so node n has children 2n and 2n + 1
    for level in range(forest.depth):
        inputs, thresholds = (
            values.coerce(column.reshape(len(forest), -1)[:, 2**level - 1 : 2 ** (level + 1) - 1].ravel())
            for column in (forest.inputs, forest.thresholds)
        )
        goes_right = values.take_along_axis(inputs.take_along_axis(nodes)) > thresholds.take_along_axis(nodes)
        nodes = nodes + nodes + goes_right.astype(np.int32)
    return features.graph.add_constant(forest.leaves, np.int8).take(nodes).astype(np.int32)


def _split_single_leaf_trees(forest: Forest, thresholds: np.ndarray) -> tuple[Forest, np.ndarray]:
    """Replace a single leaf by a split onto two equal leaves, the only form that all runtimes evaluate correctly."""
    trees = np.flatnonzero(forest.split_counts == 0)
    splits, leaves = forest.first_splits[trees], forest.first_splits[trees] + trees
    padded = Forest(
        np.maximum(forest.split_counts, 1, dtype=np.uint32),
        np.insert(forest.splits, splits, (0, LEFT_IS_LEAF | RIGHT_IS_LEAF), axis=0),
        np.insert(forest.leaves, leaves, forest.leaves[leaves], axis=0),
    )
    return padded, np.insert(thresholds, splits, 0)


def _index_leaves(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each leaf, the index of its tree and its index in that tree."""
    trees = np.arange(len(forest)).repeat(forest.split_counts.astype(np.intp) + 1)
    return trees, np.arange(len(trees)) - forest.first_splits[trees] - trees


def _build_ensemble_attributes(forest: Forest, thresholds: np.ndarray) -> dict[str, Any]:
    """Version 5 lists splits and leaves separately, and indexes them through the whole operator."""
    is_leaf = forest.children < 0
    children = np.where(is_leaf, ~forest.children + LEAF_INDEX_OFFSET, forest.children)
    trees, leaf_indices = (np.pad(column, (LEAF_INDEX_OFFSET, 0)) for column in _index_leaves(forest))
    return {
        "tree_roots": forest.roots.tolist(),
        "nodes_featureids": forest.inputs.tolist(),
        "nodes_splits": numpy_helper.from_array(thresholds),
        "nodes_modes": numpy_helper.from_array(np.full(len(children), BRANCH_LEQ, np.uint8)),
        "nodes_truenodeids": children[:, 0].tolist(),
        "nodes_falsenodeids": children[:, 1].tolist(),
        "nodes_trueleafs": is_leaf[:, 0].astype(int).tolist(),
        "nodes_falseleafs": is_leaf[:, 1].astype(int).tolist(),
        "leaf_targetids": trees.tolist(),
        "leaf_weights": numpy_helper.from_array(leaf_indices.astype(np.float32)),
    }


def _build_regressor_attributes(forest: Forest, thresholds: np.ndarray) -> dict[str, Any]:
    """Version 3 lists nodes tree by tree, and indexes them within their tree: here its splits, then its leaves."""
    counts, first_splits = forest.split_counts.astype(np.intp), forest.first_splits
    trees = np.arange(len(forest)).repeat(2 * counts + 1)
    nodes = np.arange(len(trees)) - 2 * first_splits[trees] - trees
    is_split = nodes < counts[trees]
    parent_trees = trees[is_split, None]
    children = np.where(
        forest.children < 0, ~forest.children - parent_trees + counts[parent_trees], forest.children
    )
    children = children - first_splits[parent_trees]

    def expand_to_nodes(values: np.ndarray, dtype: type = int) -> list[Any]:
        column: np.ndarray = np.zeros(len(nodes), dtype)
        column[is_split] = values
        return column.tolist()

    leaf_trees, leaf_indices = _index_leaves(forest)
    return {
        "nodes_treeids": trees.tolist(),
        "nodes_nodeids": nodes.tolist(),
        "nodes_modes": np.where(is_split, "BRANCH_LEQ", "LEAF").tolist(),
        "nodes_featureids": expand_to_nodes(forest.inputs),
        "nodes_values": expand_to_nodes(thresholds, float),
        "nodes_truenodeids": expand_to_nodes(children[:, 0]),
        "nodes_falsenodeids": expand_to_nodes(children[:, 1]),
        "target_treeids": leaf_trees.tolist(),
        "target_nodeids": nodes[~is_split].tolist(),
        "target_ids": leaf_trees.tolist(),
        "target_weights": leaf_indices.astype(float).tolist(),
    }
