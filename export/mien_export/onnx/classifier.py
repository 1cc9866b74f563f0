"""The static expression probabilities of one face, following `Predictor`."""

from collections.abc import Callable

import numpy as np

from mien.expression import Classifier, Predictor
from mien_export.onnx.features import encode_features
from mien_export.onnx.forests import evaluate_trees_once
from mien_export.onnx.graph import Tensor
from mien_export.onnx.layers import apply_dense
from mien_export.onnx.pose import compute_cell_index


def compute_probabilities(classifier: Classifier, features: Tensor, get_pose: Callable[[], Tensor]) -> Tensor:
    """`get_pose` is called only if there is a static forest for each pose bin."""
    inputs = encode_features(classifier, features)
    if len(classifier.static) == 1:
        sample_counts = features.graph.add_constant([classifier.static_trees], np.int32)
    else:
        table = features.graph.add_constant(_tabulate_sample_counts(classifier), np.int32)
        sample_counts = table.take(compute_cell_index(classifier.pose_bins, get_pose()))
    sums = []
    for index, forest in enumerate(classifier.static):
        if tree_count := min(len(forest), classifier.static_trees):
            # Sampling wraps around at the end of a forest.
            multiplicities = (sample_counts.take(index) + np.arange(tree_count)[::-1]) / tree_count
            sums.append(multiplicities @ evaluate_trees_once(forest.select(np.arange(tree_count)), inputs))
    scores = sum(sums[1:], sums[0]).astype(np.float32) * (classifier.static_scale / classifier.static_trees)
    if classifier.leaf_kind == "vote":
        return (scores + 1e-6) / (scores + 1e-6).sum(0)
    if classifier.static_linear:
        scores += apply_dense(classifier.static_linear, inputs)
    return scores.apply("Softmax")


def _tabulate_sample_counts(classifier: Classifier) -> list[np.ndarray]:
    """Return, for each cell of the pose table, how many trees the kernel samples from each static forest."""
    bins, predictor, counts = classifier.pose_bins, Predictor(classifier), []
    for cell in np.ndindex(bins.table.shape[:2]):
        pose_deg = (np.add(cell, 0.5) - np.divide(bins.table.shape[:2], 2)) * bins.step_deg
        predictor(np.zeros(len(classifier.pool), np.uint8), *pose_deg)
        counts.append(predictor.draws[0, : len(bins), 1].copy())
    return counts
