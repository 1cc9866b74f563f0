"""A second training phase for gaze alone, which cannot change closure or visibility."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from mien.eyes import EyeModel
from mien.eyes.model import CONVOLUTION_SHAPES, FEATURE_COUNT
from mien.layers import FEATURE_CENTRE, DenseLayer, Mlp
from mien_trainer.eyes.examples import EyeExamples
from mien_trainer.eyes.labels import GAZE
from mien_trainer.eyes.network import ANGLE_STEP_DEG, HUBER_DELTA, PATCH_STD, compute_activations
from mien_trainer.networks import Dense, OptimizerConfig, train_mlp

HIDDEN_COUNT, CHUNK_SIZE = 24, 2000


def refit_gaze(
    model: EyeModel, examples: EyeExamples, weights: np.ndarray, config: OptimizerConfig, seed: int
) -> EyeModel:
    """Return `model` with extra hidden units that give the gaze. Faces are sampled in proportion to `weights`."""
    import optax

    is_labelled = np.isfinite(examples.targets[..., GAZE]).all(axis=(1, 2))
    features = _compute_features(model, examples.patches[is_labelled], examples.head_deg[is_labelled])
    gaze_hidden, gaze_output = train_mlp(
        features,
        examples.targets[is_labelled][..., GAZE].reshape(-1, 2),
        [HIDDEN_COUNT, 2],
        lambda outputs, targets: optax.huber_loss(outputs, targets, delta=HUBER_DELTA) / HUBER_DELTA,
        config,
        seed,
        sampling_weights=weights[is_labelled].repeat(2),
    )
    hidden, output = model.output_network.layers
    added = DenseLayer.quantize_for_features(*gaze_hidden, features.mean(axis=0))
    arrays = zip(hidden.get_fields().values(), added.get_fields().values(), strict=True)
    layers = (
        DenseLayer(*map(np.concatenate, arrays)),
        DenseLayer.from_floats(
            block_diag(output.float_weights[: GAZE.start], gaze_output.weights),
            np.r_[output.bias[: GAZE.start], gaze_output.bias],
        ),
    )
    return replace(model, output_network=Mlp(layers, model.output_network.activations))


def _compute_features(model: EyeModel, patches: np.ndarray, head_deg: np.ndarray) -> np.ndarray:
    """Return the output network's inputs, one row per eye, without the rounding between the convolutions."""
    first, *others = (Dense(layer.float_weights, layer.bias) for layer in model.convolutions)
    convolutions = [first._replace(weights=PATCH_STD * first.weights), *others]
    chunks = [
        np.asarray(compute_activations(convolutions, patches[start : start + CHUNK_SIZE])[-1])
        for start in range(0, len(patches), CHUNK_SIZE)
    ]
    activations = (
        np.concatenate(chunks).reshape(-1, FEATURE_COUNT - 2).clip(0, CONVOLUTION_SHAPES[-1].max_output)
    )
    return np.hstack([activations, FEATURE_CENTRE + head_deg.reshape(-1, 2) / ANGLE_STEP_DEG])
