"""The boosted trainer: a linear term, and boosted trees fitted to its residuals."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from mien.expression import Classifier, Forest
from mien.layers import DenseLayer
from mien_trainer.expression.clips import compute_static_scores
from mien_trainer.forest.boosting import boost_trees
from mien_trainer.forest.config import DEFAULT_TREE_COUNT, TrainingConfig
from mien_trainer.forest.examples import Examples
from mien_trainer.forest.leaf_sgd import refine_leaves
from mien_trainer.forest.linear_term import compute_linear_scores, train_linear_term
from mien_trainer.forest.pose_binning import compute_bin_weights
from mien_trainer.forest.training_set import TrainingSet
from mien_trainer.parallel import Workers

STATIC_DEPTH, PAIR_DEPTH = 6, 5
EXAMPLES_PER_STATIC_TREE, MIN_STATIC_TREE_COUNT = 20, 300  # a small data set gains nothing from more trees
# Leaves that are fitted with only this fraction of the sampled trees vary less from frame to frame.
REFINED_TREE_FRACTION = 1 / 4
# The earlier frame is usually neutral, so the forests of other labels have only this fraction of its trees.
NON_NEUTRAL_TREE_FRACTION = 0.2
TRUE_PRIOR_PROBABILITY, PRIOR_NOISE_STD = 0.3, 1.0
MAX_EXAMPLES_PER_FOREST = 60_000  # if there are several forests


class _BoostingJob(NamedTuple):
    rows: np.ndarray
    forest_weights: np.ndarray
    tree_count: int
    seed: int


def train_boosted(training_set: TrainingSet, config: TrainingConfig, workers: Workers) -> Classifier:
    frames, pose_bins = training_set.frames, training_set.pose_bins
    examples = training_set.create_static_examples()
    linear_term = train_linear_term(examples, examples.weights, config.seed)
    forest_weights = compute_bin_weights(pose_bins, frames.poses_deg[examples.current])
    default_count = min(
        max(len(examples) // EXAMPLES_PER_STATIC_TREE, MIN_STATIC_TREE_COUNT), DEFAULT_TREE_COUNT
    )
    tree_count = config.tree_count or default_count
    sampled_count = config.sampled_tree_count or tree_count
    tree_counts = [tree_count] * len(pose_bins)
    forests, scale = _train_forests(
        examples, linear_term, forest_weights, tree_counts, sampled_count, config, workers
    )
    classifier = Classifier(
        frames.label_names,
        frames.rest_label,
        frames.pool,
        pose_bins,
        forests,
        sampled_count,
        leaf_kind="refined",
        static_scale=scale,
        static_linear=linear_term,
    )
    if training_set.condition_count:
        return _add_pairwise_forests(classifier, training_set, config, workers)
    return classifier


def _add_pairwise_forests(
    classifier: Classifier, training_set: TrainingSet, config: TrainingConfig, workers: Workers
) -> Classifier:
    """Add a forest for each pose bin and, if they are conditional, for each label of the earlier frame (Eq. 9).

    The static scores are not an offset here, since they overfit these frames and would leave no residuals.
    """
    frames, rng = training_set.frames, np.random.default_rng(config.seed)
    pairs, is_conditional = training_set.sample_pair_examples(rng), training_set.condition_count > 1
    tree_counts, priors, weights = np.array([config.pair_tree_count]), np.ones((len(pairs), 1)), pairs.weights
    if is_conditional:
        earlier_targets = np.eye(len(frames.label_names))[frames.labels[pairs.earlier]]
        earlier_scores = compute_static_scores(classifier, frames.features, frames.poses_deg)[pairs.earlier]
        priors = _simulate_priors(earlier_targets, earlier_scores, rng)
        is_common = np.array(
            [bool(config.window) or label == frames.rest_label for label in frames.label_names]
        )
        tree_counts = np.ceil(np.where(is_common, 1, NON_NEUTRAL_TREE_FRACTION) * tree_counts)
        tree_counts *= earlier_targets.any(axis=0)
        weights = weights * (earlier_targets @ is_common + 1e-3)
    bin_weights = compute_bin_weights(classifier.pose_bins, frames.poses_deg)[pairs.current]
    forest_weights = (bin_weights[:, :, None] * priors[:, None]).reshape(len(pairs), -1)  # Eq. 10
    sampled_count = config.sampled_tree_count or config.pair_tree_count
    linear_term = train_linear_term(pairs, weights, config.seed)
    forests, scale = _train_forests(
        pairs,
        linear_term,
        forest_weights,
        np.tile(tree_counts, len(classifier.pose_bins)).astype(int).tolist(),
        sampled_count,
        config,
        workers,
        changes_only=is_conditional,  # on the current frame's inputs, these would duplicate the static forest
    )
    return replace(
        classifier, pairwise=forests, pair_trees=sampled_count, pair_scale=scale, pair_linear=linear_term
    )


def _train_forests(
    examples: Examples,
    linear_term: DenseLayer,
    forest_weights: np.ndarray,
    tree_counts: Sequence[int],
    sampled_count: int,
    config: TrainingConfig,
    workers: Workers,
    changes_only: bool = False,
) -> tuple[tuple[Forest, ...], float]:
    """Grow each forest on the examples that would sample it, by `forest_weights`, then fit all leaves jointly."""
    rng, offsets, jobs = np.random.default_rng(config.seed), compute_linear_scores(linear_term, examples), []
    max_examples = MAX_EXAMPLES_PER_FOREST if len(tree_counts) > 1 else len(examples)
    for weights, tree_count in zip(forest_weights.T, tree_counts, strict=True):
        rows = np.flatnonzero(rng.random(len(weights)) * weights.sum() < weights * max_examples)
        jobs.append(_BoostingJob(rows, weights[rows], tree_count, int(rng.integers(2**31))))
    depth = config.max_depth or (STATIC_DEPTH if examples.earlier is None else PAIR_DEPTH)
    grow = partial(_grow_forest, examples, offsets, depth, changes_only)
    forests = workers.map(grow, jobs, "boosting trees", threads=True)
    refined_count = max(1, round(REFINED_TREE_FRACTION * sampled_count))
    return refine_leaves(
        forests,
        examples,
        forest_weights,
        refined_count,
        config.seed,
        offsets=offsets,
        learning_rate=1.5,
        epoch_count=6,
    )


def _grow_forest(
    examples: Examples, offsets: np.ndarray, depth: int, changes_only: bool, job: _BoostingJob
) -> Forest:
    if not (job.tree_count and len(job.rows)):
        return Forest.create_empty(examples.targets.shape[1])
    weighted = replace(examples[job.rows], weights=examples.weights[job.rows] * np.sqrt(job.forest_weights))
    return boost_trees(
        weighted, job.tree_count, depth, job.seed, offsets=offsets[job.rows], changes_only=changes_only
    )


def _simulate_priors(targets: np.ndarray, static_scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the label prior that a stream might hold for each earlier frame.

    The static scores are overconfident on their own training frames. Noisy priors train the trees to overrule a
    wrong one, so that no label reinforces itself.
    """
    estimates = softmax(static_scores + rng.normal(0, PRIOR_NOISE_STD, static_scores.shape), axis=1)
    return np.where(rng.random((len(targets), 1)) < TRUE_PRIOR_PROBABILITY, targets, estimates)
