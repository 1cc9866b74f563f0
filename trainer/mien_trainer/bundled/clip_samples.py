"""Samples of real video: PEDFE's expressions, and GRID's neutral speech."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

from mien.features import FeaturePool
from mien.image import Image
from mien.landmarks import Aligner
from mien.observation import MIN_ALIGNMENT_LOGIT, FaceObserver
from mien.opencv import cv2
from mien.results import Box
from mien.videofile import read_video
from mien_trainer.augmentation import AnnotatedFace, crop_to_face, mirror_face, resize_face
from mien_trainer.augmentation.face import EYE_POINTS
from mien_trainer.bundled import pedfe
from mien_trainer.bundled.action_labels import ACTION_NAMES, convert_mediapipe_actions
from mien_trainer.bundled.face_samples import (
    LABELS,
    UNKNOWN_ACTIONS,
    ExtractionResources,
    FaceSamples,
    SampleExtractor,
    encode_label,
)
from mien_trainer.stages import StageContext

GRID_PATTERN = "talking/grid_*.mp4"
PEDFE_VARIANT_COUNT, GRID_VARIANT_COUNT = 4, 9
FRAME_STEP = 2
AUGMENTED_FACE_PX = 80
BLACK_LEVEL = 10  # PEDFE's background is no brighter
CLIPS_PER_JOB = 50


def list_grid_clips(data_directory: Path) -> list[tuple[Path, str, int]]:
    """Return each clip's path, subject and cross-validation fold."""
    paths = sorted(data_directory.glob(GRID_PATTERN))
    subjects = [path.stem.split("_")[1] for path in paths]
    folds = {subject: index % pedfe.FOLD_COUNT for index, subject in enumerate(sorted(set(subjects)))}
    return [(path, subject, folds[subject]) for path, subject in zip(paths, subjects, strict=True)]


def extract_pedfe_samples(context: StageContext, aligner: Aligner, pool: FeaturePool) -> FaceSamples:
    """Every frame has its clip's label in `votes`. Variant 0 is the original, and the others have a background."""
    resources = ExtractionResources.load(context.data_directory, aligner, pool, context.seed)
    outputs = pedfe.read_action_labels(context.data_directory, ACTION_NAMES)
    actions = dict(zip(outputs, convert_mediapipe_actions(np.array(list(outputs.values()))), strict=True))
    jobs = batched(pedfe.list_clips(context.data_directory), CLIPS_PER_JOB, strict=False)
    extract = partial(_extract_pedfe_clips, resources, actions, context.seed)
    return FaceSamples.concatenate(context.workers.map(extract, jobs, "Augmenting PEDFE"))


def extract_grid_samples(context: StageContext, aligner: Aligner, pool: FeaturePool) -> FaceSamples:
    resources = ExtractionResources.load(context.data_directory, aligner, pool, context.seed)
    extractor, votes = SampleExtractor(resources, [context.seed]), encode_label(LABELS[0])
    for source, (path, _, _) in enumerate(list_grid_clips(context.data_directory)):
        frames, times_s = zip(*read_video(path, grey=True), strict=True)
        faces = _track_face(extractor.observer, frames[::FRAME_STEP])
        for variant in range(GRID_VARIANT_COUNT):
            state = np.random.default_rng((context.seed, source, variant)).bit_generator.state
            for face, time_s in zip(faces, times_s[::FRAME_STEP], strict=True):
                extractor.rng.bit_generator.state = (
                    state  # every frame of a variant gets the same augmentation
                )
                face = mirror_face(face) if variant % 2 else face
                sample = face if variant < 2 else extractor.augment_face(crop_to_face(face))
                extractor.add_sample(sample, source, variant, time_s=time_s, votes=votes)
    return extractor.collect_samples()


def _extract_pedfe_clips(
    resources: ExtractionResources,
    actions: Mapping[tuple[int, int], np.ndarray],
    seed: int,
    clips: Sequence[pedfe.PedfeClip],
) -> FaceSamples:
    extractor = SampleExtractor(resources, [seed])
    for clip in clips:
        frames, times_s = clip.read_frames()
        indices, votes = range(0, len(frames), FRAME_STEP), encode_label(clip.label)
        faces = dict(zip(indices, _track_face(extractor.observer, frames[::FRAME_STEP]), strict=True))
        scale = min(1, AUGMENTED_FACE_PX / float(np.median([face.size for face in faces.values()])))
        resized = {
            index: resize_face(faces[index], scale)
            for index in indices
            if index % pedfe.ACTION_FRAME_STEP == 0
        }
        for variant in range(PEDFE_VARIANT_COUNT):
            state = np.random.default_rng((seed, clip.row_index, variant)).bit_generator.state
            occlude = variant == PEDFE_VARIANT_COUNT - 1 and clip.row_index % 2 == 0
            for index, face in (resized if variant else faces).items():
                extractor.rng.bit_generator.state = (
                    state  # every frame of a variant gets the same augmentation
                )
                face = _fill_background(face, resources.backgrounds, extractor.rng) if variant else face
                face = mirror_face(face) if variant % 2 else face
                extractor.add_sample(
                    face if variant < 2 else extractor.augment_face(face, occlude),
                    clip.row_index,
                    variant,
                    time_s=times_s[index],
                    actions=actions.get((clip.row_index, index), UNKNOWN_ACTIONS),
                    votes=votes,
                )
    return extractor.collect_samples()


def _track_face(observer: FaceObserver, frames: Sequence[np.ndarray]) -> list[AnnotatedFace]:
    """Align one large, roughly central face in each frame."""
    height, width = frames[0].shape
    sides = 0.7 * min(height, width), 0.4 * min(height, width)
    boxes = [Box((width - side) / 2, y * height - side / 2, side, side) for side in sides for y in (0.4, 0.6)]
    faces: list[AnnotatedFace] = []
    for frame in frames:
        image = Image(frame)
        observation = observer.observe_landmarks(image, faces[-1].landmarks) if faces else None
        if observation is None or observation.alignment_logit < MIN_ALIGNMENT_LOGIT:
            candidates = (observer.observe_box(image, box) for box in boxes)
            observation = max(candidates, key=lambda candidate: candidate.alignment_logit)
        faces.append(AnnotatedFace(frame, observation.get_landmarks()))
    return faces


def _fill_background(
    face: AnnotatedFace, backgrounds: Sequence[np.ndarray], rng: np.random.Generator
) -> AnnotatedFace:
    """Replace the black around a cut-out face by a scene, and extend the skin over the missing forehead."""
    pixels, scene = face.pixels, backgrounds[int(rng.integers(len(backgrounds)))]
    side = int(rng.integers(60, min(scene.shape)))
    top, left = rng.integers(np.subtract(scene.shape, side - 1))
    scene_gain, face_gain, extend_all_sides = rng.uniform(0.3, 0.9), rng.uniform(1, 1.6), rng.random() < 1 / 3
    if pixels.max() <= BLACK_LEVEL:
        return face
    hull = np.zeros_like(pixels)
    cv2.fillConvexPoly(hull, cv2.convexHull(cv2.findNonZero((pixels > BLACK_LEVEL).astype(np.uint8))), (1,))
    mask = cv2.erode(hull, np.ones((7, 7), np.uint8)).astype(np.float32)
    skin = cv2.blur(pixels * mask, (31, 31)) / (cv2.blur(mask, (31, 31)) + 1e-3)
    skin_opacity = np.minimum(8 * cv2.blur(mask, (15, 15)), 1)
    if not extend_all_sides:
        eye_y = float(face.landmarks[EYE_POINTS, 1].mean())
        skin_opacity *= np.clip((eye_y - np.arange(len(pixels))) / 6, 0, 1)[:, None]
    scene_crop = cv2.resize(scene[top : top + side, left : left + side], pixels.shape[::-1])
    background = _blend_images(scene_crop * np.float32(scene_gain), skin, skin_opacity)
    composite = _blend_images(background, pixels, cv2.blur(mask, (3, 3)))
    return face.with_pixels(cv2.convertScaleAbs(composite, alpha=face_gain))


def _blend_images(lower: np.ndarray, upper: np.ndarray, opacity: np.ndarray) -> np.ndarray:
    return lower + opacity * (upper - lower)
