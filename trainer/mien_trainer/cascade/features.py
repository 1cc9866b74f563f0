"""The two types of binary test in weak learners. Each matches the runtime's kernel exactly.

A test is a row of integers and a threshold. `planes` holds the values that tests read, one window per column.
"""

from abc import ABC, abstractmethod
from functools import reduce

import numpy as np

from mien.detection.cascade import CHANNELS, THRESHOLD_LEVELS, count_blocks
from mien_trainer._kernels import ffi, lib
from mien_trainer.cascade.window import ScanWindow


class FeatureType(ABC):
    name: str
    depth: int  # tests in a learner
    sample_size: int  # windows on which candidates are compared

    def __init__(self, window: ScanWindow) -> None:
        self.window = window

    @abstractmethod
    def prepare_windows(self, windows: np.ndarray) -> np.ndarray:
        """Return the values that tests read, one window per row."""

    @abstractmethod
    def sample_tests(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` random tests."""

    @abstractmethod
    def perturb_tests(self, tests: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a random neighbour of each of `tests`."""

    @abstractmethod
    def sample_thresholds(self, planes: np.ndarray, tests: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return each test's value on the window at `columns`, so that thresholds follow the data's distribution."""

    @abstractmethod
    def evaluate_test(self, planes: np.ndarray, test: np.ndarray, threshold: np.float32) -> np.ndarray:
        """Return the result of `test` on every window."""

    @abstractmethod
    def evaluate_tests_packed(
        self, planes: np.ndarray, tests: np.ndarray, thresholds: np.ndarray
    ) -> np.ndarray:
        """Return the result of every test on every window, packed as `kernels/split_tests.h` specifies."""

    @abstractmethod
    def encode_tests(self, tests: np.ndarray) -> np.ndarray:
        """Return `tests` in the layout of `Cascade.tests`."""


class ChannelPairs(FeatureType):
    """Ferns of four differences between two blocks. A test is `(x, y, channel)` twice, and its threshold an index."""

    name, depth, sample_size = "channel", 4, 16384

    def __init__(self, window: ScanWindow) -> None:
        super().__init__(window)
        self._blocks = np.array(count_blocks(window.width, window.height))

    def prepare_windows(self, windows: np.ndarray) -> np.ndarray:
        """Return the zero-centred channels, then the window's contrast-scaled threshold at each index."""
        return np.concatenate(
            [self._prepare_chunk(chunk) for chunk in np.array_split(windows, 1 + len(windows) // 2048)]
        )

    def _prepare_chunk(self, windows: np.ndarray) -> np.ndarray:
        grey, (column_count, row_count) = (
            np.ascontiguousarray(windows.transpose(1, 2, 0), np.int16),
            self._blocks,
        )

        def get_taps(values: np.ndarray, rows: range, columns: range) -> list[np.ndarray]:
            return [
                values[y : y + 2 * row_count : 2, x : x + 2 * column_count : 2] for y in rows for x in columns
            ]

        channels = np.minimum(255, [
            sum(get_taps(grey, range(1, 3), range(1, 3))) >> 2,
            reduce(np.minimum, get_taps(grey, range(4), range(4))),
            sum(get_taps(abs(np.diff(grey, axis=1)), range(4), range(3))) >> 2,
            sum(get_taps(abs(np.diff(grey, axis=0)), range(3), range(4))) >> 2,
        ])  # fmt: skip
        left, top = self.window.width // 12, self.window.height // 12
        contrast = (channels[2] + channels[3])[top : row_count - top, left : column_count - left]
        for _ in range(2):
            contrast = contrast.sum(axis=0) * (65535 // len(contrast)) >> 16
        levels = np.arange(THRESHOLD_LEVELS)[:, None]
        thresholds = np.minimum((contrast + 1) * levels * (levels + 3) >> 6, 126)
        planes = (channels - 128).reshape(CHANNELS * row_count * column_count, -1), thresholds
        return np.concatenate(planes, dtype=np.int8, casting="unsafe").T.copy()

    def sample_tests(self, count: int, rng: np.random.Generator) -> np.ndarray:
        first = rng.integers((*self._blocks, CHANNELS), size=(count, 3))
        # Near pairs are robust to uneven light, and far pairs capture layout.
        # Grey is compared with grey, and edge with edge.
        offset_std = self._blocks * rng.choice((0.08, 0.15, 0.3), (count, 1))
        position, channel = (
            first[:, :2] + np.rint(rng.normal(0, offset_std)),
            first[:, 2] ^ (rng.random(count) < 0.4),
        )
        return self._clip_to_window(np.column_stack((first, position, channel)))

    def perturb_tests(self, tests: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._clip_to_window(tests + np.rint(rng.normal(0, (0.6, 0.6, 0) * 2, tests.shape)))

    def sample_thresholds(self, planes: np.ndarray, tests: np.ndarray, columns: np.ndarray) -> np.ndarray:
        first, second = self._compute_tap_indices(tests).T
        distance = abs(planes[first, columns].astype(np.int16) - planes[second, columns])
        return (planes[1 - THRESHOLD_LEVELS :, columns] < distance).sum(axis=0, dtype=np.float32)

    def evaluate_test(self, planes: np.ndarray, test: np.ndarray, threshold: np.float32) -> np.ndarray:
        first, second = self._compute_tap_indices(test)
        return planes[first].astype(np.int16) - planes[second] > planes[int(threshold) - THRESHOLD_LEVELS]

    def evaluate_tests_packed(
        self, planes: np.ndarray, tests: np.ndarray, thresholds: np.ndarray
    ) -> np.ndarray:
        bits = np.empty((len(tests), planes.shape[1] // 8), np.uint8)
        taps = np.column_stack(
            (self._compute_tap_indices(tests), len(planes) - THRESHOLD_LEVELS + thresholds)
        ).astype(np.int32)
        lib.mien_evaluate_pixel_tests(
            get_buffer("int8_t", planes),
            planes.shape[1],
            get_buffer("int32_t", taps),
            len(tests),
            get_buffer("uint8_t", bits),
        )
        return bits

    def encode_tests(self, tests: np.ndarray) -> np.ndarray:
        return tests.reshape(-1, self.depth, 2, 3).astype(np.int8)

    def _clip_to_window(self, tests: np.ndarray) -> np.ndarray:
        return tests.clip(0, (*self._blocks - 1, CHANNELS - 1) * 2).astype(np.int32)

    def _compute_tap_indices(self, tests: np.ndarray) -> np.ndarray:
        return (tests[..., 2::3] * self._blocks[1] + tests[..., 1::3]) * self._blocks[0] + tests[..., 0::3]


class HaarStumps(FeatureType):
    """Viola and Jones's stumps on Haar features. A test is `(pattern, x, y, cell width, cell height)`."""

    name, depth, sample_size = "haar", 1, 4096

    # Rectangles `(x, y, w, h, weight)` in cells, the whole one first: edges, lines, a chequer and a spot.
    PATTERNS = np.array(
        [
            [(0, 0, 2, 1, -1), (1, 0, 1, 1, 2), (0, 0, 0, 0, 0)],
            [(0, 0, 1, 2, -1), (0, 1, 1, 1, 2), (0, 0, 0, 0, 0)],
            [(0, 0, 3, 1, -1), (1, 0, 1, 1, 3), (0, 0, 0, 0, 0)],
            [(0, 0, 1, 3, -1), (0, 1, 1, 1, 3), (0, 0, 0, 0, 0)],
            [(0, 0, 2, 2, -1), (0, 0, 1, 1, 2), (1, 1, 1, 1, 2)],
            [(0, 0, 3, 3, -1), (1, 1, 1, 1, 9), (0, 0, 0, 0, 0)],
        ],
        np.int32,
    )

    def prepare_windows(self, windows: np.ndarray) -> np.ndarray:
        """Return the integral image, and then the contrast."""
        count, height, width = windows.shape
        integrals = np.zeros((count, height + 1, width + 1), np.float32)
        integrals[:, 1:, 1:] = windows.cumsum(axis=1, dtype=np.float32).cumsum(axis=2)
        inner = windows[:, 1:-1, 1:-1].astype(np.int32)
        total, squares = (values.sum(axis=(1, 2)).astype(np.float32) for values in (inner, inner * inner))
        contrast = np.sqrt((squares * np.float32((height - 2) * (width - 2)) - total * total).clip(0))
        return np.column_stack((integrals.reshape(count, (height + 1) * (width + 1)), contrast))

    def sample_tests(self, count: int, rng: np.random.Generator) -> np.ndarray:
        pattern = rng.integers(len(self.PATTERNS), size=count)
        cells, size = self.PATTERNS[pattern, 0, 2:4], np.array((self.window.width, self.window.height))
        cell = 1 + (rng.random((count, 2)) ** 2 * (size // cells)).astype(int)
        return np.column_stack((pattern, rng.integers(size - cell * cells + 1), cell)).astype(np.int32)

    def perturb_tests(self, tests: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cells, size = self.PATTERNS[tests[:, 0], 0, 2:4], np.array((self.window.width, self.window.height))
        moved = tests[:, 1:] + np.rint(rng.normal(0, 0.6, (len(tests), 4)))
        cell = moved[:, 2:].clip(1, size // cells)
        return np.column_stack((tests[:, 0], moved[:, :2].clip(0, size - cell * cells), cell)).astype(
            np.int32
        )

    def sample_thresholds(self, planes: np.ndarray, tests: np.ndarray, columns: np.ndarray) -> np.ndarray:
        taps, weights = self._compute_tap_indices(tests)
        return (planes[taps, columns[:, None]] * weights).sum(axis=1) / planes[-1, columns].clip(1)

    def evaluate_test(self, planes: np.ndarray, test: np.ndarray, threshold: np.float32) -> np.ndarray:
        (taps,), (weights,) = self._compute_tap_indices(test[None])
        return weights @ planes[taps] >= threshold * planes[-1]

    def evaluate_tests_packed(
        self, planes: np.ndarray, tests: np.ndarray, thresholds: np.ndarray
    ) -> np.ndarray:
        bits = np.empty((len(tests), planes.shape[1] // 8), np.uint8)
        taps, weights = self._compute_tap_indices(tests)
        lib.mien_evaluate_haar_tests(
            *(get_buffer("float", planes), get_buffer("float", planes[-1]), planes.shape[1]),
            *(
                get_buffer("int32_t", taps),
                get_buffer("float", weights),
                get_buffer("float", thresholds),
                len(tests),
            ),
            get_buffer("uint8_t", bits),
        )
        return bits

    def encode_tests(self, tests: np.ndarray) -> np.ndarray:
        tests = tests.reshape(-1, 5).astype(int)
        rectangles = self.PATTERNS[tests[:, 0]]
        rectangles[..., :4] *= tests[:, None, (3, 4, 3, 4)]
        rectangles[..., :2] += tests[:, None, 1:3]
        return np.ascontiguousarray(rectangles[:, None], np.int8)

    def _compute_tap_indices(self, tests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the plane indices of each test's twelve corners, and their weights."""
        x, y, w, h, weight = np.moveaxis(self.encode_tests(tests)[:, 0].astype(np.int32), -1, 0)
        top, bottom = y * (self.window.width + 1) + x, (y + h) * (self.window.width + 1) + x
        taps = np.concatenate((top, top + w, bottom, bottom + w), axis=1)
        weights = np.concatenate((weight, -weight, -weight, weight), axis=1)
        return np.ascontiguousarray(taps), np.ascontiguousarray(weights, np.float32)


FEATURES: dict[str, type[FeatureType]] = {
    "pixel": ChannelPairs,
    "haar": HaarStumps,
}  # as `--feature` names them


def get_buffer(element: str, array: np.ndarray) -> object:
    """Return a C view of `array`, which keeps it alive."""
    return ffi.from_buffer(f"{element}[]", array)
