"""Principal components of 8-bit features. A network trains on those several times faster than on the features."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh

from mien_trainer.networks.mlp import Dense
from mien_trainer.networks.standardization import Standardizer

MAX_SAMPLE_ROWS, ROWS_PER_BATCH = 30_000, 4096


@dataclass(frozen=True, eq=False)
class PrincipalComponents:
    """`axes` is components × features, and orthonormal for the standardised features."""

    standardizer: Standardizer
    axes: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, component_count: int, rng: np.random.Generator) -> Self:
        standardizer, feature_count = Standardizer.fit(features), features.shape[1]
        sample = standardizer(features[rng.permutation(len(features))[:MAX_SAMPLE_ROWS]])
        _, axes = eigh(
            sample.T @ sample, subset_by_index=(feature_count - component_count, feature_count - 1)
        )
        return cls(standardizer, axes.T)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        batches = np.split(features, range(ROWS_PER_BATCH, len(features), ROWS_PER_BATCH))
        return np.concatenate([self.standardizer(batch) @ self.axes.T for batch in batches])

    def fold_into(self, layer: Dense) -> Dense:
        """Return the layer that gives the same outputs from raw features."""
        return Dense(*self.standardizer.fold_into(layer.weights @ self.axes, layer.bias))
