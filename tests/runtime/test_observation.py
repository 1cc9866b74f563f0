import math
from dataclasses import replace

import numpy as np
import pytest

import oracles
import toys
from mien import Box
from mien.features import FeatureExtractor
from mien.image import Image
from mien.landmarks import LandmarkFitter
from mien.observation import SMOOTHING, FaceObserver
from mien.tracking.appearance import compute_match_features

ALIGNER, IMAGE, BOX = toys.create_aligner(), Image(toys.create_image()), Box(30, 20, 50, 50)


def test_each_pool_is_extracted_from_the_aligners_crop_or_from_its_own():
    shared, separate = toys.create_pool(0), toys.create_pool(1, crop_size=48)
    observation = FaceObserver(ALIGNER, [shared, separate, toys.create_pool(0)]).observe_candidate(IMAGE, BOX)
    fitter = LandmarkFitter(ALIGNER)
    landmarks, logit = fitter.align_from_box(IMAGE, BOX)
    assert len(observation.c_features) == len(shared) + len(separate)
    assert (observation.alignment_logit, observation.box) == (logit, Box.from_points(landmarks))
    assert observation.yaw_deg == ALIGNER.head.estimate_pose(landmarks).yaw_deg
    expected = FeatureExtractor(shared).extract_from_crop(fitter.crop)
    np.testing.assert_array_equal(observation.get_features(shared), expected)
    expected = FeatureExtractor(separate).extract_from_image(IMAGE, landmarks)
    np.testing.assert_array_equal(observation.get_features(separate), expected)


def test_an_observation_does_not_change_when_others_are_made():
    observer = FaceObserver(ALIGNER, [pool := toys.create_pool()])
    first = observer.observe_candidate(IMAGE, BOX)
    features, landmarks = first.get_features(pool).copy(), first.get_landmarks()
    second = observer.observe_tracked(Image(toys.create_image(1)), first, 9, 9)
    assert not np.array_equal(second.get_features(pool), features)
    assert np.array_equal(first.get_features(pool), features) and np.array_equal(
        first.get_landmarks(), landmarks
    )


def test_an_aligner_without_a_head_model_gives_no_pose():
    observation = FaceObserver(replace(ALIGNER, head=None)).observe_box(IMAGE, BOX)
    assert all(map(math.isnan, (observation.yaw_deg, observation.pitch_deg, observation.roll_deg)))


def test_smoothing_matches_the_oracle():
    """An aligner with no modes returns its start, so the measurements are under the test's control."""
    aligner = replace(ALIGNER, modes=np.zeros_like(ALIGNER.modes))
    step = aligner.passes[0][0]
    observer = FaceObserver(
        replace(aligner, passes=((replace(step, anchor_weights=0 * step.anchor_weights),),))
    )
    observation = observer.observe_landmarks(IMAGE, 2 * aligner.mean_shape)
    expected, variances = observation.get_smoothed_landmarks(), np.full((68, 1), 1e8)
    for dx in (0.1, 0.3, -0.2, 0.2, 0.9, 0.5, 8, 0.1):
        observation = observer.observe_tracked(IMAGE, observation, dx, 0)
        innovations = (observation.get_landmarks() - expected) / 2
        squares = (innovations**2).sum(axis=1, keepdims=True)
        for square, limit in (
            ((innovations.mean(axis=0) ** 2).sum(), "centroid_noise_px"),
            (squares.mean(), "shape_noise_px"),
            (squares, "point_noise_px"),
        ):
            variances = variances + np.maximum(square / SMOOTHING[limit] ** 2 - 1, 0)
        variances = 1 - 1 / (variances + SMOOTHING["min_process_noise"] + 1)
        expected = expected + 2 * variances * innovations
        np.testing.assert_allclose(observation.get_smoothed_landmarks(), expected, atol=1e-3)


@pytest.mark.parametrize("point_count", [4, 68])
def test_match_features_match_the_oracle(point_count):
    observer = FaceObserver(toys.create_aligner(points=point_count))
    observations = [observer.observe_box(Image(toys.create_image(seed)), BOX) for seed in range(2)]
    descriptors = [np.array([list(row) for row in item.c.appearance[0].descriptors]) for item in observations]
    expected = oracles.compute_match_features(*descriptors)
    assert list(compute_match_features(*observations)) == pytest.approx(expected, abs=1e-3)
