"""The linear term of a boosted classifier: a softmax regression on a frame's inputs, or on a pair's change."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mien.layers import FEATURE_CENTRE, DenseLayer
from mien_trainer.forest.examples import Examples
from mien_trainer.networks import OptimizerConfig, Standardizer, train_mlp

SHRINKAGE = 0.5  # the trees supply the rest of the score, and the two make different errors
L2_PENALTY = 3e-3
LEARNING_RATE = 3e-3
EPOCH_COUNT, MIN_STEP_COUNT = 4, 400


@dataclass(frozen=True)
class _InputMatrix:
    """Examples × inputs, with rows gathered on demand, since pairs far outnumber frames."""

    examples: Examples

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.examples.features.shape[1]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        features, current, earlier = self.examples.features, self.examples.current, self.examples.earlier
        if earlier is None:
            return features[current[rows]]
        return features[current[rows]] + np.int16(FEATURE_CENTRE) - features[earlier[rows]]


def train_linear_term(examples: Examples, weights: np.ndarray, seed: int) -> DenseLayer:
    inputs: Any = _InputMatrix(examples)
    standardizer = Standardizer.fit(inputs)
    step_count = max(EPOCH_COUNT * len(examples) // OptimizerConfig.batch_size, MIN_STEP_COUNT)
    (layer,) = train_mlp(
        inputs,
        examples.targets,
        [examples.targets.shape[1]],
        _compute_cross_entropy,
        OptimizerConfig(step_count, LEARNING_RATE),
        seed,
        standardizer=standardizer,
        sampling_weights=weights,
        l2_penalty=L2_PENALTY,
    )
    return DenseLayer.quantize_for_features(
        SHRINKAGE * layer.weights, SHRINKAGE * layer.bias, standardizer.mean
    )


def compute_linear_scores(layer: DenseLayer | None, examples: Examples) -> np.ndarray:
    """Return examples × labels: the linear term of each frame, or of each pair's change."""
    if layer is None:
        return np.zeros(examples.targets.shape, np.float32)
    scores = layer(examples.features)
    earlier_scores = 0 if examples.earlier is None else scores[examples.earlier] - layer.bias
    return scores[examples.current] - earlier_scores


def _compute_cross_entropy(logits: Any, targets: Any) -> Any:
    import optax

    return optax.softmax_cross_entropy(logits, targets)
