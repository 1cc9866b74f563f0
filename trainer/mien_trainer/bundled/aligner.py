"""The recipe stage of the aligner."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from mien.image import Image
from mien.landmarks import Aligner, LandmarkFitter
from mien_trainer.augmentation import AnnotatedFace
from mien_trainer.bundled.archives import Archive, read_archive
from mien_trainer.bundled.mean_shape import MEAN_SHAPE
from mien_trainer.landmarks.sdm import PASS_CONFIGS
from mien_trainer.landmarks.shapes import fit_head_model
from mien_trainer.landmarks.training import train_aligner
from mien_trainer.render import Cue, Pose, draw_subject, film, load_kit
from mien_trainer.stages import Stage, StageContext

PROFILE_SUBJECT_SEEDS, VIEWS_PER_SUBJECT = range(700_000, 700_120), 8


def build_aligner(context: StageContext) -> Aligner:
    data_directory = context.data_directory
    fairface, ferplus, portraits, backgrounds = (
        read_archive(data_directory, name, "fit")
        for name in ("fairface", "ferplus", "portraits", "backgrounds")
    )
    # FER+ has the strong expressions, but the landmarks of its 48 px faces are imprecise.
    faces = fairface.faces + ferplus.faces[::2] + 3 * portraits.faces
    faces += render_profiles(data_directory, np.random.default_rng(context.seed))
    return add_head_model(train_aligner(faces, backgrounds.images, context.seed, MEAN_SHAPE), fairface)


def render_profiles(data_directory: Path, rng: np.random.Generator) -> Iterator[AnnotatedFace]:
    """Yield synthetic heads at yaws of 58° to 92°, where photographs have no reliable labels."""
    kit = load_kit(data_directory / "ict_facekit.npz")
    for seed in PROFILE_SUBJECT_SEEDS:
        subject = draw_subject(kit, seed)
        for angles_deg in rng.uniform((58, -20, -10), (92, 20, 10), (VIEWS_PER_SUBJECT, 3)):
            timeline = [Cue("neutral", 1, pose=Pose(*angles_deg))]
            frame = next(film(subject, timeline, seed=int(rng.integers(2**31)), face_px=75))
            yield AnnotatedFace(frame.image, frame.landmarks.astype(np.float32))


def add_head_model(aligner: Aligner, archive: Archive) -> Aligner:
    """Fit the head model to the labelled landmarks, and its pitch gain to the aligner's predictions."""
    poses_deg = archive.get_columns("yaw_deg", "pitch_deg", "roll_deg")[archive.has_landmarks]
    head = fit_head_model(archive.landmarks[archive.has_landmarks], poses_deg)
    fitter = LandmarkFitter(aligner)
    alignments = (fitter.align_from_box(Image(face.pixels), face.box) for face in archive.faces)
    pitches_deg = [head.estimate_pose(alignment.landmarks).pitch_deg for alignment in alignments]
    slope = np.polyfit(poses_deg[:, 1], pitches_deg, 1)[0]
    return replace(aligner, head=replace(head, pitch_gain=round(float(1 / slope), 3)))


STAGE = Stage(
    "aligner",
    build_aligner,
    Aligner,
    data_patterns=("fairface.zip", "ferplus.zip", "portraits.zip", "backgrounds.zip", "ict_facekit.npz"),
    settings=(PASS_CONFIGS, MEAN_SHAPE, PROFILE_SUBJECT_SEEDS, VIEWS_PER_SUBJECT),
)
