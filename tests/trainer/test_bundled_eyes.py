"""The bundled eye and gesture models, on clips made from one real photograph."""

from pathlib import Path

import numpy as np
import pytest

import mien
from mien.opencv import cv2
from mien_trainer.augmentation import (
    AnnotatedFace,
    add_gaussian_noise,
    apply_motion_blur,
    mirror_face,
    simulate_head_rotation,
)
from mien_trainer.landmarks.eyelids import close_eye

FPS = 15


@pytest.fixture(scope="module")
def model():
    return mien.load()


@pytest.fixture(scope="module")
def photo(model):
    pixels = cv2.imread(str(Path(__file__).parents[1] / "astronaut.png"), cv2.IMREAD_GRAYSCALE)
    (face,) = model.analyze(pixels)
    return AnnotatedFace(pixels, face.landmarks)


def detect_spans(model, images):
    """Return (label, start, end) for every gesture but the photograph's smile."""
    stream, gestures, events = model.stream(), mien.Gestures(), []
    for index, image in enumerate(images):
        faces = stream.update(image, index / FPS)
        assert len(faces) == 1
        events += gestures.update(faces, index / FPS)
    return [
        (event.label, round(event.time_s - event.duration_s, 1), round(event.time_s, 1))
        for event in events + gestures.finish()
        if event.kind == "ended" and event.label != "smile"
    ]


def close_both_eyes(photo, fraction):
    return close_eye(close_eye(photo, 0, fraction, 0.1), 1, fraction, 0.1).pixels


@pytest.mark.parametrize("noise_sigma", [0, 5])
def test_motionless_photograph_gives_no_gesture(model, photo, noise_sigma):
    rng = np.random.default_rng(0)
    assert detect_spans(model, [add_gaussian_noise(photo.pixels, noise_sigma, rng) for _ in range(90)]) == []


@pytest.mark.parametrize(("is_mirrored", "expected"), [(False, "wink_left"), (True, "wink_right")])
def test_wink_with_a_narrowed_other_eye_names_its_side(model, photo, is_mirrored, expected):
    wink = close_eye(close_eye(photo, 1, 1.2, 0.3), 0, 0.25, 0.7)
    rest, wink = (mirror_face(face) if is_mirrored else face for face in (photo, wink))
    assert detect_spans(model, [rest.pixels] * FPS + [wink.pixels] * FPS + [rest.pixels] * FPS) == [
        (expected, 1, 2)
    ]


def test_closure_is_reported_whole_from_the_first_frame(model, photo):
    images = [close_both_eyes(photo, 1.2)] * 40 * FPS + [photo.pixels] * FPS
    assert detect_spans(model, images) == [("eyes_closed", 0, 40)]


def test_lowered_lids_are_not_closed(model, photo):
    assert detect_spans(model, [close_both_eyes(photo, 0.45)] * FPS) == []


def test_patch_over_one_eye_is_not_a_wink(model, photo):
    centre = np.rint(photo.landmarks[42:48].mean(axis=0)).astype(int).tolist()
    patched = cv2.circle(photo.pixels.copy(), centre, round(0.14 * photo.size), (20,), cv2.FILLED)
    assert detect_spans(model, [photo.pixels] * FPS + [patched] * FPS) == []
    left_visibility, right_visibility = model.analyze(patched, [photo.box])[0].eye_visibility
    assert left_visibility < 0.5 < right_visibility


@pytest.mark.parametrize("yaw_rad", [-0.5, 0.5])
def test_turned_face_with_glasses_is_not_a_wink(model, photo, yaw_rad):
    pixels = photo.pixels.copy()
    for centre in np.rint(photo.landmarks[36:48].reshape(2, 6, 2).mean(axis=1)).astype(int).tolist():
        cv2.circle(pixels, centre, round(0.17 * photo.size), (30,), 2)
    assert (
        detect_spans(model, [simulate_head_rotation(photo.with_pixels(pixels), yaw_rad, 0).pixels] * FPS)
        == []
    )


def test_motion_blur_gives_no_blink_or_speech(model, photo):
    shifts_px = 0.25 * photo.size * np.sin(np.arange(60) * 0.5)
    images = [
        apply_motion_blur(np.roll(photo.pixels, round(shift_px), axis=1), abs(step_px), 0)
        for shift_px, step_px in zip(shifts_px, np.diff(shifts_px, prepend=0), strict=True)
    ]
    assert detect_spans(model, images) == []
