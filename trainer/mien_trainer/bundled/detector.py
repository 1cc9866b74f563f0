"""The recipe stage of the detector: a boosting chain of ferns."""

from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np

from mien.detection import Cascade
from mien.opencv import cv2
from mien_trainer.augmentation import AnnotatedFace, OcclusionAugmenter, apply_gaussian_blur
from mien_trainer.bundled.archives import read_archive
from mien_trainer.cascade.features import ChannelPairs
from mien_trainer.cascade.negatives import NegativeMiner
from mien_trainer.cascade.positives import PoseRange, sample_positives
from mien_trainer.cascade.stagewise import Stagewise
from mien_trainer.cascade.task import StoppingCriteria, TrainingTask
from mien_trainer.cascade.window import AnnotatedImage, ScanWindow
from mien_trainer.stages import Stage, StageContext

WINDOW = ScanWindow(24, 24, margin=2)
SCALE_STEP = 2 ** (1 / 3)  # coarser than in training: 20% faster, with the same recall
TRACKING_MARGIN = 0.5  # loses at most 1% of the faces that a scan would find
POSE_RANGE = PoseRange(roll_deg=42, mirror=True)
CRITERIA = StoppingCriteria(detection_rate=0.81, false_rate=2e-4, max_learners=1400, negative_count=80_000)
TRAINER = Stagewise(chained=True, stage_false_rate=0.62, shrinkage=0.6, miss_schedule_exponent=0.85)
POSITIVE_COUNT, HELD_OUT_COUNT = 300_000, 20_000
OCCLUDED_FRACTION = 0.2
OVERSAMPLED_YAWS_DEG = (
    38,
    48,
    56,
)  # turned heads are rare and hard: each is repeated once per yaw that it exceeds

# Yaw moves the eyes and mouth across the box of the landmarks. A window centred mostly on them needs a third of
# the learners, and initialises the aligner equally well. The offset is in face sizes.
INNER_FACE_WEIGHT, INNER_FACE_OFFSET = 0.8, 0.11

BLOB_IMAGE_STRIDE, BLOB_IMAGE_SIZE = 12, (640, 480)


def build_detector(context: StageContext) -> Cascade:
    data_directory, rng = context.data_directory, np.random.default_rng([context.seed, 0])
    backgrounds = [AnnotatedImage(pixels) for pixels in load_backgrounds(data_directory, "fit", rng)]
    augmenter = OcclusionAugmenter([background.pixels for background in backgrounds], rng)
    fairface, portraits, ferplus = (
        load_faces(data_directory, name, "fit") for name in ("fairface", "portraits", "ferplus")
    )
    training_faces = fairface + 2 * portraits + ferplus[::4]
    held_out_faces = (
        load_faces(data_directory, "fairface", "tune") + load_faces(data_directory, "ferplus", "tune")[::5]
    )
    positives, held_out = (
        sample_positives(_add_occluded_copies(faces, augmenter), backgrounds, count, WINDOW, POSE_RANGE, rng)
        for faces, count in ((training_faces, POSITIVE_COUNT), (held_out_faces, HELD_OUT_COUNT))
    )
    # The backgrounds contain no people, so collars, hair and parts of faces are mined from the face images.
    miner = NegativeMiner(
        2 * backgrounds + list(map(annotate_outline, portraits + fairface[::16])), WINDOW, rng
    )
    trained = TRAINER(TrainingTask(ChannelPairs(WINDOW), positives, held_out, miner, CRITERIA), rng)
    return replace(trained.cascade, scale_step=SCALE_STEP, tracking_margin=TRACKING_MARGIN)


def load_faces(data_directory: Path, name: str, split: str) -> list[AnnotatedFace]:
    """Return the faces of an archive, with turned heads oversampled."""
    archive = read_archive(data_directory, name, split)
    counts = 1 + np.searchsorted(
        OVERSAMPLED_YAWS_DEG, abs(archive.get_columns("yaw_deg")[archive.has_landmarks, 0])
    )
    return [face for face, count in zip(archive.faces, counts, strict=True) for _ in range(count)]


def load_backgrounds(data_directory: Path, split: str, rng: np.random.Generator) -> list[np.ndarray]:
    """Return the photos and some defocused images, whose blobs cause more false positives than sharp detail."""
    photos, blob_images = read_archive(data_directory, "backgrounds", split).images, []
    for index, photo in enumerate(photos[::BLOB_IMAGE_STRIDE]):
        noise = cv2.resize(
            rng.random((120, 160), np.float32), BLOB_IMAGE_SIZE, interpolation=cv2.INTER_NEAREST
        )
        blobs = apply_gaussian_blur(noise if index % 2 else photo, 2 * 4 ** rng.random())
        blob_images.append(cv2.normalize(blobs, blobs, 0, 255, cv2.NORM_MINMAX).astype(np.uint8))
    return photos + blob_images


def annotate_outline(face: AnnotatedFace) -> AnnotatedImage:
    """The outline is a circle of the face's size, so that the window's size does not depend on roll."""
    landmarks = face.landmarks
    low, high = landmarks.min(axis=0), landmarks.max(axis=0)
    side = np.sqrt((high - low).prod())
    eyes, nose_and_mouth = landmarks[36:48].mean(axis=0), landmarks[[31, 35, 48, 54]].mean(axis=0)
    inner_centre = (eyes + nose_and_mouth) / 2 + (0, INNER_FACE_OFFSET * side)
    centre = INNER_FACE_WEIGHT * inner_centre + (1 - INNER_FACE_WEIGHT) * (low + high) / 2
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    return AnnotatedImage(face.pixels, centre + side / 2 * np.column_stack((np.cos(angles), np.sin(angles))))


def _add_occluded_copies(faces: list[AnnotatedFace], augmenter: OcclusionAugmenter) -> list[AnnotatedImage]:
    """Only eyewear and masks are drawn: a face behind a brief occluder is detected a moment later."""
    methods = cycle((augmenter.occlude_eyes, augmenter.occlude_mouth))
    occluded = [next(methods)(face).face for face in faces[:: round(1 / OCCLUDED_FRACTION)]]
    return list(map(annotate_outline, faces + occluded))


STAGE = Stage(
    "detector",
    build_detector,
    Cascade,
    data_patterns=("fairface.zip", "ferplus.zip", "portraits.zip", "backgrounds.zip"),
    settings=(
        WINDOW,
        SCALE_STEP,
        TRACKING_MARGIN,
        POSE_RANGE,
        CRITERIA,
        TRAINER,
        POSITIVE_COUNT,
        HELD_OUT_COUNT,
        OCCLUDED_FRACTION,
        OVERSAMPLED_YAWS_DEG,
    ),
)
