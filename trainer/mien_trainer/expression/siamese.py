"""Fine-tuning the first stage on pairs, as a Siamese network, so that the change of its outputs shows the expression.

Trained on photographs alone, the network ignores small movements, which differ less than people's faces do.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mien_trainer.expression.network import (
    ExpressionNetwork,
    NetworkExamples,
    apply_network,
    compute_face_loss,
    create_rate_scales,
)
from mien_trainer.expression.pairs import PairSet
from mien_trainer.networks import Dense, OptimizerConfig, initialize_mlp, minimize_loss, sample_noise
from mien_trainer.networks.optimization import Tensor

HEAD_INPUT_GAIN, SPEECH_INPUT_GAIN = 0.18, 1 / 255  # the former slows the head's learning


@dataclass(frozen=True)
class SiameseConfig:
    """A pair's scores are `static_weight` times the frame's expression logits, plus the change of its change logits.

    The frame and its baseline share noise of `input_noise_std`, and differ by noise of `change_noise_std`.
    """

    optimizer: OptimizerConfig
    network_rate_scale: float = 0.4
    static_weight: float = 0.3
    face_loss_weight: float = 2.0
    input_noise_std: float = 0.6
    change_noise_std: float = 0.15


def fine_tune_on_pairs(
    network: ExpressionNetwork,
    pairs: PairSet,
    faces: NetworkExamples,
    action_weights: np.ndarray,
    config: SiameseConfig,
    seed: int,
) -> ExpressionNetwork:
    """Return the network with change logits, one for each label.

    The inputs of `pairs` are principal components and the speech level. `faces` has as many rows, and keeps the
    network from forgetting what it has learnt.
    """
    import jax.numpy as jnp
    import optax

    rng, label_count, output = np.random.default_rng(seed), network.label_count, network.layers[-1]
    (embedding,) = initialize_mlp([output.weights.shape[1], label_count], rng)
    layers = [*network.layers[:-1], Dense(*map(np.concatenate, zip(output, embedding, strict=True)))]
    head = Dense(np.zeros((label_count, len(layers[-1].bias) + 1)), np.zeros(label_count))

    def compute_loss(
        parameters: tuple[list[Dense], Dense], batch: tuple[PairSet, NetworkExamples], random_key: Tensor
    ) -> Tensor:
        (layers, head), (pairs, faces) = parameters, batch
        shared_noise, change_noise, face_noise = sample_noise((3, *faces.components.shape), random_key)
        components = (
            pairs.inputs[:, :-1]
            + config.input_noise_std * shared_noise
            + config.change_noise_std * change_noise,
            pairs.baselines[:, :-1] + config.input_noise_std * shared_noise,
            faces.components + config.input_noise_std * face_noise,
        )
        outputs, baseline_outputs, face_outputs = jnp.split(apply_network(layers, jnp.concat(components)), 3)
        head_inputs = HEAD_INPUT_GAIN * (outputs - baseline_outputs), SPEECH_INPUT_GAIN * pairs.inputs[:, -1:]
        scores = config.static_weight * outputs[:, :label_count] + head(jnp.hstack(head_inputs))
        face_loss = config.face_loss_weight * compute_face_loss(face_outputs, faces, action_weights)
        return optax.softmax_cross_entropy(scores, pairs.targets).mean() + face_loss

    scales = create_rate_scales(layers, config.network_rate_scale), Dense(1.0, 1.0)
    layers, head = minimize_loss(
        compute_loss, (layers, head), (pairs, faces), config.optimizer, rng, learning_rate_scales=scales
    )
    # The head is linear, so it replaces the embedding. A bias does not affect a change; this one centres the range.
    weights = HEAD_INPUT_GAIN * head.weights[:, :-1] @ layers[-1].weights
    layers[-1].weights[-label_count:], layers[-1].bias[-label_count:] = weights, 0
    layers[-1].bias[-label_count:] = -apply_network(layers, pairs.baselines[:, :-1])[:, -label_count:].mean(
        axis=0
    )
    return replace(network, layers=layers)


def average_networks(networks: Sequence[ExpressionNetwork]) -> ExpressionNetwork:
    """Return the mean of fine-tunings of one network: a "model soup" (Wortsman et al., 2022).

    It varies less with the seed than each of them does, and unlike an ensemble it costs no run time.
    """
    import jax

    layers = jax.tree.map(lambda *arrays: np.mean(arrays, axis=0), *(network.layers for network in networks))
    return replace(networks[0], layers=layers)
