"""Training and quantising the network of one alignment step. `kernels/align.h` specifies the architecture."""

from typing import NamedTuple

import numpy as np

from mien._kernels import lib
from mien.landmarks import AlignmentStep
from mien.layers import DenseLayer
from mien_trainer.landmarks.shapes import compute_consistency_weights, compute_point_weights
from mien_trainer.networks import Dense, OptimizerConfig, initialize_mlp, minimize_loss
from mien_trainer.networks.optimization import Tensor

BATCH_SIZE, LEARNING_RATE, WEIGHT_DECAY = 256, 0.01, 0.01
LOGIT_DECAY = 0.6  # applied to the previous step's logit, since each step sees the face at another scale
LOGIT_LOSS_WEIGHT = 0.3  # relative to a landmark loss that starts near 1
STATISTICS_ROW_COUNT = 20_000
ACTIVATION_SCALE = 48  # integer activation at run time per unit of float activation


class StepConfig(NamedTuple):
    """`filter_count` is per point. `consistency_weight` penalises disagreement between two starts on one image."""

    cell_size: int
    point_count: int
    filter_count: int
    hidden_count: int
    mode_count: int
    epoch_count: int
    consistency_weight: float = 0.0


class StepExamples(NamedTuple):
    """One row per alignment. Coordinates are in crop pixels, relative to the mean shape."""

    descriptors: np.ndarray  # points × 32, uint8
    anchors: np.ndarray
    previous_logits: np.ndarray
    targets: np.ndarray  # x and y of each landmark
    crop_to_face: (
        np.ndarray
    )  # complex factor that takes a displacement to a frame common to all crops of the image
    image_indices: np.ndarray
    target_weights: np.ndarray
    is_face: np.ndarray
    logit_weights: np.ndarray


class _Parameters(NamedTuple):
    filters: Tensor  # points × 32 × filters, on whitened descriptors
    filter_bias: Tensor
    hidden: Dense
    output_weights: Tensor  # from the filters, then from the hidden units
    anchor_weights: Tensor  # on whitened anchors


class StepTrainer:
    """Inputs are whitened and outputs scaled by fixed linear maps, which are folded into the exported weights."""

    def __init__(
        self,
        examples: StepExamples,
        modes: np.ndarray,
        mean_shape: np.ndarray,
        config: StepConfig,
        rng: np.random.Generator,
    ) -> None:
        self._examples, self._config, self._rng = examples, config, rng
        self._modes, self._point_weights = modes[: config.mode_count], compute_point_weights(mean_shape)
        self._consistency_point_weights = compute_consistency_weights(mean_shape)
        indices = rng.permutation(np.flatnonzero(examples.target_weights))[:STATISTICS_ROW_COUNT]
        self._sample_descriptors = examples.descriptors[indices[:2000]]
        descriptors = examples.descriptors[indices].transpose(1, 0, 2).astype(np.float32)
        self._mean_descriptors = descriptors.mean(axis=1)
        self._descriptor_whitening = _compute_whitening(descriptors - self._mean_descriptors[:, None], 0.2)

        # The network learns the residual of a ridge regression from the anchors.
        anchors = np.c_[examples.anchors[indices], np.ones(len(indices), np.float32)]
        targets = examples.targets[indices] @ self._modes.T
        ridge_weights = np.linalg.solve(anchors.T @ anchors + np.eye(anchors.shape[1]), anchors.T @ targets)
        residuals = targets - anchors @ ridge_weights
        self._ridge_weights = np.pad(ridge_weights, ((0, 0), (0, 1))).astype(np.float32)
        self._output_scales = np.r_[0.15 * residuals.std(axis=0), 1].astype(np.float32)
        self._anchor_whitening = _compute_whitening(anchors, 0.01)
        self._initial_error = float(np.abs(residuals @ self._modes).mean()) + 1e-3

    def train_step(self, points: np.ndarray) -> AlignmentStep:
        """Return the step that reads the landmarks `points`, at which the examples were extracted."""
        pair_count = len(self._examples.targets) // 2
        pairs = StepExamples(
            *(column[: 2 * pair_count].reshape(pair_count, 2, *column.shape[1:]) for column in self._examples)
        )
        step_count = self._config.epoch_count * 2 * pair_count // BATCH_SIZE
        optimizer = OptimizerConfig(step_count, LEARNING_RATE, WEIGHT_DECAY, BATCH_SIZE // 2, 0.03)
        parameters = minimize_loss(
            self._compute_loss, self._initialize_parameters(), pairs, optimizer, self._rng
        )
        return self._quantize_step(parameters, points)

    def _initialize_parameters(self) -> _Parameters:
        shape = len(self._mean_descriptors), lib.MIEN_DESCRIPTOR, self._config.filter_count
        filter_count, hidden_count = shape[0] * shape[2], self._config.hidden_count
        return _Parameters(
            filters=self._rng.normal(0, lib.MIEN_DESCRIPTOR**-0.5, shape),
            filter_bias=np.full((shape[0], shape[2]), 0.3),
            hidden=initialize_mlp((filter_count, hidden_count), self._rng)[0],
            output_weights=np.zeros((filter_count + hidden_count, len(self._output_scales))),
            anchor_weights=np.zeros(self._ridge_weights.shape),
        )

    def _fold_preprocessing(self, parameters: _Parameters) -> tuple[Tensor, Tensor, Tensor]:
        """Return the filters, their bias and the anchor weights (with the output bias last) for raw inputs."""
        filters = self._descriptor_whitening @ parameters.filters
        filter_bias = parameters.filter_bias - (self._mean_descriptors[:, None] @ filters)[:, 0]
        anchor_weights = self._anchor_whitening @ parameters.anchor_weights * self._output_scales
        return filters, filter_bias, self._ridge_weights + anchor_weights

    def _compute_activations(self, parameters: _Parameters, descriptors: Tensor) -> Tensor:
        """Return the output layer's inputs: the filter responses, then the hidden units."""
        import jax
        import jax.numpy as jnp

        filters, filter_bias, _ = self._fold_preprocessing(parameters)
        responses = jnp.einsum("npd,pdf->npf", descriptors.astype(np.float32), filters) + filter_bias
        responses = jax.nn.relu(responses).reshape(len(descriptors), -1)
        return jnp.hstack([responses, jax.nn.relu(parameters.hidden(responses))])

    def _compute_loss(self, parameters: _Parameters, pairs: StepExamples, _: Tensor) -> Tensor:
        import jax.numpy as jnp
        import optax

        batch = StepExamples(*(column.reshape(-1, *column.shape[2:]) for column in pairs))
        anchor_weights = self._fold_preprocessing(parameters)[2]
        outputs = self._compute_activations(parameters, batch.descriptors) @ parameters.output_weights
        outputs = outputs * self._output_scales + batch.anchors @ anchor_weights[:-1] + anchor_weights[-1]
        x, y = (outputs[:, :-1] @ self._modes[:, axis::2] - batch.targets[:, axis::2] for axis in (0, 1))
        logits = outputs[:, -1] + LOGIT_DECAY * batch.previous_logits
        loss = batch.target_weights @ self._compute_robust_distance(x, y) @ self._point_weights
        loss += (
            LOGIT_LOSS_WEIGHT
            * batch.logit_weights
            @ optax.sigmoid_binary_cross_entropy(logits, batch.is_face)
        )
        if self._config.consistency_weight:
            # Label errors cancel in the difference of two residuals on one image, which leaves the jitter.
            cos, sin = batch.crop_to_face.real[:, None], batch.crop_to_face.imag[:, None]
            x, y = (residuals[::2] - residuals[1::2] for residuals in (cos * x - sin * y, sin * x + cos * y))
            weights = jnp.equal(*pairs.image_indices.T) * pairs.target_weights.min(axis=1)
            jitter = self._compute_robust_distance(x, y) @ self._consistency_point_weights
            loss += self._config.consistency_weight * 2 * weights @ jitter
        return loss / len(outputs)

    def _compute_robust_distance(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the Fair loss of each point's distance: linear for wrong labels and occluded points."""
        import jax.numpy as jnp

        distances, knee = jnp.sqrt(x * x + y * y + 1e-12) / self._initial_error, 0.2
        return distances - knee * jnp.log(distances + knee)

    def _quantize_step(self, parameters: _Parameters, points: np.ndarray) -> AlignmentStep:
        filters, filter_bias, anchor_weights = self._fold_preprocessing(parameters)
        activations = np.asarray(self._compute_activations(parameters, self._sample_descriptors))
        mean_activations = ACTIVATION_SCALE * activations.mean(axis=0)
        output_weights = (parameters.output_weights * self._output_scales).T / ACTIVATION_SCALE
        return AlignmentStep(
            self._config.cell_size,
            points,
            output=DenseLayer.quantize(output_weights, anchor_weights[-1], mean_activations),
            anchor_weights=np.ascontiguousarray(anchor_weights[:-1]),
            filters=DenseLayer.quantize(
                ACTIVATION_SCALE * filters.mT.reshape(-1, lib.MIEN_DESCRIPTOR),
                ACTIVATION_SCALE * filter_bias.ravel(),
                self._mean_descriptors.mean(axis=0),
            ),
            hidden=DenseLayer.quantize(
                parameters.hidden.weights,
                ACTIVATION_SCALE * parameters.hidden.bias,
                mean_activations[: filter_bias.size],
            ),
            logit_decay=LOGIT_DECAY,
        )


def _compute_whitening(rows: np.ndarray, regularization: float) -> np.ndarray:
    """Return the ZCA matrix of `rows`, with `regularization` times the mean variance added to each variance."""
    variances, axes = np.linalg.eigh(rows.mT @ rows / rows.shape[-2])
    variances = variances + regularization * variances.mean(axis=-1, keepdims=True) + 1e-3
    return axes / np.sqrt(variances)[..., None, :] @ axes.mT
