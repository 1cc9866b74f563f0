"""Trains custom gestures from a short recording. Each becomes one more output of the action regressor."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress

import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import cross_val_predict

from mien import InputError
from mien.actions import ActionRegressor
from mien.layers import DenseLayer, Mlp
from mien_trainer.actions.merging import (
    compute_hidden_units,
    get_activations,
    merge_regressors,
    remove_actions,
)
from mien_trainer.data import FrameTable
from mien_trainer.data.frames import UNLABELLED

FEATURE_STD, HIDDEN_UNIT_STD = (
    20.0,
    0.05,
)  # a hidden unit is weighted more, since it was trained on many faces
RIDGE_PENALTY = 30.0  # per example
MIN_WITHIN_TAKE_AUC, MIN_BETWEEN_TAKES_AUC = 0.85, 0.8  # frames of one take are correlated
TARGET_LOGIT = 2.0  # of the gesture, and negated of other faces; it is low, to tolerate a shifted baseline
MAX_FACES_PER_CLASS, MAX_CHECKED_FACES = 1500, 300
# A logit passes through the hidden layers' ReLUs as `_LOGIT_GAIN * logit + 1`, at the scale of other hidden units.
_LOGIT_GAIN = 1 / 64


@dataclass(frozen=True, eq=False)
class GestureExamples:
    """Rows of a frame table, and the names of the takes that are excluded as too weak."""

    positive_rows: np.ndarray
    negative_rows: np.ndarray
    weak_takes: list[str]

    @property
    def is_usable(self) -> bool:
        return len(self.positive_rows) > 0


def select_gesture_examples(base: ActionRegressor | None, frames: FrameTable, name: str) -> GestureExamples:
    """Return the frames of the gesture's usable takes, and all frames that cannot show it.

    Each clip is a take, and all photos together count as one. A weak take does not affect the others.
    """
    label = frames.label_names.index(name)
    is_positive = frames.is_key_frame & (frames.labels == label)
    is_ambiguous = (frames.labels == label) | ((frames.labels == UNLABELLED) & (frames.clip_labels == label))
    negative_rows = _limit_rows(np.flatnonzero(~is_ambiguous))
    if len(negative_rows) < 2:
        raise InputError(
            f"the data has {len(negative_rows)} faces without the gesture {name!r}, expected 2 or more faces; "
            "record some with `mien record`"
        )
    takes = [
        (frames.sequence_names[frames.sequence_ids[rows[0]]], rows)
        for rows in frames.group_by_sequence(is_positive & frames.is_in_clip)
    ]
    if len(photo_rows := np.flatnonzero(is_positive & ~frames.is_in_clip)):
        takes.append((f"the photos of {name}", photo_rows))
    is_usable = _find_usable_takes(base, frames, [rows for _, rows in takes], negative_rows)
    usable_rows = [row for _, rows in compress(takes, is_usable) for row in rows]
    weak_takes = [take_name for take_name, _ in compress(takes, ~is_usable)]
    return GestureExamples(_limit_rows(np.array(usable_rows, int)), negative_rows, weak_takes)


def train_custom_gestures(
    base: ActionRegressor | None, frames: FrameTable, examples_by_name: Mapping[str, GestureExamples]
) -> ActionRegressor:
    """Return `base` with an action for each gesture, high on its positive rows and low on its negative rows."""
    base = remove_actions(base, examples_by_name)
    fits = [_fit_logit(base, frames, examples) for examples in examples_by_name.values()]
    weights, biases = map(np.array, zip(*fits, strict=True))
    feature_weights, unit_weights = np.split(weights, [len(frames.pool)], axis=1)
    activations, identity = get_activations(base), np.eye(len(biases))
    # Each layer adds an offset to the scaled logit, and the next removes it.
    gains, offsets = [_LOGIT_GAIN] * (len(activations) - 1) + [1], [1] * (len(activations) - 1) + [0]
    layers = [
        DenseLayer.quantize_for_features(
            gains[0] * feature_weights, gains[0] * biases + offsets[0], frames.features.mean(axis=0)
        )
    ]
    for index in range(1, len(activations)):
        ratio = gains[index] / gains[index - 1]
        bias = np.full(len(biases), offsets[index] - ratio * offsets[index - 1])
        layers.append(DenseLayer.from_floats(ratio * identity, bias))
    added = ActionRegressor(tuple(examples_by_name), frames.pool, Mlp(tuple(layers), activations))
    return merge_regressors(base, added, unit_weights)


def _find_usable_takes(
    base: ActionRegressor | None, frames: FrameTable, takes: list[np.ndarray], negative_rows: np.ndarray
) -> np.ndarray:
    """A take is usable if it and another take predict each other, or if each of its halves predicts the other.

    It is compared with the neutral frames, if there are any, since even a motionless take differs from a smile.
    """
    negative_rows = _limit_rows(negative_rows, MAX_CHECKED_FACES)
    is_reference = np.take((*frames.label_names, ""), frames.labels[negative_rows]) == frames.rest_label
    is_reference |= not is_reference.any()
    negatives = _compute_inputs(base, frames, negative_rows)[0]
    positives = [_compute_inputs(base, frames, _limit_rows(rows, MAX_CHECKED_FACES))[0] for rows in takes]
    is_second_half = np.arange(len(negatives)) >= len(negatives) / 2
    aucs = np.zeros((len(takes), len(takes)))  # training take × test take
    for index, take in enumerate(positives):
        for is_held_out in (is_second_half, ~is_second_half):
            inputs, is_positive = _stack_classes(take, negatives[~is_held_out])
            predict_scores = _create_ridge(len(inputs)).fit(inputs, is_positive).decision_function
            reference_scores = predict_scores(negatives)[is_held_out & is_reference]
            aucs[index] += [
                _count_lower_negatives(predict_scores(other), reference_scores) for other in positives
            ]
        aucs[index, index] = 0
        if len(take) >= 2:
            take_scores, negative_scores = np.split(
                _cross_validate(*_stack_classes(take, negatives)), [len(take)]
            )
            aucs[index, index] = _count_lower_negatives(take_scores, negative_scores[is_reference])
    aucs /= is_reference.sum()
    min_aucs = np.where(np.eye(len(takes)), MIN_WITHIN_TAKE_AUC, MIN_BETWEEN_TAKES_AUC)
    return (np.minimum(aucs, aucs.T) >= min_aucs).any(axis=1)


def _stack_classes(positives: np.ndarray, negatives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of both, and the mask of the positive ones."""
    return np.concatenate([positives, negatives]), np.arange(len(positives) + len(negatives)) < len(positives)


def _count_lower_negatives(positive_scores: np.ndarray, negative_scores: np.ndarray) -> float:
    """Return the mean number of negatives that score below a positive: the AUC times the number of negatives."""
    return np.count_nonzero(positive_scores[:, None] > negative_scores) / len(positive_scores)


def _fit_logit(
    base: ActionRegressor | None, frames: FrameTable, examples: GestureExamples
) -> tuple[np.ndarray, float]:
    """Return the weights, over the features and then the hidden units, and the bias of the gesture's logit."""
    rows, is_positive = _stack_classes(examples.positive_rows, examples.negative_rows)
    inputs, stds = _compute_inputs(base, frames, rows)
    scores = _cross_validate(inputs, is_positive)
    high, low = np.median(scores[is_positive]), np.median(scores[~is_positive])
    ridge = _create_ridge(len(rows)).fit(inputs, is_positive)
    if high <= low:  # the takes differ so much that they do not predict each other
        scores = ridge.decision_function(inputs)
        high, low = np.median(scores[is_positive]), np.median(scores[~is_positive])
    gain = 2 * TARGET_LOGIT / (high - low)
    return gain * ridge.coef_.ravel() / stds, gain * (ridge.intercept_.item() - (high + low) / 2)


def _compute_inputs(
    base: ActionRegressor | None, frames: FrameTable, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled features and hidden units of `rows`, and the divisor of each column."""
    features = frames.features[rows]
    hidden_units = compute_hidden_units(base, features)
    stds = np.repeat(np.float32([FEATURE_STD, HIDDEN_UNIT_STD]), [features.shape[1], hidden_units.shape[1]])
    return np.hstack([features, hidden_units]) / stds, stds


def _create_ridge(example_count: int) -> RidgeClassifier:
    return RidgeClassifier(RIDGE_PENALTY * example_count, class_weight="balanced")


def _cross_validate(inputs: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Score each half of the frames with a model of the other half, as a later video will be scored."""
    return cross_val_predict(
        _create_ridge(len(inputs)), inputs, is_positive, cv=2, method="decision_function"
    )


def _limit_rows(rows: np.ndarray, max_count: int = MAX_FACES_PER_CLASS) -> np.ndarray:
    return rows[:: max(1, -(-len(rows) // max_count))]
