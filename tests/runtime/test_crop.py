import numpy as np
import pytest

import oracles
import toys
from mien.image import Image
from mien.landmarks.crop import Crop

IMAGE = toys.create_image(0, 200, 260)


def warp_crop(size, rotation, shift, pixels=IMAGE):
    crop = Crop(size, toys.create_mean_shape(size))
    crop.warp_face(Image(pixels), oracles.as_points(rotation * oracles.as_complex(crop.mean_shape) + shift))
    return crop


def get_transform(crop):
    transform = crop.c.transform
    return complex(transform.a, transform.b), complex(transform.x, transform.y)


def test_the_transform_is_the_least_squares_similarity():
    crop = Crop(32, toys.create_mean_shape())
    landmarks = crop.mean_shape @ [[2, 1], [-1, 2]] + np.random.default_rng(0).normal(60, 3, (68, 2))
    crop.warp_face(Image(IMAGE), landmarks)
    rotation, shift = oracles.fit_transform(crop.mean_shape, landmarks)
    assert get_transform(crop) == pytest.approx((rotation, shift), rel=1e-5)
    assert oracles.as_complex(crop.shape) == pytest.approx(
        (oracles.as_complex(landmarks) - shift) / rotation, abs=1e-3
    )
    assert crop.scale == pytest.approx(abs(rotation))


@pytest.mark.parametrize("size", [16, 33, 64, 131])
@pytest.mark.parametrize("rotation", [0.6, 1 + 0.1j, 1.2j, -1.5 + 0.3j, 2.9 - 0.4j, 11])
@pytest.mark.parametrize("shift", [70.3 + 60.6j, -9.1 + 170.2j], ids=["inside", "over the edge"])
def test_the_pixels_match_the_oracle(size, rotation, shift):
    crop = warp_crop(size, rotation, shift)
    assert np.array_equal(crop.pixels, oracles.warp(IMAGE, size, *get_transform(crop)))
    assert np.array_equal(crop.pixels, warp_crop(size, rotation, shift, np.dstack([IMAGE] * 3)).pixels)


def test_a_crop_pixel_is_centred_on_its_position_in_the_image():
    ramp = np.tile(np.arange(256, dtype=np.uint8), (256, 1))
    positions = 20.37 + 3.3 * np.arange(32)
    assert np.mean(warp_crop(32, 3.3, 20.37 + 20.37j, ramp).pixels - positions) == pytest.approx(0, abs=0.15)
    assert np.mean(warp_crop(32, 3.3, 20.37 + 20.37j, ramp.T).pixels.T - positions) == pytest.approx(
        0, abs=0.15
    )


def test_detail_finer_than_a_crop_pixel_is_averaged_away():
    stripes = np.tile(np.uint8([0, 255]), (200, 100))
    assert np.ptp(warp_crop(32, 2, 40.25 + 40j, stripes).pixels) <= 1


@pytest.mark.parametrize("size", [16, 33, 64, 250])
def test_the_integrals_match_the_oracle(size):
    crop = Crop(size, toys.create_mean_shape(size))
    rng = np.random.default_rng(size)
    for pixels in (rng.integers(0, 256, (size, size)), 255 * rng.integers(0, 2, (size, size))):
        crop.load_pixels(pixels, crop.mean_shape)
        sums = oracles.compute_channels(pixels).cumsum(axis=0).cumsum(axis=1)
        assert np.array_equal(crop.integrals, np.pad(sums, ((1, 0), (1, 0), (0, 0))) % 2**16)


@pytest.mark.parametrize("value", [0, 1e30, np.inf, np.nan])
def test_degenerate_landmarks_still_read_only_the_image(value):
    crop = Crop(32, toys.create_mean_shape())
    crop.warp_face(Image(np.pad(np.full((9, 9), 50, np.uint8), 9)[9:18, 9:18]), np.full((68, 2), value))
    assert (crop.pixels == 50).all()
