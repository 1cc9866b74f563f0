"""Input standardisation, applied per minibatch in training and folded into the first layer afterwards."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mien_trainer.networks.optimization import Tensor

FEATURE_STD_FLOOR = 4.0  # for 8-bit features: keeps a nearly constant feature from being amplified
MAX_SAMPLE_ROWS = 8000


@dataclass(frozen=True, eq=False)
class Standardizer:
    """Maps `inputs` to `(inputs - mean) / std`."""

    mean: np.ndarray
    std: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray, std_floor: float = FEATURE_STD_FLOOR) -> Self:
        """Estimate each column's moments from a sample of rows. `std_floor` is added in quadrature."""
        indices = np.random.default_rng(0).permutation(len(inputs))[:MAX_SAMPLE_ROWS]
        sample = inputs[indices].astype(np.float32)
        return cls(sample.mean(axis=0), np.hypot(sample.std(axis=0), np.float32(std_floor)))

    def __call__(self, inputs: Tensor) -> Tensor:
        return (inputs.astype(np.float32) - self.mean) * (1 / self.std)

    def fold_into(self, weights: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the `weights` (outputs × inputs) and `bias` that give the same outputs from raw inputs."""
        weights = weights / self.std
        return weights, bias - weights @ self.mean
