"""Head pose by POSIT, following `kernels/pose.c`."""

import numpy as np

from mien.landmarks import HeadModel, PoseBins
from mien_export.onnx.graph import Tensor, stack

POSIT_ITERATIONS = 3


def estimate_pose(head: HeadModel | None, landmarks: Tensor) -> Tensor:
    """Return (yaw, pitch, roll) in degrees; NaN without a head model."""
    if head is None:
        return landmarks.coerce([np.nan] * 3)
    positions = head.positions - head.positions.mean(axis=0, dtype=float)
    points = landmarks.take(head.indices, axis=1)
    points -= points.sum(1).unsqueeze(1) / len(positions)
    away = points.coerce([0, 0, 0])
    for _ in range(POSIT_ITERATIONS):
        rows = _normalize_rows((points * (away @ positions.T + 1)) @ np.linalg.pinv(positions).T)
        diagonals = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
        rows = diagonals @ _normalize_rows(diagonals @ rows)  # orthonormal, with both rows moved equally
        right, down = rows.take(0), rows.take(1)
        away = right.take([1, 2, 0]) * down.take([2, 0, 1]) - right.take([2, 0, 1]) * down.take([1, 2, 0])
    x, y, z = (away.take(axis) for axis in range(3))
    angles = compute_atan2(stack([x, -y, down.take(0)]), stack([(y * y + z * z).sqrt(), z, right.take(0)]))
    return angles * np.degrees([1, head.pitch_gain, 1])


def compute_cell_index(bins: PoseBins, pose_deg: Tensor) -> Tensor:
    """Return the index of the pose in the flattened yaws × pitches of `bins.table`. NaN counts as frontal."""
    cell_counts, angles_deg = np.array(bins.table.shape[:2]), pose_deg.slice(0, 2)
    position = (abs(angles_deg) >= 0).where(angles_deg, 0) / bins.step_deg + cell_counts / 2
    return (position.clip(0, cell_counts - 1).astype(np.int64) * (cell_counts[1], 1)).sum(0)


def compute_atan2(y: Tensor, x: Tensor) -> Tensor:
    """ONNX has no such operator. Each half-angle formula is used where it does not cancel."""
    norm = (x * x + y * y).sqrt()
    return (x >= 0).where(y / (norm + x + 1e-20), (norm - x) / y).apply("Atan") * 2


def _normalize_rows(rows: Tensor) -> Tensor:
    return rows / ((rows * rows).sum(1).sqrt().unsqueeze(1) + 1e-20)
