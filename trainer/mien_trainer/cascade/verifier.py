"""Training the verifier: a small network on a candidate's features, then stacked logistic stages."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression

from mien.detection.verifier import EVIDENCE, Verifier, collect_evidence
from mien.features import FeaturePool
from mien_trainer.cascade.candidates import LabelledCandidate
from mien_trainer.networks import Dense, OptimizerConfig, apply_mlp, quantize_mlp, train_mlp

HIDDEN_COUNT, L2_PENALTY, STAGE_COUNT = 8, 0.006, 2
OPTIMIZER = OptimizerConfig(step_count=6000, learning_rate=2e-3)
MIN_VARIANCE = 1e-6  # a direction with less variance is rounding error


def train_verifier(
    pool: FeaturePool,
    training: Sequence[LabelledCandidate],
    held_out: Sequence[LabelledCandidate],
    rng: np.random.Generator,
    optimizer: OptimizerConfig = OPTIMIZER,
) -> Verifier:
    """Train the network on `training`. Calibrate it, and train the stages, on `held_out`."""
    import optax

    features, labels = _stack_examples(training)
    hidden, output = train_mlp(
        features,
        labels[:, None],
        (HIDDEN_COUNT, 1),
        optax.sigmoid_binary_cross_entropy,
        optimizer,
        rng,
        l2_penalty=L2_PENALTY,
    )
    mean_features = features.mean(axis=0)

    features, labels = _stack_examples(held_out)
    inputs = np.column_stack(
        ([example.alignment_logit for example in held_out], apply_mlp((hidden, output), features))
    )
    calibration = LogisticRegression().fit(inputs, labels)
    alignment_weight, network_weight = calibration.coef_[0].tolist()
    output = Dense(network_weight * output.weights, network_weight * output.bias + calibration.intercept_)

    evidence, is_face = zip(
        *(
            (collect_evidence(example.candidate, logit), example.is_face)
            for example, logit in zip(held_out, calibration.decision_function(inputs), strict=True)
            if example.candidate
        ),
        strict=True,
    )
    stage_weights = train_stacked_stages(np.array(evidence), np.array(is_face), STAGE_COUNT)
    return Verifier(stage_weights, pool, quantize_mlp((hidden, output), mean_features), alignment_weight)


def train_stacked_stages(evidence: np.ndarray, labels: np.ndarray, stage_count: int) -> np.ndarray:
    """Return `Verifier.stage_weights`. Each stage is a logistic regression that also reads the earlier stages."""
    inputs = np.asarray(evidence, np.float64)
    stage_weights = np.zeros((stage_count, len(EVIDENCE) + stage_count), np.float32)
    for row in stage_weights:
        # An earlier stage's output is nearly linear in the evidence. Whitening exposes the nonlinear remainder.
        mean, (variances, axes) = inputs.mean(axis=0), np.linalg.eigh(np.cov(inputs.T))
        whitening = axes / np.sqrt(variances + MIN_VARIANCE)
        whitened = (inputs - mean) @ whitening
        stage = LogisticRegression(max_iter=500).fit(whitened, labels)
        weights = whitening @ stage.coef_[0]
        row[: 1 + len(weights)] = stage.intercept_[0] - weights @ mean, *weights
        inputs = np.column_stack((inputs, stage.predict_proba(whitened)[:, 1]))
    return stage_weights


def scale_prior_odds(verifier: Verifier, factor: float) -> Verifier:
    """Return `verifier` with the odds of its output multiplied by `factor`."""
    stage_weights = verifier.stage_weights.copy()
    stage_weights[-1, 0] += np.log(factor)
    return replace(verifier, stage_weights=stage_weights)


def _stack_examples(examples: Sequence[LabelledCandidate]) -> tuple[np.ndarray, np.ndarray]:
    features = np.stack([example.features for example in examples])
    return features, np.array([example.is_face for example in examples], np.float32)
