"""The bundled detector on one real face, and on things that are none."""

import os
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest

import mien
import photos
from mien.imagefile import read_image

FACE = photos.load_astronaut()


@pytest.fixture(scope="module")
def model():
    return mien.load()


def draw_occluder(model, points: slice, shade: int) -> np.ndarray:
    x, y, w, h = cv2.boundingRect(model.analyze(FACE)[0].landmarks[points])
    return cv2.rectangle(FACE.copy(), (x - 8, y - 7), (x + w + 8, y + h + 9), (shade,), cv2.FILLED)


CHANGES = {
    "an eighth of the contrast": lambda model: 150 + FACE // 8,
    "a roll of 40 degrees": lambda model: cv2.warpAffine(
        FACE, cv2.getRotationMatrix2D((112, 112), 40, 1), (224, 224), borderMode=cv2.BORDER_REPLICATE
    ),
    "sunglasses": lambda model: draw_occluder(model, slice(36, 48), 15),
    "a mask": lambda model: draw_occluder(model, slice(48, 68), 220),
    "a smear": lambda model: cv2.blur(FACE, (9, 1)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_face_is_found_with(model, change):
    (face,) = model.detect(CHANGES[change](model))
    assert face.box.overlap(model.detect(FACE)[0].box) > 0.8
    assert face.score > 0.9


@pytest.mark.parametrize("change", [name for name in CHANGES if "roll" not in name])
def test_a_face_stays_tracked_with(model, change):
    stream, frames = model.stream(), [FACE] * 5 + [CHANGES[change](model)] * 15 + [FACE] * 5
    seen = [[face.id for face in stream.update(frame, index / 10)] for index, frame in enumerate(frames)]
    assert seen == [[0]] * len(frames)


def test_an_upside_down_face_is_none(model):
    assert model.detect(FACE[::-1]) == model.detect(FACE[::-1, ::-1]) == []


def test_blobs_in_a_noisy_moving_image_are_no_faces(model):
    rng, stream = np.random.default_rng(0), model.stream()
    blobs = cv2.resize(
        rng.integers(20, 235, (40, 250), np.uint8), None, fx=12, fy=12, interpolation=cv2.INTER_CUBIC
    )
    for index in range(100):
        frame = cv2.add(blobs[:, 20 * index :][:, :640], rng.integers(0, 8, (480, 640), np.uint8))
        assert stream.update(frame, index / 2) == []


@pytest.mark.skipif(
    "MIEN_DATA" not in os.environ, reason="needs London's photos in the directory that MIEN_DATA names"
)
def test_an_ear_is_no_second_face(model):
    with zipfile.ZipFile(Path(os.environ["MIEN_DATA"], "london.zip")) as london:
        turned = [
            read_image(london.read(name), grey=True) for name in london.namelist() if "3quarter" in name
        ]
    assert {len(model.detect(pixels)) for pixels in turned[:80]} == {1}
