"""The kernels of the eye model and of the gesture model, against NumPy oracles."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from mien import ModelError
from mien._kernels import ffi
from mien.eyes import EYE_ACTION_NAMES, create_eye_caches, extract_eye_patches
from mien.eyes.model import CACHE_TTL_S, CONVOLUTION_SHAPES, GAZE_YAW, MAX_CACHED_PATCH_RMS, MAX_SUM
from mien.gesture_model import BROW_ACTIONS, JAW_ACTION, create_gesture_state
from mien.image import Image
from toy_eyes import create_eye_model, create_gesture_model

IMAGE = np.kron(np.random.default_rng(0).integers(256, size=(40, 50)), np.ones((4, 4))).astype(np.uint8)


def create_landmarks(centre=100 + 70j, eye_axis=50 + 9j):
    points = np.random.default_rng(1).uniform(-1, 1, 68) + 0j
    points[[36, 39, 42, 45, 33]] = -0.71, -0.3, 0.29, 0.72, 0.8j
    return (centre + eye_axis * points).astype(np.complex64).view(np.float32).reshape(68, 2)


def estimate_eyes(model, image, landmarks, yaw_deg=10.0, pitch_deg=-5.0):
    points = ffi.from_buffer("float[]", landmarks)
    return np.array(model.create_estimator()(Image(image), points, yaw_deg, pitch_deg))


def compute_expected_patches(image, landmarks):
    points = landmarks.astype(float) @ (1, 1j)
    centres = points[[42, 36]] / 2 + points[[45, 39]] / 2
    axis = centres[0] - centres[1]
    step = axis * np.sqrt(0.5 + 0.85 * abs((points[33] - centres.mean()) / axis) ** 2) / 80
    rows, columns = np.mgrid[-24.5:25, -32.5:33]
    for centre, direction in zip(centres, (1, -1), strict=True):
        positions = centre + step * (direction * columns + 1j * rows) + 0.5 + 0.5j
        y, x = positions.imag.clip(0, image.shape[0] - 1), positions.real.clip(0, image.shape[1] - 1)
        windows = sliding_window_view(image[y.astype(int), x.astype(int)], (4, 4))[::2, ::2]
        pixels = (windows @ (1, 3, 3, 1) @ (1, 3, 3, 1) + 8) >> 4
        yield np.rint(40 * (pixels - pixels.mean()) / np.sqrt(pixels.var() + 144)).clip(-127, 127)


def compute_expected_outputs(model, patch, outward_yaw_deg, pitch_deg):
    values = patch[..., None].astype(np.int64)
    for layer, shape in zip(model.convolutions, CONVOLUTION_SHAPES, strict=True):
        windows = sliding_window_view(values, (shape.kernel_side,) * 2, axis=(0, 1))[::2, ::2]
        sums = np.moveaxis(windows, 2, 4).reshape(*windows.shape[:2], -1) @ layer.weights.T
        scaled = layer.bias + layer.scales * sums.astype(np.float32) + np.float32(0.5)
        values = scaled.astype(np.int64).clip(0, shape.max_output)
    features = np.r_[values.ravel(), 128 + 2 * outward_yaw_deg, 128 + 2 * pitch_deg].astype(np.uint8)
    return model.output_network(features[None])[0]


@pytest.mark.parametrize(
    ("centre", "eye_axis"), [(100 + 70j, 50 + 9j), (90 + 60j, 18 - 7j), (10 + 5j, 90 + 3j)]
)
def test_patches_match_the_oracle(centre, eye_axis):
    landmarks = create_landmarks(centre, eye_axis)
    errors = np.abs(
        extract_eye_patches(Image(IMAGE), landmarks) - list(compute_expected_patches(IMAGE, landmarks))
    )
    assert (errors > 1).mean() < 0.02  # a sample on a pixel's edge may round either way


@pytest.mark.parametrize("seed", range(3))
def test_outputs_match_the_oracle(seed):
    model, landmarks = create_eye_model(seed), create_landmarks()
    patches = extract_eye_patches(Image(IMAGE), landmarks)
    outputs = np.array(
        [
            compute_expected_outputs(model, patches[0], 10, -5),
            compute_expected_outputs(model, patches[1], -10, -5),
        ]
    )
    closures, visibilities = 1 / (1 + np.exp(-outputs[:, :2].T))
    looks = np.clip([outputs[:, 2], -outputs[:, 2], outputs[:, 3], -outputs[:, 3]], 0, 1)
    gaze = 40 * np.average(
        outputs[:, 4:] * [(1, 1), (-1, 1)], axis=0, weights=visibilities * (1 - closures) + 0.01
    )
    assert abs(closures[0] - closures[1]) > 1e-3
    assert estimate_eyes(model, IMAGE, landmarks) == pytest.approx(
        np.r_[closures, looks.ravel(), visibilities, gaze], abs=1e-4
    )


def test_each_eye_depends_only_on_its_own_pixels():
    model, landmarks, changed = create_eye_model(), create_landmarks(), IMAGE.copy()
    changed[:, 100:] = 255 - changed[:, 100:]
    before, after = (
        estimate_eyes(model, image, landmarks)[: len(EYE_ACTION_NAMES)] for image in (IMAGE, changed)
    )
    assert before[1::2].tolist() == after[1::2].tolist()
    assert before[0] != after[0]


def test_a_cached_eye_is_read_again_once_its_patch_has_changed_however_slowly():
    estimate, caches, landmarks = (
        create_eye_model().create_estimator(),
        create_eye_caches(),
        create_landmarks(),
    )
    points, reference, reuse_count = ffi.from_buffer("float[]", landmarks), None, 0
    for weight in np.linspace(0, 0.4, 40):
        image = Image(np.uint8((1 - weight) * IMAGE + weight * IMAGE[::-1]))
        patch, fresh = extract_eye_patches(image, landmarks)[0].astype(int), estimate(image, points, 0, 0)
        if reference is None or np.sqrt(np.mean((patch - reference) ** 2)) >= MAX_CACHED_PATCH_RMS:
            reference, expected = patch, fresh
        reuse_count += expected != fresh
        assert estimate(image, points, 0, 0, caches)[:GAZE_YAW:2] == expected[:GAZE_YAW:2]
    assert 10 < reuse_count < 37


def test_a_cached_eye_expires():
    estimate, caches = create_eye_model().create_estimator(), create_eye_caches()
    image, points = Image(IMAGE), ffi.from_buffer("float[]", create_landmarks())
    first, fresh = estimate(image, points, 0, 0, caches, -5), estimate(image, points, 20, 0)
    assert estimate(image, points, 20, 0, caches, -5 + 0.9 * CACHE_TTL_S) == first != fresh
    assert estimate(image, points, 20, 0, caches, -5 + 1.1 * CACHE_TTL_S) == fresh


def test_gaze_is_unknown_without_a_head_pose():
    outputs = estimate_eyes(create_eye_model(), IMAGE, create_landmarks(), np.nan, np.nan)
    assert np.isnan(outputs).tolist() == [False] * 12 + [True] * 2


@given(st.floats(width=32), st.sampled_from([33, 36, 42, slice(None)]))
def test_degenerate_landmarks_give_values_in_range(value, points):
    landmarks = create_landmarks()
    landmarks[points] = value
    outputs = estimate_eyes(create_eye_model(), IMAGE, landmarks)[:12]
    assert ((outputs >= 0) & (outputs <= 1)).all()


def test_weights_that_could_overflow_are_rejected():
    model = create_eye_model()
    first, *others = model.convolutions
    with pytest.raises(ModelError, match=f"expected at most {MAX_SUM}"):
        replace(model, convolutions=(replace(first, weights=np.full_like(first.weights, 17)), *others))


def compute_expected_motion_features(times_s, signals):
    smoothed, speeds = np.array([signals[0]] * 2), np.zeros((2, 2, signals.shape[1]))
    for interval_s, row in zip(np.diff(times_s, prepend=times_s[0]), signals, strict=True):
        smoothed += (1 - np.exp(-interval_s / np.array([[0.025], [0.09]]))) * (row - smoothed)
        band = smoothed[0] - smoothed[1]
        speeds += (1 - np.exp(-interval_s / np.array([[[0.15]], [[0.5]]]))) * (
            np.clip([band, -band], 0, 1) - speeds
        )
    return np.r_[smoothed[1], band, np.sqrt(speeds).ravel()]


def test_gesture_scores_match_the_oracle_and_restart_after_a_gap():
    rng, names = np.random.default_rng(0), (*BROW_ACTIONS, JAW_ACTION, "a", "b", "c")
    model, gesture_state = create_gesture_model(names[:1:-1]), create_gesture_state()
    score_gestures, rows = model.create_scorer(names), []
    times_s = np.r_[0, 0.1, 5 + rng.uniform(0.02, 0.1, 10).cumsum()]
    for time_s in times_s:
        landmarks = create_landmarks() + rng.normal(0, 2, (68, 2)).astype(np.float32)
        actions = rng.random(len(names), np.float32)
        scores = score_gestures(
            gesture_state, *(ffi.from_buffer("float[]", array) for array in (landmarks, actions)), time_s
        )
        distances = np.linalg.norm(
            landmarks[[62, 51, 48, 27, 36, 39]] - landmarks[[66, 57, 54, 33, 42, 45]], axis=1
        )
        rows.append(np.r_[distances[:4] / distances[4:].mean(), np.sqrt(actions[:1:-1])])
    features = compute_expected_motion_features(times_s[2:], np.array(rows)[2:, :8])
    baseline, weight_s = rows[0][:8], 0
    for row, interval_s in zip(rows, np.diff(times_s, prepend=0).clip(0, 0.3), strict=True):
        smile = model.smile_network(np.r_[row[:8] - baseline, row][None]).item()
        step_s = interval_s * max(0, 1 - smile / 0.3)
        weight_s = max(weight_s + step_s, 1e-3)
        baseline = baseline + step_s / weight_s * (row[:8] - baseline)
    assert weight_s > 0.1
    expected = smile, model.speech_network(features[None]).item()
    assert scores == pytest.approx((actions[:3].mean(), actions[3], *expected), abs=1e-3)
    assert model.create_scorer(names[:-1]) is None
