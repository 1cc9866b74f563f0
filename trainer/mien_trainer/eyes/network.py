"""Training and quantisation of the eye network."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mien.eyes import PATCH_SHAPE, EyeModel
from mien.eyes.model import CONVOLUTION_SHAPES, FEATURE_COUNT, MAX_SUM, NETWORK_OUTPUT_COUNT, ConvolutionShape
from mien.layers import FEATURE_CENTRE, DenseLayer, Mlp
from mien_trainer.eyes.examples import EyeExamples
from mien_trainer.eyes.labels import CLOSURE, GAZE, LOOK, VISIBILITY
from mien_trainer.networks import Dense, OptimizerConfig, apply_mlp, initialize_mlp, minimize_loss
from mien_trainer.networks.optimization import Tensor

HIDDEN_COUNT = 48
PATCH_STD, ANGLE_STEP_DEG = 40.0, 0.5  # as in eyes.c
HEAD_STD_DEG = 15.0
LOSS_WEIGHTS = {"closure": 3.0, "difference": 4.0, "visibility": 2.0, "look": 0.25, "gaze": 0.8}
HUBER_DELTA = 0.08
ACTIVATION_PERCENTILE, CALIBRATION_FACE_COUNT = 99.97, 1500


class FloatEyeNetwork(NamedTuple):
    convolutions: list[Dense]
    head: list[Dense]


def train_eye_model(examples: EyeExamples, config: OptimizerConfig, seed: int) -> EyeModel:
    """`config.batch_size` counts faces, of two eyes each."""
    indices = np.random.default_rng(seed).permutation(len(examples.patches))[:CALIBRATION_FACE_COUNT]
    return quantize_network(train_float_network(examples, config, seed), examples.patches[indices])


def train_float_network(examples: EyeExamples, config: OptimizerConfig, seed: int) -> FloatEyeNetwork:
    rng = np.random.default_rng(seed)
    convolutions = [
        initialize_mlp((shape.input_count, shape.output_channels), rng)[0] for shape in CONVOLUTION_SHAPES
    ]
    head = initialize_mlp((FEATURE_COUNT, HIDDEN_COUNT, NETWORK_OUTPUT_COUNT), rng)
    return minimize_loss(_compute_loss, FloatEyeNetwork(convolutions, head), examples, config, rng)


def compute_activations(convolutions: list[Dense], patches: Tensor) -> list[Tensor]:
    """Return each layer's eyes × positions × channels. On a CPU, a gather and a product beat XLA's convolution."""
    import jax

    (height, width), activations = PATCH_SHAPE, []
    values = patches.reshape(-1, height * width, 1).astype(np.float32) / PATCH_STD
    for shape, layer in zip(CONVOLUTION_SHAPES, convolutions, strict=True):
        positions = np.arange(height * width).reshape(height, width)
        windows = sliding_window_view(positions, (shape.kernel_side,) * 2)[::2, ::2]
        height, width = windows.shape[:2]
        sums = layer(values[:, windows.ravel()].reshape(-1, shape.input_count))
        values = jax.nn.relu(sums).reshape(-1, height * width, shape.output_channels)
        activations.append(values)
    return activations


def predict_outputs(network: FloatEyeNetwork, patches: Tensor, head_deg: Tensor) -> Tensor:
    """Return faces × eyes × outputs."""
    import jax.numpy as jnp

    features = compute_activations(network.convolutions, patches)[-1].reshape(len(patches), 2, -1)
    return apply_mlp(network.head, jnp.concatenate([features, head_deg / HEAD_STD_DEG], axis=2))


def _compute_loss(network: FloatEyeNetwork, batch: EyeExamples, _random_key: Tensor) -> Tensor:
    import jax
    import jax.numpy as jnp
    import optax

    outputs = predict_outputs(network, batch.patches, batch.head_deg)
    is_known, targets = jnp.isfinite(batch.targets), jnp.nan_to_num(batch.targets)
    entropies = optax.sigmoid_binary_cross_entropy(outputs, targets)
    errors = is_known * optax.huber_loss(outputs, targets, delta=HUBER_DELTA) / HUBER_DELTA
    closure_errors = jax.nn.sigmoid(outputs[..., CLOSURE]) - targets[..., CLOSURE]
    losses = {
        "closure": entropies[..., CLOSURE],
        # An error in one eye alone is a false wink, which is worse than the same error in both.
        "difference": jnp.diff(closure_errors)[:, 0] ** 2 * targets[..., VISIBILITY].min(axis=1),
        "visibility": entropies[..., VISIBILITY],
        "look": errors[..., LOOK].sum(axis=2),
        "gaze": errors[..., GAZE].sum(axis=2),
    }
    return sum(LOSS_WEIGHTS[name] * loss.mean() for name, loss in losses.items())


def quantize_network(network: FloatEyeNetwork, patches: np.ndarray) -> EyeModel:
    """Return `network` with integer weights and activations, whose ranges are calibrated on `patches`."""
    layers, input_steps = [], np.array([1 / PATCH_STD])
    mean_input = np.zeros(1)
    all_activations = compute_activations(network.convolutions, patches)
    for shape, (weights, bias), activations in zip(
        CONVOLUTION_SHAPES, network.convolutions, all_activations, strict=True
    ):
        activations = np.asarray(activations).reshape(-1, shape.output_channels)
        limits = np.percentile(activations, ACTIVATION_PERCENTILE, axis=0)
        steps = np.maximum(limits, limits.max() / 16) / shape.max_output
        weights = weights * np.tile(input_steps, shape.kernel_side**2) / steps[:, None]
        layers.append(
            _quantize_convolution(shape, weights, bias / steps, np.tile(mean_input, shape.kernel_side**2))
        )
        input_steps, mean_input = steps, activations.mean(axis=0) / steps

    (weights, bias), output = network.head
    position_count, angle_step = (FEATURE_COUNT - 2) // len(input_steps), ANGLE_STEP_DEG / HEAD_STD_DEG
    weights = weights * np.r_[np.tile(input_steps, position_count), angle_step, angle_step]
    bias = bias - FEATURE_CENTRE * weights[:, -2:].sum(axis=1)
    mean_features = np.r_[np.tile(mean_input, position_count), FEATURE_CENTRE, FEATURE_CENTRE]
    hidden = DenseLayer.quantize_for_features(weights, bias, mean_features)
    return EyeModel(tuple(layers), Mlp((hidden, DenseLayer.from_floats(*output)), ("relu", "identity")))


def _quantize_convolution(
    shape: ConvolutionShape, weights: np.ndarray, bias: np.ndarray, mean_input: np.ndarray
) -> DenseLayer:
    """Use the finest weights whose sums of products fit 16 bits."""
    min_scales = shape.compute_max_sums(weights) / MAX_SUM + 1e-14
    while True:
        layer = DenseLayer.quantize(weights, bias, mean_input, min_scales)
        overflows = shape.compute_max_sums(layer.weights) > MAX_SUM
        if not overflows.any():
            return layer
        min_scales[overflows] *= 1.01
