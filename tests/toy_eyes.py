"""Eye and gesture models with random weights."""

import numpy as np

from mien.eyes import EyeModel
from mien.eyes.model import CONVOLUTION_SHAPES, FEATURE_COUNT, MAX_SUM, NETWORK_OUTPUT_COUNT
from mien.gesture_model import FILTERED_SIGNAL_COUNT, MOTION_FEATURE_COUNT, MOUTH_DISTANCE_COUNT, GestureModel
from mien.layers import DenseLayer, Mlp


def create_eye_model(seed: int = 0) -> EyeModel:
    rng, convolutions = np.random.default_rng(seed), []
    for shape in CONVOLUTION_SHAPES:
        weights = rng.normal(size=(shape.output_channels, shape.input_count))
        weights = (weights * MAX_SUM / shape.compute_max_sums(weights)[:, None]).astype(np.int8)
        scales = np.full(len(weights), shape.max_output / 5000, np.float32)
        convolutions.append(DenseLayer(weights, scales, rng.uniform(0, 15, len(weights)).astype(np.float32)))
    hidden = DenseLayer.quantize(rng.normal(0, 0.001, (16, FEATURE_COUNT)), np.zeros(16))
    output = DenseLayer.from_floats(
        rng.normal(0, 0.2, (NETWORK_OUTPUT_COUNT, 16)), np.zeros(NETWORK_OUTPUT_COUNT)
    )
    return EyeModel(tuple(convolutions), Mlp((hidden, output), ("relu", "identity")))


def create_gesture_model(action_names: tuple[str, ...], seed: int = 0) -> GestureModel:
    rng = np.random.default_rng(seed)
    smile_network, speech_network = (
        Mlp((DenseLayer.from_floats(rng.normal(0, 0.3, (1, input_count)), [-2]),), ("sigmoid",))
        for input_count in (
            FILTERED_SIGNAL_COUNT + MOUTH_DISTANCE_COUNT + len(action_names),
            MOTION_FEATURE_COUNT,
        )
    )
    return GestureModel(action_names, smile_network, speech_network)
