"""The neutral baseline, the temporal filter and calibration, on a classifier simple enough to reason about."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import toys
from mien._kernels import ffi, lib
from mien.component import get_pointer
from mien.expression import (
    Classifier,
    ExpressionState,
    Forest,
    Predictor,
    TemporalFilterParameters,
    compute_mouth_opening,
)
from mien.features import MAX_FEATURES
from mien.landmarks import PoseBins
from mien.layers import DenseLayer, Mlp
from mien.occlusion import EYES, MOUTH, compute_occluded_features

POOL = toys.create_pool(distances=40, angles=20, boxes=4)
MASKS = compute_occluded_features(POOL)
IS_MOUTH_FEATURE = MASKS[MOUTH] & ~MASKS[EYES]
FILTER = TemporalFilterParameters(smoothing_s=0.07, speech_bias=6, turn_gate_per_deg=0.15, occlusion_gate=0.3)
SPEECH = [0.0, 0.08, 0.15, 0.06]  # mouth openings


def create_smile_layer(slope, bias):
    weights = np.outer([0, slope], IS_MOUTH_FEATURE / IS_MOUTH_FEATURE.sum())
    return DenseLayer.quantize(weights, np.array([0, bias]))


def create_stump(leaves, input_index=0, threshold=0):
    return Forest.create_complete(
        np.full((1, 1), input_index), np.full((1, 1), threshold), np.array([leaves])
    )


def create_features(value):
    return np.where(IS_MOUTH_FEATURE, value, 128).astype(np.uint8)


# A single frame is a smile if its mouth features exceed 160; a pair, if they have risen by 10.
ZERO_FOREST = create_stump([[0, 0]] * 2)
CLASSIFIER = Classifier(
    ("neutral", "happiness"),
    "neutral",
    POOL,
    PoseBins.create_single_bin(),
    (ZERO_FOREST,),
    1,
    (ZERO_FOREST, create_stump([[0, 8]] * 2)),
    100,
    "refined",
    temporal_filter=FILTER,
    static_linear=create_smile_layer(0.1, -3.2),
    pair_linear=create_smile_layer(0.4, -4),
    neutral_features=np.full(len(POOL), 110, np.uint8),
)


class Player:
    def __init__(self, classifier=CLASSIFIER, fps=15):
        self.state, self.fps, self.time_s = ExpressionState(Predictor(classifier)), fps, 0.0

    def play_frames(self, values, duration_s, yaw_deg=0, mask=0, openings=0.0):
        """Return whether each frame is labelled a smile. `values` and `openings` repeat."""
        frame_count, is_smile = round(duration_s * self.fps), []
        for value, opening in zip(
            np.resize(values, frame_count), np.resize(openings, frame_count), strict=True
        ):
            self.probabilities = self.state.update(
                create_features(value), yaw_deg, 0, self.time_s, mask, bool(mask), opening
            )
            self.time_s += 1 / self.fps
            is_smile.append(self.state.label_index == 1)
        return np.array(is_smile)

    def is_cache_valid(self, value, delay_s=0.0):
        features = create_features(value)
        return self.state.is_cache_valid(get_pointer(features), self.time_s + delay_s)


@pytest.mark.parametrize("fps", [2, 15, 240])
@pytest.mark.parametrize("neutral", [90, 120])
def test_change_too_small_for_a_still_is_detected_against_the_baseline(neutral, fps):
    player = Player(fps=fps)
    assert not player.play_frames(neutral, 2).any()
    assert player.play_frames(neutral + 25, 3)[-1]
    assert not player.play_frames(neutral, 3)[-1]
    assert not Player(fps=fps).play_frames(neutral + 25, 3).any()


@pytest.mark.parametrize("fps", [0.2, 2, 30])
def test_baseline_adapts_by_elapsed_time(fps):
    player = Player(fps=fps)
    player.play_frames(120, 20)
    player.play_frames(90, 10)
    assert player.play_frames(108, 5)[-1]


def test_expression_held_for_three_minutes_is_not_absorbed():
    player = Player()
    player.play_frames(110, 2)
    assert player.play_frames(135, 180)[15:].all()


@pytest.mark.parametrize(("openings", "is_smile"), [(SPEECH, False), (0.15, True), ([0.1, 0.11], True)])
def test_only_an_oscillating_mouth_adds_the_speech_bias(openings, is_smile):
    player = Player()
    player.play_frames(110, 2, openings=openings if openings is SPEECH else 0.0)
    assert player.play_frames(128, 1, openings=openings)[-1] == is_smile


def test_clear_expression_is_reported_during_speech():
    assert Player(replace(CLASSIFIER, static_weight=1)).play_frames(250, 4, openings=SPEECH).all()


def test_forests_read_the_speech_level_after_the_encoder_outputs():
    encoder = Mlp((create_smile_layer(1, 128),), ("identity",))
    speech_forest = create_stump([[5, 0], [0, 5]], input_index=2, threshold=128)
    classifier = Classifier(
        CLASSIFIER.labels, "neutral", POOL, CLASSIFIER.pose_bins, (speech_forest,), 1, encoder=encoder
    )
    player = Player(classifier)
    assert not player.play_frames(110, 1).any()
    assert player.play_frames(110, 1, openings=SPEECH)[-1]
    assert not player.play_frames(110, 1, mask=MOUTH, openings=SPEECH).any()


def test_pairwise_scores_are_gated_by_head_rotation():
    player = Player()
    player.play_frames(110, 2)
    assert not player.play_frames(135, 2, yaw_deg=30).any()


@pytest.mark.parametrize(("mask", "is_smile"), [(0, False), (EYES, True)])
def test_occlusion_bias_applies_unless_only_the_eyes_are_masked(mask, is_smile):
    state = ExpressionState(Predictor(replace(CLASSIFIER, temporal_filter=replace(FILTER, occlusion_bias=6))))
    state.update(create_features(190), 0, 0, 0.0, mask, occlusion_score=0.9)
    assert state.label_index == is_smile


def test_unknown_pose_does_not_gate():
    player = Player()
    player.play_frames(110, 2, yaw_deg=np.nan)
    assert player.play_frames(135, 2, yaw_deg=np.nan)[-1]


def test_stream_that_starts_with_a_smile_keeps_it_and_then_learns_the_baseline():
    player = Player()
    assert player.play_frames(200, 5).all()
    assert not player.play_frames(110, 2)[5:].any()
    assert player.play_frames(135, 2)[-1]


def test_occluded_mouth_gives_no_evidence_and_leaves_the_baseline():
    player = Player()
    player.play_frames(120, 2)
    assert not player.play_frames([250, 10], 10, mask=MOUTH).any()
    assert not player.play_frames(128, 2).any()


def test_mouth_first_seen_after_an_occlusion_is_no_change():
    player = Player()
    player.play_frames(20, 5, mask=MOUTH)
    assert not player.play_frames(135, 3).any()


def test_smile_is_detected_under_occluded_eyes():
    player = Player()
    player.play_frames(110, 2, mask=EYES)
    assert player.play_frames(145, 2, mask=EYES)[-1]


@pytest.mark.parametrize("classifier", [CLASSIFIER, replace(CLASSIFIER, pairwise=())])
def test_calibration_takes_half_a_second_and_survives_a_gap(classifier):
    player = Player(classifier)
    assert player.play_frames(190, 1).all()
    assert player.state.calibrate()
    player.play_frames(190, 0.4)
    assert not player.state.is_calibrated
    player.play_frames(190, 0.4)
    player.state.reset_filter()
    assert player.state.is_calibrated
    assert not player.play_frames(190, 2).any()
    assert player.play_frames(250, 2)[-1]


@pytest.mark.parametrize(("value", "mask"), [(250, 0), (110, MOUTH)])
def test_calibration_skips_moving_and_occluded_frames(value, mask):
    player = Player()
    player.state.calibrate()
    player.play_frames(value, 0.4, mask=mask)
    player.play_frames(100, 0.3)
    assert not player.state.is_calibrated
    player.play_frames(100, 0.5)
    assert player.state.is_calibrated
    assert player.play_frames(125, 2)[-1]


def test_calibration_needs_a_neutral_label():
    assert not ExpressionState(Predictor(replace(CLASSIFIER, rest_label=None))).calibrate()


def test_label_has_hysteresis_and_probabilities_do_not():
    player = Player(replace(CLASSIFIER, pairwise=(), temporal_filter=TemporalFilterParameters()))
    assert not player.play_frames([150, 162, 158, 162], 4).any()
    assert player.probabilities[1] == pytest.approx(1 / (1 + np.exp(-0.2)), abs=0.01)


@pytest.mark.parametrize(("neutral_bias", "label_index"), [(0.4, 1), (0.7, 0)])
def test_first_label_is_that_of_a_single_image_unless_the_bias_exceeds_the_hysteresis(
    neutral_bias, label_index
):
    parameters = TemporalFilterParameters(neutral_bias=neutral_bias)
    player = Player(replace(CLASSIFIER, pairwise=(), temporal_filter=parameters))
    assert (player.play_frames(163, 1) == label_index).all()
    assert player.probabilities[0] > 0.5


def test_neutral_bias_does_not_end_an_expression_that_the_stream_starts_with():
    classifier = replace(CLASSIFIER, temporal_filter=replace(FILTER, neutral_bias=8))
    assert Player(classifier).play_frames(190, 3).all()
    player = Player(classifier)
    player.play_frames(100, 1)
    assert not player.play_frames(120, 1).any()


def create_confirming_player(fps=30):
    """A mouth value of 160 + 10 n has log odds of n for a smile."""
    parameters = TemporalFilterParameters(confirmation_evidence_s=0.5, cache_ttl_s=1, cache_max_feature_rms=5)
    return Player(replace(CLASSIFIER, pairwise=(), temporal_filter=parameters), fps)


@pytest.mark.parametrize("fps", [20, 240])
@pytest.mark.parametrize("log_odds", [1.5, 3, 6])
def test_label_is_confirmed_sooner_the_higher_its_odds(log_odds, fps):
    player, expected_s = create_confirming_player(fps), 0.5 / (log_odds - np.log(3))
    player.play_frames(60, 1)
    assert player.play_frames(160 + 10 * log_odds, 0.9 * expected_s).all()
    assert not player.state.is_label_confirmed
    assert not player.is_cache_valid(160 + 10 * log_odds)
    player.play_frames(160 + 10 * log_odds, 0.2 * expected_s + 0.1)
    assert player.state.is_label_confirmed


def test_label_with_low_odds_is_never_confirmed_and_does_not_delay_a_clear_one():
    player = create_confirming_player()
    assert player.play_frames(169, 60).all()
    assert not player.state.is_label_confirmed
    player.play_frames(220, 0.15)
    assert player.state.is_label_confirmed


def test_smoothing_adds_no_evidence_after_the_face_has_changed():
    parameters = TemporalFilterParameters(smoothing_s=1, confirmation_evidence_s=0.5)
    player = Player(replace(CLASSIFIER, pairwise=(), temporal_filter=parameters), fps=30)
    player.play_frames(220, 2 / 30)
    assert player.play_frames(160, 0.5).all()
    assert player.probabilities[1] > 0.95
    assert not player.state.is_label_confirmed


def test_every_label_is_confirmed_by_default():
    player = Player(replace(CLASSIFIER, pairwise=(), temporal_filter=TemporalFilterParameters()))
    assert player.play_frames(161, 1 / player.fps).all()
    assert player.state.is_label_confirmed


def create_cached_player(value):
    parameters = replace(FILTER, cache_ttl_s=0.15, cache_max_feature_rms=5)
    player = Player(replace(CLASSIFIER, pairwise=(), temporal_filter=parameters), fps=30)
    player.play_frames(value, 2)
    return player


def test_confident_prediction_is_cached_until_the_features_change_or_it_expires():
    player = create_cached_player(60)
    assert player.is_cache_valid(62)
    assert not player.is_cache_valid(90)
    assert not player.is_cache_valid(60, delay_s=0.15)


@pytest.mark.parametrize("cause", ["low_confidence", "filter_reset", "calibration"])
def test_prediction_cache_is_invalidated(cause):
    value = 165 if cause == "low_confidence" else 60
    player = create_cached_player(value)
    if cause == "filter_reset":
        player.state.reset_filter()
    if cause == "calibration":
        player.state.calibrate()
        player.play_frames(value, 0.1)
    assert not player.is_cache_valid(value)


def test_cache_is_disabled_by_default():
    player = Player(fps=240)
    player.play_frames(60, 1)
    assert not player.is_cache_valid(60)


@given(st.lists(st.tuples(st.floats(0, 0.5), st.floats(0, 2)), max_size=30))
def test_speech_level_matches_the_oracle(steps):
    speech, opening, rise, fall = ffi.new("mien_speech *"), 0.0, 0.0, 0.0
    for measured, step_s in steps:
        change, decay = np.clip(opening, measured - 0.012, measured + 0.012) - opening, np.exp(-step_s / 0.6)
        opening, rise, fall = opening + change, decay * rise + max(change, 0), decay * fall - min(change, 0)
        expected = min(rise, fall) / (min(rise, fall) + 0.04)
        assert lib.mien_update_speech(speech, measured, step_s) == pytest.approx(expected, abs=1e-4)


def test_mouth_opening_is_in_eye_distances():
    landmarks = np.zeros((68, 2))
    assert compute_mouth_opening(landmarks) == 0
    landmarks[[42, 45]], landmarks[66] = (30, 40), (0, 10)
    assert compute_mouth_opening(landmarks) == pytest.approx(0.2)


@given(st.integers(1, 200), st.integers(0, 1000))
def test_feature_distance_is_the_root_mean_square(count, seed):
    first, second = np.random.default_rng(seed).integers(0, 256, (2, count), np.uint8)
    expected = np.sqrt(np.mean((first.astype(float) - second) ** 2))
    assert lib.mien_feature_distance(get_pointer(first), get_pointer(second), count) == pytest.approx(
        expected
    )


def test_largest_feature_distance_does_not_overflow():
    black, white = np.zeros(MAX_FEATURES, np.uint8), np.full(MAX_FEATURES, 255, np.uint8)
    assert lib.mien_feature_distance(get_pointer(black), get_pointer(white), MAX_FEATURES) == 255
