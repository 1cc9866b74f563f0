"""Refits a pruned classifier's static leaves to the outputs of the full one. It needs faces, but no labels."""

from dataclasses import replace

import numpy as np

from mien.expression import Classifier, encode_rows
from mien_trainer.data import FrameTable
from mien_trainer.expression.clips import compute_static_scores
from mien_trainer.forest.examples import Examples
from mien_trainer.forest.leaf_sgd import refine_leaves
from mien_trainer.forest.linear_term import compute_linear_scores
from mien_trainer.forest.pose_binning import compute_bin_weights

EXAMPLE_COUNT = 60_000
MAX_MIXUP_FRACTION = 0.5


def distil_classifier(teacher: Classifier, frames: FrameTable, student: Classifier) -> Classifier:
    """Both classifiers have refined leaves over `frames.pool`. Mixup lets a few faces cover the feature space."""
    rng = np.random.default_rng(0)
    rows, other_rows = rng.integers(len(frames), size=(EXAMPLE_COUNT, 2)).T
    mixed_features = np.empty((EXAMPLE_COUNT, len(teacher.pool)), np.uint8)
    for mixed, row, other_row in zip(mixed_features, rows, other_rows, strict=True):
        features = frames.features[row].astype(np.float32)
        mixed[:] = (
            features + rng.uniform(0, MAX_MIXUP_FRACTION) * (frames.features[other_row] - features) + 0.5
        )
    poses_deg = frames.poses_deg[rows]
    targets = np.exp(compute_static_scores(teacher, encode_rows(teacher.encoder, mixed_features), poses_deg))

    inputs = encode_rows(student.encoder, mixed_features)
    examples = Examples(inputs, np.arange(EXAMPLE_COUNT), None, targets, np.ones(EXAMPLE_COUNT))
    static, scale = refine_leaves(
        student.static,
        examples,
        compute_bin_weights(student.pose_bins, poses_deg) if len(student.static) > 1 else None,
        student.static_trees,
        seed=0,
        offsets=compute_linear_scores(student.static_linear, examples),
        initial_scale=student.static_scale,
    )
    return replace(student, static=static, static_scale=scale)
