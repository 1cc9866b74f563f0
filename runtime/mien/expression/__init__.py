"""From features to expressions, in single images and over time."""

from mien.expression.classifier import Classifier, Window, encode_rows
from mien.expression.forest import LEFT_IS_LEAF, MAX_LABELS, MAX_TREES, RIGHT_IS_LEAF, Forest, pack_splits
from mien.expression.predictor import Pairs, Predictor
from mien.expression.state import ExpressionState, compute_mouth_opening
from mien.expression.temporal import TemporalFilterParameters

__all__ = [
    "LEFT_IS_LEAF",
    "MAX_LABELS",
    "MAX_TREES",
    "RIGHT_IS_LEAF",
    "Classifier",
    "ExpressionState",
    "Forest",
    "Pairs",
    "Predictor",
    "TemporalFilterParameters",
    "Window",
    "compute_mouth_opening",
    "encode_rows",
    "pack_splits",
]
