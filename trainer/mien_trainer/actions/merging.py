"""Adds outputs to an action regressor without changing its existing ones."""

from collections.abc import Collection

import numpy as np
from scipy.linalg import block_diag

from mien.actions import ActionRegressor
from mien.layers import DenseLayer, Mlp

_DEFAULT_ACTIVATIONS = ("identity", "relu", "sigmoid")


def get_activations(base: ActionRegressor | None) -> tuple[str, ...]:
    """Return the activations that a network needs in order to be merged with `base`."""
    return base.network.activations if base else _DEFAULT_ACTIVATIONS


def compute_hidden_units(base: ActionRegressor | None, features: np.ndarray) -> np.ndarray:
    """Return faces × units of the last hidden layer of `base`. There are no columns if it has none."""
    if base is None or len(base.network.layers) == 1:
        return np.zeros((len(features), 0), np.float32)
    return base.network.truncate(len(base.network.layers) - 1)(features)


def merge_regressors(
    base: ActionRegressor | None, added: ActionRegressor, hidden_unit_weights: np.ndarray
) -> ActionRegressor:
    """Return one block-diagonal network with the outputs of both. An added action replaces one of the same name.

    `hidden_unit_weights` (added actions × units) connects the last hidden layer of `base` to the added logits.
    """
    if base is None:
        return added
    (base_first, *base_rest), (added_first, *added_rest) = base.network.layers, added.network.layers
    layers = [
        DenseLayer(
            np.concatenate([base_first.weights, added_first.weights]),
            np.concatenate([base_first.scales, added_first.scales]),
            np.concatenate([base_first.bias, added_first.bias]),
        )
    ]
    for base_layer, added_layer in zip(base_rest, added_rest, strict=True):
        weights = block_diag(base_layer.float_weights, added_layer.float_weights)
        if base_layer is base_rest[-1]:
            weights[base_layer.output_count :, : base_layer.input_count] = hidden_unit_weights
        layers.append(DenseLayer.from_floats(weights, np.concatenate([base_layer.bias, added_layer.bias])))

    kept_names = [name for name in base.names if name not in added.names]
    output_mask = np.array([name in kept_names for name in base.names] + [True] * len(added.names))
    network = Mlp(_select_outputs(layers, output_mask), base.network.activations)
    return ActionRegressor((*kept_names, *added.names), base.pool, network)


def remove_actions(regressor: ActionRegressor | None, names: Collection[str]) -> ActionRegressor | None:
    """Return `regressor` without the actions `names` and the hidden units that only they read."""
    if regressor is None or not (kept_names := tuple(name for name in regressor.names if name not in names)):
        return None
    layers = _select_outputs(list(regressor.network.layers), np.isin(regressor.names, kept_names))
    return ActionRegressor(kept_names, regressor.pool, Mlp(layers, regressor.network.activations))


def _select_outputs(layers: list[DenseLayer], output_mask: np.ndarray) -> tuple[DenseLayer, ...]:
    """Return the layers with only the outputs under `output_mask` and the hidden units that those read."""
    *earlier_layers, layer = layers
    weights = layer.weights[output_mask]
    input_mask = weights.any(axis=0) if earlier_layers else np.ones(layer.input_count, bool)
    selected = DenseLayer(
        np.ascontiguousarray(weights[:, input_mask]), layer.scales[output_mask], layer.bias[output_mask]
    )
    return (*(_select_outputs(earlier_layers, input_mask) if earlier_layers else ()), selected)
