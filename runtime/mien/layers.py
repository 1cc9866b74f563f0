"""The dense layer, its quantiser and the multilayer perceptron that every small network of a model is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mien._kernels import ffi, lib
from mien.checks import expect, expect_array, expect_choice, expect_int, expect_tuple, expect_within
from mien.component import ModelComponent, get_pointer

FEATURE_CENTRE: int = lib.MIEN_FEATURE_CENTRE
MAX_LAYERS = 8
ACTIVATIONS = {"identity": lib.MIEN_IDENTITY, "relu": lib.MIEN_RELU, "sigmoid": lib.MIEN_SIGMOID}

allocate_uninitialized = ffi.new_allocator(should_clear_after_alloc=False)


@dataclass(frozen=True, eq=False)
class DenseLayer(ModelComponent):
    """Output k is `bias[k] + scales[k] * (weights[k] @ inputs)`, with int8 or float32 weights.

    A uint8 input is a feature vector: the layer reads `features - FEATURE_CENTRE`, and needs int8 weights.
    """

    weights: np.ndarray
    scales: np.ndarray
    bias: np.ndarray

    def __post_init__(self) -> None:
        is_float = isinstance(self.weights, np.ndarray) and self.weights.dtype == np.float32
        expect_array("weights", self.weights, np.float32 if is_float else np.int8, None, None)
        expect_int("input_count", self.input_count, 1, lib.MIEN_MAX_FEATURES)
        expect_int("output_count", self.output_count, 1, lib.MIEN_MAX_FEATURES)
        for name, values in (("scales", self.scales), ("bias", self.bias)):
            expect_array(name, values, np.float32, self.output_count)
            expect_within(name, values, -1e9, 1e9)

    @classmethod
    def from_floats(cls, weights: ArrayLike, bias: ArrayLike) -> "DenseLayer":
        """Return the unquantised layer `weights @ inputs + bias`."""
        weights, bias = np.array(weights, np.float32, order="C"), np.array(bias, np.float32)
        return cls(weights, np.ones_like(bias), bias)

    @classmethod
    def quantize(
        cls,
        weights: np.ndarray,
        bias: np.ndarray,
        mean_input: np.ndarray | None = None,
        min_scales: np.ndarray | float = 1e-14,
    ) -> "DenseLayer":
        """Return `weights @ inputs + bias` with int8 weights. The bias cancels the rounding error at `mean_input`.

        Each row is rounded so as to preserve its sum: the errors then cancel on what the inputs have in common.
        """
        weights = np.asarray(weights, np.float64)
        scales = np.maximum(np.abs(weights).max(axis=1) / 127, min_scales).astype(np.float32)
        exact = (weights / scales[:, None]).clip(-127, 127)
        floors = np.floor(exact)
        ranks = (floors - exact).argsort(axis=1, kind="stable").argsort(axis=1)
        quantized = floors + (ranks < np.rint((exact - floors).sum(axis=1, keepdims=True)))
        if mean_input is not None:
            bias = bias + (weights - quantized * scales[:, None]) @ mean_input
        return cls(quantized.astype(np.int8, order="C"), scales, np.array(bias, np.float32))

    @classmethod
    def quantize_for_features(
        cls, weights: np.ndarray, bias: np.ndarray, mean_features: np.ndarray
    ) -> "DenseLayer":
        """Return the int8 layer that computes `weights @ features + bias` from uncentred uint8 features."""
        centred_bias = bias + FEATURE_CENTRE * np.sum(weights, axis=1, dtype=np.float64)
        return cls.quantize(weights, centred_bias, mean_features - float(FEATURE_CENTRE))

    @property
    def input_count(self) -> int:
        return self.weights.shape[1]

    @property
    def output_count(self) -> int:
        return self.weights.shape[0]

    @property
    def float_weights(self) -> np.ndarray:
        return self.weights * self.scales[:, None]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return rows × outputs, from rows × inputs."""
        return Mlp((self,), ("identity",))(inputs)

    def expect_integer_inputs(self, name: str, input_count: int, output_count: int | None = None) -> None:
        """Require that the layer can be applied to `input_count` integers, such as the features of a pool."""
        expect_array(f"{name}.weights", self.weights, np.int8, output_count, input_count)

    @cached_property
    def c(self) -> Any:
        """A `mien_dense *` for integer inputs."""
        return self._create_struct(self.weights)

    @cached_property
    def c_transposed(self) -> Any:
        """A `mien_dense *` for float inputs."""
        return self._create_struct(self._transposed_weights)

    @cached_property
    def _transposed_weights(self) -> np.ndarray:
        return np.ascontiguousarray(self.weights.T)

    def _create_struct(self, weights: np.ndarray) -> Any:
        pointers = map(get_pointer, (weights, self.scales, self.bias))
        has_float_weights = weights.dtype == np.float32
        return ffi.new("mien_dense *", (self.input_count, self.output_count, *pointers, has_float_weights))


@dataclass(frozen=True, eq=False)
class Mlp(ModelComponent):
    """Dense layers in sequence, each followed by its activation: "identity", "relu" or "sigmoid"."""

    layers: tuple[DenseLayer, ...]
    activations: tuple[str, ...]

    def __post_init__(self) -> None:
        expect_tuple("layers", self.layers, DenseLayer)
        expect_int("the number of layers", len(self.layers), 1, MAX_LAYERS)
        expect_tuple("activations", self.activations, str)
        expect_int("the number of activations", len(self.activations), len(self.layers), len(self.layers))
        for layer, activation in zip(self.layers, self.activations, strict=True):
            expect_choice("activation", activation, ACTIVATIONS)
            expect_int("a layer's output_count", layer.output_count, 1, lib.MIEN_MAX_UNITS)
        for source, layer in pairwise(self.layers):
            expect_int("a layer's input_count", layer.input_count, source.output_count, source.output_count)

    @property
    def input_count(self) -> int:
        return self.layers[0].input_count

    @property
    def output_count(self) -> int:
        return self.layers[-1].output_count

    @property
    def value_count(self) -> int:
        """The outputs of all layers together."""
        return sum(layer.output_count for layer in self.layers)

    def truncate(self, layer_count: int) -> "Mlp":
        return Mlp(self.layers[:layer_count], self.activations[:layer_count])

    def expect_feature_inputs(self, name: str, feature_count: int, output_count: int) -> None:
        self.layers[0].expect_integer_inputs(f"{name}.layers[0]", feature_count)
        expect_int(f"{name}.output_count", self.output_count, output_count, output_count)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return rows × outputs, from rows × inputs, which are uint8 features or floats."""
        reads_features = inputs.dtype == np.uint8
        rows = np.ascontiguousarray(inputs, np.uint8 if reads_features else np.float32)
        expect(
            rows.ndim == 2 and rows.shape[1] == self.input_count,
            f"inputs has shape {rows.shape}, expected (any, {self.input_count})",
        )
        values = np.empty((len(rows), self.value_count), np.float32)
        struct = self.c_for_features if reads_features else self.c_for_floats
        lib.mien_apply_mlp_to_rows(struct, get_pointer(rows), len(rows), get_pointer(values))
        return np.ascontiguousarray(values[:, : self.output_count])

    def create_evaluator(self, *, reads_features: bool = True) -> Callable[[Any], Any]:
        """Return a function for one input at a time, from a C pointer to a new `float[value_count]`.

        The array holds the outputs and then the hidden layers' values, the last layer's first.
        """
        allocate = partial(allocate_uninitialized, ffi.typeof(f"float[{self.value_count}]"))
        struct, apply_mlp = self.c_for_features if reads_features else self.c_for_floats, lib.mien_apply_mlp

        def evaluate(inputs: Any, _owner: Mlp = self) -> Any:  # `_owner` keeps the weights alive
            values = allocate()
            apply_mlp(struct, inputs, values)
            return values

        return evaluate

    @cached_property
    def c_for_features(self) -> Any:
        self.layers[0].expect_integer_inputs("layers[0]", self.input_count)
        return self._create_struct(self.layers[0].c, reads_features=True)

    @cached_property
    def c_for_floats(self) -> Any:
        return self._create_struct(self.layers[0].c_transposed, reads_features=False)

    def _create_struct(self, first_layer: Any, reads_features: bool) -> Any:
        layers = ffi.new(
            "mien_dense[]", [first_layer[0], *(layer.c_transposed[0] for layer in self.layers[1:])]
        )
        activations = ffi.new("mien_activation[]", [ACTIVATIONS[name] for name in self.activations])
        struct = ffi.new("mien_mlp *", (len(layers), layers, activations, self.value_count, reads_features))
        return ffi.gc(
            struct, lambda _, _arrays=(layers, activations): None
        )  # the struct keeps its arrays alive
