"""Facial actions from a pool's features."""

from dataclasses import dataclass

import numpy as np

from mien.checks import expect, expect_choice, expect_tuple
from mien.component import ModelComponent
from mien.features import FeaturePool
from mien.layers import Mlp


@dataclass(frozen=True, eq=False)
class ActionRegressor(ModelComponent):
    """`network` maps the features of `pool` to an intensity from 0 to 1 for each of `names`."""

    names: tuple[str, ...]
    pool: FeaturePool
    network: Mlp

    def __post_init__(self) -> None:
        expect_tuple("names", self.names, str)
        expect(
            len(set(self.names)) == len(self.names) and all(self.names),
            f"names is {self.names}, expected distinct, non-empty action names",
        )
        self.network.expect_feature_inputs("network", len(self.pool), len(self.names))
        expect_choice("the last activation", self.network.activations[-1], ("sigmoid",))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Return faces × actions, from faces × features."""
        return self.network(features)
