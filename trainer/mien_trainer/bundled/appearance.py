"""The recipe stage of the appearance matcher."""

from collections import defaultdict

import numpy as np

from mien.landmarks import Aligner
from mien.tracking import AppearanceMatcher
from mien_trainer import appearance
from mien_trainer.augmentation import AnnotatedFace, crop_to_face
from mien_trainer.bundled.archives import read_archive
from mien_trainer.bundled.clip_faces import track_pedfe_faces
from mien_trainer.stages import Stage, StageContext

PEDFE_PAIR_COUNT, PORTRAIT_PAIR_COUNT, PEDFE_FRAME_STEP = 4000, 4000, 16
# PEDFE's faces are cut out on black, so its people resemble each other more than people in one room do.
PEDFE_NEGATIVE_COUNT = 400


def sample_examples(
    context: StageContext, aligner: Aligner, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray]]:
    """PEDFE supplies changes of expression, and the portraits many more identities."""
    data_directory = context.data_directory
    faces_by_subject: dict[str, list[AnnotatedFace]] = defaultdict(list)
    for subject, faces in track_pedfe_faces(data_directory, aligner, PEDFE_FRAME_STEP):
        faces_by_subject[subject] += faces
    portraits = [[crop_to_face(face)] for face in read_archive(data_directory, "portraits", "train").faces]
    backgrounds = read_archive(data_directory, "backgrounds", "tune").images
    return [
        appearance.sample_match_examples(subjects, backgrounds, aligner, count, rng)
        for subjects, count in (
            (list(faces_by_subject.values()), PEDFE_PAIR_COUNT),
            (portraits, PORTRAIT_PAIR_COUNT),
        )
    ]


def build_appearance_matcher(context: StageContext, aligner: Aligner) -> AppearanceMatcher:
    rng = np.random.default_rng([context.seed, 4])
    (pedfe_positives, pedfe_negatives), (portrait_positives, portrait_negatives) = sample_examples(
        context, aligner, rng
    )
    positives = np.concatenate((pedfe_positives, portrait_positives))
    negatives = np.concatenate((pedfe_negatives[:PEDFE_NEGATIVE_COUNT], portrait_negatives))
    return appearance.train_appearance_matcher(positives, negatives, rng)


STAGE = Stage(
    "appearance_matcher",
    build_appearance_matcher,
    AppearanceMatcher,
    data_patterns=("pedfe.zip", "portraits.zip", "backgrounds.zip"),
    upstream=("aligner",),
    settings=(
        (PEDFE_PAIR_COUNT, PORTRAIT_PAIR_COUNT, PEDFE_FRAME_STEP, PEDFE_NEGATIVE_COUNT),
        (
            appearance.NEGATIVE_CANDIDATE_COUNT,
            appearance.HIDDEN_COUNT,
            appearance.L2_PENALTY,
            appearance.OPTIMIZER,
        ),
    ),
)
