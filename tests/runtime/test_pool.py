import numpy as np
import pytest

import oracles
import toys
from mien.features import FeatureExtractor


def extract_features(pool, pixels, shape):
    return FeatureExtractor(pool).extract_from_pixels(pixels, shape)


def perturb_mean_shape(pool):
    return (pool.mean_shape + np.random.default_rng(1).normal(0, 1, (68, 2))).astype(np.float32)


@pytest.mark.parametrize("size", [16, 64, 250])
@pytest.mark.parametrize("counts", [(1, 0, 0), (0, 1, 0), (0, 0, 1), (64, 64, 64), (131, 70, 201)])
def test_features_match_the_oracle(size, counts):
    pool = toys.create_pool(crop_size=size, distances=counts[0], angles=counts[1], boxes=counts[2])
    pixels, shape = toys.create_image(0, size, size), perturb_mean_shape(pool)
    assert (
        np.abs(extract_features(pool, pixels, shape) - oracles.extract_features(pool, pixels, shape)).max()
        <= 0.51
    )


def test_the_steepest_gradients_do_not_overflow_a_box():
    pool = toys.create_pool(crop_size=64, boxes=100)
    pixels, shape = np.tile(np.uint8([0, 0, 255, 255]), (64, 16)), perturb_mean_shape(pool)
    assert (
        np.abs(extract_features(pool, pixels, shape) - oracles.extract_features(pool, pixels, shape)).max()
        <= 0.51
    )


def test_a_flat_crop_has_no_gradient_features():
    pool = toys.create_pool()
    assert not extract_features(pool, np.full((32, 32), 90), np.zeros((68, 2)))[pool.geometric_count :].any()


def test_a_reduced_pool_extracts_the_features_that_it_kept():
    pool, selected = toys.create_pool(), np.array([2, 11, 17, 58])
    reduced, indices = pool.select_features(selected)
    face = toys.create_image(0, 32, 32), perturb_mean_shape(pool)
    assert set(selected) <= set(indices) and len(reduced) < len(pool)
    assert np.array_equal(extract_features(reduced, *face), extract_features(pool, *face)[indices])
