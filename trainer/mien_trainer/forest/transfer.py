"""Reuse of a base classifier's forests: selecting some of its labels, and interpolating toward fine-tuned leaves."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from mien.expression import Classifier, Forest
from mien.layers import DenseLayer
from mien_trainer.forest.leaf_sgd import quantize_leaves


def select_labels(classifier: Classifier, labels: tuple[str, ...]) -> Classifier:
    """Return `classifier` with only the scores of `labels`, in that order. They must include its rest label."""
    indices = [classifier.labels.index(label) for label in labels]
    condition_count = classifier.condition_count
    conditions = indices if condition_count > 1 else range(condition_count)

    def select_leaves(forests: Iterable[Forest]) -> tuple[Forest, ...]:
        return tuple(
            replace(forest, leaves=np.ascontiguousarray(forest.leaves[:, indices])) for forest in forests
        )

    def select_outputs(layer: DenseLayer | None) -> DenseLayer | None:
        if layer is None:
            return None
        return DenseLayer(layer.weights[indices], layer.scales[indices], layer.bias[indices])

    return replace(
        classifier,
        labels=labels,
        static=select_leaves(classifier.static),
        pairwise=select_leaves(
            classifier.pairwise[bin_index * condition_count + condition]
            for bin_index in range(len(classifier.pose_bins))
            for condition in conditions
        ),
        static_linear=select_outputs(classifier.static_linear),
        pair_linear=select_outputs(classifier.pair_linear),
    )


def interpolate_leaves(start: Classifier, end: Classifier, fraction: float) -> Classifier:
    """Return `start` with its refined leaves moved by `fraction` toward those of `end`, which has the same splits."""

    def interpolate_forests(
        start_forests: Sequence[Forest], start_scale: float, end_forests: Sequence[Forest], end_scale: float
    ) -> tuple[tuple[Forest, ...], float]:
        values = [
            (1 - fraction) * start_scale * start_forest.leaves + fraction * end_scale * end_forest.leaves
            for start_forest, end_forest in zip(start_forests, end_forests, strict=True)
        ]
        return quantize_leaves(start_forests, values)

    static, static_scale = interpolate_forests(start.static, start.static_scale, end.static, end.static_scale)
    pairwise, pair_scale = interpolate_forests(start.pairwise, start.pair_scale, end.pairwise, end.pair_scale)
    return replace(start, static=static, static_scale=static_scale, pairwise=pairwise, pair_scale=pair_scale)
