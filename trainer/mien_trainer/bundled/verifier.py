"""The recipe stage of the verifier."""

from itertools import chain
from pathlib import Path

import numpy as np
from tqdm import tqdm

from mien.detection import Cascade, Verifier
from mien.features import FeaturePool
from mien.landmarks import Aligner
from mien_trainer.augmentation import AnnotatedFace
from mien_trainer.bundled import detector
from mien_trainer.bundled.archives import read_archive
from mien_trainer.cascade.candidates import CandidateCollector, LabelledCandidate
from mien_trainer.cascade.verifier import (
    HIDDEN_COUNT,
    L2_PENALTY,
    OPTIMIZER,
    STAGE_COUNT,
    scale_prior_odds,
    train_verifier,
)
from mien_trainer.stages import Stage, StageContext

IMAGE_COUNTS = {"fit": (36_000, 16_000, 24_000), "tune": (2000, 1500, 5000)}  # faces, heads and backgrounds
PRIOR_ODDS_FACTOR = 0.5  # scores are then calibrated for five images without a face per face


def build_verifier(context: StageContext, cascade: Cascade, aligner: Aligner, pool: FeaturePool) -> Verifier:
    rng = np.random.default_rng([context.seed, 2])
    training, held_out = (
        collect_examples(context.data_directory, split, cascade, aligner, pool, rng) for split in IMAGE_COUNTS
    )
    return scale_prior_odds(train_verifier(pool, training, held_out, rng), PRIOR_ODDS_FACTOR)


def collect_examples(
    data_directory: Path,
    split: str,
    cascade: Cascade,
    aligner: Aligner,
    pool: FeaturePool,
    rng: np.random.Generator,
) -> list[LabelledCandidate]:
    backgrounds = detector.load_backgrounds(data_directory, split, rng)
    portraits, fairface = (
        detector.load_faces(data_directory, name, split) for name in ("portraits", "fairface")
    )
    faces = fairface + 3 * portraits + read_archive(data_directory, "ferplus", split).faces[::5]
    heads = list(filter(_is_ear_visible, fairface)) + 2 * portraits

    def sample_images[T](images: list[T], count: int) -> list[T]:
        return [images[index] for index in np.resize(rng.permutation(len(images)), count)]

    collector = CandidateCollector(cascade, aligner, pool, backgrounds, rng)
    face_count, head_count, background_count = IMAGE_COUNTS[split]
    examples_by_image = chain(
        map(collector.collect_from_face, sample_images(faces, face_count)),
        map(collector.collect_from_head, sample_images(heads, head_count)),
        map(collector.collect_from_background, sample_images(backgrounds, background_count)),
    )
    progress = tqdm(examples_by_image, "Verifier", sum(IMAGE_COUNTS[split]), disable=None, leave=False)
    return list(chain.from_iterable(progress))


def _is_ear_visible(face: AnnotatedFace) -> bool:
    """Return True if the head is turned and the image extends past the near cheek."""
    left, nose, right = face.landmarks[[1, 30, 15], 0]
    position, margin = (nose - left) / (right - left), 0.1 * face.size
    return (position > 0.68 and left > margin) or (position < 0.32 and right < face.pixels.shape[1] - margin)


STAGE = Stage(
    "verifier",
    build_verifier,
    Verifier,
    data_patterns=detector.STAGE.data_patterns,
    upstream=("detector", "aligner", "feature_set"),
    settings=(IMAGE_COUNTS, PRIOR_ODDS_FACTOR, HIDDEN_COUNT, L2_PENALTY, STAGE_COUNT, OPTIMIZER),
)
