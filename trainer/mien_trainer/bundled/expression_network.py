"""The bundled first stage as it is trained on photographs: its examples, their weights and its size."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mien.occlusion import EYES, MOUTH, OcclusionClassifier
from mien_trainer.bundled.action_labels import ACTION_NAMES, UPPER_FACE_ACTIONS
from mien_trainer.bundled.face_samples import FaceSamples
from mien_trainer.bundled.photo_labels import (
    MIN_OCCLUDED_FRACTION,
    compute_photo_weights,
    compute_pseudo_labels,
    compute_visible_votes,
    sharpen_votes,
)
from mien_trainer.expression.clips import mask_occluded_features
from mien_trainer.expression.network import ExpressionNetwork, NetworkConfig, NetworkExamples, train_network
from mien_trainer.networks import OptimizerConfig, PrincipalComponents

CONFIG = NetworkConfig(64, (160, 128), OptimizerConfig(28_000, 3e-3, weight_decay=0.1))
COMPONENT_COUNT = 512
BATCH_FRACTIONS = {"ferplus_samples": 0.6, "fairface_samples": 0.3, "rendered_actions": 0.1}
TEACHER_STEP_FRACTION = 0.25
_ACTION_FACTORS = {"jawOpen": 4, "mouthSmile": 2, "brow": 2, "eyeBlink": 0.5, "eyeLook": 0.2}
ACTION_WEIGHTS = 0.4 * np.array(
    [
        next((factor for prefix, factor in _ACTION_FACTORS.items() if name.startswith(prefix)), 1)
        for name in ACTION_NAMES
    ],
    np.float32,
)
VOTE_EXPONENT = 1.3  # a single vote is more often an error than a reading
# The forests' inputs come from masked features, and the reported actions from unmasked ones.
MASKING_PROBABILITY = 0.6


class Preprocessor(NamedTuple):
    """Masks occluded regions as the runtime does, and projects the features onto their principal components."""

    occlusion_classifier: OcclusionClassifier
    neutral_features: np.ndarray
    basis: PrincipalComponents

    def project_features(self, features: np.ndarray, occlusion_masks: np.ndarray) -> np.ndarray:
        pool = self.occlusion_classifier.pool
        return self.basis(mask_occluded_features(pool, features, occlusion_masks, self.neutral_features))

    def create_examples(self, samples: FaceSamples, rng: np.random.Generator) -> NetworkExamples:
        """The targets say nothing that an occlusion or its mask hides."""
        masks, _ = self.occlusion_classifier(samples.features)
        masks *= rng.random(len(masks)) < MASKING_PROBABILITY
        is_invisible = (samples.occluded_fractions > MIN_OCCLUDED_FRACTION) | (
            masks[:, None] & (EYES, MOUTH) > 0
        )
        regions = np.where(np.isin(ACTION_NAMES, UPPER_FACE_ACTIONS), 0, 1)
        return NetworkExamples(
            self.project_features(samples.features, masks),
            np.where(is_invisible[:, regions], np.float32("nan"), samples.actions),
            compute_visible_votes(sharpen_votes(samples.votes, VOTE_EXPONENT), samples.occluded_fractions),
        )


class PhotoNetwork(NamedTuple):
    """`pseudo_labels` has a distribution over the labels for each of FairFace's samples."""

    preprocessor: Preprocessor
    network: ExpressionNetwork
    pseudo_labels: np.ndarray


def train_photo_network(
    samples: Mapping[str, FaceSamples], occlusion_classifier: OcclusionClassifier, seed: int
) -> PhotoNetwork:
    """`samples` holds the keys of BATCH_FRACTIONS.

    FER+ supplies the expression labels. Its images are tiny, so a briefly trained teacher also labels FairFace.
    """
    rng, voted, unlabelled = (
        np.random.default_rng(seed),
        samples["ferplus_samples"],
        samples["fairface_samples"],
    )
    is_neutral = (voted.votes[:, 0] > 0.8) & (voted.variants < 2)
    preprocessor = Preprocessor(
        occlusion_classifier,
        np.rint(voted.features[is_neutral].mean(axis=0)).astype(np.uint8),
        PrincipalComponents.fit(np.concatenate([voted.features, unlabelled.features]), COMPONENT_COUNT, rng),
    )
    components = preprocessor.basis(unlabelled.features)
    teacher_step_count = math.ceil(TEACHER_STEP_FRACTION * CONFIG.optimizer.step_count)
    for config in replace(CONFIG, optimizer=replace(CONFIG.optimizer, step_count=teacher_step_count)), CONFIG:
        merged, weights = merge_samples({**samples, "fairface_samples": unlabelled}, BATCH_FRACTIONS)
        examples = preprocessor.create_examples(merged, rng)
        network = train_network(preprocessor.basis, examples, weights, ACTION_WEIGHTS, config, seed)
        votes = compute_pseudo_labels(network.predict_expression_logits(components), unlabelled.sources)
        unlabelled = unlabelled._replace(votes=votes)
    return PhotoNetwork(preprocessor, network, unlabelled.votes)


def merge_samples(
    samples: Mapping[str, FaceSamples], fractions: Mapping[str, float]
) -> tuple[FaceSamples, np.ndarray]:
    """Return the named sets as one, with sampling weights that give each set its fraction of a batch."""
    weights = []
    for name, fraction in fractions.items():
        part = samples[name]
        is_voted = name == "ferplus_samples"
        part_weights = compute_photo_weights(part) if is_voted else np.isfinite(part.actions[:, 0])
        weights.append(fraction * part_weights / part_weights.sum())
    return FaceSamples.concatenate([samples[name] for name in fractions]), np.concatenate(weights)
