"""The aligner's training images: faces and negatives, under the same occluders and cameras."""

from collections.abc import Sequence

import numpy as np

from mien.opencv import cv2
from mien_trainer.augmentation import AnnotatedFace, FaceAugmenter, add_gaussian_noise
from mien_trainer.augmentation.face import IBUG_POINT_COUNT
from mien_trainer.landmarks.eyelids import close_eye

WINK_PROBABILITY, BLINK_PROBABILITY = 0.12, 0.05
OCCLUSION_PROBABILITY, MOTION_BLUR_PROBABILITY, LOW_LIGHT_PROBABILITY = 0.3, 0.07, 0.08
MAX_NOISE_SIGMA, MIN_GAIN = 20, 0.12
COLLAGE_COUNT, COLLAGE_PX = 100, 256


def sample_face(face: AnnotatedFace, augmenter: FaceAugmenter, rng: np.random.Generator) -> AnnotatedFace:
    choice = rng.random()
    if len(face.landmarks) == IBUG_POINT_COUNT and choice < WINK_PROBABILITY + BLINK_PROBABILITY:
        closure, lower_lid_fraction = min(0.93, rng.uniform(0.5, 1.5)), rng.uniform(0.05, 0.4)
        for eye_index in [int(rng.integers(2))] if choice < WINK_PROBABILITY else [0, 1]:
            face = close_eye(face, eye_index, closure, lower_lid_fraction)
    return _degrade_image(face, augmenter, rng)


def sample_negative(
    face: AnnotatedFace, backgrounds: Sequence[np.ndarray], augmenter: FaceAugmenter, rng: np.random.Generator
) -> AnnotatedFace:
    """Replace the image, or nearly all of the face, with background. The landmarks are kept."""
    if rng.random() < 0.15:
        return _degrade_image(
            augmenter.occlusion.occlude_with_ellipse(face, rng.uniform(0.85, 1.3)), augmenter, rng
        )
    background, size = backgrounds[int(rng.integers(len(backgrounds)))], np.array(face.pixels.shape[::-1])
    zoom = face.size / (min(background.shape) * 0.06 * 10 ** rng.random())
    shift = size / 2 - zoom * rng.uniform(0.1, 0.9, 2) * background.shape[::-1]
    matrix = np.column_stack([np.eye(2) * zoom, shift])
    pixels = cv2.warpAffine(background, matrix, size.tolist(), borderMode=cv2.BORDER_REFLECT)
    return _degrade_image(face.with_pixels(pixels), augmenter, rng)


def _degrade_image(face: AnnotatedFace, augmenter: FaceAugmenter, rng: np.random.Generator) -> AnnotatedFace:
    if rng.random() < OCCLUSION_PROBABILITY:
        if len(face.landmarks) == IBUG_POINT_COUNT:
            face = augmenter.occlusion.occlude_randomly(face).face
        else:
            face = augmenter.occlusion.occlude_with_ellipse(face, rng.uniform(0.02, 0.2))
    if rng.random() < MOTION_BLUR_PROBABILITY:
        face = augmenter.add_motion_blur(face)
    if rng.random() >= LOW_LIGHT_PROBABILITY:
        return augmenter.augment_capture(face)
    face, gain = augmenter.augment_capture(face, degradation_probability=0), MIN_GAIN ** rng.random()
    sigma = MAX_NOISE_SIGMA * gain * rng.random() * min(1, face.size / 80)
    return face.with_pixels(add_gaussian_noise(face.pixels, sigma, rng, gain))


def synthesize_backgrounds(faces: Sequence[AnnotatedFace], rng: np.random.Generator) -> list[np.ndarray]:
    """Return collages of patches of `faces`, each patch too small to contain a face."""
    collages = np.full((COLLAGE_COUNT, COLLAGE_PX, COLLAGE_PX), 128, np.uint8)
    for collage in collages:
        for index in rng.integers(len(faces), size=150).tolist():
            pixels = np.rot90(faces[index].pixels, int(rng.integers(4)))
            height, width = np.minimum(rng.integers(4, 5 + int(faces[index].size / 2), 2), pixels.shape)
            top, left = rng.integers(np.subtract(pixels.shape, (height, width)) + 1)
            y, x = rng.integers((COLLAGE_PX - height, COLLAGE_PX - width))
            collage[y : y + height, x : x + width] = pixels[top : top + height, left : left + width]
    return list(collages)
