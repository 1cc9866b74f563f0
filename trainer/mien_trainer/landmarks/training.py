"""Training an aligner from annotated faces."""

from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

from mien.landmarks import Aligner
from mien_trainer.augmentation import AnnotatedFace, FaceAugmenter
from mien_trainer.landmarks.samples import sample_face, sample_negative
from mien_trainer.landmarks.sdm import CROP_SIZE, train_passes
from mien_trainer.landmarks.shapes import compute_mean_shape

FACES_PER_NEGATIVE = 4


def compute_sample_count(face_count: int) -> int:
    """Return the number of augmented images: 3 per face for a large set, and more for a small one."""
    return max(2_000, min(75 * face_count, 10_000), 3 * face_count)


def train_aligner(
    faces: Sequence[AnnotatedFace],
    backgrounds: Sequence[np.ndarray],
    seed: int = 0,
    mean_shape: np.ndarray | None = None,
) -> Aligner:
    """`backgrounds` must contain no face. Given a feature set's `mean_shape`, the aligner shares its crop."""
    rng = np.random.default_rng(seed)
    if mean_shape is None:
        mean_shape = compute_mean_shape(np.stack([face.landmarks for face in faces]), CROP_SIZE)
    augmenter = FaceAugmenter(backgrounds, rng)
    indices = np.resize(rng.permutation(len(faces)), compute_sample_count(len(faces))).tolist()
    progress = tqdm(indices, "Augmenting faces", disable=None, leave=False)
    positives = [sample_face(faces[index], augmenter, rng) for index in progress]
    negatives = [
        sample_negative(faces[index], backgrounds, augmenter, rng) for index in indices[::FACES_PER_NEGATIVE]
    ]
    return train_passes(positives, negatives, mean_shape, rng)
