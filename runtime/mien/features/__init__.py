"""The feature vector that every output is computed from."""

from mien.features.extraction import FeatureExtractor
from mien.features.pool import DIRECTIONS, MAX_FEATURES, POINTS, FeaturePool

__all__ = ["DIRECTIONS", "MAX_FEATURES", "POINTS", "FeatureExtractor", "FeaturePool"]
