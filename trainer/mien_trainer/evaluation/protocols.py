"""Protocols that test each subject with trees that did not train on that subject.

A protocol trains on the frames under a mask, and returns the probabilities from each variant of the classifier:
variants × test frames × labels, with NaN for a frame that is not tested.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mien.errors import InputError
from mien.expression import Classifier
from mien_trainer.data import FrameTable
from mien_trainer.evaluation.prediction import predict_probabilities
from mien_trainer.forest.bagged import select_out_of_bag_trees
from mien_trainer.forest.bootstraps import assign_bag_units
from mien_trainer.forest.config import TrainingConfig
from mien_trainer.forest.training import train_classifier
from mien_trainer.parallel import Workers


@dataclass(frozen=True, eq=False)
class Variant:
    """The frames to test, and a transformation of the classifier that needs no further training."""

    test_mask: np.ndarray
    transform: Callable[[Classifier], Classifier] = lambda classifier: classifier


@dataclass(frozen=True, eq=False)
class OutOfBag:
    """Each subject is tested by the trees whose bootstraps omit that subject (section 6.2.1)."""

    frames: FrameTable
    name = "out-of-bag by subject"

    @property
    def test_frames(self) -> FrameTable:
        return self.frames

    def train_and_predict(
        self, config: TrainingConfig, mask: np.ndarray, variants: Sequence[Variant], workers: Workers
    ) -> np.ndarray:
        if config.leaf_kind != "vote":
            raise InputError("refined leaves are fitted to every subject, so none is out of bag; use --folds")
        result = train_classifier(self.frames, config, workers, mask)
        units = assign_bag_units(self.frames.subject_ids)
        probabilities = _allocate_probabilities(self, variants)

        def predict_unit(unit: int) -> None:
            classifier = select_out_of_bag_trees(result.classifier, result.bags, unit)
            _predict_variants(classifier, self.frames, units == unit, variants, probabilities)

        Workers(workers.jobs).map(predict_unit, np.unique(units), "testing", threads=True)
        return probabilities


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """The subjects are partitioned into folds, and each fold is tested by a model trained on the others."""

    frames: FrameTable
    fold_count: int

    @property
    def name(self) -> str:
        return f"{self.fold_count}-fold by subject"

    @property
    def test_frames(self) -> FrameTable:
        return self.frames

    def train_and_predict(
        self, config: TrainingConfig, mask: np.ndarray, variants: Sequence[Variant], workers: Workers
    ) -> np.ndarray:
        frames, probabilities = self.frames, _allocate_probabilities(self, variants)
        # Assigning subjects round-robin in order of label stratifies the folds.
        subject_labels = np.full(frames.subject_ids.max() + 1, -2)
        np.maximum.at(subject_labels, frames.subject_ids, frames.labels)
        tie_breakers = np.random.default_rng(config.seed).permutation(len(subject_labels))
        folds = np.lexsort((tie_breakers, subject_labels)).argsort()[frames.subject_ids] % self.fold_count
        for fold in range(self.fold_count):
            classifier = train_classifier(frames, config, workers, mask & (folds != fold)).classifier
            _predict_variants(classifier, frames, folds == fold, variants, probabilities)
        return probabilities


@dataclass(frozen=True, eq=False)
class HeldOut:
    """One model, tested on another split or another data set."""

    frames: FrameTable
    test_frames: FrameTable
    name: str

    def train_and_predict(
        self, config: TrainingConfig, mask: np.ndarray, variants: Sequence[Variant], workers: Workers
    ) -> np.ndarray:
        classifier = train_classifier(self.frames, config, workers, mask).classifier
        probabilities = _allocate_probabilities(self, variants)
        _predict_variants(
            classifier, self.test_frames, np.ones(len(self.test_frames), bool), variants, probabilities
        )
        return probabilities


type Protocol = OutOfBag | CrossValidation | HeldOut


def drop_pairwise_forests(classifier: Classifier) -> Classifier:
    return replace(classifier, pairwise=())


def _allocate_probabilities(protocol: Protocol, variants: Sequence[Variant]) -> np.ndarray:
    shape = len(variants), len(protocol.test_frames), len(protocol.frames.label_names)
    return np.full(shape, np.nan, np.float32)


def _predict_variants(
    classifier: Classifier,
    frames: FrameTable,
    mask: np.ndarray,
    variants: Sequence[Variant],
    output: np.ndarray,
) -> None:
    for variant, probabilities in zip(variants, output, strict=True):
        test_mask = mask & variant.test_mask & ~frames.is_mirrored
        probabilities[test_mask] = predict_probabilities(variant.transform(classifier), frames, test_mask)
