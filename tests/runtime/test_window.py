import math
from dataclasses import replace

import numpy as np
import pytest

import toys
from mien.expression import ExpressionState, Predictor, TemporalFilterParameters
from mien.expression.classifier import Window
from mien.expression.predictor import Pairs

CLASSIFIER = toys.create_classifier(trees=20)  # pairs 0.1 s apart, over 0.3 s
FRAMES = np.random.default_rng(0).integers(60, 140, (40, len(CLASSIFIER.pool)), np.uint8)


def create_state(classifier=CLASSIFIER, **window):
    return ExpressionState(Predictor(replace(classifier, window=replace(classifier.window, **window))))


def play_frames(state, frames, fps=10, start_s=0.0):
    return np.array([state.update(frame, 0, 0, start_s + k / fps) for k, frame in enumerate(frames)])


@pytest.mark.parametrize("prior", ["static", "dynamic"])
def test_a_frame_is_paired_with_those_in_the_window(prior):
    predictor, pairs, expected = Predictor(CLASSIFIER), Pairs(CLASSIFIER), []
    for k, frame in enumerate(FRAMES):
        static, pairwise = predictor(frame, 0, 0), predictor(frame, 0, 0, pairs)
        expected.append(pairwise)
        pairs.features[1 + k % 3], pairs.priors[1 + k % 3] = frame, static if prior == "static" else pairwise
    assert play_frames(create_state(prior=prior), FRAMES) == pytest.approx(np.array(expected), abs=1e-6)


@pytest.mark.parametrize("rate_factor", [2, 3, 6])
def test_the_frame_rate_does_not_change_the_probabilities(rate_factor):
    fast = play_frames(create_state(), FRAMES.repeat(rate_factor, axis=0), fps=10 * rate_factor)
    assert fast[::rate_factor] == pytest.approx(play_frames(create_state(), FRAMES), abs=1e-6)


def test_frames_from_before_the_window_are_not_paired():
    state = create_state()
    play_frames(state, FRAMES[:5])
    assert play_frames(state, FRAMES[5:6], start_s=1.0) == pytest.approx(
        play_frames(create_state(), FRAMES[5:6])
    )


def test_filter_reset_clears_the_window():
    state = create_state(replace(CLASSIFIER, temporal_filter=TemporalFilterParameters(smoothing_s=0.2)))
    first = play_frames(state, FRAMES)
    state.reset_filter()
    assert play_frames(state, FRAMES) == pytest.approx(first)


def test_a_calibrated_face_stays_paired_as_neutral():
    state, pairs = create_state(), Pairs(CLASSIFIER)
    assert state.calibrate()
    play_frames(state, FRAMES[[4] * 8])
    state.reset_filter()
    pairs.features[0], pairs.priors[0, 0] = FRAMES[4], 1
    neutral, later = (Predictor(CLASSIFIER)(FRAMES[k], 0, 0, pairs) for k in (4, 9))
    expected = later * np.r_[1, np.minimum(1, 0.1 * neutral[0] / neutral[1:])]
    assert state.update(FRAMES[9], 0, 0, 100.0) == pytest.approx(expected / expected.sum(), abs=1e-3)


def test_smoothing_has_its_time_constant_and_does_not_feed_back():
    expected = np.log(play_frames(create_state(), FRAMES))
    for k in range(1, len(expected)):
        expected[k] += math.exp(-0.1 / 0.25) * (expected[k - 1] - expected[k])
    expected = np.exp(expected) / np.exp(expected).sum(axis=1, keepdims=True)
    smooth = create_state(replace(CLASSIFIER, temporal_filter=TemporalFilterParameters(smoothing_s=0.25)))
    assert play_frames(smooth, FRAMES) == pytest.approx(expected, abs=1e-5)


def test_a_window_holds_a_whole_number_of_pairs():
    assert Window(length_s=0.3, step_s=0.1).pair_count == 3
    assert Window(length_s=1.0, step_s=0.3).pair_count == 3
