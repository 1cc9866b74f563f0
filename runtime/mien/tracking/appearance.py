"""Whether two observations show the same face, from the gradients around its landmarks. It is not face recognition."""

from dataclasses import dataclass
from typing import Any

from mien._kernels import ffi, lib
from mien.checks import expect_int
from mien.component import ModelComponent
from mien.layers import Mlp
from mien.observation import FaceObservation

MATCH_FEATURE_COUNT: int = lib.MIEN_MATCH_FEATURES
_MATCH_FEATURES_TYPE = ffi.typeof(f"float[{MATCH_FEATURE_COUNT}]")


def compute_match_features(first: FaceObservation, second: FaceObservation) -> Any:
    """Return a C array of the features that `kernels/appearance.h` describes."""
    features = ffi.new(_MATCH_FEATURES_TYPE)
    lib.mien_compute_match_features(first.c.appearance, second.c.appearance, features)
    return features


@dataclass(frozen=True, eq=False)
class AppearanceMatcher(ModelComponent):
    """`network` maps match features to the log odds of the same face, for equal priors of the same and another."""

    network: Mlp

    def __post_init__(self) -> None:
        expect_int("network.input_count", self.network.input_count, MATCH_FEATURE_COUNT, MATCH_FEATURE_COUNT)
        expect_int("network.output_count", self.network.output_count, 1, 1)

    def compute_match_logit(self, first: FaceObservation, second: FaceObservation) -> float:
        return lib.mien_compute_match_logit(
            self.network.c_for_floats, first.c.appearance, second.c.appearance
        )
