"""Fitting the temporal filter to labelled clips that the forests were not trained on."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from mien.expression import Classifier, TemporalFilterParameters
from mien_trainer.expression.clips import Clip, run_clips

PRIOR_WEIGHT = 0.001  # of the squared distance from the initial parameters; it replaces bounds
PROBABILITY_FLOOR = 0.02  # limits the influence of a wrongly labelled frame


def fit_temporal_filter(
    classifier: Classifier, clips: Sequence[Clip], names: Sequence[str], evaluation_count: int = 60
) -> TemporalFilterParameters:
    """Return the classifier's filter, with the parameters `names` fitted to the frame labels by maximum likelihood.

    Biases are searched on a linear scale, and other parameters on a logarithmic one, so those must start above 0.
    """

    def decode_parameters(offsets: np.ndarray) -> TemporalFilterParameters:
        values = classifier.temporal_filter.get_fields()
        for name, offset in zip(names, offsets.tolist(), strict=True):
            value = values[name] + offset if name.endswith("_bias") else values[name] * math.exp(offset)
            values[name] = round(value, 4)
        return TemporalFilterParameters(**values)

    def compute_objective(offsets: np.ndarray) -> float:
        candidate = replace(classifier, temporal_filter=decode_parameters(offsets))
        return compute_clip_loss(candidate, clips) + PRIOR_WEIGHT * float(offsets @ offsets)

    options = {"maxfev": evaluation_count}
    return decode_parameters(
        minimize(compute_objective, np.zeros(len(names)), method="COBYQA", options=options).x
    )


def compute_clip_loss(classifier: Classifier, clips: Sequence[Clip]) -> float:
    """Return the weighted mean over `clips` of the cross-entropy of their labelled frames."""
    losses = [
        -(clip.targets * np.log(outputs.probabilities + PROBABILITY_FLOOR)).sum() / max(clip.targets.sum(), 1)
        for clip, outputs in zip(clips, run_clips(classifier, clips), strict=True)
    ]
    return float(np.average(losses, weights=[clip.weight for clip in clips]))
