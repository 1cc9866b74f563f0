"""The three kinds of cascade test, following `kernels/cascade.c`.

A pyramid level is divided into cells of 2 × 2 pixels, and a window starts at each cell. Every kind of test reads
four planes, with one value for each cell.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from mien.detection import Cascade
from mien.detection.cascade import count_blocks
from mien_export.onnx.graph import Tensor, concatenate

MAX_CHANNEL_THRESHOLD = 126
END = np.iinfo(np.int32).max  # of a slice

Sampler = Callable[[int], Tensor]  # from a tap's index to its values: depth × learners × windows
Selector = Callable[[np.ndarray], Tensor]  # from learners × depth to the stage's depth × learners × 1


class CascadeFeature(ABC):
    """`taps` is learners × depth × taps × (x, y, plane): the cells of a window that each test reads."""

    dtype: type = np.float32  # of samples and votes
    plane_dtype: type = np.uint8
    min_contrast: float | None = None  # a window's contrast must exceed this
    taps: np.ndarray

    def __init__(self, cascade: Cascade) -> None:
        self.cascade = cascade

    @abstractmethod
    def compute_planes(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """From 1 × 1 × H × W pixels, return 1 × 4 planes, and 1 × 1 plane of the windows' float32 contrasts."""

    @abstractmethod
    def evaluate_tests(self, sample: Sampler, select: Selector, contrasts: Tensor) -> Tensor:
        """Return depth × learners × windows: the results of one stage's tests."""


class ChannelFeature(CascadeFeature):
    def __init__(self, cascade: Cascade) -> None:
        super().__init__(cascade)
        self.taps = cascade.tests

    def compute_planes(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        mean = _sum_blocks(pixels.slice([1, 1], [-1, -1], [2, 3]), (2, 2), 2, weight=1 / 4)
        darkest = -(-pixels).apply("MaxPool", kernel_shape=(4, 4), strides=(2, 2))
        horizontal, vertical = (
            _sum_blocks(abs(pixels.slice(1, END, axis) - pixels.slice(0, -1, axis)), shape, 2, weight=1 / 4)
            for axis, shape in ((3, (4, 3)), (2, (3, 4)))
        )
        planes = concatenate([mean, darkest, horizontal, vertical], 1).apply("Clip", 0, 255).astype(np.uint8)
        edges = planes.slice(2, 3, axis=1).astype(np.float32) + planes.slice(3, 4, axis=1).astype(np.float32)
        return planes, self._compute_contrasts(edges)

    def evaluate_tests(self, sample: Sampler, select: Selector, contrasts: Tensor) -> Tensor:
        levels = self.cascade.thresholds.astype(int)
        thresholds = select(levels * (levels + 3)) @ (contrasts / 64).unsqueeze(0)
        return sample(0) - sample(1) > thresholds.apply("Clip", -np.inf, MAX_CHANNEL_THRESHOLD)

    def _compute_contrasts(self, edges: Tensor) -> Tensor:
        """Average over each window without its border, with the kernel's fixed-point reciprocals."""
        left, top = self.cascade.width // 12, self.cascade.height // 12
        column_count, row_count = np.subtract(
            count_blocks(self.cascade.width, self.cascade.height), (2 * left, 2 * top)
        )
        means = edges.slice([top, left], [END, END], [2, 3])
        for shape in ((int(row_count), 1), (1, int(column_count))):
            sums = _sum_blocks(means, shape, 1).astype(np.float64)
            means = (sums * (65535 // max(shape) / 65536)).astype(np.int32).astype(np.float32)
        return means + 1


class PixelFeature(CascadeFeature):
    def __init__(self, cascade: Cascade) -> None:
        super().__init__(cascade)
        self.taps = _locate_pixels(cascade.tests[..., 0::2], cascade.tests[..., 1::2])

    def compute_planes(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        planes = pixels.minimum((pixels * (3 / 8)).floor() + 32).apply("SpaceToDepth", blocksize=2)
        return planes.astype(np.uint8), planes.slice(
            0, 1, axis=1
        )  # the tests ignore contrast, so any plane serves

    def evaluate_tests(self, sample: Sampler, select: Selector, contrasts: Tensor) -> Tensor:
        return sample(0) - sample(1) > select(np.floor(self.cascade.thresholds))


class HaarFeature(CascadeFeature):
    dtype = plane_dtype = np.float64  # integral images exceed float32's exact range

    def __init__(self, cascade: Cascade) -> None:
        super().__init__(cascade)
        x, y, w, h, weights = np.moveaxis(cascade.tests.astype(int), -1, 0)
        self.taps = _locate_pixels(np.dstack([x, x + w, x, x + w]), np.dstack([y, y, y + h, y + h]))
        self._tap_weights = np.dstack([weights, -weights, -weights, weights])
        self._inner_area = (cascade.width - 2) * (cascade.height - 2)
        self.min_contrast = cascade.min_deviation * self._inner_area

    def compute_planes(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        integrals, square_integrals = (
            values.astype(np.float64).cumsum(2, exclusive=True).cumsum(3, exclusive=True)
            for values in (pixels, pixels * pixels)
        )
        sums, square_sums = self._sum_windows(integrals), self._sum_windows(square_integrals)
        contrasts = (square_sums * self._inner_area - sums * sums).maximum(0).sqrt()
        return integrals.apply("SpaceToDepth", blocksize=2), contrasts

    def evaluate_tests(self, sample: Sampler, select: Selector, contrasts: Tensor) -> Tensor:
        first, *others = (
            sample(tap) * select(self._tap_weights[..., tap]) for tap in range(self.taps.shape[2])
        )
        thresholds = select(self.cascade.thresholds).astype(np.float32) * contrasts
        return sum(others, first).astype(np.float32) >= thresholds

    def _sum_windows(self, integrals: Tensor) -> Tensor:
        """Return the sum over each window without its outermost pixels."""
        sums = integrals
        for axis, side in ((2, self.cascade.height), (3, self.cascade.width)):
            ends, starts = sums.slice(side - 1, END, axis, step=2), sums.slice(1, 2 - side, axis, step=2)
            sums = ends - starts
        return sums.astype(np.float32)


CASCADE_FEATURES: dict[str, Callable[[Cascade], CascadeFeature]] = {
    "channel": ChannelFeature,
    "pixel": PixelFeature,
    "haar": HaarFeature,
}


def _sum_blocks(values: Tensor, shape: tuple[int, int], stride: int, weight: float = 1) -> Tensor:
    """Return `weight` times the sum of each block. onnxruntime's AveragePool takes four times as long as this."""
    return values.apply("Conv", np.full((1, 1, *shape), weight), strides=(stride, stride))


def _locate_pixels(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the (x, y, plane) of each pixel in the output of SpaceToDepth."""
    return np.stack([x // 2, y // 2, 2 * (y % 2) + x % 2], axis=-1)
