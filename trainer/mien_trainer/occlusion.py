"""Training the occlusion classifier on faces with synthetic occluders and blur."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from mien.features import FeaturePool
from mien.image import Image
from mien.landmarks import Aligner
from mien.observation import FaceObserver
from mien.occlusion import OcclusionClassifier
from mien_trainer.augmentation import AnnotatedFace, FaceAugmenter, mirror_face, resize_face
from mien_trainer.networks import Dense, OptimizerConfig, apply_mlp, quantize_mlp, train_mlp

CONDITION_PROBABILITIES = {
    "original": 0.09,
    "augmented": 0.19,
    "object": 0.2,
    "hand": 0.14,
    "fingertips": 0.15,
    "pattern": 0.15,
    "blur": 0.08,
}
# A region's target rises from 0 to 1 between these fractions of its landmarks being occluded.
MIN_OCCLUDED_FRACTION, MAX_OCCLUDED_FRACTION = 0.05, 0.25
MOTION_BLUR_LENGTHS, DEFOCUS_SIGMAS = (0.1, 0.25), (0.025, 0.06)  # in face sizes
MAX_FACE_PX = 80  # drawing on a larger face costs time, and the aligner's crop discards the detail
HIDDEN_COUNT, L2_PENALTY = 16, 1e-3
OPTIMIZER = OptimizerConfig(step_count=6000, learning_rate=3e-3)
MAX_UNOCCLUDED_LOGIT = -0.5
LOGIT_OFFSETS = (-2.5, -2.4, -0.5)  # eyes, mouth and blur: all are more frequent in training than in use


class OcclusionExamples(NamedTuple):
    """`features` and `targets` have a row per example, and `original_features` a row per source face."""

    features: np.ndarray
    targets: np.ndarray
    face_indices: np.ndarray
    original_features: np.ndarray


def sample_occlusion_examples(
    faces: Sequence[AnnotatedFace],
    backgrounds: Sequence[np.ndarray],
    aligner: Aligner,
    pool: FeaturePool,
    count: int,
    rng: np.random.Generator,
) -> OcclusionExamples:
    observer, augmenter = FaceObserver(aligner, [pool]), FaceAugmenter(backgrounds, rng)

    def extract_features(face: AnnotatedFace) -> np.ndarray:
        # In a stream, the landmarks have several frames to converge on an occluder's edges.
        image = Image(face.pixels)
        return observer.observe_tracked(
            image, observer.observe_landmarks(image, face.landmarks)
        ).get_features(pool)

    faces = [resize_face(face, min(1, MAX_FACE_PX / face.size)) for face in faces]
    face_indices = np.resize(rng.permutation(len(faces)), count)
    conditions = rng.choice(list(CONDITION_PROBABILITIES), count, p=list(CONDITION_PROBABILITIES.values()))
    features, fractions = np.empty((count, len(pool)), np.uint8), np.empty((count, 2), np.float32)
    for row, index in enumerate(tqdm(face_indices, "Occluding faces", disable=None, leave=False)):
        face = mirror_face(faces[index]) if rng.random() < 0.5 else faces[index]
        face, fractions[row] = _apply_condition(face, conditions[row], augmenter, rng)
        features[row] = extract_features(face)
    targets = (fractions - MIN_OCCLUDED_FRACTION) / (MAX_OCCLUDED_FRACTION - MIN_OCCLUDED_FRACTION)
    targets = np.column_stack((targets.clip(0, 1), conditions == "blur"))
    return OcclusionExamples(
        features, targets, face_indices, np.stack([extract_features(face) for face in faces])
    )


def _apply_condition(
    face: AnnotatedFace, condition: str, augmenter: FaceAugmenter, rng: np.random.Generator
) -> tuple[AnnotatedFace, np.ndarray]:
    """Return the changed face, and the occluded fractions of its eye and mouth landmarks."""
    fractions = np.zeros(2, np.float32)
    match condition:
        case "original":
            return face, fractions
        case "blur" if rng.random() < 0.6:
            return augmenter.augment_capture(augmenter.add_motion_blur(face, *MOTION_BLUR_LENGTHS)), fractions
        case "blur":
            return augmenter.augment_capture(augmenter.add_defocus(face, *DEFOCUS_SIGMAS)), fractions
        case "hand":
            face, fractions = augmenter.occlusion.occlude_with_hand(face)
        case "fingertips":
            face, fractions = augmenter.occlusion.occlude_with_fingertips(face)
        case "pattern":
            face, fractions = augmenter.occlusion.occlude_mouth_with_pattern(face)
        case "object":
            return augmenter.augment_face(face, occlude=True)
    return augmenter.augment_face(face).face, fractions


def train_occlusion_classifier(
    examples: OcclusionExamples,
    pool: FeaturePool,
    rng: np.random.Generator,
    optimizer: OptimizerConfig = OPTIMIZER,
) -> OcclusionClassifier:
    """Some source faces have real, unlabelled sunglasses or hands. A linear model finds them, and they are dropped."""
    import optax

    def train_layers(
        layer_sizes: Sequence[int], config: OptimizerConfig, weights: np.ndarray | None
    ) -> list[Dense]:
        loss = optax.sigmoid_binary_cross_entropy
        return train_mlp(
            examples.features,
            examples.targets,
            layer_sizes,
            loss,
            config,
            rng,
            sampling_weights=weights,
            l2_penalty=L2_PENALTY,
        )

    linear = train_layers([3], OptimizerConfig(optimizer.step_count // 5, optimizer.learning_rate), None)
    is_unoccluded = apply_mlp(linear, examples.original_features)[:, :2].max(axis=1) < MAX_UNOCCLUDED_LOGIT
    hidden, output = train_layers([HIDDEN_COUNT, 3], optimizer, is_unoccluded[examples.face_indices])
    layers = hidden, Dense(output.weights, output.bias + LOGIT_OFFSETS)
    return OcclusionClassifier(pool, quantize_mlp(layers, examples.features.mean(axis=0)))
