"""Training of the eye model and of the gesture model, on drawn eyes and generated signals."""

import numpy as np
import pytest

from mien._kernels import ffi
from mien.eyes import extract_eye_patches
from mien.image import Image
from mien.opencv import cv2
from mien_trainer.augmentation import AnnotatedFace
from mien_trainer.eyes.examples import build_examples, crop_to_eyes
from mien_trainer.eyes.gaze import refit_gaze
from mien_trainer.eyes.labels import CLOSURE, GAZE, VISIBILITY, LabelledEyes, build_targets, estimate_closures
from mien_trainer.eyes.network import predict_outputs, quantize_network, train_float_network
from mien_trainer.eyes.synthesis import synthesize_closure
from mien_trainer.gestures.signals import SignalSequence, compute_motion_features
from mien_trainer.gestures.training import train_speech_network
from mien_trainer.networks import OptimizerConfig

BACKGROUNDS = [np.random.default_rng(0).integers(256, size=(60, 60), dtype=np.uint8)]


def draw_eyes(closures, gaze_yaw_deg=0.0):
    """Return a face whose left and right eye are ellipses, with irises that follow the gaze."""
    pixels, landmarks = np.full((120, 120), 150, np.uint8), np.full((68, 2), (60, 80), np.float32)
    landmarks[[0, 8, 16, 19]] = (15, 50), (60, 115), (105, 50), (40, 35)
    for first, x, closure in zip((42, 36), (80, 40), closures, strict=True):
        height = round(1 + 3 * (1 - closure))
        eye = cv2.circle(np.full_like(pixels, 230), (round(x + gaze_yaw_deg / 4), 50), 4, (20,), -1)
        mask = cv2.ellipse(np.zeros_like(pixels), (x, 50), (9, height), 0, 0, 360, (1,), -1)
        pixels = np.where(mask, eye if closure < 1 else np.uint8(40), pixels)
        offsets = [(-9, 0), (-3, -height), (3, -height), (9, 0), (3, height), (-3, height)]
        landmarks[first : first + 6] = np.add((x, 50), offsets)
    gaze_deg = np.array((gaze_yaw_deg, 0))
    targets = build_targets(np.array(closures), gaze_deg, gaze_deg)
    return LabelledEyes(crop_to_eyes(AnnotatedFace(pixels, landmarks)), np.zeros(2, np.float32), targets)


@pytest.fixture(scope="module")
def examples():
    rng = np.random.default_rng(0)
    faces = [draw_eyes(rng.integers(2, size=2), rng.uniform(-20, 20)) for _ in range(500)]
    return build_examples(faces, BACKGROUNDS, rng)


def test_hidden_eye_is_labelled_open_and_looking_ahead(examples):
    hidden = examples.targets[examples.targets[..., VISIBILITY] == 0]
    assert 0.05 < len(hidden) / 1000 < 0.25
    assert not hidden[:, CLOSURE].any()
    assert not hidden[:, GAZE].any()


def test_quantized_eye_model_matches_its_float_network_and_fits_the_targets(examples):
    network = train_float_network(examples, OptimizerConfig(250, 6e-3, batch_size=16), 0)
    model = quantize_network(network, examples.patches)
    estimate_eyes = refit_gaze(model, examples, np.ones(500), OptimizerConfig(200), 0).create_estimator()
    for closures, gaze_yaw_deg in ((1, 0), 16), ((0, 1), -16):
        pixels, landmarks = draw_eyes(closures, gaze_yaw_deg).face
        outputs = estimate_eyes(Image(pixels), ffi.from_buffer("float[]", landmarks), 0, 0)
        patches = extract_eye_patches(Image(pixels), landmarks)
        logits = np.asarray(predict_outputs(network, patches[None], np.zeros((1, 2, 2))))[0, :, CLOSURE]
        assert outputs[:2] == pytest.approx(1 / (1 + np.exp(-logits)), abs=0.05)
        assert outputs[:2] == pytest.approx(closures, abs=0.3)
        assert outputs[-2] == pytest.approx(gaze_yaw_deg, abs=9)


def test_synthetic_closure_labels_the_eye_that_it_closes():
    rng, open_eyes = np.random.default_rng(0), draw_eyes((0, 0))
    synthesized = [synthesize_closure(open_eyes, rng) for _ in range(12)]
    is_closed = np.array([eyes.targets[:, CLOSURE] == 1 for eyes in synthesized])
    assert (is_closed.sum(axis=1) == 1).any()
    assert (is_closed == [estimate_closures(eyes.face.landmarks) > 0.9 for eyes in synthesized]).all()


def generate_signals(frequency_hz, is_speech, fps=25):
    times_s = np.arange(0, 3, 1 / fps)
    is_moving = (times_s > 0.7) & (times_s < 2.3)
    wave = 0.2 + 0.1 * is_moving * np.sin(2 * np.pi * frequency_hz * (times_s - 0.7))
    return SignalSequence(times_s, np.tile(wave[:, None], 8), is_moving & is_speech)


@pytest.mark.parametrize("fps", [15, 60])
def test_speech_network_separates_syllables_from_slow_motion_at_any_frame_rate(fps):
    spoken, silent = (
        [generate_signals(4, True)],
        [generate_signals(0.3125, False), generate_signals(0, False)],
    )
    network = train_speech_network(spoken, silent, 100, OptimizerConfig(300, 1e-2), 0)
    speech, expression, still = (
        network(compute_motion_features(*generate_signals(frequency_hz, False, fps)[:2]))[:, 0]
        for frequency_hz in (4, 0.3125, 0)
    )
    assert speech[2 * fps] > 0.7
    assert max(expression[2 * fps], still.max()) < 0.3
