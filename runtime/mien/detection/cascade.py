"""A boosted cascade: which windows of an image show the object."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mien._kernels import ffi, lib
from mien.checks import expect_array, expect_choice, expect_int, expect_number, expect_within
from mien.component import ModelComponent, get_pointer

MIN_WINDOW, MAX_WINDOW = 8, lib.MIEN_MAX_WINDOW
MAX_DEPTH, THRESHOLD_LEVELS, CHANNELS = lib.MIEN_MAX_DEPTH, lib.MIEN_THRESHOLD_LEVELS, 4
MAX_LEARNERS = 10_000
MAX_FERN_VOTE, MAX_FERN_SUM = 127, 32_767
MAX_HAAR_WEIGHT = 64
# Of the thresholds and of the votes, for each feature.
STORED_TYPES = {
    "channel": (np.int8, np.int8),
    "pixel": (np.float32, np.int16),
    "haar": (np.float32, np.int16),
}

_FERN = np.dtype([("first", "u2", 4), ("second", "u2", 4), ("thresholds", "i2", 4), ("votes", "i1", 16)])
_HAAR_TEST = np.dtype([("rectangles", "i4", (3, 4)), ("weights", "i4", 3), ("threshold", "f4")])


@dataclass(frozen=True, eq=False)
class Cascade(ModelComponent):
    """Stages of weak learners over a `width` by `height` window, whose border of `margin` is context.

    A learner runs a few binary tests, and their results, the first as the highest bit, choose one of its
    `votes`. The `feature` says what a test is:

    - "channel": four to a fern, each two blocks `(x, y, channel)` as `kernels/cascade.h` describes them. Does the
      first exceed the second by more than the fraction of the window's contrast that the threshold, a level, names?
    - "pixel": four to a fern, each `(x, y, x, y)`. Is the first pixel brighter than the second by over the threshold?
    - "haar": one to four, each three rectangles `(x, y, w, h, weight)`. Does their weighted sum reach the threshold
      times the window's contrast?

    A row of `stages` is `(shared, own, threshold)`. The stage takes the next `shared` learners into a sum
    that later stages inherit, adds `own` more for itself alone, and rejects a window whose total is under
    the threshold. Independent stages have only own learners; embedded ones have mostly shared ones.
    """

    width: int
    height: int
    margin: int
    feature: str
    tests: np.ndarray
    thresholds: np.ndarray
    votes: np.ndarray
    stages: np.ndarray
    vote_unit: float  # the score that one vote is worth
    scale_step: float  # the ratio of one scanned size to the next
    min_neighbours: int = 1  # a candidate needs this many overlapping windows
    min_deviation: float = 0.0  # Haar only: flatter windows, in grey levels, are rejected without a test
    # The score by which a window must pass every stage when a stream looks for a further face. Most of a scan's time
    # goes into windows that barely pass, while a face nearly always has one that passes clearly.
    tracking_margin: float = 0.0

    def __post_init__(self) -> None:
        expect_int("width", self.width, MIN_WINDOW, MAX_WINDOW)
        expect_int("height", self.height, MIN_WINDOW, MAX_WINDOW)
        expect_int("margin", self.margin, 0, min(self.width, self.height) // 4)
        expect_number("vote_unit", self.vote_unit, 1e-9, 1)
        expect_number("scale_step", self.scale_step, 1.05, 2)
        expect_int("min_neighbours", self.min_neighbours, 1, 100)
        expect_number("min_deviation", self.min_deviation, 0, 255)
        expect_number("tracking_margin", self.tracking_margin, 0, MAX_FERN_SUM * self.vote_unit)

        expect_choice("feature", self.feature, STORED_TYPES)
        threshold_type, vote_type = STORED_TYPES[self.feature]
        expect_array("thresholds", self.thresholds, threshold_type, None, None)
        learner_count, depth = self.thresholds.shape
        expect_int("the number of learners", learner_count, 0, MAX_LEARNERS)
        expect_int("the number of tests in a learner", depth, 1, MAX_DEPTH)
        expect_array("votes", self.votes, vote_type, learner_count, 2**depth)
        expect_array("stages", self.stages, np.int32, None, 3)
        expect_int("the number of stages", len(self.stages), 1, MAX_LEARNERS)
        expect_within("the stages' sizes", self.stages[:, :2], 0, learner_count)
        expect_int(
            "the sum of the stages' sizes", int(self.stages[:, :2].sum()), learner_count, learner_count
        )

        if self.feature == "haar":
            self._check_haar()
        else:
            self._check_ferns()

    def _check_ferns(self) -> None:
        expect_array("thresholds", self.thresholds, self.thresholds.dtype, None, MAX_DEPTH)
        if self.feature == "channel":
            expect_array("tests", self.tests, np.int8, *self.thresholds.shape, 2, 3)
            for axis, count in enumerate((*count_blocks(self.width, self.height), CHANNELS)):
                expect_within("the tests' blocks", self.tests[..., axis], 0, count - 1)
            expect_within("thresholds", self.thresholds, 0, THRESHOLD_LEVELS - 1)
        else:
            expect_array("tests", self.tests, np.int8, *self.thresholds.shape, 4)
            expect_within("the tests' columns", self.tests[..., 0::2], 0, self.width - 1)
            expect_within("the tests' rows", self.tests[..., 1::2], 0, self.height - 1)
            expect_within("thresholds", self.thresholds, -128, 127)
        expect_within("votes", self.votes, -MAX_FERN_VOTE, MAX_FERN_VOTE)
        expect_int("the highest sum of votes", int(np.abs(self.votes).max(axis=1).sum()), 0, MAX_FERN_SUM)
        expect_within("the stages' thresholds", self.stages[:, 2], -MAX_FERN_SUM, MAX_FERN_SUM)

    def _check_haar(self) -> None:
        expect_array("tests", self.tests, np.int8, *self.thresholds.shape, 3, 5)
        x, y, w, h, weight = np.moveaxis(self.tests.astype(int), -1, 0)
        expect_within("the rectangles", self.tests[..., :4], 0, MAX_WINDOW)
        expect_within("the rectangles' right edges", x + w, 0, self.width)
        expect_within("the rectangles' lower edges", y + h, 0, self.height)
        expect_within("the rectangles' weights", weight, -MAX_HAAR_WEIGHT, MAX_HAAR_WEIGHT)
        expect_within("thresholds", self.thresholds, -1e6, 1e6)
        expect_within("the stages' thresholds", self.stages[:, 2], -(2**30), 2**30)

    @property
    def box_size(self) -> tuple[int, int]:
        """The object's width and height inside the window."""
        return self.width - 2 * self.margin, self.height - 2 * self.margin

    @cached_property
    def _learners(self) -> np.ndarray:
        fields = np.moveaxis(self.tests.astype(np.int32), -1, 0)
        if self.feature == "channel":
            x, y, channel = fields
            first, second = np.moveaxis(
                _compute_plane_offset(2 * x + channel % 2, 2 * y + channel // 2), -1, 0
            )
            return self._pack_ferns(first, second, self.thresholds.astype(int) * lib.MIEN_TILE_COLUMNS)
        if self.feature == "pixel":
            return self._pack_ferns(
                _compute_plane_offset(*fields[:2]),
                _compute_plane_offset(*fields[2:]),
                np.floor(self.thresholds),
            )
        tests = np.empty(self.thresholds.shape, _HAAR_TEST)
        tests["rectangles"] = np.stack(_compute_corner_offsets(*fields[:4]), axis=-1)
        tests["weights"], tests["threshold"] = fields[4], self.thresholds
        return tests

    def _pack_ferns(self, first: np.ndarray, second: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        ferns = np.empty(len(thresholds), _FERN)
        ferns["first"], ferns["second"], ferns["thresholds"], ferns["votes"] = (
            first,
            second,
            thresholds,
            self.votes,
        )
        return ferns

    @cached_property
    def c(self) -> Any:
        c = ffi.new("mien_cascade *", (self.width, self.height, len(self.stages), get_pointer(self.stages)))
        if self.feature != "haar":
            c.ferns = get_pointer(self._learners)
            return c
        c.haar_tests, c.haar_votes, c.depth = (
            get_pointer(self._learners),
            get_pointer(self.votes),
            self.thresholds.shape[1],
        )
        # As in OpenCV, contrast is measured one pixel in from the window's edge.
        c.inner = _compute_corner_offsets(1, 1, self.width - 2, self.height - 2)
        c.inner_area = (self.width - 2) * (self.height - 2)
        c.min_contrast = self.min_deviation * c.inner_area
        return c


def count_blocks(width: int, height: int) -> tuple[int, int]:
    """Return how many channel blocks lie wholly in a window, horizontally and vertically."""
    return width // 2 - 1, height // 2 - 1


def _compute_plane_offset(x: Any, y: Any) -> Any:
    """Return the offset of a window's pixel in the planes of `kernels/cascade.h`."""
    return y * lib.MIEN_TILE_PITCH + x % 2 * (lib.MIEN_TILE_PITCH // 2) + x // 2


def _compute_corner_offsets(x: Any, y: Any, w: Any, h: Any) -> tuple[Any, ...]:
    return (
        _compute_plane_offset(x, y),
        _compute_plane_offset(x + w, y),
        _compute_plane_offset(x, y + h),
        _compute_plane_offset(x + w, y + h),
    )
