import math
from dataclasses import replace

import numpy as np
import pytest

import oracles
import toys
from mien import Box, ModelError
from mien._kernels import lib
from mien.component import get_pointer
from mien.image import Image
from mien.landmarks import BoxInitializer, LandmarkFitter
from mien.landmarks.crop import Crop
from mien.layers import DenseLayer

IMAGE = Image(toys.create_image())


@pytest.mark.parametrize("cell", [1, 3, 7, 16])
@pytest.mark.parametrize("count", [1, 5, 68])
def test_descriptors_match_the_oracle(cell, count):
    crop = Crop(40, toys.create_mean_shape(40))
    crop.load_pixels(toys.create_image(cell, 40, 40), np.random.default_rng(cell).uniform(-5, 45, (68, 2)))
    points = np.random.default_rng(count).permutation(68)[:count].astype(np.uint8)
    descriptors, anchors = np.zeros((count, 32), np.int16), np.zeros((count, 2), np.float32)
    lib.mien_compute_descriptors(
        crop.c, get_pointer(points), count, cell, get_pointer(descriptors), get_pointer(anchors)
    )
    expected, positions = oracles.compute_descriptors(crop.pixels, crop.shape[points], cell)
    assert np.abs(descriptors - expected).max() <= 0.501
    assert anchors + crop.mean_shape[points] == pytest.approx(positions, abs=1e-4)


def add_layers(step, filter_count, hidden_count):
    rng = np.random.default_rng(filter_count + hidden_count)

    def create_layer(output_count, input_count, scale):
        weights = rng.integers(-127, 128, (output_count, input_count), np.int8)
        return DenseLayer(
            weights, np.full(output_count, scale, "f4"), rng.normal(0, 9, output_count).astype("f4")
        )

    input_count = len(step.points) * (filter_count or 32)
    return replace(
        step,
        filters=create_layer(input_count, 32, 2**-8) if filter_count else None,
        hidden=create_layer(hidden_count, input_count, 2**-10) if hidden_count else None,
        output=replace(
            step.output, weights=create_layer(step.mode_count + 1, input_count + hidden_count, 1).weights
        ),
        logit_decay=0.5 * bool(filter_count),
    )


@pytest.mark.parametrize(("filter_count", "hidden"), [(0, 0), (3, 0), (0, 5), (10, 16), (32, 256)])
@pytest.mark.parametrize(("points", "modes"), [(5, 1), (68, 4), (68, 31), (67, 42), (256, 127)])
def test_a_pass_matches_the_oracle(points, modes, filter_count, hidden):
    aligner = toys.create_aligner(points=points, modes=modes, passes=1, steps=2)
    aligner = replace(
        aligner, passes=(tuple(add_layers(step, filter_count, hidden) for step in aligner.passes[0]),)
    )
    crop = Crop(aligner.crop_size, aligner.mean_shape)
    rotation, shift = 2 + 0.3j, 30 + 10j
    start = rotation * oracles.as_complex(aligner.mean_shape) + shift
    landmarks = oracles.as_points(start).astype(np.float32)
    alignment = lib.mien_run_pass(aligner.c_passes[0], crop.c, IMAGE.c, get_pointer(landmarks))

    shape, logit = aligner.mean_shape, 0
    for step in aligner.passes[0]:
        shape, step_logit = oracles.run_step(aligner, step, crop.pixels, shape)
        logit = step_logit + step.logit_decay * logit
    expected = rotation * oracles.as_complex(shape) + shift
    assert crop.shape == pytest.approx(shape, abs=0.01)
    assert oracles.as_complex(landmarks) == pytest.approx(expected, abs=0.02)
    assert alignment.logit == pytest.approx(logit, abs=1e-3)
    assert alignment.displacement == pytest.approx(
        np.sqrt(np.mean(abs((expected - start) / rotation) ** 2)), rel=1e-3
    )


def test_the_start_has_the_centre_and_the_area_of_the_box():
    start = BoxInitializer(toys.create_mean_shape())(Box(10, 20, 40, 90))
    assert (start.min(axis=0) + start.max(axis=0)) / 2 == pytest.approx((30, 65))
    assert np.ptp(start, axis=0).prod() == pytest.approx(3600)


def test_a_low_logit_ends_the_search_after_one_pass():
    aligner, box = toys.create_aligner(passes=3), Box(30, 20, 50, 50)
    landmarks = BoxInitializer(aligner.mean_shape)(box)
    crop = Crop(aligner.crop_size, aligner.mean_shape)
    lib.mien_run_pass(aligner.c_passes[0], crop.c, IMAGE.c, get_pointer(landmarks))
    assert np.array_equal(
        LandmarkFitter(aligner).align_from_box(IMAGE, box, min_logit=math.inf).landmarks, landmarks
    )
    assert not np.array_equal(LandmarkFitter(aligner).align_from_box(IMAGE, box).landmarks, landmarks)


def test_another_aligners_landmarks_are_refused():
    with pytest.raises(ModelError, match=r"shape \(5, 2\), expected \(68, 2\)"):
        LandmarkFitter(toys.create_aligner()).track_landmarks(IMAGE, np.zeros((5, 2)))


@pytest.mark.parametrize("layer", ["filters", "hidden"])
def test_layers_that_do_not_fit_together_are_refused(layer):
    step = toys.create_aligner().passes[0][0]
    with pytest.raises(ModelError):
        replace(add_layers(step, 4, 8), **{layer: getattr(add_layers(step, 5, 9), layer)})
