"""Correlation and mean absolute error of predicted action intensities."""

from dataclasses import dataclass

import numpy as np

from mien.actions import ActionRegressor
from mien_trainer.actions.custom_actions import train_custom_actions
from mien_trainer.data import FrameTable


@dataclass(frozen=True)
class ActionScore:
    """`correlation` is None if the true or the predicted intensity is constant. The names are JSON keys."""

    faces: int
    correlation: float | None
    mean_error: float


@dataclass(frozen=True)
class ActionResults:
    protocol: str
    scores: dict[str, ActionScore]
    unknown: tuple[str, ...]  # the actions that the data has and the model lacks


def compute_correlations(predicted: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return Pearson's r for each column, over the rows where `expected` is finite; NaN if either is constant."""
    is_missing = ~np.isfinite(expected)
    x, y = (np.ma.masked_array(values, is_missing, float).anom(axis=0) for values in (predicted, expected))
    norms = np.ma.masked_less((x * x).sum(axis=0) * (y * y).sum(axis=0), 1e-18) ** 0.5
    return ((x * y).sum(axis=0) / norms).filled(np.nan)


def predict_actions(regressor: ActionRegressor | None, frames: FrameTable) -> np.ndarray:
    """Return faces × `frames.action_names`, with NaN for an action that `regressor` lacks."""
    columns = dict(zip(regressor.names, regressor(frames.features).T, strict=True)) if regressor else {}
    return np.column_stack([columns.get(name, np.full(len(frames), np.nan)) for name in frames.action_names])


def cross_validate_actions(
    base: ActionRegressor | None, frames: FrameTable, fold_count: int, seed: int
) -> np.ndarray:
    """Return each face's intensities, from a regressor trained on the subjects of the other folds."""
    subject_folds = np.random.default_rng(seed).permutation(frames.subject_ids.max() + 1) % fold_count
    folds = subject_folds[frames.subject_ids]
    predicted = np.empty((len(frames), len(frames.action_names)))
    for fold in np.unique(folds):
        regressor = train_custom_actions(base, frames.select_rows(folds != fold), seed)
        predicted[folds == fold] = predict_actions(regressor, frames.select_rows(folds == fold))
    return predicted


def score_actions(predicted: np.ndarray, frames: FrameTable, protocol: str) -> ActionResults:
    assert frames.action_intensities is not None
    errors = np.abs(predicted - frames.action_intensities).T
    correlations = compute_correlations(np.nan_to_num(predicted), frames.action_intensities)
    scores = {
        name: ActionScore(
            face_count, None if np.isnan(correlation) else float(correlation), float(np.nanmean(error))
        )
        for name, error, correlation in zip(frames.action_names, errors, correlations, strict=True)
        if (face_count := int(np.isfinite(error).sum()))
    }
    is_unknown = np.isnan(predicted).all(axis=0)
    unknown = tuple(name for name, missing in zip(frames.action_names, is_unknown, strict=True) if missing)
    return ActionResults(protocol, scores, unknown)
