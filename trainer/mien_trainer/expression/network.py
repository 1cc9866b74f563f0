"""The first stage: one network that predicts facial actions and expression logits, and so supplies the encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from mien.layers import DenseLayer, Mlp
from mien_trainer.networks import (
    Dense,
    OptimizerConfig,
    PrincipalComponents,
    apply_mlp,
    initialize_mlp,
    minimize_loss,
    sample_noise,
)
from mien_trainer.networks.optimization import Tensor

# A forest input is offset + gain · logit.
EXPRESSION_OFFSET, EXPRESSION_GAIN = 128.0, 14.0
ACTION_OFFSET, ACTION_GAIN = 160.0, 20.0
CHANGE_GAIN = 7.0  # change logits have a wide range, since only their differences are trained
# Adam moves every weight at a similar rate, and the projection has hundreds of inputs.
PROJECTION_RATE_SCALE = 0.4


class NetworkExamples(NamedTuple):
    """One row per face. `actions` are NaN where unknown. A row of `votes` sums to the weight of its label loss."""

    components: np.ndarray
    actions: np.ndarray
    votes: np.ndarray


@dataclass(frozen=True)
class NetworkConfig:
    """The first layer is a linear projection; it holds most of the weights, and so sets the run time.

    The noise is Gaussian. `input_noise_std` is in units of a feature's standard deviation, and `hidden_noise_std`
    multiplies the last hidden layer, as dropout does.
    """

    projection_size: int
    hidden_sizes: tuple[int, ...]
    optimizer: OptimizerConfig
    input_noise_std: float = 0.5
    hidden_noise_std: float = 0.33


@dataclass(frozen=True, eq=False)
class ExpressionNetwork:
    """`layers` map the principal components to the expression logits, the action logits and any change logits."""

    basis: PrincipalComponents
    layers: Sequence[Dense]
    label_count: int
    action_count: int

    def predict_expression_logits(self, components: np.ndarray) -> np.ndarray:
        return apply_network(self.layers, components)[:, : self.label_count]

    def encode_components(self, components: np.ndarray) -> np.ndarray:
        """Return the forests' inputs with a speech level of 0, like `encode_rows` but for quantisation error."""
        outputs = apply_network([*self.layers[:-1], self._create_encoder_layer()], components)
        return np.pad(np.rint(outputs).clip(0, 255).astype(np.uint8), ((0, 0), (0, 1)))

    def quantize(self) -> tuple[Mlp, Mlp]:
        """Return the run-time action network and encoder, which read features and share every layer but the last."""
        projection, *hidden_layers, output = self.layers
        trunk = (
            DenseLayer.quantize_for_features(*self.basis.fold_into(projection), self.basis.standardizer.mean),
            *(DenseLayer.quantize(*layer) for layer in hidden_layers),
        )
        activations = ("identity", *["relu"] * len(hidden_layers))
        action_layer = DenseLayer.quantize(output.weights[self._action_rows], output.bias[self._action_rows])
        return (
            Mlp((*trunk, action_layer), (*activations, "sigmoid")),
            Mlp((*trunk, DenseLayer.quantize(*self._create_encoder_layer())), (*activations, "identity")),
        )

    @property
    def _action_rows(self) -> slice:
        return slice(self.label_count, self.label_count + self.action_count)

    def _create_encoder_layer(self) -> Dense:
        """Scale the outputs to the range of uint8. Logits of labels are first centred on their mean."""
        expression, action, change = np.split(
            np.column_stack(self.layers[-1]), (self._action_rows.start, self._action_rows.stop)
        )
        expression, change = (rows - rows.sum(axis=0) / self.label_count for rows in (expression, change))
        parameters = np.concatenate(
            [EXPRESSION_GAIN * expression, ACTION_GAIN * action, CHANGE_GAIN * change]
        )
        offsets = np.full(len(parameters), EXPRESSION_OFFSET, np.float32)
        offsets[self._action_rows] = ACTION_OFFSET
        return Dense(parameters[:, :-1], parameters[:, -1] + offsets)


def train_network(
    basis: PrincipalComponents,
    examples: NetworkExamples,
    sampling_weights: np.ndarray,
    action_weights: np.ndarray,
    config: NetworkConfig,
    seed: int,
) -> ExpressionNetwork:
    """Train on single faces. `action_weights` scale each action's loss."""
    import jax

    rng, label_count, action_count = np.random.default_rng(seed), examples.votes.shape[1], len(action_weights)
    sizes = len(basis.axes), config.projection_size, *config.hidden_sizes, label_count + action_count
    layers = initialize_mlp(sizes, rng)
    for layer in layers[0], layers[-1]:
        layer.weights[:] *= 0.4
    layers[-1].bias[label_count:] = logit(np.nan_to_num(examples.actions).mean(axis=0).clip(0.01, 0.9))

    def compute_loss(layers: list[Dense], batch: NetworkExamples, random_key: Tensor) -> Tensor:
        input_key, hidden_key = jax.random.split(random_key)
        noisy = batch.components + config.input_noise_std * sample_noise(batch.components.shape, input_key)
        hidden = _apply_hidden_layers(layers, noisy)
        logits = layers[-1](hidden * (1 + config.hidden_noise_std * sample_noise(hidden.shape, hidden_key)))
        return compute_face_loss(logits, batch, action_weights)

    trained = minimize_loss(
        compute_loss,
        layers,
        examples,
        config.optimizer,
        rng,
        sampling_weights=sampling_weights,
        learning_rate_scales=create_rate_scales(layers, 1.0),
    )
    return ExpressionNetwork(basis, trained, label_count, action_count)


def apply_network(layers: Sequence[Dense], components: Tensor) -> Tensor:
    return layers[-1](_apply_hidden_layers(layers, components))


def compute_face_loss(logits: Tensor, examples: NetworkExamples, action_weights: np.ndarray) -> Tensor:
    """Return the mean cross-entropy of the votes and of the known actions."""
    import jax.numpy as jnp
    import optax

    label_count = examples.votes.shape[1]
    label_losses = optax.softmax_cross_entropy(logits[:, :label_count], examples.votes)
    action_losses = optax.sigmoid_binary_cross_entropy(
        logits[:, label_count : label_count + len(action_weights)], jnp.nan_to_num(examples.actions)
    )
    return (label_losses + (action_losses * jnp.isfinite(examples.actions)) @ action_weights).mean()


def create_rate_scales(layers: Sequence[Dense], scale: float) -> list[Dense]:
    """Return the `learning_rate_scales` of the network's layers."""
    return [Dense(PROJECTION_RATE_SCALE * scale, scale), *[Dense(scale, scale)] * (len(layers) - 1)]


def _apply_hidden_layers(layers: Sequence[Dense], components: Tensor) -> Tensor:
    return apply_mlp(layers[1:-1], layers[0](components)).clip(min=0)
