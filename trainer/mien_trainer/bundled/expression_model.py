"""The bundled action regressor and classifier: the photo network fine-tuned on pairs, the forests and the filter."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mien.actions import ActionRegressor
from mien.expression import Classifier
from mien.layers import DenseLayer
from mien_trainer.bundled.action_labels import ACTION_NAMES
from mien_trainer.bundled.expression_data import ExpressionData
from mien_trainer.bundled.expression_filter import compute_median_filter, fit_bundled_filter
from mien_trainer.bundled.expression_network import ACTION_WEIGHTS, PhotoNetwork, merge_samples
from mien_trainer.bundled.expression_pairs import PairMixture, sample_pairs
from mien_trainer.bundled.face_samples import LABELS, FaceSamples
from mien_trainer.bundled.nuisance_samples import Nuisance
from mien_trainer.expression import ForestConfig
from mien_trainer.expression.forests import train_pairwise_forests, train_static_forest
from mien_trainer.expression.network import CHANGE_GAIN, EXPRESSION_GAIN, ExpressionNetwork
from mien_trainer.expression.pairs import NuisanceConfig
from mien_trainer.expression.siamese import SiameseConfig, average_networks, fine_tune_on_pairs
from mien_trainer.expression.training import create_static_examples
from mien_trainer.forest.examples import Examples
from mien_trainer.networks import OptimizerConfig

BATCH_FRACTIONS = {
    "ferplus_samples": 0.5,
    "fairface_samples": 0.22,
    "pedfe_samples": 0.2,
    "rendered_actions": 0.08,
}


@dataclass(frozen=True)
class ModelConfig:
    siamese: SiameseConfig
    run_count: int  # of fine-tuning, whose weights are averaged
    network_pairs: PairMixture
    forests: ForestConfig
    static_weights: tuple[float, float, float]  # FER+, FairFace, PEDFE
    forest_pairs: PairMixture
    logit_weights: tuple[float, float]  # of the change of the expression logits, and of the change logits


CONFIG = ModelConfig(
    siamese=SiameseConfig(OptimizerConfig(4500, 2e-3, weight_decay=0.02, batch_size=96)),
    run_count=4,
    network_pairs=PairMixture(
        clips=(16, 9, 8, 11, 7, 7.5, 10),
        weak=(8, 1.5, 1.5, 2, 2, 1.5, 2),
        speech=7,
        rendered=0,  # these are all neutral, and the network would learn to recognise them by their look
        voted=10,
        pseudo_labelled=10,
        average_baseline=10,
        faint_smiles=3,
        prototypes=4,
        nuisances=(
            (Nuisance.SPECTACLES, NuisanceConfig(0.15, 0.5, 1.3)),
            (Nuisance.AUGMENTATION, NuisanceConfig(0.7, 0, 1.5)),
        ),
    ),
    forests=ForestConfig(),
    static_weights=(1.0, 0.3, 0.01),
    forest_pairs=PairMixture(
        clips=(32, 12, 7, 24, 3, 7, 14),
        weak=(24, 4, 3, 9, 25, 4, 4),
        speech=12,
        rendered=12,
        voted=16,
        pseudo_labelled=35,
        average_baseline=0,
        faint_smiles=25,
        prototypes=20,
        nuisances=(
            (Nuisance.SPECTACLES, NuisanceConfig(0.15, 0.7, 1.3)),
            # A network that learns to ignore this confuses the expressions more.
            (Nuisance.REALIGNMENT, NuisanceConfig(0.3, 0, 1.5)),
        ),
    ),
    logit_weights=(0.2, 0.7),
)


class ExpressionModel(NamedTuple):
    action_regressor: ActionRegressor
    classifier: Classifier


def train_expression_model(
    photo_network: PhotoNetwork,
    samples: Mapping[str, FaceSamples],
    data: ExpressionData,
    config: ModelConfig,
    seed: int,
) -> ExpressionModel:
    """Fit the filter on each fold, with a network and forests that are trained on the others. Then train on all."""

    def train_on_clips(data: ExpressionData, run_count: int) -> tuple[ExpressionNetwork, Classifier]:
        run_seeds = np.random.default_rng(seed).integers(2**31, size=run_count).tolist()
        network = average_networks(
            [fine_tune_network(photo_network, samples, data, config, run_seed) for run_seed in run_seeds]
        )
        return network, train_forests(photo_network, network, data.encode_inputs(network), config, seed)

    folds, fold_filters = {data.folds[clip.subject] for clip in data.expression_clips}, []
    for fold in sorted(folds):
        network, classifier = train_on_clips(data.select_folds(folds - {fold}), 1)
        held_out = data.select_folds({fold}).encode_inputs(network)
        fold_filters.append(fit_bundled_filter(classifier, held_out, seed + fold))
    network, classifier = train_on_clips(data, config.run_count)
    action_network, _ = network.quantize()
    return ExpressionModel(
        ActionRegressor(ACTION_NAMES, classifier.pool, action_network),
        replace(classifier, temporal_filter=compute_median_filter(fold_filters)),
    )


def fine_tune_network(
    photo_network: PhotoNetwork,
    samples: Mapping[str, FaceSamples],
    data: ExpressionData,
    config: ModelConfig,
    seed: int,
) -> ExpressionNetwork:
    """`samples` holds the keys of BATCH_FRACTIONS. Of PEDFE's, only the actions of the clips in `data` are used."""
    rng, clips = np.random.default_rng(seed), samples["pedfe_samples"]
    pairs = sample_pairs(data, config.network_pairs, rng)
    clips = clips.select_rows(np.isin(clips.sources, [clip.recording // 2 for clip in data.expression_clips]))
    targets = {
        "pedfe_samples": clips._replace(votes=np.zeros_like(clips.votes)),
        "fairface_samples": samples["fairface_samples"]._replace(votes=photo_network.pseudo_labels),
    }
    merged, weights = merge_samples({**samples, **targets}, BATCH_FRACTIONS)
    rows = rng.choice(len(weights), len(pairs.targets), p=weights / weights.sum())
    faces = photo_network.preprocessor.create_examples(merged.select_rows(rows), rng)
    return fine_tune_on_pairs(photo_network.network, pairs, faces, ACTION_WEIGHTS, config.siamese, seed)


def train_forests(
    photo_network: PhotoNetwork,
    network: ExpressionNetwork,
    data: ExpressionData,
    config: ModelConfig,
    seed: int,
) -> Classifier:
    """`data` has the forest inputs of `network`."""
    (occlusion_classifier, neutral_features, _), (_, encoder) = photo_network.preprocessor, network.quantize()
    examples, pool = _create_static_examples(data, config), occlusion_classifier.pool
    static = train_static_forest(LABELS, LABELS[0], pool, encoder, examples, config.forests, seed)
    pairs = sample_pairs(data, config.forest_pairs, np.random.default_rng(seed))
    classifier = train_pairwise_forests(
        replace(static, neutral_features=neutral_features), pairs, config.forests, seed
    )
    return _add_logit_changes(classifier, *config.logit_weights)


def _add_logit_changes(classifier: Classifier, expression_weight: float, change_weight: float) -> Classifier:
    """Add to each label's pairwise score the weighted changes of the network's two logits for that label.

    The forests are underconfident on people unlike those of their few clips, and a linear term extrapolates.
    """
    linear = classifier.pair_linear
    assert linear
    weights, identity = linear.float_weights.copy(), np.eye(len(LABELS))
    weights[:, : len(LABELS)] += expression_weight / EXPRESSION_GAIN * identity
    weights[:, -1 - len(LABELS) : -1] += change_weight / CHANGE_GAIN * identity
    return replace(classifier, pair_linear=DenseLayer.quantize(weights, linear.bias))


def _create_static_examples(data: ExpressionData, config: ModelConfig) -> Examples:
    frames = create_static_examples(data.expression_clips)
    parts = [
        *(
            (photos.frames.inputs, photos.frames.targets, photos.weights)
            for photos in (data.voted_photos, data.pseudo_labelled_photos)
        ),
        (frames.features[frames.current], frames.targets, frames.weights),
    ]
    inputs, targets, _ = map(np.concatenate, zip(*parts, strict=True))
    weights = [
        total * part[2] / part[2].sum() for total, part in zip(config.static_weights, parts, strict=True)
    ]
    return Examples(inputs, np.arange(len(inputs)), None, targets, np.concatenate(weights))[:]
