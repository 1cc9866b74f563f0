"""The landmark model of the supervised descent method (SDM)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mien._kernels import ffi, lib
from mien.checks import expect_array, expect_int, expect_number, expect_tuple, expect_within
from mien.component import ModelComponent, get_pointer
from mien.landmarks.crop import expect_crop
from mien.landmarks.pose import HeadModel
from mien.layers import DenseLayer


@dataclass(frozen=True, eq=False)
class AlignmentStep(ModelComponent):
    """A small network from descriptors and their anchors to mode weights and a logit; see `kernels/align.h`."""

    cell_size: int
    points: np.ndarray
    output: DenseLayer
    anchor_weights: np.ndarray
    filters: DenseLayer | None = None
    hidden: DenseLayer | None = None
    logit_decay: float = 0.0

    def __post_init__(self) -> None:
        expect_int("cell_size", self.cell_size, 1, 16)
        expect_array("points", self.points, np.uint8, None)
        point_count = len(self.points)
        expect_int("the number of points in a step", point_count, 1, lib.MIEN_MAX_POINTS)
        expect_number("logit_decay", self.logit_decay, 0, 1)
        input_count = point_count * lib.MIEN_DESCRIPTOR
        if self.filters:
            point_filters = self.filters.output_count // point_count
            expect_int("the number of filters for each point", point_filters, 1, lib.MIEN_DESCRIPTOR)
            input_count = point_count * point_filters
            self.filters.expect_integer_inputs("filters", lib.MIEN_DESCRIPTOR, input_count)
        if self.hidden:
            expect_int("hidden.output_count", self.hidden.output_count, 1, lib.MIEN_MAX_HIDDEN)
            self.hidden.expect_integer_inputs("hidden", input_count)
            input_count += self.hidden.output_count
        self.output.expect_integer_inputs("output", input_count)
        expect_array(
            "anchor_weights", self.anchor_weights, np.float32, 2 * point_count, self.output.output_count
        )

    @property
    def mode_count(self) -> int:
        return self.output.output_count - 1

    @property
    def c(self) -> tuple[Any, ...]:
        """The fields of a `mien_step`."""
        layers = (layer.c[0] if layer else () for layer in (self.filters, self.hidden, self.output))
        points, anchor_weights = get_pointer(self.points), get_pointer(self.anchor_weights)
        return self.cell_size, len(self.points), points, *layers, anchor_weights, self.logit_decay


@dataclass(frozen=True, eq=False)
class Aligner(ModelComponent):
    """Passes of steps, each on a new crop. The first starts from a box; the last also tracks a face."""

    crop_size: int
    mean_shape: np.ndarray
    modes: np.ndarray
    passes: tuple[tuple[AlignmentStep, ...], ...]
    head: HeadModel | None = None

    def __post_init__(self) -> None:
        expect_crop(self.crop_size, self.mean_shape)
        expect_array("modes", self.modes, np.float32, None, self.mean_shape.size)
        expect_int("the number of modes", len(self.modes), 1, lib.MIEN_MAX_MODES)
        expect_tuple("passes", self.passes, tuple)
        expect_int("the number of passes", len(self.passes), 1, 8)
        for steps in self.passes:
            expect_tuple("a pass", steps, AlignmentStep)
            expect_int("the number of steps in a pass", len(steps), 1, 16)
            for step in steps:
                expect_int("a step's mode_count", step.mode_count, 0, len(self.modes))
                expect_within("a step's points", step.points, 0, len(self.mean_shape) - 1)
                expect_int("a step's cell_size", step.cell_size, 1, self.crop_size // 2)
        if self.head:
            expect_within("head.indices", self.head.indices, 0, len(self.mean_shape) - 1)

    @cached_property
    def _c_steps(self) -> list[Any]:
        return [ffi.new("mien_step[]", [step.c for step in steps]) for steps in self.passes]

    @cached_property
    def c_passes(self) -> list[Any]:
        modes = get_pointer(self.modes)
        return [ffi.new("mien_pass *", (steps, len(steps), modes)) for steps in self._c_steps]
