"""Minibatch AdamW on any parameter tree and loss, with gradients from JAX."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mien.errors import require

type Tensor = Any  # a NumPy array, or a JAX array or tracer
type Seed = int | np.random.Generator


@dataclass(frozen=True)
class OptimizerConfig:
    """The learning rate rises linearly over `warmup_fraction` of the steps, then falls linearly to zero.

    `weight_decay` is decoupled, and applies to parameters with two or more dimensions.
    """

    step_count: int
    learning_rate: float = 3e-3
    weight_decay: float = 0.0
    batch_size: int = 256
    warmup_fraction: float = 0.05


def minimize_loss[Parameters](
    compute_loss: Callable[[Parameters, Any, Tensor], Tensor],
    parameters: Parameters,
    examples: Any,
    config: OptimizerConfig,
    seed: Seed,
    *,
    sampling_weights: np.ndarray | None = None,
    learning_rate_scales: Any = None,
) -> Parameters:
    """Return `parameters`, a tree of arrays, as NumPy arrays after `config.step_count` updates.

    `compute_loss(parameters, batch, random_key)` returns a scalar and must be traceable by JAX. `examples` is a
    tree of arrays with one row per example, and `batch` is the same tree with `config.batch_size` rows, sampled
    with replacement in proportion to `sampling_weights`. Only those rows are copied, in their own dtype.
    `learning_rate_scales` is a tree like `parameters` with one factor per array; it leaves weight decay unchanged.
    """
    # XLA's summation order depends on its thread count, which it reads when it first computes.
    os.environ.setdefault("PJRT_NPROC", "1")
    jax, optax = require("jax", "train"), require("optax", "train")

    row_counts = sorted({len(column) for column in jax.tree.leaves(examples)})
    if len(row_counts) != 1 or row_counts == [0]:
        raise ValueError(f"examples has arrays of {row_counts} rows, expected one positive row count")
    rng = np.random.default_rng(seed)
    probabilities = None if sampling_weights is None else sampling_weights / sampling_weights.sum(dtype=float)
    batch_indices = rng.choice(row_counts[0], (config.step_count, config.batch_size), p=probabilities)
    key_seed = int(rng.integers(2**31))
    optimizer = _create_optimizer(config, learning_rate_scales)

    def apply_update(parameters: Any, state: Any, batch: Any, step: int) -> tuple[Any, Any]:
        random_key = jax.random.fold_in(jax.random.key(key_seed), step)
        updates, state = optimizer.update(
            jax.grad(compute_loss)(parameters, batch, random_key), state, parameters
        )
        return optax.apply_updates(parameters, updates), state

    compiled_update = jax.jit(apply_update, donate_argnums=(0, 1))
    parameters = jax.tree.map(lambda array: jax.device_put(np.array(array, np.float32)), parameters)
    state = jax.jit(optimizer.init)(parameters)
    columns, structure = jax.tree.flatten(examples)
    for step, indices in enumerate(batch_indices):
        batch = structure.unflatten([column[indices] for column in columns])
        parameters, state = compiled_update(parameters, state, batch, step)

    parameters = jax.tree.map(np.array, parameters)
    if not all(np.isfinite(array).all() for array in jax.tree.leaves(parameters)):
        raise FloatingPointError(
            f"training with learning_rate={config.learning_rate} gave non-finite parameters, expected finite ones"
        )
    return parameters


def _create_optimizer(config: OptimizerConfig, learning_rate_scales: Any) -> Any:
    import jax
    import optax

    def compute_learning_rate(step: Tensor) -> Tensor:
        warmup = (step + 1) / max(config.warmup_fraction * config.step_count, 1)
        return config.learning_rate * jax.numpy.minimum(warmup, 1 - step / config.step_count)

    def scale_updates(updates: Any, _: Any) -> Any:
        if learning_rate_scales is None:
            return updates
        return jax.tree.map(lambda update, scale: update * scale, updates, learning_rate_scales)

    return optax.chain(
        optax.scale_by_adam(b2=0.99),
        optax.stateless(scale_updates),
        optax.add_decayed_weights(
            config.weight_decay, mask=lambda tree: jax.tree.map(lambda array: array.ndim >= 2, tree)
        ),
        optax.scale_by_learning_rate(compute_learning_rate),
    )
