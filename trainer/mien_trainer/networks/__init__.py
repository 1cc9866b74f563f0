"""Gradient training of small networks. Importing this package does not import JAX; training does."""

from mien_trainer.networks.mlp import (
    Dense,
    apply_dropout,
    apply_mlp,
    convert_mlp,
    initialize_mlp,
    quantize_mlp,
    sample_noise,
    train_mlp,
)
from mien_trainer.networks.optimization import OptimizerConfig, minimize_loss
from mien_trainer.networks.pca import PrincipalComponents
from mien_trainer.networks.standardization import FEATURE_STD_FLOOR, Standardizer

__all__ = [
    "FEATURE_STD_FLOOR",
    "Dense",
    "OptimizerConfig",
    "PrincipalComponents",
    "Standardizer",
    "apply_dropout",
    "apply_mlp",
    "convert_mlp",
    "initialize_mlp",
    "minimize_loss",
    "quantize_mlp",
    "sample_noise",
    "train_mlp",
]
