"""Removing the features that no component reads from a model's pools."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from mien.expression import Classifier
from mien.features import FeaturePool
from mien.layers import DenseLayer, Mlp
from mien.model import Model


def prune_features(model: Model) -> Model:
    """Return a model with equal outputs and minimal pools. Components that shared a pool still do."""
    readers: dict[str, Any] = {
        name: component for name, component in model.components.items() if getattr(component, "pool", None)
    }
    used: dict[FeaturePool, list[np.ndarray]] = defaultdict(lambda: [np.array([0])])  # a pool cannot be empty
    for reader in readers.values():
        used[reader.pool] += _find_used_features(reader)
    selections = {pool: pool.select_features(np.concatenate(indices)) for pool, indices in used.items()}
    pruned = {name: _replace_pool(reader, *selections[reader.pool]) for name, reader in readers.items()}
    return replace(model, **pruned)


def _find_used_features(reader: Any) -> list[np.ndarray]:
    if not isinstance(reader, Classifier):
        return [_find_used_inputs(reader.network.layers[0])]
    if reader.encoder:
        return [_find_used_inputs(reader.encoder.layers[0])]
    linear_terms = filter(None, (reader.static_linear, reader.pair_linear))
    split_inputs = [forest.inputs.astype(np.intp) % len(reader.pool) for forest in reader.forests]
    return [*map(_find_used_inputs, linear_terms), *split_inputs]


def _find_used_inputs(layer: DenseLayer) -> np.ndarray:
    return np.flatnonzero(layer.weights.any(axis=0))


def _replace_pool(reader: Any, pool: FeaturePool, kept: np.ndarray) -> Any:
    """Return `reader` on `pool`, whose features have the indices `kept` in `reader.pool`."""
    if not isinstance(reader, Classifier):
        return replace(reader, pool=pool, network=_select_network_inputs(reader.network, kept))
    neutral_features = None if reader.neutral_features is None else reader.neutral_features[kept]
    if reader.encoder:
        encoder = _select_network_inputs(reader.encoder, kept)
        return replace(reader, pool=pool, encoder=encoder, neutral_features=neutral_features)
    new_indices = np.zeros(2 * len(reader.pool), np.intp)
    new_indices[np.concatenate([kept, len(reader.pool) + kept])] = np.arange(2 * len(kept))
    return replace(
        reader,
        pool=pool,
        static=tuple(forest.renumber_inputs(new_indices) for forest in reader.static),
        pairwise=tuple(forest.renumber_inputs(new_indices) for forest in reader.pairwise),
        static_linear=reader.static_linear and _select_inputs(reader.static_linear, kept),
        pair_linear=reader.pair_linear and _select_inputs(reader.pair_linear, kept),
        neutral_features=neutral_features,
    )


def _select_network_inputs(network: Mlp, kept: np.ndarray) -> Mlp:
    return replace(network, layers=(_select_inputs(network.layers[0], kept), *network.layers[1:]))


def _select_inputs(layer: DenseLayer, kept: np.ndarray) -> DenseLayer:
    return replace(layer, weights=np.ascontiguousarray(layer.weights[:, kept]))
