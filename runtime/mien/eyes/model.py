"""The eye model: closure, look direction and visibility of each eye, and the gaze."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mien._kernels import ffi, lib
from mien.checks import expect, expect_int, expect_tuple, expect_within
from mien.component import ModelComponent
from mien.image import Image
from mien.layers import DenseLayer, Mlp

EYE_ACTION_NAMES = tuple(
    f"eye{stem}{side}"
    for stem in ("Blink", "LookOut", "LookIn", "LookUp", "LookDown")
    for side in ("Left", "Right")
)
# Indices into an estimator's outputs, which start with the actions of EYE_ACTION_NAMES.
LEFT_CLOSURE, RIGHT_CLOSURE = lib.MIEN_EYE_CLOSURE, lib.MIEN_EYE_CLOSURE + 1
LEFT_VISIBILITY, RIGHT_VISIBILITY = lib.MIEN_EYE_VISIBILITY, lib.MIEN_EYE_VISIBILITY + 1
GAZE_YAW, GAZE_PITCH, EYE_OUTPUT_COUNT = lib.MIEN_GAZE_YAW, lib.MIEN_GAZE_PITCH, lib.MIEN_EYE_OUTPUT_COUNT
# A tracked eye keeps its outputs while its patch differs by less than a tenth of its standard deviation.
MAX_CACHED_PATCH_RMS, CACHE_TTL_S = 4.0, 0.25
MAX_SUM = 2**15 - 1


class ConvolutionShape(NamedTuple):
    """A square kernel with stride 2 and no padding. Its inputs are integers from `min_input` to `max_input`."""

    kernel_side: int
    input_channels: int
    output_channels: int
    min_input: int
    max_input: int
    max_output: int

    @property
    def input_count(self) -> int:
        return self.kernel_side**2 * self.input_channels

    def compute_max_sums(self, weights: np.ndarray) -> np.ndarray:
        """Return, for each row of `weights`, the largest magnitude that its sum of products can have."""
        extremes = weights[..., None] * np.array((self.min_input, self.max_input), float)
        return np.maximum(extremes.max(axis=2).sum(axis=1), -extremes.min(axis=2).sum(axis=1))


_MAX_ACTIVATION = lib.MIEN_EYE_MAX_ACTIVATION
CONVOLUTION_SHAPES = (
    ConvolutionShape(4, 1, 16, -127, 127, _MAX_ACTIVATION),
    ConvolutionShape(3, 16, 32, 0, _MAX_ACTIVATION, _MAX_ACTIVATION),
    ConvolutionShape(3, 32, 32, 0, _MAX_ACTIVATION, 255),
)
FEATURE_COUNT = 2 * 3 * 32 + 2  # the last convolution's outputs, then the head's outward yaw and its pitch
NETWORK_OUTPUT_COUNT = 6


def create_eye_caches() -> Any:
    """Return the empty caches of one tracked face."""
    return ffi.new("mien_eye_cache[2]", [(-math.inf,)] * 2)


@dataclass(frozen=True, eq=False)
class EyeModel(ModelComponent):
    """One network for both eyes, the right one mirrored, so that neither eye can influence the other's result.

    `convolutions` have the CONVOLUTION_SHAPES, with inputs ordered by row, column and channel. `output_network`
    gives the logits of closure and visibility, then the look (relative to the head) and the gaze (relative to the
    camera), each outward and up in units of 40 degrees.
    """

    convolutions: tuple[DenseLayer, ...]
    output_network: Mlp

    def __post_init__(self) -> None:
        expect_tuple("convolutions", self.convolutions, DenseLayer)
        layer_count = len(CONVOLUTION_SHAPES)
        expect_int("the number of convolutions", len(self.convolutions), layer_count, layer_count)
        for index, (layer, shape) in enumerate(zip(self.convolutions, CONVOLUTION_SHAPES, strict=True)):
            layer.expect_integer_inputs(f"convolutions[{index}]", shape.input_count, shape.output_channels)
            max_sum = shape.compute_max_sums(layer.weights).max()
            expect(
                max_sum <= MAX_SUM,
                f"convolutions[{index}] has sums up to {max_sum:.0f}, expected at most {MAX_SUM}",
            )
            for name, values in ("scales", layer.scales), ("bias", layer.bias):  # so that outputs fit int32
                expect_within(f"convolutions[{index}].{name}", values, -MAX_SUM, MAX_SUM)
        self.output_network.expect_feature_inputs("output_network", FEATURE_COUNT, NETWORK_OUTPUT_COUNT)

    def create_estimator(self) -> Callable[..., list[float]]:
        """Return a function for one thread, which gives EYE_OUTPUT_COUNT outputs.

        It takes an image, a C array of 68 landmarks, head yaw and pitch and, for a tracked face, its eye caches
        and the time.
        """
        struct, outputs = self._c, ffi.new("float[]", EYE_OUTPUT_COUNT)

        def estimate_eyes(
            image: Image,
            landmarks: Any,
            yaw_deg: float,
            pitch_deg: float,
            caches: Any = ffi.NULL,
            time_s: float = 0.0,
            _owner: EyeModel = self,  # keeps the weights alive
        ) -> list[float]:
            lib.mien_estimate_eyes(struct, image.c, landmarks, yaw_deg, pitch_deg, caches, time_s, outputs)
            return ffi.unpack(outputs, EYE_OUTPUT_COUNT)

        return estimate_eyes

    @cached_property
    def _c(self) -> Any:
        convolutions = [layer.c_transposed for layer in self.convolutions]
        return ffi.new(
            "mien_eye_model *",
            (convolutions, self.output_network.c_for_features, MAX_CACHED_PATCH_RMS, CACHE_TTL_S),
        )
