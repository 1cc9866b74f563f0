"""Multilayer perceptrons with float parameters, as they are trained. `mien.layers` holds the run-time form."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from mien.layers import DenseLayer, Mlp
from mien_trainer.networks.optimization import OptimizerConfig, Seed, Tensor, minimize_loss
from mien_trainer.networks.standardization import Standardizer

FULL_RATE_INPUT_COUNT = 256


class Dense(NamedTuple):
    """`weights` is outputs × inputs, as in `mien.layers.DenseLayer`."""

    weights: Tensor
    bias: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weights.T + self.bias


def initialize_mlp(layer_sizes: Sequence[int], rng: np.random.Generator) -> list[Dense]:
    """Return LeCun-normal layers. `layer_sizes` starts with the input count and ends with the output count."""
    return [
        Dense(
            rng.standard_normal((output_count, input_count), np.float32) / input_count**0.5,
            np.zeros(output_count, np.float32),
        )
        for input_count, output_count in pairwise(layer_sizes)
    ]


def apply_mlp(layers: Sequence[Dense], inputs: Tensor) -> Tensor:
    """Apply `layers` with a ReLU between them, to NumPy or JAX `inputs`."""
    for layer in layers[:-1]:
        inputs = layer(inputs).clip(min=0)
    return layers[-1](inputs)


def apply_dropout(inputs: Tensor, rate: float, random_key: Tensor) -> Tensor:
    """Zero a fraction `rate` of the columns. One mask serves the whole batch, since sampling is slow on a CPU."""
    import jax

    return inputs * (jax.random.bernoulli(random_key, 1 - rate, inputs.shape[-1:]) / (1 - rate))


def sample_noise(shape: tuple[int, ...], random_key: Tensor) -> Tensor:
    """Return standard normal noise as a random slice of a fixed table, since sampling is slow on a CPU."""
    import jax

    size = math.prod(shape)
    table = np.random.default_rng(0).standard_normal(4 * size, np.float32)
    start = jax.random.randint(random_key, (1,), 0, 3 * size)
    return jax.lax.dynamic_slice(table, start, (size,)).reshape(shape)


def train_mlp(
    inputs: np.ndarray,
    targets: Any,
    layer_sizes: Sequence[int],
    compute_loss: Callable[[Tensor, Any], Tensor],
    config: OptimizerConfig,
    seed: Seed,
    *,
    standardizer: Standardizer | None = None,
    sampling_weights: np.ndarray | None = None,
    dropout_rate: float = 0.0,
    l2_penalty: float = 0.0,
) -> list[Dense]:
    """Return trained layers that take raw `inputs`. `layer_sizes` lists the hidden sizes and the output count.

    The objective is the mean of `compute_loss(outputs, batch_targets)`, for example
    `optax.sigmoid_binary_cross_entropy`, plus `l2_penalty / 2` times the sum of squared weights. `targets` is an
    array or a tree of arrays. The default `standardizer` suits 8-bit features.
    """
    rng, standardize = np.random.default_rng(seed), standardizer or Standardizer.fit(inputs)
    layers = initialize_mlp([inputs.shape[1], *layer_sizes], rng)
    layers[-1].weights[:] *= 0.1 if len(layers) > 1 else 0

    def compute_objective(layers: list[Dense], batch: Any, random_key: Tensor) -> Tensor:
        values = standardize(batch[0])
        if dropout_rate:
            values = apply_dropout(values, dropout_rate, random_key)
        penalty = sum((layer.weights**2).sum() for layer in layers)
        return compute_loss(apply_mlp(layers, values), batch[1]).mean() + l2_penalty / 2 * penalty

    # Adam moves every weight at a similar rate, so a wide layer with correlated inputs needs a lower one.
    scales = [Dense(min(1, FULL_RATE_INPUT_COUNT / layer.weights.shape[1]) ** 0.5, 1.0) for layer in layers]
    first, *others = minimize_loss(
        compute_objective,
        layers,
        (inputs, targets),
        config,
        rng,
        sampling_weights=sampling_weights,
        learning_rate_scales=scales,
    )
    return [Dense(*standardize.fold_into(*first)), *others]


def quantize_mlp(layers: Sequence[Dense], mean_features: np.ndarray) -> Mlp:
    """Return the run-time network for uint8 features. Only the first layer, which has most weights, becomes int8."""
    first = DenseLayer.quantize_for_features(*layers[0], mean_features)
    network = convert_mlp(layers)
    return replace(network, layers=(first, *network.layers[1:]))


def convert_mlp(layers: Sequence[Dense]) -> Mlp:
    """Return the run-time network that computes `apply_mlp(layers, inputs)` from float inputs."""
    activations = ("relu",) * (len(layers) - 1) + ("identity",)
    return Mlp(tuple(DenseLayer.from_floats(*layer) for layer in layers), activations)
