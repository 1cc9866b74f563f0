"""Dense layers and networks, following `kernels/dense.c`."""

import numpy as np

from mien.layers import FEATURE_CENTRE, DenseLayer, Mlp
from mien_export.onnx.graph import Tensor, concatenate

ACTIVATION_OPERATORS = {"identity": "Identity", "relu": "Relu", "sigmoid": "Sigmoid"}


def apply_dense(layer: DenseLayer, inputs: Tensor) -> Tensor:
    """`inputs` are a vector or rows of uint8 features, or of integers held in floats."""
    if inputs.dtype == np.uint8:
        # The weights are made unsigned, since onnxruntime's uint8 × int8 product saturates on AVX2.
        operands = map(inputs.coerce, (layer.weights.T.astype(np.int16) + 128, FEATURE_CENTRE, 128))
        products = inputs.graph.add_node("MatMulInteger", np.int32, inputs, *operands).astype(np.float32)
    else:
        products = inputs @ layer.weights.T
    return products * layer.scales + layer.bias


def apply_mlp(network: Mlp, inputs: Tensor) -> Tensor:
    """`inputs` is one vector of uint8 features or floats."""
    for layer, activation in zip(network.layers, network.activations, strict=True):
        if inputs.dtype == np.uint8:
            outputs = apply_dense(layer, inputs)
        else:
            zeros = inputs.coerce(np.zeros(layer.output_count))
            outputs = add_product(zeros, inputs, layer.weights.T) * layer.scales + layer.bias
        inputs = outputs.apply(ACTIVATION_OPERATORS[activation])
    return inputs


def add_product(initial: Tensor, vector: Tensor, matrix: np.ndarray) -> Tensor:
    """Return `initial + vector @ matrix`, summed in the kernel's order so that it rounds in the same way."""
    return concatenate([initial.unsqueeze(0), vector.reshape(len(matrix), 1) * matrix]).sum_sequentially(0)


def requantize(values: Tensor, max_value: int) -> Tensor:
    """Round to integers from 0 to `max_value`, which remain floats."""
    return (values + 0.5).apply("Clip", 0, max_value).floor()
