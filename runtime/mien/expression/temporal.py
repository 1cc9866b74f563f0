"""The parameters of the temporal filter, which `kernels/temporal.c` runs."""

from dataclasses import dataclass

from mien.checks import expect_number
from mien.component import ModelComponent

_RANGES = {
    "neutral_bias": (-30, 30),
    "speech_bias": (-30, 30),
    "baseline_memory_s": (1e-3, 1e4),
    "cache_ttl_s": (0, 1),
    "cache_max_feature_rms": (0, 255),
}


@dataclass(frozen=True)
class TemporalFilterParameters(ModelComponent):
    """How a stream turns each frame's static and pairwise log probabilities into its probabilities.

        weight = 1 / (1 + (turn_gate_per_deg · turn)² + (occlusion_gate · occlusion score)²)
        scores = static + weight · (pairwise − static)
        neutral score += neutral_bias + speech_bias · speech level + occlusion_bias · (occlusion score)²

    `turn` is the head's angle from its pose in the baseline. `occlusion_bias` does not apply if only the eyes are
    occluded. `neutral_bias` does not apply while the label is an expression that the baseline has too.
    The scores are then smoothed with the time constant `smoothing_s`.
    A label is confirmed once the integral over time of log(its unsmoothed odds / 3) reaches `confirmation_evidence_s`.
    The baseline averages about `baseline_memory_s` of neutral frames. A confident prediction is
    reused for `cache_ttl_s`, while the features' RMS change is below `cache_max_feature_rms`.

    No parameter depends on the labels. The defaults leave the pairwise probabilities unchanged, as in the paper.
    """

    smoothing_s: float = 0.0
    neutral_bias: float = 0.0
    speech_bias: float = 0.0
    turn_gate_per_deg: float = 0.0
    occlusion_gate: float = 0.0
    baseline_memory_s: float = 3.0
    occlusion_bias: float = 0.0
    cache_ttl_s: float = 0.0
    cache_max_feature_rms: float = 0.0
    confirmation_evidence_s: float = 0.0

    def __post_init__(self) -> None:
        for name, value in self.get_fields().items():
            expect_number(name, value, *_RANGES.get(name, (0, 30)))
