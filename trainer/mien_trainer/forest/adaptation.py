"""Adapts a classifier to a recording too small to train on: the splits are kept, and the leaves are fine-tuned."""

from dataclasses import replace

import numpy as np

from mien.errors import ModelError
from mien.expression import Classifier
from mien.model import Model
from mien_trainer.data import FrameTable
from mien_trainer.data.frames import UNLABELLED
from mien_trainer.expression import adapt_classifier
from mien_trainer.forest.leaf_fitting import refit_leaves
from mien_trainer.forest.training_set import TrainingSet, compute_pair_groups
from mien_trainer.forest.two_stage import PROXIMAL_WEIGHT, create_clips

_MIN_STATIC_WEIGHT = 1.0  # the static scores are reliable for a person whom the model has been fitted to


def get_adaptable_classifier(base: Model) -> Classifier:
    if base.classifier is None or base.classifier.leaf_kind != "refined":
        raise ModelError("--adapt needs a base model with refined leaves, such as the bundled one")
    return base.classifier


def adapt_to_frames(classifier: Classifier, frames: FrameTable, seed: int = 0) -> Classifier:
    """`frames` hold the features of `classifier.pool`, and a subset of its labels."""
    label_indices = np.array([*map(classifier.labels.index, frames.label_names), UNLABELLED])
    frames = replace(
        frames,
        label_names=classifier.labels,
        rest_label=classifier.rest_label,
        labels=label_indices[frames.labels],
        clip_labels=label_indices[frames.clip_labels],
    )
    if classifier.encoder:
        clips = create_clips(frames, np.ones(len(frames), bool), classifier)
        return adapt_classifier(classifier, clips, PROXIMAL_WEIGHT, seed)
    classifier = replace(classifier, static_weight=max(classifier.static_weight, _MIN_STATIC_WEIGHT))
    frames = frames.select_rows(frames.is_key_frame)
    training_set = TrainingSet(
        frames,
        classifier.pose_bins,
        np.zeros(len(frames), int),
        compute_pair_groups(frames, None),
        classifier.condition_count,
    )
    return refit_leaves(classifier, training_set, np.random.default_rng(seed), PROXIMAL_WEIGHT)
