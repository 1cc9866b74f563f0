"""Training examples for the eye model: augmented patches with their head angles and targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mien.eyes import extract_eye_patches
from mien.image import Image
from mien.opencv import cv2
from mien_trainer.augmentation import (
    AnnotatedFace,
    OcclusionAugmenter,
    add_gaussian_noise,
    apply_directional_light,
    apply_gaussian_blur,
    apply_motion_blur,
    resize_face,
    simulate_camera,
)
from mien_trainer.eyes.labels import (
    CLOSURE,
    EYE_POINTS,
    FULL_LOOK_DEG,
    GAZE,
    LOOK,
    TO_EYE_FRAMES,
    VISIBILITY,
    LabelledEyes,
    measure_eye_distance,
)

# Lengths are in eye distances unless they end in _PX.
MIN_EYE_DISTANCE_PX, MAX_EYE_DISTANCE_PX = 17, 60
REGION_MARGIN = 0.65, 0.6  # beyond the eye landmarks, horizontally and vertically
SHIFT_STD, SCALE_STD, HEAD_ANGLE_STD_DEG = 0.025, 0.1, 2.5
# Visibility as piecewise linear functions of motion blur, the occluded fraction, outward yaw and patch detail.
BLUR_TO_VISIBILITY = (0.16, 0.34), (1, 0)
OCCLUSION_TO_VISIBILITY = (0.25, 0.65), (1, 0)
YAW_DEG_TO_VISIBILITY = (36, 54), (1, 0)
DETAIL_TO_VISIBILITY = (7, 18), (0.68, 1)


class EyeExamples(NamedTuple):
    """Arrays of faces × eyes. `head_deg` is the head's outward yaw and its pitch."""

    patches: np.ndarray
    head_deg: np.ndarray
    targets: np.ndarray


def crop_to_eyes(face: AnnotatedFace) -> AnnotatedFace:
    """Keep only the pixels that an eye patch can read, which makes augmentation several times faster."""
    distance, points = measure_eye_distance(face.landmarks), face.landmarks[EYE_POINTS.ravel()]
    margin, last = distance * np.array(REGION_MARGIN), np.array(face.pixels.shape[::-1]) - 1
    left, top = (points.min(axis=0) - margin).clip(0, last).astype(int)
    right, bottom = (points.max(axis=0) + margin).clip(0, last).astype(int) + 1
    pixels = face.pixels[top:bottom, left:right].copy()
    face = AnnotatedFace(pixels, face.landmarks - np.array((left, top), np.float32))
    return resize_face(face, MAX_EYE_DISTANCE_PX / distance) if distance > MAX_EYE_DISTANCE_PX else face


def build_examples(
    faces: Sequence[LabelledEyes], backgrounds: Sequence[np.ndarray], rng: np.random.Generator
) -> EyeExamples:
    """Return one example per item of `faces`. Repeat an item to get several augmentations of it."""
    occlusion = OcclusionAugmenter(backgrounds, rng)
    examples = [_build_example(face, occlusion, backgrounds, rng) for face in faces]
    return EyeExamples(*map(np.stack, zip(*examples, strict=True)))


def _build_example(
    eyes: LabelledEyes,
    occlusion: OcclusionAugmenter,
    backgrounds: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> EyeExamples:
    face, targets = eyes.face, eyes.targets.copy()
    head_deg = TO_EYE_FRAMES * eyes.head_deg
    visibility = targets[:, VISIBILITY] * np.interp(head_deg[:, 0], *YAW_DEG_TO_VISIBILITY)
    if rng.random() < 0.12:
        face = occlusion.draw_spectacle_frames(face).face
    if rng.random() < 0.11:
        occluded_face = _occlude_eyes(face, occlusion, backgrounds, rng)
        visibility *= np.interp(_measure_occlusion(face, occluded_face), *OCCLUSION_TO_VISIBILITY)
        face = occluded_face
    if rng.random() < 0.13:
        length, angle_rad = 0.05 + 0.55 * rng.random() ** 1.5, rng.normal(0, 0.8)
        length_px = length * measure_eye_distance(face.landmarks)
        face = face.with_pixels(apply_motion_blur(face.pixels, length_px, angle_rad))
        visibility *= np.interp(length, *BLUR_TO_VISIBILITY)
    face = _degrade_image(face, rng)

    # An eye that cannot be seen reads as open, and a closed or hidden one as looking where the head points.
    targets[:, VISIBILITY] = visibility
    targets[:, CLOSURE] *= np.minimum(2 * visibility, 1)
    iris_weight = np.minimum(2 * visibility, np.interp(targets[:, CLOSURE], (0.75, 0.95), (1, 0)))[:, None]
    for columns, default in (LOOK, 0), (GAZE, head_deg / FULL_LOOK_DEG):
        blended = default + iris_weight * (targets[:, columns] - default)
        targets[:, columns] = np.where(iris_weight > 0, blended, default)

    patches = extract_eye_patches(Image(face.pixels), _jitter_landmarks(face.landmarks, rng))
    targets[:, VISIBILITY] *= np.interp(_measure_detail(patches), *DETAIL_TO_VISIBILITY)
    return EyeExamples(patches, head_deg + rng.normal(0, HEAD_ANGLE_STD_DEG, 2).astype(np.float32), targets)


def _occlude_eyes(
    face: AnnotatedFace,
    occlusion: OcclusionAugmenter,
    backgrounds: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> AnnotatedFace:
    kind, distance = rng.random(), measure_eye_distance(face.landmarks)
    centres = face.landmarks[EYE_POINTS].mean(axis=1) + rng.normal(0, 0.08 * distance, (2, 2))
    if kind < 0.25:
        return occlusion.occlude_eyes(face).face
    if kind < 0.5:
        return occlusion.occlude_with_hand(face, rng.choice(centres)).face
    mask = np.zeros_like(face.pixels)
    for centre in centres:  # an eye patch, a plaster or a lock of hair
        axes = distance * rng.uniform(0.35, 0.9) * rng.uniform(0.75, 1.3, 2)
        if rng.random() < 0.7:
            cv2.ellipse(mask, (centre.tolist(), axes.tolist(), rng.uniform(0, 180)), (255,), cv2.FILLED)
        else:
            corners = cv2.boxPoints((centre.tolist(), axes.tolist(), rng.normal(0, 20)))
            cv2.fillConvexPoly(mask, corners.astype(np.int32), (255,))
    opacity = apply_gaussian_blur(mask, distance * rng.uniform(0.005, 0.04)) / np.float32(255)
    texture = cv2.resize(backgrounds[int(rng.integers(len(backgrounds)))][::3, ::3], mask.shape[::-1])
    shade = rng.uniform(0, 50) if rng.random() < 0.5 else rng.uniform(0, 255)
    contrast = rng.random() ** 3
    fill = cv2.addWeighted(texture, contrast, texture, 0, shade - contrast * float(texture.mean()))
    return face.with_pixels(cv2.blendLinear(fill, face.pixels, opacity, 1 - opacity))


def _measure_occlusion(face: AnnotatedFace, occluded_face: AnnotatedFace) -> np.ndarray:
    """Return the fraction of each eye that differs between the two images."""
    points = face.landmarks[EYE_POINTS]
    points = np.concatenate([points, (points + points.mean(axis=1, keepdims=True)) / 2], axis=1)
    x, y = np.rint(points).astype(int).clip(0, np.subtract(face.pixels.shape[::-1], 1)).transpose(2, 0, 1)
    return (np.abs(face.pixels[y, x].astype(int) - occluded_face.pixels[y, x]) > 2).mean(axis=1)


def _measure_detail(patches: np.ndarray) -> float:
    """Return the RMS second difference in the middle of the patches, which is low in a small or blurred face."""
    middles = patches[:, 4:-4, 4:-4].astype(np.float32)
    return float(np.sqrt(sum(np.square(np.diff(middles, 2, axis)).mean() for axis in (1, 2))))


def _degrade_image(face: AnnotatedFace, rng: np.random.Generator) -> AnnotatedFace:
    distance = measure_eye_distance(face.landmarks)
    if distance > 1.3 * MIN_EYE_DISTANCE_PX and rng.random() < 0.3:
        factor = (MIN_EYE_DISTANCE_PX / distance) ** rng.random()
        face, distance = resize_face(face, factor), distance * factor
    pixels = face.pixels
    if rng.random() < 0.25:
        pixels = apply_directional_light(pixels, 2 * distance, rng)
    if rng.random() < 0.5:
        pixels = simulate_camera(pixels, distance / 35, rng)
    if rng.random() < 0.1:
        pixels = add_gaussian_noise(pixels, rng.uniform(0, distance / 6), rng)
    return face.with_pixels(pixels)


def _jitter_landmarks(landmarks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Imitate the aligner's error: a scale about the eyes' midpoint, and a shift of each eye."""
    centres = landmarks[EYE_POINTS].mean(axis=1)
    shift_std = SHIFT_STD * measure_eye_distance(landmarks) * rng.choice((0.7, 1, 1, 2))
    jittered = centres.mean(axis=0) + (landmarks - centres.mean(axis=0)) * rng.normal(1, SCALE_STD)
    jittered[EYE_POINTS] = landmarks[EYE_POINTS] + rng.normal(0, shift_std, (2, 1, 2))
    return jittered
