"""Quantising a component's parameters more coarsely, so that a deflated file stores them in fewer bits.

`relative_step` is the quantisation step divided by the RMS of the values that it applies to. Doubling it saves one
bit a value, and quadruples the variance of the error.
"""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mien.expression import Classifier, Forest
from mien.landmarks import Aligner, AlignmentStep
from mien.layers import DenseLayer
from mien_export.traversal import C, map_components


def quantize_layers(component: C, relative_step: float) -> C:
    """Requantise each int8 layer in `component`. Float layers are small and need their precision."""
    return map_components(component, DenseLayer, partial(_quantize_layer, relative_step=relative_step))


def quantize_aligner(aligner: Aligner, relative_step: float) -> Aligner:
    """Its float parameters are few and each affects every landmark, so they get smaller steps."""

    def quantize_anchors(step: AlignmentStep) -> AlignmentStep:
        return replace(step, anchor_weights=_quantize_floats(step.anchor_weights, relative_step / 3))

    aligner = replace(aligner, modes=_quantize_floats(aligner.modes, relative_step / 12))
    return quantize_layers(map_components(aligner, AlignmentStep, quantize_anchors), relative_step)


def quantize_leaves(classifier: Classifier, relative_step: float) -> Classifier:
    """Vote leaves are unchanged, since they have few distinct values already."""

    def quantize_forest(forest: Forest) -> Forest:
        step = max(1, round(relative_step * _compute_rms(forest.leaves))) if len(forest) else 1
        return replace(forest, leaves=(np.rint(forest.leaves / step) * step).clip(-128, 127).astype(np.int8))

    if classifier.leaf_kind == "vote":
        return classifier
    return map_components(classifier, Forest, quantize_forest)


def _quantize_layer(layer: DenseLayer, relative_step: float) -> DenseLayer:
    steps, scales = relative_step * _compute_rms(layer.float_weights, axis=1), np.abs(layer.scales)
    if layer.weights.dtype != np.int8 or (steps <= scales).all():
        return layer
    min_scales = np.maximum(steps, scales).clip(np.finfo(np.float32).tiny)
    return DenseLayer.quantize(layer.float_weights, layer.bias, min_scales=min_scales)


def _quantize_floats(values: np.ndarray, relative_step: float) -> np.ndarray:
    """Round to multiples of a power of two, whose low bytes are zero."""
    if not (step := relative_step * _compute_rms(values)):
        return values
    step = 2.0 ** math.floor(math.log2(step))
    return (np.rint(values / step) * step + 0.0).astype(np.float32)  # adding 0 turns −0 into 0


def _compute_rms(values: np.ndarray, axis: int | None = None) -> Any:
    return np.sqrt(np.square(values, dtype=float).mean(axis=axis))
