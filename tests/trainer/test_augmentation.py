from functools import partial

import numpy as np
import pytest

from mien.opencv import cv2
from mien_trainer.augmentation import (
    AnnotatedFace,
    FaceAugmenter,
    OcclusionAugmenter,
    add_gaussian_noise,
    apply_directional_light,
    apply_motion_blur,
    crop_to_face,
    jitter_affine,
    mirror_face,
    resize_face,
    rotate_face,
    simulate_head_rotation,
)
from mien_trainer.bundled.mean_shape import MEAN_SHAPE

LANDMARKS = 2 * MEAN_SHAPE + 16
BACKGROUNDS = [np.random.default_rng(0).integers(256, size=(60, 80), dtype=np.uint8)]
FLAT_FACE = AnnotatedFace(np.full((160, 160), 150, np.uint8), LANDMARKS)


@pytest.mark.parametrize(
    "transform",
    [
        mirror_face,
        crop_to_face,
        partial(resize_face, factor=0.6),
        partial(rotate_face, angle_deg=30),
        partial(jitter_affine, rng=np.random.default_rng(0)),
        partial(simulate_head_rotation, yaw_rad=0.3, pitch_rad=-0.2),
    ],
)
def test_landmarks_move_with_the_pixels(transform):
    landmarks = LANDMARKS.copy()
    landmarks[30] = 74, 72
    pixels = cv2.circle(np.zeros((160, 160), np.uint8), (74, 72), 3, 255, cv2.FILLED)
    face = transform(AnnotatedFace(pixels, landmarks))
    moments = cv2.moments(face.pixels)
    np.testing.assert_allclose(
        np.array((moments["m10"], moments["m01"])) / moments["m00"], face.landmarks[30], atol=0.8
    )


def test_the_mean_shape_is_its_own_mirror_image():
    face = AnnotatedFace(np.zeros((64, 64), np.uint8), MEAN_SHAPE)
    np.testing.assert_allclose(mirror_face(face).landmarks, MEAN_SHAPE, atol=0.5)


@pytest.mark.parametrize("shape", [(100, 100), (1100, 1300)])
def test_noise_has_the_requested_gain_and_sigma(shape):
    noisy = add_gaussian_noise(np.full(shape, 200, np.uint8), 6, np.random.default_rng(0), gain=0.5)
    assert (noisy.mean(), noisy.std()) == pytest.approx((100, 6), abs=0.3)


def test_motion_blur_spreads_a_point_along_its_direction():
    pixels = np.zeros((21, 21), np.uint8)
    pixels[10, 10] = 255
    rows, columns = np.nonzero(apply_motion_blur(pixels, 8, 0))
    assert (set(rows), np.ptp(columns)) == ({10}, 8)


def test_directional_light_darkens_unevenly():
    lit = apply_directional_light(FLAT_FACE.pixels, FLAT_FACE.size, np.random.default_rng(0))
    assert lit.min() < 0.85 * lit.max() <= 0.85 * 150


@pytest.mark.parametrize(
    ("method", "region_index"),
    [
        ("occlude_eyes", 0),
        ("occlude_mouth", 1),
        ("occlude_mouth_with_pattern", 1),
        ("occlude_with_hand", 1),
        ("occlude_with_fingertips", 1),
    ],
)
def test_occluders_report_the_region_that_they_are_drawn_on(method, region_index):
    occlude = getattr(OcclusionAugmenter(BACKGROUNDS, np.random.default_rng(0)), method)
    faces, fractions = zip(*(occlude(FLAT_FACE) for _ in range(20)), strict=True)
    mean_fractions = np.mean(fractions, axis=0)
    assert mean_fractions[region_index] > max(0.2, 1.5 * mean_fractions[1 - region_index])
    assert all((face.pixels != 150).any() for face in faces)


def test_a_hand_outside_the_image_occludes_nothing():
    augmenter = OcclusionAugmenter(BACKGROUNDS, np.random.default_rng(0))
    face, fractions = augmenter.occlude_with_hand(FLAT_FACE, np.array((-900, 900)))
    assert not fractions.any()
    np.testing.assert_array_equal(face.pixels, FLAT_FACE.pixels)


def test_augmentation_is_reproducible_and_leaves_its_input_unchanged():
    first, second = (FaceAugmenter(BACKGROUNDS, np.random.default_rng(1)) for _ in range(2))
    for _ in range(60):
        np.testing.assert_array_equal(
            first.corrupt_face(FLAT_FACE).pixels, second.corrupt_face(FLAT_FACE).pixels
        )
    assert (FLAT_FACE.pixels == 150).all()
    np.testing.assert_array_equal(FLAT_FACE.landmarks, 2 * MEAN_SHAPE + 16)
