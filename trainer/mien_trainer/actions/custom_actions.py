"""Trains action regressors on a data set's columns of intensities."""

from typing import Any

import numpy as np
from scipy.special import logit

from mien import InputError, Model, ModelError
from mien.actions import ActionRegressor
from mien.features import FeaturePool
from mien.layers import DenseLayer, Mlp
from mien_trainer.actions.merging import compute_hidden_units, get_activations, merge_regressors
from mien_trainer.data import FrameTable
from mien_trainer.networks import (
    Dense,
    OptimizerConfig,
    Standardizer,
    apply_dropout,
    initialize_mlp,
    minimize_loss,
)

MAX_ACTIONS = 128
EPOCH_COUNT, MIN_STEP_COUNT, MAX_STEP_COUNT = 30, 600, 8000
LEARNING_RATE = 4e-3
DROPOUT_RATE = 0.3
HIDDEN_UNIT_STD_FLOOR = 0.2


def get_action_pool(base: Model) -> FeaturePool:
    """Return the pool for new actions: one that `base` already extracts, so that they add no extraction time."""
    if component := base.action_regressor or base.classifier:
        return component.pool
    raise ModelError("the base model has no action regressor or classifier, expected either in --base")


def train_custom_actions(base: ActionRegressor | None, frames: FrameTable, seed: int = 0) -> ActionRegressor:
    """Return `base` with the actions of `frames` added. They replace any of the same name.

    The new outputs read a small network of their own and the last hidden layer of `base`, which stays frozen.
    """
    intensities = _validate_intensities(frames)
    is_labelled = np.isfinite(intensities).any(axis=1)
    features, intensities = frames.features[is_labelled], intensities[is_labelled]
    hidden_units, activations = compute_hidden_units(base, features), get_activations(base)
    standardize_features = Standardizer.fit(features)
    standardize_units = Standardizer.fit(hidden_units, HIDDEN_UNIT_STD_FLOOR)

    def compute_loss(parameters: tuple[list[Dense], Dense], batch: Any, random_key: Any) -> Any:
        import jax
        import optax

        (layers, skip_layer), (batch_features, batch_units, targets) = parameters, batch
        values = apply_dropout(standardize_features(batch_features), DROPOUT_RATE, random_key)
        for layer, activation in zip(layers, activations, strict=True):
            values = jax.nn.relu(layer(values)) if activation == "relu" else layer(values)
        logits = values + skip_layer(standardize_units(batch_units))
        losses = optax.sigmoid_binary_cross_entropy(logits, jax.numpy.nan_to_num(targets))
        return (losses * jax.numpy.isfinite(targets)).sum(axis=1).mean()

    rng = np.random.default_rng(seed)
    layers = _initialize_layers(features.shape[1], intensities, activations, rng)
    action_count, unit_count = intensities.shape[1], hidden_units.shape[1]
    skip_layer = Dense(np.zeros((action_count, unit_count), np.float32), np.zeros(action_count, np.float32))
    # A wide layer's inputs are correlated, so each of its weights needs a lower learning rate.
    scales = [Dense(min(1, 256 / layer.weights.shape[1]) ** 0.5, 1.0) for layer in layers], Dense(1.0, 1.0)
    layers, skip_layer = minimize_loss(
        compute_loss,
        (layers, skip_layer),
        (features, hidden_units, intensities),
        _choose_optimizer_config(len(features)),
        rng,
        learning_rate_scales=scales,
    )

    skip_weights, skip_bias = standardize_units.fold_into(*skip_layer)
    layers[-1] = Dense(layers[-1].weights, layers[-1].bias + skip_bias)
    first_layer = DenseLayer.quantize_for_features(
        *standardize_features.fold_into(*layers[0]), standardize_features.mean
    )
    network = Mlp((first_layer, *(DenseLayer.from_floats(*layer) for layer in layers[1:])), activations)
    return merge_regressors(base, ActionRegressor(frames.action_names, frames.pool, network), skip_weights)


def _validate_intensities(frames: FrameTable) -> np.ndarray:
    names, intensities = frames.action_names, frames.action_intensities
    assert intensities is not None
    if len(names) > MAX_ACTIONS:
        raise InputError(f"the data has {len(names)} action columns, expected at most {MAX_ACTIONS}")
    for name, column in zip(names, intensities.T, strict=True):
        if len(np.unique(column[np.isfinite(column)])) < 2:
            raise InputError(
                f"{name} is the same on every face to train on, expected two or more values; "
                "add faces that differ, or delete the column"
            )
    return intensities


def _initialize_layers(
    feature_count: int, intensities: np.ndarray, activations: tuple[str, ...], rng: np.random.Generator
) -> list[Dense]:
    """A linear layer is a narrow projection, since the first layer costs the most bytes and time."""
    size = min(intensities.shape[1], 20)
    hidden_sizes = [
        2 + size if activation == "identity" else 16 + 2 * size for activation in activations[:-1]
    ]
    layers = initialize_mlp([feature_count, *hidden_sizes, intensities.shape[1]], rng)
    for layer in layers[:-1]:
        layer.bias[:] = 0.2  # so that no ReLU starts inactive
    layers[-1].weights[:] *= 0.2
    layers[-1].bias[:] = logit(np.nanmean(intensities, axis=0).clip(0.01, 0.99))
    return layers


def _choose_optimizer_config(face_count: int) -> OptimizerConfig:
    step_count = EPOCH_COUNT * face_count // OptimizerConfig.batch_size
    return OptimizerConfig(
        step_count=int(np.clip(step_count, MIN_STEP_COUNT, MAX_STEP_COUNT)),
        learning_rate=LEARNING_RATE,
        weight_decay=float(np.clip(2000 / face_count, 0.1, 5)),  # a small data set overfits otherwise
    )
