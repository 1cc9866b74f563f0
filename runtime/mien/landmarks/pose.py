"""Head pose by POSIT, and the pose bins that trees are sampled from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mien._kernels import ffi, lib
from mien.checks import expect, expect_array, expect_int, expect_number, expect_within
from mien.component import ModelComponent, get_pointer
from mien.errors import ModelError

MAX_POSE_BINS = 64


class Pose(NamedTuple):
    """The head is pitched, then turned by its yaw, then rolled about the line of sight."""

    yaw_deg: float = 0.0
    pitch_deg: float = 0.0
    roll_deg: float = 0.0


@dataclass(frozen=True, eq=False)
class HeadModel(ModelComponent):
    """The rigid landmarks in 3D: x right, y down, z away, in units of the distance from the camera.

    Labelled points are not quite rigid: they move less with a nod than the depth that they show in a turn implies.
    `pitch_gain` is the measured ratio of the two.
    """

    indices: np.ndarray
    positions: np.ndarray
    pitch_gain: float = 1.0

    def __post_init__(self) -> None:
        expect_array("indices", self.indices, np.int32, None)
        expect_int("the number of rigid landmarks", len(self.indices), 4, lib.MIEN_MAX_POINTS)
        expect_within("indices", self.indices, 0, lib.MIEN_MAX_POINTS - 1)
        expect_array("positions", self.positions, np.float32, len(self.indices), 3)
        expect_within("positions", self.positions, -1, 1)
        expect_number("pitch_gain", self.pitch_gain, 0.5, 2)

    def estimate_pose(self, landmarks: np.ndarray) -> Pose:
        points, angles = np.ascontiguousarray(landmarks, np.float32), ffi.new("float[3]")
        if points.ndim != 2 or points.shape[1] != 2 or len(points) <= self.indices.max():
            raise ModelError(
                f"landmarks has shape {points.shape}, expected at least {self.indices.max() + 1} × 2"
            )
        lib.mien_estimate_pose(self.c, get_pointer(points), angles)
        return Pose(*angles)

    @cached_property
    def _geometry(self) -> tuple[np.ndarray, np.ndarray]:
        centred = self.positions.astype(np.float64) - self.positions.mean(axis=0, dtype=np.float64)
        return centred.astype(np.float32), np.linalg.pinv(centred).astype(np.float32, order="C")

    @cached_property
    def c(self) -> Any:
        arrays = self.indices, *self._geometry
        return ffi.new("mien_head_model *", (len(self.indices), *map(get_pointer, arrays), self.pitch_gain))


@dataclass(frozen=True, eq=False)
class PoseBins(ModelComponent):
    """The sampling distribution P(bin | yaw, pitch) of Eq. 10.

    `centres_deg` is bins × (yaw, pitch). `table` is yaws × pitches × bins, on a grid of `step_deg` whose
    middle is the frontal pose; a pose beyond it takes the nearest edge.
    """

    centres_deg: np.ndarray
    table: np.ndarray
    step_deg: float

    def __post_init__(self) -> None:
        expect_array("centres_deg", self.centres_deg, np.float32, None, 2)
        expect_int("the number of pose bins", len(self), 1, MAX_POSE_BINS)
        expect_array("table", self.table, np.float32, None, None, len(self))
        expect_within("table", self.table, 0, 1)
        expect(
            self.table.size and self.table.sum(axis=2).min() > 0,
            "table has a pose whose weights are all 0, expected at least one bin for every pose",
        )
        expect_number("step_deg", self.step_deg, 0.1, 360)

    @classmethod
    def create_single_bin(cls) -> "PoseBins":
        return cls(np.zeros((1, 2), np.float32), np.ones((1, 1, 1), np.float32), 360.0)

    def __len__(self) -> int:
        return len(self.centres_deg)

    def get_weights(self, yaw_deg: float, pitch_deg: float) -> np.ndarray:
        return np.array(ffi.unpack(self.get_c_weights(yaw_deg, pitch_deg), len(self)), np.float32)

    def get_c_weights(self, yaw_deg: float, pitch_deg: float) -> Any:
        """Return the weights as a C pointer, without the cost of indexing an array."""
        return lib.mien_get_pose_weights(self._c, yaw_deg, pitch_deg)

    @cached_property
    def _c(self) -> Any:
        return ffi.new("mien_pose_bins *", (*self.table.shape, self.step_deg, get_pointer(self.table)))
