"""Training the two-stage expression model: a network's outputs feed static and pairwise conditional forests."""

from mien_trainer.expression.clips import Clip, encode_features, run_clips
from mien_trainer.expression.filter_fitting import fit_temporal_filter
from mien_trainer.expression.forests import ForestConfig
from mien_trainer.expression.frame_labels import UNLABELLED, infer_frame_labels
from mien_trainer.expression.training import adapt_classifier, create_default_filter, train_second_stage

__all__ = [
    "UNLABELLED",
    "Clip",
    "ForestConfig",
    "adapt_classifier",
    "create_default_filter",
    "encode_features",
    "fit_temporal_filter",
    "infer_frame_labels",
    "run_clips",
    "train_second_stage",
]
