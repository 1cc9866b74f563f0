"""Trains any of the paper's five models from a frame table, with the bagged or the boosted trainer."""

from dataclasses import dataclass, field, replace

import numpy as np

from mien.errors import InputError
from mien.expression import Classifier, TemporalFilterParameters, Window
from mien.landmarks import PoseBins
from mien.storage import load
from mien_trainer.data import FrameTable
from mien_trainer.expression import create_default_filter
from mien_trainer.forest.bagged import train_bagged
from mien_trainer.forest.boosted import train_boosted
from mien_trainer.forest.bootstraps import assign_bag_units
from mien_trainer.forest.config import Kind, TrainingConfig
from mien_trainer.forest.pose_binning import assign_trainable_bins
from mien_trainer.forest.training_set import TrainingSet, compute_pair_groups
from mien_trainer.forest.two_stage import train_two_stage
from mien_trainer.parallel import Workers

_STATIC_WEIGHT = 0.3  # pairs detect a change best, but a motionless face needs its static score
_WINDOW_SMOOTHING_S = 0.07


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """`bags` has each forest's trees × bag units, if the trees are bagged."""

    classifier: Classifier
    bags: list[np.ndarray] = field(default_factory=list)


def train_classifier(
    frames: FrameTable, config: TrainingConfig, workers: Workers, mask: np.ndarray | None = None
) -> TrainingResult:
    """Train on all frames, or on those under `mask`."""
    mask = np.ones(len(frames), bool) if mask is None else mask
    rows = np.flatnonzero(frames.is_key_frame & mask)
    if len(labels := np.unique(frames.labels[rows])) < 2:
        description = f"only {frames.label_names[labels[0]]!r}" if len(labels) else "nothing"
        raise InputError(f"the faces left to train on show {description}; training needs two or more classes")
    if config.base_classifier and frames.rest_label:
        return TrainingResult(
            train_two_stage(frames, mask, config, use_pairs=choose_kind(frames, config) != "rf")
        )
    rows = rows[frames.pose_bin_indices[rows].argsort(kind="stable")]  # a bin's frames then share cache lines
    training_set = _create_training_set(frames.select_rows(rows), config)
    if frames.rest_label is None and config.window is None:  # there is no neutral baseline to pair with
        config = replace(config, window=Window())
    bags: list[np.ndarray] = []
    if config.is_boosted:
        classifier = train_boosted(training_set, config, workers)
    else:
        classifier, bags = train_bagged(
            training_set, assign_bag_units(frames.subject_ids)[rows], config, workers
        )
    return TrainingResult(_add_temporal_model(classifier, training_set.frames, config), bags)


def choose_kind(frames: FrameTable, config: TrainingConfig) -> Kind:
    """Return `config.kind` or, if it is None, the richest kind that the data supports.

    Pairs need clips, since photos do not show how much a face moves while its label stays the same. Boosted trees
    are more accurate on all views together than with a forest for each.
    """
    if config.kind:
        return config.kind
    view_indices = assign_trainable_bins(frames).indices
    groups = compute_pair_groups(frames, None if config.span_views else view_indices)
    group_labels = np.unique(
        np.stack([groups, frames.labels])[:, frames.is_key_frame & frames.is_in_clip], axis=1
    )
    is_multi_view = view_indices.any() and not config.is_boosted
    if len(np.unique(group_labels[0])) < group_labels.shape[1]:
        return "mvpcrf" if is_multi_view or config.base_classifier else "pcrf"
    return "mvrf" if is_multi_view else "rf"


def _create_training_set(frames: FrameTable, config: TrainingConfig) -> TrainingSet:
    kind, binning = choose_kind(frames, config), assign_trainable_bins(frames)
    is_multi_view = kind.startswith("mv") and len(binning.names) > 1
    training_set = TrainingSet(
        frames,
        binning.estimate_pose_bins(frames.poses_deg) if is_multi_view else PoseBins.create_single_bin(),
        binning.indices * is_multi_view,
        compute_pair_groups(frames, None if config.span_views else binning.indices),
        {"rf": 0, "full": 1, "pcrf": len(frames.label_names)}[kind.removeprefix("mv")],
    )
    if training_set.condition_count and not training_set.has_pairs:
        raise InputError(
            f"{kind} learns from pairs, and no subject has frames of two labels; name subjects, or use rf"
        )
    return training_set


def _add_temporal_model(classifier: Classifier, frames: FrameTable, config: TrainingConfig) -> Classifier:
    """A temporal filter can only be fitted on held-out clips, so the bundled model's parameters are reused."""
    if config.window or config.leaf_kind == "vote":
        return replace(
            classifier,
            window=config.window or Window(),
            static_weight=_STATIC_WEIGHT if config.leaf_kind == "refined" else 0.0,
            temporal_filter=TemporalFilterParameters(smoothing_s=_WINDOW_SMOOTHING_S * config.is_boosted),
        )
    bundled = load().classifier
    assert bundled
    neutral_features = frames.features[frames.labels == classifier.neutral_index]
    return replace(
        classifier,
        temporal_filter=create_default_filter(bundled),
        static_weight=_STATIC_WEIGHT,
        neutral_features=np.rint(neutral_features.mean(axis=0)).astype(np.uint8)
        if len(neutral_features)
        else None,
    )
