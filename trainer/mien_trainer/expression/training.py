"""Training and adapting a classifier on labelled clips and photographs, with the encoder of a base model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mien.errors import ModelError
from mien.expression import Classifier, TemporalFilterParameters
from mien_trainer.expression.clips import Clip
from mien_trainer.expression.forests import (
    ForestConfig,
    compute_pair_terms,
    train_pairwise_forests,
    train_static_forest,
)
from mien_trainer.expression.pairs import PairSampler, PairSet
from mien_trainer.forest.examples import Examples
from mien_trainer.forest.leaf_sgd import refine_leaves
from mien_trainer.forest.linear_term import compute_linear_scores

PAIRS_PER_FRAME, PAIR_COUNT_RANGE = 4, (4000, 100_000)
NEUTRAL_PAIR_FRACTION = 0.5
DEFAULT_SPEECH_BIAS = 4.0  # for forests that were not trained on speech


def train_second_stage(
    base: Classifier,
    labels: tuple[str, ...],
    rest_label: str | None,
    clips: Sequence[Clip],
    config: ForestConfig | None = None,
    seed: int = 0,
    *,
    use_pairs: bool = True,
) -> Classifier:
    """Return new forests for `labels` on the encoder of `base`, by which the clips' inputs were computed.

    Pairwise forests are added if `use_pairs` is true and clips of several frames show both `rest_label` and another.
    """
    if base.encoder is None:
        raise ModelError(
            "the base model's classifier has no encoder, expected one such as the bundled model's"
        )
    config, rng = config or ForestConfig(), np.random.default_rng(seed)
    static = train_static_forest(
        labels, rest_label, base.pool, base.encoder, create_static_examples(clips), config, seed
    )
    classifier = replace(
        static, neutral_features=base.neutral_features, temporal_filter=create_default_filter(base)
    )
    pairs = _sample_balanced_pairs(classifier, clips, rng) if use_pairs else None
    return classifier if pairs is None else train_pairwise_forests(classifier, pairs, config, seed)


def adapt_classifier(
    classifier: Classifier, clips: Sequence[Clip], proximal_weight: float, seed: int = 0
) -> Classifier:
    """Refit the leaves to `clips`, keeping the splits. They decay toward their old values by `proximal_weight`."""
    rng, examples = np.random.default_rng(seed), create_static_examples(clips)
    static, scale = refine_leaves(
        classifier.static,
        examples,
        None,
        classifier.static_trees,
        seed,
        offsets=compute_linear_scores(classifier.static_linear, examples),
        initial_scale=classifier.static_scale,
        proximal_weight=proximal_weight,
    )
    classifier = replace(classifier, static=static, static_scale=scale)
    if not classifier.pairwise or (pairs := _sample_balanced_pairs(classifier, clips, rng)) is None:
        return classifier
    offsets, forest_weights = compute_pair_terms(classifier, pairs, rng)
    pairwise, scale = refine_leaves(
        classifier.pairwise,
        pairs.create_examples(),
        forest_weights,
        classifier.pair_trees,
        seed,
        offsets=offsets,
        initial_scale=classifier.pair_scale,
        proximal_weight=proximal_weight,
    )
    return replace(classifier, pairwise=pairwise, pair_scale=scale)


def create_default_filter(base: Classifier) -> TemporalFilterParameters:
    """Return the filter for forests that have no held-out clips to fit one on. The base's biases do not transfer."""
    return replace(base.temporal_filter, neutral_bias=0.0, speech_bias=DEFAULT_SPEECH_BIAS)


def create_static_examples(clips: Sequence[Clip]) -> Examples:
    """Return the labelled frames, weighted so that labels are balanced and long clips do not dominate."""
    inputs, targets = (
        np.concatenate([getattr(clip, name) for clip in clips]) for name in ("inputs", "targets")
    )
    weights = np.concatenate(
        [np.full(len(clip), clip.weight / max(clip.targets.sum(), 1) ** 0.5) for clip in clips]
    )
    weights *= targets @ (1 / np.maximum(weights @ targets, 1e-9))
    rows = np.flatnonzero(weights)
    return Examples(inputs, rows, None, targets[rows], weights[rows])[:]


def _sample_balanced_pairs(
    classifier: Classifier, clips: Sequence[Clip], rng: np.random.Generator
) -> PairSet | None:
    neutral_index, videos = classifier.neutral_index, [clip for clip in clips if len(clip) > 1]
    if neutral_index is None or not videos:
        return None
    frame_counts = np.sum([(clip.targets > 0.5).sum(axis=0) for clip in videos], axis=0)
    label_indices = np.flatnonzero(frame_counts).tolist()
    if neutral_index not in label_indices or len(label_indices) < 2:
        return None
    sampler, count = (
        PairSampler(videos, neutral_index, rng),
        np.clip(PAIRS_PER_FRAME * frame_counts.sum(), *PAIR_COUNT_RANGE),
    )
    expression_fraction = (1 - NEUTRAL_PAIR_FRACTION) / (len(label_indices) - 1)
    return PairSet.concatenate(
        [
            sampler.sample_pairs(
                index, int(count * (NEUTRAL_PAIR_FRACTION if index == neutral_index else expression_fraction))
            )
            for index in label_indices
        ]
    )
