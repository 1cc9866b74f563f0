"""Evaluates models and training configurations on held-out subjects."""

import os

from mien.errors import ModelError
from mien.model import Model
from mien_trainer.data import extract_dataset, open_dataset
from mien_trainer.evaluation.experiments import Results, compare_kinds, evaluate_classifier, evaluate_config
from mien_trainer.evaluation.protocols import CrossValidation, HeldOut, OutOfBag
from mien_trainer.parallel import Workers

__all__ = [
    "CrossValidation",
    "HeldOut",
    "OutOfBag",
    "Results",
    "accuracy",
    "compare_kinds",
    "evaluate_classifier",
    "evaluate_config",
]


def accuracy(model: Model, data: str | os.PathLike[str], workers: Workers | None = None) -> float:
    """Return the fraction of labelled frames that `model` gets right, in the val or test split if there is one."""
    if model.classifier is None:
        raise ModelError("model has no classifier, expected one in order to measure its accuracy")
    test_set = open_dataset(data).select_split("val", "test").select_labels(model.labels)
    frames = extract_dataset(test_set, model, model.classifier.pool, workers or Workers()).frames
    return evaluate_classifier(model.classifier, frames).get_scores().accuracy.value
