"""The bundled eye model: its training data and its stages."""

from pathlib import Path

import numpy as np

from mien import Face, Model
from mien.actions import expand_sides
from mien.eyes import EyeModel
from mien.landmarks import Aligner
from mien_trainer.augmentation import AnnotatedFace
from mien_trainer.bundled import pedfe
from mien_trainer.bundled.archives import read_archive
from mien_trainer.eyes.examples import EyeExamples, build_examples, crop_to_eyes
from mien_trainer.eyes.gaze import refit_gaze
from mien_trainer.eyes.labels import CLOSURE, GAZE, LabelledEyes, build_targets, estimate_closures
from mien_trainer.eyes.network import train_eye_model
from mien_trainer.eyes.synthesis import (
    FRAMES_PER_HEAD,
    measure_sharpness,
    render_eyes,
    squeeze_eyes,
    synthesize_closure,
)
from mien_trainer.networks import OptimizerConfig
from mien_trainer.render import load_kit
from mien_trainer.stages import Stage, StageContext

CONFIG = OptimizerConfig(30_000, learning_rate=6e-3, weight_decay=0.05, batch_size=48)
GAZE_CONFIG = OptimizerConfig(8000, weight_decay=0.02)
# Sampling weights of the exact gaze labels, relative to MediaPipe's noisy ones.
RENDERED_GAZE_WEIGHT, PORTRAIT_GAZE_WEIGHT = 8.0, 3.0
# The mean number of augmentations of a face with open eyes, and of one whose eyes are at least half closed.
REPEATS = {
    "fairface": (3, 9),
    "portraits": (6, 6),
    "ferplus": (0.4, 4),
    "pedfe": (0.5, 6),
    "rendered": (3, 3),
}
WARPED_COUNT, WARP_SOURCE_COUNT, SQUEEZED_COUNT = 5000, 2500, 3000
HEAD_SEEDS = range(6000, 6150)
HELD_OUT_FOLD = 2  # of PEDFE's people
# The rows that show a real wink (model-labelled). They are too few to train on, and are kept for measuring.
WINK_ROWS = {
    "fairface": (2743, 3603, 6564, 6979, 7395, 8544, 8791, 10030, 10333, 10659, 13608),
    "ferplus": (2842, 4200, 7501, 8006, 10154, 14948, 21162, 29639),
}

# MediaPipe reads a closed eye as about 0.6, and a narrow open one as 0.3.
BLINK_TO_CLOSURE = (0.08, 0.3, 0.45, 0.6), (0, 0.25, 0.62, 1)
# The fraction of MediaPipe's difference between two eyes that is kept. Most of it comes from side light or yaw.
EYE_DIFFERENCE_FACTOR = 0.4
# Averaging noisy labels pulls closed eyes below 1 and open ones above 0, which this undoes.
CLOSURE_CONTRAST = (0, 0.2, 0.8), (0, 0.15, 1)
# MediaPipe's look (right, up) in degrees, such that the portraits look at the camera on average.
LOOK_GAIN_DEG, LOOK_OFFSET_DEG, MAX_PORTRAIT_GAZE_DEG = np.array((32, 28)), np.array((-3.3, 1.0)), 15
MAX_ALIGNMENT_ERROR = 0.06
LID_POINTS = [37, 38, 40, 41, 43, 44, 46, 47]
UNKNOWN_DEG = np.full(2, np.nan)

RepeatedFaces = list[tuple[LabelledEyes, int]]


def read_photo_labels(data_directory: Path, name: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return MediaPipe's closure of each eye, and its look in degrees, for `rows` of the archive `name`."""
    with np.load(data_directory / "actions.npz") as file:
        actions = dict(zip(file["names"].tolist(), file[name][rows].T.astype(np.float32), strict=True))
    blink, outward, inward, up, down = (
        np.column_stack([actions[action] for action in expand_sides(f"eye{stem}")])
        for stem in ("Blink", "LookOut", "LookIn", "LookUp", "LookDown")
    )
    looks = np.column_stack([(outward - inward) @ (0.5, -0.5), (up - down).mean(axis=1)])
    return np.interp(blink, *BLINK_TO_CLOSURE), looks * LOOK_GAIN_DEG + LOOK_OFFSET_DEG


def label_photos(data_directory: Path, name: str, model: Model, rng: np.random.Generator) -> RepeatedFaces:
    archive, labelled = read_archive(data_directory, name, "fit"), []
    blinks, looks_deg = read_photo_labels(data_directory, name, archive.indices)
    gazes_deg = looks_deg + archive.get_columns("yaw_deg", "pitch_deg")
    if name == "portraits":
        gazes_deg[np.abs(gazes_deg).max(axis=1) < MAX_PORTRAIT_GAZE_DEG] = 0
    if name == "ferplus":  # an iris is two pixels wide
        looks_deg[:] = gazes_deg[:] = np.nan
    is_usable = (
        archive.has_landmarks & np.isfinite(blinks[:, 0]) & ~np.isin(archive.indices, WINK_ROWS.get(name, ()))
    )
    for index in np.flatnonzero(is_usable):
        photo = AnnotatedFace(archive.images[index], archive.landmarks[index])
        if not (repeat_count := sample_repeat_count(name, blinks[index], rng)):
            continue
        (face,) = model.analyze(photo.pixels, [photo.box])
        if photo.compute_error(face.landmarks) <= MAX_ALIGNMENT_ERROR:
            face.landmarks[LID_POINTS] = photo.landmarks[LID_POINTS]  # which warping needs to be exact
            closures = (blinks[index] + estimate_closures(photo.landmarks)) / 2
            labelled.append(
                (label_face(photo.pixels, face, closures, looks_deg[index], gazes_deg[index]), repeat_count)
            )
    return labelled


def label_pedfe(data_directory: Path, model: Model, rng: np.random.Generator) -> RepeatedFaces:
    blinks, labelled = pedfe.read_action_labels(data_directory, expand_sides("eyeBlink")), []
    for clip in pedfe.list_clips(data_directory):
        if clip.fold == HELD_OUT_FOLD:
            continue
        for index, image in enumerate(clip.read_frames()[0]):
            closures = np.interp(blinks.get((clip.row_index, index), np.full(2, np.nan)), *BLINK_TO_CLOSURE)
            if np.isfinite(closures).all() and (repeat_count := sample_repeat_count("pedfe", closures, rng)):
                box = np.tile(image.shape[::-1], 2) * (0.15, 0.15, 0.7, 0.7)  # the faces are centred
                (face,) = model.analyze(image, [box])
                if face.score > 0.5:
                    labelled.append(
                        (label_face(image, face, closures, UNKNOWN_DEG, UNKNOWN_DEG), repeat_count)
                    )
    return labelled


def label_face(
    pixels: np.ndarray, face: Face, closures: np.ndarray, look_deg: np.ndarray, gaze_deg: np.ndarray
) -> LabelledEyes:
    """Combine MediaPipe's labels with the landmarks and the pose that the runtime finds."""
    closures = closures.mean() + EYE_DIFFERENCE_FACTOR * (closures - closures.mean())
    targets = build_targets(np.interp(closures, *CLOSURE_CONTRAST), look_deg, gaze_deg)
    head_deg = np.array((face.yaw_deg, face.pitch_deg), np.float32)
    return LabelledEyes(crop_to_eyes(AnnotatedFace(pixels, face.landmarks)), head_deg, targets)


def sample_repeat_count(source: str, closures: np.ndarray, rng: np.random.Generator) -> int:
    return int(REPEATS[source][bool(closures.max() > 0.45)] + rng.random())


def build_eye_examples(context: StageContext, aligner: Aligner) -> tuple[np.ndarray, ...]:
    directory, rng = context.data_directory, np.random.default_rng(context.seed)
    model = Model(aligner=aligner)
    photos = label_photos(directory, "fairface", model, rng) + label_photos(
        directory, "portraits", model, rng
    )
    frames = label_pedfe(directory, model, rng)
    rendered = render_eyes(load_kit(directory / "ict_facekit.npz"), HEAD_SEEDS)
    repeated = photos + frames + label_photos(directory, "ferplus", model, rng)
    repeated += [(eyes, sample_repeat_count("rendered", eyes.targets[:, CLOSURE], rng)) for eyes in rendered]
    faces = [eyes for eyes, repeat_count in repeated for _ in range(repeat_count)]

    opened = [
        eyes for eyes, _ in photos if eyes.targets[:, CLOSURE].max() < 0.15 and abs(eyes.head_deg[0]) < 30
    ]
    opened = sorted(opened, key=lambda eyes: -measure_sharpness(eyes.face))[:WARP_SOURCE_COUNT]
    closed = [eyes for eyes, _ in photos + frames if eyes.targets[:, CLOSURE].min() > 0.85]
    faces += [
        synthesize_closure(opened[index], rng) for index in rng.integers(len(opened), size=WARPED_COUNT)
    ]
    faces += [squeeze_eyes(closed[index], rng) for index in rng.integers(len(closed), size=SQUEEZED_COUNT)]
    return tuple(build_examples(faces, read_archive(directory, "backgrounds", "tune").images, rng))


def build_eye_model(context: StageContext, network: EyeModel, arrays: tuple[np.ndarray, ...]) -> EyeModel:
    examples = EyeExamples(*arrays)
    weights = np.where((examples.targets[..., GAZE] == 0).all(axis=(1, 2)), PORTRAIT_GAZE_WEIGHT, 1)
    # `build_eye_examples` ends with the rendered, the warped and the squeezed faces.
    rendered_count = int(max(REPEATS["rendered"])) * FRAMES_PER_HEAD * len(HEAD_SEEDS)
    weights[: -(WARPED_COUNT + SQUEEZED_COUNT)][-rendered_count:] = RENDERED_GAZE_WEIGHT
    return refit_gaze(network, examples, weights, GAZE_CONFIG, context.seed)


STAGES = (
    Stage(
        "eye_examples",
        build_eye_examples,
        tuple,
        (
            *("fairface.zip", "portraits.zip", "ferplus.zip", "actions.npz", *pedfe.DATA_PATTERNS),
            *("ict_facekit.npz", "backgrounds.zip"),
        ),
        ("aligner",),
        (REPEATS, WARPED_COUNT, WARP_SOURCE_COUNT, SQUEEZED_COUNT, len(HEAD_SEEDS), WINK_ROWS),
    ),
    Stage(
        "eye_network",
        lambda context, arrays: train_eye_model(EyeExamples(*arrays), CONFIG, context.seed),
        EyeModel,
        upstream=("eye_examples",),
        settings=CONFIG,
    ),
    Stage(
        "eye_model",
        build_eye_model,
        EyeModel,
        upstream=("eye_network", "eye_examples"),
        settings=(GAZE_CONFIG, RENDERED_GAZE_WEIGHT, PORTRAIT_GAZE_WEIGHT),
    ),
)
