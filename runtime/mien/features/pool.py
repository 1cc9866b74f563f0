"""The pool of features that a model's trees choose from, and their definitions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mien._kernels import ffi, lib
from mien.checks import expect_array, expect_int, expect_within
from mien.component import ModelComponent, get_pointer
from mien.landmarks import expect_crop

POINTS = 68
DIRECTIONS: int = lib.MIEN_DIRECTIONS
MAX_FEATURES: int = lib.MIEN_MAX_FEATURES


@dataclass(frozen=True, eq=False)
class FeaturePool(ModelComponent):
    """Instances of the three static templates; `kernels/pool.h` describes the arrays.

    The feature vector is the distances (Eq. 2), the angles (Eq. 3), eight gradient directions for each box,
    and a gradient magnitude for each box: one read of a box gives all nine of the paper's channels. With
    `square_roots` a box gives their square roots, which makes no difference to a tree and is much better for a
    dense layer.

    Pools are equal if they define the same features, and equal pools are stored and extracted once.
    """

    crop_size: int
    mean_shape: np.ndarray
    distances: np.ndarray
    angles: np.ndarray
    low: np.ndarray
    gain: np.ndarray
    triangles: np.ndarray
    barycentric: np.ndarray
    box_sizes: np.ndarray
    square_roots: bool = True

    def __post_init__(self) -> None:
        expect_crop(self.crop_size, self.mean_shape)
        expect_array("mean_shape", self.mean_shape, np.float32, POINTS, 2)
        for name, width in (("distances", 2), ("angles", 4), ("triangles", 3)):
            expect_array(name, getattr(self, name), np.uint8, None, width)
            expect_within(name, getattr(self, name), 0, POINTS - 1)
        expect_within("an angle's choice of cosine", self.angles[:, 3], 0, 1)
        expect_array("low", self.low, np.float32, self.geometric_count)
        expect_array("gain", self.gain, np.float32, self.geometric_count)
        expect_array("barycentric", self.barycentric, np.float32, len(self.triangles), 3)
        expect_array("box_sizes", self.box_sizes, np.uint8, len(self.triangles), 2)
        expect_within("box_sizes", self.box_sizes, 1, self.crop_size)
        expect_int("the number of features", len(self), 1, MAX_FEATURES)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FeaturePool) and self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    @cached_property
    def _content(self) -> tuple[bytes, ...]:
        return tuple(np.asarray(value).tobytes() for value in self.get_fields().values())

    def __len__(self) -> int:
        return self.geometric_count + (DIRECTIONS + 1) * len(self.triangles)

    @property
    def geometric_count(self) -> int:
        return len(self.distances) + len(self.angles)

    @property
    def templates(self) -> np.ndarray:
        """For each feature: 0 for a distance, 1 for an angle, 2 for a box."""
        return np.repeat([0, 1, 2], [len(self.distances), len(self.angles), len(self) - self.geometric_count])

    @property
    def instances(self) -> np.ndarray:
        """For each feature, its index among the distances, angles and boxes; nine features share a box."""
        boxes = self.geometric_count + np.arange(len(self.triangles))
        return np.concatenate([np.arange(self.geometric_count), boxes.repeat(DIRECTIONS), boxes])

    def select_features(self, features: np.ndarray) -> tuple["FeaturePool", np.ndarray]:
        """Return the smallest pool that has these features, and for each of its features the index in this one."""
        kept = np.zeros(self.geometric_count + len(self.triangles), bool)
        kept[self.instances[features]] = True
        geometric, boxes = np.split(kept, [self.geometric_count])
        distances, angles = np.split(geometric, [len(self.distances)])
        pool = FeaturePool(
            self.crop_size,
            self.mean_shape,
            self.distances[distances],
            self.angles[angles],
            self.low[geometric],
            self.gain[geometric],
            self.triangles[boxes],
            self.barycentric[boxes],
            self.box_sizes[boxes],
            self.square_roots,
        )
        return pool, np.flatnonzero(kept[self.instances])

    @cached_property
    def c(self) -> Any:
        arrays = (
            self.distances,
            self.angles,
            self.low,
            self.gain,
            self.triangles,
            self.barycentric,
            self.box_sizes,
        )
        counts = (len(self.distances), len(self.angles), len(self.triangles))
        return ffi.new("mien_pool *", (*counts, *map(get_pointer, arrays), self.square_roots))
