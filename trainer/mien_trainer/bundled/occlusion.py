"""The recipe stage of the occlusion classifier."""

import numpy as np

from mien.features import FeaturePool
from mien.landmarks import Aligner
from mien.occlusion import OcclusionClassifier
from mien_trainer import occlusion
from mien_trainer.bundled.archives import read_archive
from mien_trainer.bundled.clip_faces import track_pedfe_faces
from mien_trainer.stages import Stage, StageContext

EXAMPLE_COUNT, PEDFE_FRAME_STEP = 56_000, 24


def build_occlusion_classifier(
    context: StageContext, aligner: Aligner, pool: FeaturePool
) -> OcclusionClassifier:
    data_directory, rng = context.data_directory, np.random.default_rng([context.seed, 3])
    fairface, ferplus, backgrounds = (
        read_archive(data_directory, name, "fit") for name in ("fairface", "ferplus", "backgrounds")
    )
    # FER+ and PEDFE supply the open and distorted mouths that must not be mistaken for occluders.
    faces = fairface.faces + ferplus.faces[::2]
    faces += [
        face for clip in track_pedfe_faces(data_directory, aligner, PEDFE_FRAME_STEP) for face in clip.faces
    ]
    examples = occlusion.sample_occlusion_examples(
        faces, backgrounds.images, aligner, pool, EXAMPLE_COUNT, rng
    )
    return occlusion.train_occlusion_classifier(examples, pool, rng)


STAGE = Stage(
    "occlusion_classifier",
    build_occlusion_classifier,
    OcclusionClassifier,
    data_patterns=("fairface.zip", "ferplus.zip", "pedfe.zip", "backgrounds.zip"),
    upstream=("aligner", "feature_set"),
    settings=(
        (EXAMPLE_COUNT, PEDFE_FRAME_STEP, occlusion.CONDITION_PROBABILITIES),
        (occlusion.HIDDEN_COUNT, occlusion.L2_PENALTY, occlusion.OPTIMIZER, occlusion.LOGIT_OFFSETS),
    ),
)
