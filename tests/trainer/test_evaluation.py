from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

import toy_data
import toys
from mien import InputError
from mien_trainer.evaluation import CrossValidation, OutOfBag, compare_kinds, evaluate_config
from mien_trainer.evaluation.decisions import DecisionRule, Decisions
from mien_trainer.evaluation.prediction import predict_probabilities
from mien_trainer.evaluation.scores import compute_scores
from mien_trainer.forest.config import PRESETS
from mien_trainer.parallel import Workers

PAPER, DEFAULT = replace(PRESETS["paper"], tree_count=30), replace(PRESETS["default"], tree_count=30)
CLIP = toy_data.create_frames(1).select_rows(np.arange(6))  # from neutral to happiness
SERIAL = Workers(1)


@pytest.mark.parametrize(
    ("protocol", "config"),
    [
        (OutOfBag, PAPER),
        (lambda frames: CrossValidation(frames, 3), PAPER),
        (lambda frames: CrossValidation(frames, 3), DEFAULT),
    ],
)
def test_labels_that_depend_only_on_the_subject_score_at_chance(protocol, config):
    frames = toy_data.create_frames(90, identity=30, signal=0)
    frames = replace(frames, labels=frames.subject_ids % 3, is_key_frame=frames.is_in_clip)
    results = evaluate_config(protocol(frames), replace(config, kind="rf"), 1, SERIAL)
    scores = results.models["rf"]["frames"].overall
    assert scores.count == len(frames)
    assert scores.accuracy.value < 0.5


def test_out_of_bag_rejects_refined_leaves():
    with pytest.raises(InputError, match="none is out of bag"):
        evaluate_config(OutOfBag(toy_data.create_frames()), replace(PAPER, leaf_kind="refined"), 1, SERIAL)


def test_comparison_trains_single_view_models_on_the_central_bin():
    results = compare_kinds(OutOfBag(toy_data.create_frames(9, yaws=(0, 35), seed=1)), PAPER, 2, SERIAL)
    assert list(results.models) == list(toys.KINDS)
    assert (len(results.sweep), results.seeds) == (18, 2)
    for kind, scores_by_unit in results.models.items():
        central, side = (scores.accuracy.value for scores in scores_by_unit["frames"].bins.values())
        assert central > 0.95
        assert (side > 0.95) == kind.startswith("mv")


def test_sequence_label_is_the_highest_non_neutral_peak():
    probabilities = np.array([[0.99, 0, 0.01]] + [[0.6, 0.1, 0.3]] * 4 + [[0.6, 0.35, 0.05]])
    decisions = DecisionRule.from_labels(toys.LABELS, "neutral").decide_sequences(CLIP, probabilities)
    assert (decisions.expected.tolist(), decisions.predicted.tolist()) == ([1], [1])


def test_forced_choice_sums_the_probabilities_of_a_group():
    labels = ("neutral", "happiness", "anger", "disgust")
    probabilities = np.tile([0.5, 0.2, 0.15, 0.15], (6, 1))
    rule = DecisionRule.from_labels(labels, "neutral", [["happiness"], ["disgust", "anger"]])
    assert [rule.names[label] for label in rule.decide_sequences(CLIP, probabilities).predicted] == [
        "disgust"
    ]
    assert rule.decide_frames(CLIP, probabilities).rows.tolist() == [4, 5]
    with pytest.raises(InputError, match="--choices"):
        DecisionRule.from_labels(labels, "neutral", [["happiness"], ["pain"]])


def test_state_is_reset_after_a_gap_and_between_clips():
    classifier, frames = toys.create_classifier(over=toy_data.POOL), toy_data.create_frames(1)
    frames = replace(frames, times_s=np.r_[0:3, 30:39] / 10)
    probabilities = predict_probabilities(classifier, frames, frames.is_in_clip)
    static_probabilities = predict_probabilities(replace(classifier, pairwise=()), frames, frames.is_in_clip)
    assert np.flatnonzero((probabilities == static_probabilities).all(axis=1)).tolist() == [0, 3, 6]


def test_baseline_is_not_shared_between_clips():
    classifier, frames = (
        toys.create_classifier(6, over=toy_data.POOL, resting=True),
        toy_data.create_frames(2),
    )
    together, last = predict_probabilities(classifier, frames, frames.is_in_clip), frames.subject_ids == 1
    assert not np.allclose(
        together, predict_probabilities(replace(classifier, pairwise=()), frames, frames.is_in_clip)
    )
    np.testing.assert_array_equal(together[last], predict_probabilities(classifier, frames, last))


def test_scores_match_scikit_learn():
    expected, random_labels, sequence_ids = np.random.default_rng(0).integers([[3], [3], [40]], size=(3, 300))
    predicted = np.where(sequence_ids < 20, expected, random_labels)
    scores = compute_scores(
        [Decisions(np.arange(300), expected, predicted)] * 2, "abc", sequence_ids, sequence_ids
    )
    assert scores.confusion == metrics.confusion_matrix(expected, predicted).tolist()
    assert scores.accuracy.value == pytest.approx(metrics.accuracy_score(expected, predicted))
    assert scores.mean_recall.value == pytest.approx(metrics.balanced_accuracy_score(expected, predicted))
    assert [s.f1.value for s in scores.labels.values()] == pytest.approx(
        metrics.f1_score(expected, predicted, average=None)
    )


def test_intervals_are_clustered_by_subject_and_have_positive_width():
    rows, expected = np.arange(1000), np.zeros(1000, int)
    half_wrong = [Decisions(rows, expected, rows // 500)]
    many, few = (
        compute_scores(half_wrong, "ab", subjects, rows).accuracy for subjects in (rows, rows // 100)
    )
    assert many.high - many.low == pytest.approx(2 * 1.96 * np.sqrt(0.25 / 1000), rel=0.15)
    assert few.high - few.low > 0.5
    assert compute_scores(
        [Decisions(rows[:10], expected[:10], expected[:10])], "ab", rows, rows
    ).accuracy.low == pytest.approx(0.722, abs=1e-3)
