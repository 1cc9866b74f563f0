from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mien import ModelError
from mien.component import get_pointer
from mien.layers import DenseLayer, Mlp

REFERENCE_ACTIVATIONS = {
    "identity": lambda values: values,
    "relu": lambda values: values.clip(0),
    "sigmoid": lambda values: 0.5 + 0.5 * np.tanh(values / 2),
}


def create_mlp(seed, sizes, input_scale=1):
    rng, layers = np.random.default_rng(seed), []
    for index in range(len(sizes) - 1):
        weights = rng.normal(
            0, sizes[index] ** -0.5 / (1 if index else input_scale), sizes[index : index + 2]
        )
        create_layer = DenseLayer.from_floats if index and rng.random() < 0.5 else DenseLayer.quantize
        layers.append(create_layer(weights.T, rng.normal(size=sizes[index + 1])))
    return Mlp(tuple(layers), tuple(rng.choice(list(REFERENCE_ACTIVATIONS), len(layers)).tolist()))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.lists(st.integers(1, 70), min_size=2, max_size=5), st.booleans())
def test_the_kernel_matches_the_oracle(seed, sizes, reads_features):
    mlp = create_mlp(seed, sizes, 64 if reads_features else 1)
    inputs = np.random.default_rng(seed).integers(0, 256, (3, sizes[0]), np.uint8)
    inputs = inputs if reads_features else inputs.astype(np.float32) / 128
    expected = [inputs - 128.0 * reads_features]
    for layer, activation in zip(mlp.layers, mlp.activations, strict=True):
        expected.insert(
            0, REFERENCE_ACTIVATIONS[activation](expected[0] @ layer.float_weights.T + layer.bias)
        )
    np.testing.assert_allclose(mlp(inputs), expected[0], atol=1e-4)
    values = mlp.create_evaluator(reads_features=reads_features)(get_pointer(inputs))
    np.testing.assert_allclose(list(values), np.hstack(expected[:-1])[0], atol=1e-4)


def test_the_sigmoid_is_accurate_over_its_whole_range():
    logits = np.r_[-1e30, np.linspace(-90, 90, 1001), 1e30].astype(np.float32)[:, None]
    actual = Mlp((DenseLayer.from_floats([[1]], [0]),), ("sigmoid",))(logits)
    np.testing.assert_allclose(actual, 1 / (1 + np.exp(-logits.clip(-80, 80).astype(float))), rtol=1e-6)


def test_quantization_preserves_row_sums_and_the_output_at_the_mean_input():
    rng = np.random.default_rng(0)
    weights, bias, mean = (
        rng.normal(0, 0.01, (4, 300)),
        rng.normal(size=4),
        rng.integers(0, 256, 300, np.uint8),
    )
    layer = DenseLayer.quantize_for_features(weights, bias, mean)
    errors = (layer.float_weights - weights) / layer.scales[:, None]
    assert np.abs(errors).max() < 0.7 and np.abs(errors.sum(axis=1)).max() < 0.51
    np.testing.assert_allclose(layer(mean[None])[0], weights @ mean + bias, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda mlp: {"layers": mlp.layers[::-1]}, "input_count is 5, expected an integer from 3 to 3"),
        (lambda mlp: {"activations": ("relu",)}, "number of activations is 1"),
        (lambda mlp: {"activations": ("relu", "tanh")}, "activation is 'tanh', expected one of 'identity'"),
    ],
)
def test_an_error_names_the_parameter_the_value_and_what_was_expected(change, message):
    mlp = create_mlp(0, [5, 4, 3])
    with pytest.raises(ModelError, match=message):
        replace(mlp, **change(mlp))


def test_float_weights_cannot_read_features():
    with pytest.raises(ModelError, match="float32, expected an array of int8"):
        DenseLayer.from_floats([[1, 2]], [0])(np.zeros((1, 2), np.uint8))
