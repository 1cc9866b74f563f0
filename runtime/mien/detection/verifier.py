"""Face verification: a small network scores a candidate, and logistic stages add the cascade's evidence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mien.checks import expect, expect_array, expect_int, expect_number, expect_within
from mien.component import ModelComponent
from mien.detection.scan import Candidate
from mien.features import FeaturePool
from mien.layers import Mlp

EVIDENCE = ("score", "log_neighbours", "face_logit")
MAX_STAGES = 8


def collect_evidence(candidate: Candidate, face_logit: float) -> tuple[float, float, float]:
    return candidate.score, math.log(candidate.neighbours), face_logit


def sigmoid(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


@dataclass(frozen=True, eq=False)
class Verifier(ModelComponent):
    """Stacked logistic stages, each of which reads the `EVIDENCE` and the outputs of all earlier stages.

    Row k of `stage_weights` is stage k's bias, its weights for the evidence, and its weights for stages 0 to k − 1.
    The face logit is `alignment_weight` times the alignment logit, plus the output of `network` on the features of
    `pool` if there is one.
    """

    stage_weights: np.ndarray
    pool: FeaturePool | None = None
    network: Mlp | None = None
    alignment_weight: float = 1.0

    def __post_init__(self) -> None:
        expect_array("stage_weights", self.stage_weights, np.float32, None, None)
        stage_count = len(self.stage_weights)
        expect_int("the number of verifier stages", stage_count, 1, MAX_STAGES)
        expect_array(
            "stage_weights", self.stage_weights, np.float32, stage_count, len(EVIDENCE) + stage_count
        )
        expect_within("stage_weights", self.stage_weights, -1e6, 1e6)
        expect_number("alignment_weight", self.alignment_weight, -1e6, 1e6)
        expect(
            (self.pool is None) == (self.network is None),
            "the verifier has only one of pool and network, expected both or neither",
        )
        if self.pool and self.network:
            self.network.expect_feature_inputs("network", len(self.pool), 1)

    @classmethod
    def from_face_logit(cls, source: "Verifier | None" = None) -> "Verifier":
        """Return a verifier for an uncalibrated detector: only the face logit of `source`, or the aligner's, counts."""
        stage_weights = np.array([[0, 0, 0, 1]], np.float32)
        return replace(source, stage_weights=stage_weights) if source else cls(stage_weights)

    def predict(self, evidence: Sequence[float]) -> float:
        """Return the probability of a face."""
        inputs = [1.0, *evidence]
        for weights in self._stages:
            inputs.append(
                sigmoid(sum(weight * value for weight, value in zip(weights, inputs, strict=False)))
            )
        return inputs[-1]

    @cached_property
    def _stages(self) -> list[list[float]]:
        return self.stage_weights.tolist()
