"""The static forest and the pairwise conditional forests, on an encoder's outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from mien.expression import Classifier, Forest
from mien.features import FeaturePool
from mien.landmarks import PoseBins
from mien.layers import Mlp
from mien_trainer.expression.clips import compute_static_scores
from mien_trainer.expression.pairs import PairSet
from mien_trainer.forest.boosting import boost_trees
from mien_trainer.forest.examples import Examples
from mien_trainer.forest.leaf_sgd import refine_leaves
from mien_trainer.forest.linear_term import compute_linear_scores, train_linear_term
from mien_trainer.forest.pose_binning import compute_bin_weights

YAW_CENTRES_DEG, YAW_STD_DEG, YAW_STEP_DEG = np.array([-25.0, 0.0, 25.0]), 12.0, 2.5
NON_NEUTRAL_TREE_FRACTION = 0.25  # the baseline is usually neutral, so other labels' forests are smaller
CALIBRATED_PROBABILITY = 0.2  # of a prior that is certain, as after calibration
OTHER_FOREST_WEIGHT = 0.5  # of the pairs that would not sample a forest, when its splits are chosen
MAX_PAIRS_PER_FOREST = 40_000


@dataclass(frozen=True)
class ForestConfig:
    """`pair_tree_count` trees are sampled for a pair; the neutral label's forest of each pose bin has as many."""

    static_tree_count: int = 96
    pair_tree_count: int = 192
    depth: int = 4
    static_weight: float = 0.3
    epoch_count: float = 2.0
    learning_rate: float = 0.7


def train_static_forest(
    labels: tuple[str, ...],
    rest_label: str | None,
    pool: FeaturePool,
    encoder: Mlp,
    examples: Examples,
    config: ForestConfig,
    seed: int,
) -> Classifier:
    """Return a classifier with one forest for all poses. `examples.features` are forest inputs."""
    linear = train_linear_term(examples, examples.weights, seed)
    offsets, tree_count = compute_linear_scores(linear, examples), config.static_tree_count
    forest = _grow_forest(examples, offsets, tree_count, config, seed)
    forests, scale = _fit_leaves([forest], examples, None, offsets, tree_count, config, seed)
    return Classifier(
        labels,
        rest_label,
        pool,
        PoseBins.create_single_bin(),
        forests,
        tree_count,
        leaf_kind="refined",
        static_scale=scale,
        static_linear=linear,
        encoder=encoder,
    )


def train_pairwise_forests(
    classifier: Classifier, pairs: PairSet, config: ForestConfig, seed: int
) -> Classifier:
    """Return `classifier` with a forest for each yaw bin and each label of the baseline (Eq. 9).

    They correct the sum of the weighted static scores and a linear term on the change from the baseline.
    """
    rng, examples = np.random.default_rng(seed), pairs.create_examples()
    linear = train_linear_term(examples, examples.weights, seed)
    classifier = replace(
        classifier,
        pose_bins=create_yaw_bins(),
        pairwise=(),
        pair_trees=config.pair_tree_count,
        pair_linear=linear,
        static_weight=config.static_weight,
        window=None,
    )
    offsets, forest_weights = compute_pair_terms(classifier, pairs, rng)
    is_neutral = np.arange(len(classifier.labels)) == classifier.neutral_index
    tree_counts = np.ceil(np.where(is_neutral, 1, NON_NEUTRAL_TREE_FRACTION) * config.pair_tree_count)
    forests = []
    for weights, tree_count in zip(
        forest_weights.T, np.tile(tree_counts, len(classifier.pose_bins)), strict=True
    ):
        probabilities = weights + OTHER_FOREST_WEIGHT * weights.mean() + 1e-9
        rows = rng.choice(
            len(weights), min(len(weights), MAX_PAIRS_PER_FOREST), p=probabilities / probabilities.sum()
        )
        forests.append(
            _grow_forest(examples[rows], offsets[rows], int(tree_count), config, int(rng.integers(2**31)))
        )
    pairwise, scale = _fit_leaves(
        forests, examples, forest_weights, offsets, config.pair_tree_count, config, seed
    )
    return replace(classifier, pairwise=pairwise, pair_scale=scale)


def compute_pair_terms(
    classifier: Classifier, pairs: PairSet, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each pair's scores without the pairwise trees, and its weight for each pairwise forest (Eq. 10)."""
    examples = pairs.create_examples()
    static_scores, baseline_scores = (
        compute_static_scores(classifier, examples.features[rows], pairs.poses_deg)
        for rows in (examples.current, examples.earlier)
    )
    offsets = (
        compute_linear_scores(classifier.pair_linear, examples) + classifier.static_weight * static_scores
    )
    priors = softmax(baseline_scores, axis=1)
    is_calibrated = (rng.random(len(priors)) < CALIBRATED_PROBABILITY) & (
        priors.argmax(axis=1) == classifier.neutral_index
    )
    priors[is_calibrated] = np.arange(priors.shape[1]) == classifier.neutral_index
    bin_weights = compute_bin_weights(classifier.pose_bins, pairs.poses_deg)
    return offsets, (bin_weights[:, :, None] * priors[:, None]).reshape(len(priors), -1)


def create_yaw_bins() -> PoseBins:
    """Return three overlapping bins of yaw. Real clips rarely have enough range of pitch for bins of that."""
    yaws_deg = np.arange(-60, 60 + YAW_STEP_DEG, YAW_STEP_DEG)
    table = softmax(-0.5 * ((yaws_deg[:, None, None] - YAW_CENTRES_DEG) / YAW_STD_DEG) ** 2, axis=2)
    return PoseBins(
        np.outer(YAW_CENTRES_DEG, (1, 0)).astype(np.float32), table.astype(np.float32), YAW_STEP_DEG
    )


def _grow_forest(
    examples: Examples, offsets: np.ndarray, tree_count: int, config: ForestConfig, seed: int
) -> Forest:
    return boost_trees(
        examples,
        tree_count,
        config.depth,
        seed,
        offsets=offsets,
        candidate_count=24,
        batch_size=8000,
        total_learning_rate=15,
    )


def _fit_leaves(
    forests: Sequence[Forest],
    examples: Examples,
    forest_weights: np.ndarray | None,
    offsets: np.ndarray,
    sampled_count: int,
    config: ForestConfig,
    seed: int,
) -> tuple[tuple[Forest, ...], float]:
    """Each example sees a quarter of the trees that the runtime samples, which regularises the leaves."""
    return refine_leaves(
        forests,
        examples,
        forest_weights,
        max(sampled_count // 4, 1),
        seed,
        offsets=offsets,
        learning_rate=config.learning_rate,
        epoch_count=config.epoch_count,
    )
