"""Fits all leaves of a classifier to frames, sampling trees as the runtime does."""

from dataclasses import replace

import numpy as np

from mien.expression import Classifier
from mien_trainer.expression.clips import compute_static_scores
from mien_trainer.forest.leaf_sgd import refine_leaves
from mien_trainer.forest.linear_term import compute_linear_scores
from mien_trainer.forest.pose_binning import compute_bin_weights
from mien_trainer.forest.training_set import TrainingSet

_PRIOR_SMOOTHING = 0.2  # at run time, the earlier frame's label is only an estimate


def refit_leaves(
    classifier: Classifier, training_set: TrainingSet, rng: np.random.Generator, proximal_weight: float = 0.0
) -> Classifier:
    """With a `proximal_weight`, the leaves start from their present values and are regularised toward them.

    Without one they start from zero, and the static scores are not an offset for the pairs: new trees overfit
    their training frames, and would leave no residuals.
    """
    frames, (static_seed, pair_seed) = training_set.frames, rng.integers(2**31, size=2).tolist()
    bin_weights = compute_bin_weights(classifier.pose_bins, frames.poses_deg)

    examples = training_set.create_static_examples()
    static, scale = refine_leaves(
        classifier.static,
        examples,
        bin_weights[examples.current] if len(classifier.static) > 1 else None,
        classifier.static_trees,
        static_seed,
        offsets=compute_linear_scores(classifier.static_linear, examples),
        initial_scale=classifier.static_scale if proximal_weight else 0,
        proximal_weight=proximal_weight,
    )
    classifier = replace(classifier, static=static, static_scale=scale, leaf_kind="refined")
    if not training_set.has_pairs:
        return classifier

    pairs = training_set.sample_pair_examples(rng)
    condition_count = classifier.condition_count
    priors = (1 - _PRIOR_SMOOTHING) * np.eye(condition_count) + _PRIOR_SMOOTHING / condition_count
    priors = priors[frames.labels[pairs.earlier] % condition_count]
    offsets = compute_linear_scores(classifier.pair_linear, pairs)
    if proximal_weight and classifier.static_weight:
        static_scores = compute_static_scores(classifier, frames.features, frames.poses_deg)
        offsets += classifier.static_weight * static_scores[pairs.current]
    pairwise, scale = refine_leaves(
        classifier.pairwise,
        pairs,
        (bin_weights[pairs.current, :, None] * priors[:, None]).reshape(len(pairs), -1),  # Eq. 10
        classifier.pair_trees,
        pair_seed,
        offsets=offsets,
        initial_scale=classifier.pair_scale if proximal_weight else 0,
        proximal_weight=proximal_weight,
    )
    return replace(classifier, pairwise=pairwise, pair_scale=scale)
