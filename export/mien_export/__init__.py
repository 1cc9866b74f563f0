"""Writes models as `.mien` files, optionally compressed to a budget. `mien_export.onnx` writes them as ONNX."""

from mien_export.binary import save, to_bytes
from mien_export.budget import shrink
from mien_export.feature_pruning import prune_features

__all__ = ["prune_features", "save", "shrink", "to_bytes"]
