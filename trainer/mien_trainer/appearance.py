"""Training the appearance matcher on pairs of observations of the same face and of different faces."""

from collections.abc import Sequence

import numpy as np
from tqdm import trange

from mien.image import Image
from mien.landmarks import Aligner
from mien.observation import FaceObservation, FaceObserver
from mien.tracking.appearance import AppearanceMatcher, compute_match_features
from mien_trainer.augmentation import AnnotatedFace, FaceAugmenter, resize_face, rotate_face
from mien_trainer.networks import OptimizerConfig, Standardizer, convert_mlp, train_mlp

FACE_SIZES_PX = 50, 140
CORRUPTION_PROBABILITY = 0.4
NEGATIVE_CANDIDATE_COUNT = 30  # the most similar of these is the hard negative
HIDDEN_COUNT, L2_PENALTY = 12, 1e-3
OPTIMIZER = OptimizerConfig(step_count=2000, learning_rate=0.02)


def sample_match_examples(
    subjects: Sequence[Sequence[AnnotatedFace]],
    backgrounds: Sequence[np.ndarray],
    aligner: Aligner,
    count: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the match features of `count` positive pairs and of `count` hard negative pairs.

    A positive pair is two frames of one subject, the second perhaps corrupted. Its negative pair has the same
    second frame. `subjects` should share a camera and lighting, as people do who sit in turn before one camera.
    """
    observer, augmenter = FaceObserver(aligner), FaceAugmenter(backgrounds, rng)

    def observe_face(face: AnnotatedFace, size_px: float, corrupt: bool = False) -> FaceObservation:
        face = resize_face(face, min(1, size_px / face.size))
        if corrupt:
            face = (
                augmenter.degrade_image(face)
                if rng.random() < 0.4
                else augmenter.occlusion.occlude_randomly(face).face
            )
        face = augmenter.add_sensor_noise(rotate_face(face, rng.normal(0, 3)))
        return observer.observe_landmarks(Image(face.pixels), face.landmarks)

    owners, firsts, seconds = rng.integers(len(subjects), size=count), [], []
    for row in trange(count, desc="Pairing faces", disable=None, leave=False):
        frames, size_px = subjects[int(owners[row])], rng.uniform(*FACE_SIZES_PX)
        first_face, second_face = (frames[int(index)] for index in rng.integers(len(frames), size=2))
        firsts.append(observe_face(first_face, size_px))
        seconds.append(observe_face(second_face, size_px, rng.random() < CORRUPTION_PROBABILITY))

    positives, negatives = [], []
    for owner, first, second in zip(owners, firsts, seconds, strict=True):
        others = rng.choice(np.flatnonzero(owners != owner), NEGATIVE_CANDIDATE_COUNT)
        positives.append(list(compute_match_features(first, second)))
        negatives.append(min((list(compute_match_features(firsts[row], second)) for row in others), key=sum))
    return np.array(positives, np.float32), np.array(negatives, np.float32)


def train_appearance_matcher(
    positives: np.ndarray,
    negatives: np.ndarray,
    rng: np.random.Generator,
    optimizer: OptimizerConfig = OPTIMIZER,
) -> AppearanceMatcher:
    import optax

    features = np.concatenate((positives, np.resize(negatives, positives.shape)))  # equal priors
    labels = np.repeat(np.array([[1], [0]], np.float32), len(positives), axis=0)
    layers = train_mlp(
        features,
        labels,
        (HIDDEN_COUNT, 1),
        optax.sigmoid_binary_cross_entropy,
        optimizer,
        rng,
        standardizer=Standardizer.fit(features, std_floor=1e-3),
        l2_penalty=L2_PENALTY,
    )
    return AppearanceMatcher(convert_mlp(layers))
