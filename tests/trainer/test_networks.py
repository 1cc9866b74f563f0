import subprocess
import sys

import numpy as np
import optax
import pytest

from mien_trainer.networks import (
    OptimizerConfig,
    Standardizer,
    apply_mlp,
    initialize_mlp,
    minimize_loss,
    quantize_mlp,
    train_mlp,
)


def compute_squared_error(parameters, batch, _):
    return ((parameters["mean"] - batch) ** 2).mean()


def test_sampling_weights_determine_the_optimum():
    values, weights = np.array([0, 8, 200], np.uint8), np.array([1, 3, 0])
    config = OptimizerConfig(300, learning_rate=0.2)
    trained = minimize_loss(compute_squared_error, {"mean": 0}, values, config, 0, sampling_weights=weights)
    assert trained["mean"] == pytest.approx(6, abs=0.1)


def test_weight_decay_applies_to_matrices_only_and_ignores_learning_rate_scales():
    parameters = np.ones((1, 1)), np.ones(1)
    matrix, bias = minimize_loss(
        lambda arrays, *_: arrays[0].sum() + arrays[1].sum(),
        parameters,
        np.zeros(1),
        OptimizerConfig(10, learning_rate=0.1, weight_decay=1),
        0,
        learning_rate_scales=(0, 0),
    )
    assert matrix.item() == pytest.approx(np.prod(1 - np.linspace(0.1, 0.01, 10)))
    assert bias.item() == 1


def test_examples_with_unequal_row_counts_are_rejected():
    with pytest.raises(ValueError, match=r"\[2, 3\] rows"):
        minimize_loss(compute_squared_error, {"mean": 0}, (np.zeros(2), np.zeros(3)), OptimizerConfig(1), 0)


def test_non_finite_parameters_are_rejected():
    with pytest.raises(FloatingPointError, match="non-finite"):
        minimize_loss(compute_squared_error, {"mean": 0}, np.array([np.nan]), OptimizerConfig(1), 0)


def test_folded_standardization_gives_the_same_outputs():
    rng = np.random.default_rng(0)
    inputs, (layer,) = rng.integers(256, size=(50, 6), dtype=np.uint8), initialize_mlp((6, 2), rng)
    standardize = Standardizer.fit(inputs)
    weights, bias = standardize.fold_into(*layer)
    np.testing.assert_allclose(inputs @ weights.T + bias, layer(standardize(inputs)), atol=1e-5)


def test_an_mlp_learns_xor_reproducibly_and_survives_quantization():
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(400, 2))
    inputs, labels = (
        (60 + 100 * bits + rng.integers(20, size=bits.shape)).astype(np.uint8),
        bits[:, :1] ^ bits[:, 1:],
    )
    loss, config = optax.sigmoid_binary_cross_entropy, OptimizerConfig(200, 0.03, batch_size=32)
    first, second = (
        apply_mlp(layers := train_mlp(inputs, labels, (8, 1), loss, config, 1), inputs) for _ in range(2)
    )
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(first > 0, labels)
    np.testing.assert_allclose(quantize_mlp(layers, inputs.mean(axis=0))(inputs), first, atol=0.2)


def test_importing_the_package_does_not_import_jax():
    subprocess.run(
        [sys.executable, "-c", "import sys, mien_trainer.networks; assert 'jax' not in sys.modules"],
        check=True,
    )
