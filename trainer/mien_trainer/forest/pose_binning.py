"""Assigns frames to pose bins, and estimates the distribution by which their trees are sampled (sections 4.3, 5)."""

from dataclasses import dataclass

import numpy as np

from mien.landmarks import PoseBins
from mien_trainer.data.frames import FrameTable

CENTRES_DEG = np.array([(yaw, pitch) for yaw in (-35, -17.5, 0, 17.5, 35) for pitch in (-25, 0, 25)])
SMOOTHING_DEG = 5.0

_STEP_DEG, _GRID_SHAPE = 2.5, (49, 37)  # covers ±60° of yaw and ±45° of pitch
_MIN_SUBJECTS_PER_LABEL = 3  # for a bin to have its own forests


@dataclass(frozen=True, eq=False)
class Binning:
    """Each frame's bin index, and each bin's name and centre."""

    indices: np.ndarray
    names: tuple[str, ...]
    centres_deg: np.ndarray

    @property
    def central_index(self) -> int:
        return int(np.linalg.norm(self.centres_deg, axis=1).argmin())

    def estimate_pose_bins(self, poses_deg: np.ndarray) -> PoseBins:
        """Return P(bin | pose): each bin's histogram of poses, smoothed with a Gaussian (Figure 6)."""
        from scipy.ndimage import gaussian_filter

        counts = np.zeros((*_GRID_SHAPE, len(self.names)))
        cells = (poses_deg / _STEP_DEG + np.divide(_GRID_SHAPE, 2)).clip(0, np.subtract(_GRID_SHAPE, 1))
        np.add.at(counts, (*cells.astype(int).T, self.indices), 1)
        # An untruncated Gaussian assigns a pose that is far from all the data to the nearest bins.
        sigma = SMOOTHING_DEG / _STEP_DEG
        density = gaussian_filter(counts, sigma, mode="constant", radius=max(_GRID_SHAPE), axes=(0, 1))
        table = density / density.sum(axis=2, keepdims=True)
        table[table < 1e-4] = 0
        return PoseBins(self.centres_deg.astype(np.float32), table.astype(np.float32), _STEP_DEG)


def assign_bins(frames: FrameTable) -> Binning:
    """Use the data set's bins, or else the nearest of the paper's 5×3 for each sequence. No bin is empty."""
    poses_deg = _compute_sequence_poses(frames)
    if frames.pose_bin_names:
        named_indices, is_original = frames.pose_bin_indices, ~frames.is_mirrored
        present = np.unique(named_indices[is_original])
        centres_deg = np.array(
            [frames.poses_deg[is_original & (named_indices == index)].mean(axis=0) for index in present]
        )
        indices = np.where(
            is_original, present.searchsorted(named_indices), _find_nearest(poses_deg, centres_deg)
        )
        return Binning(indices, tuple(frames.pose_bin_names[index] for index in present), centres_deg)
    present, indices = np.unique(_find_nearest(poses_deg, CENTRES_DEG), return_inverse=True)
    names = tuple(f"{yaw:g}, {pitch:g}" for yaw, pitch in CENTRES_DEG[present])
    return Binning(indices, names, CENTRES_DEG[present])


def assign_trainable_bins(frames: FrameTable) -> Binning:
    """Like `assign_bins`, but a bin with too few subjects for some label is merged into the nearest with enough."""
    binning = assign_bins(frames)
    triples = np.stack([binning.indices, frames.labels, frames.subject_ids])[:, frames.is_key_frame]
    subject_counts = np.zeros((len(binning.names), len(frames.label_names)), int)
    np.add.at(subject_counts, tuple(np.unique(triples, axis=1)[:2]), 1)
    min_counts = subject_counts[:, subject_counts.any(axis=0)].min(axis=1)
    kept = np.flatnonzero(min_counts >= _MIN_SUBJECTS_PER_LABEL)
    if not len(kept):
        kept = np.array([binning.central_index])
    new_indices = _find_nearest(binning.centres_deg, binning.centres_deg[kept])
    new_indices[kept] = np.arange(len(kept))
    names = tuple(binning.names[index] for index in kept)
    return Binning(new_indices[binning.indices], names, binning.centres_deg[kept])


def compute_bin_weights(pose_bins: PoseBins, poses_deg: np.ndarray) -> np.ndarray:
    """Return poses × bins: P(bin | pose)."""
    return np.array([pose_bins.get_weights(yaw_deg, pitch_deg) for yaw_deg, pitch_deg in poses_deg.tolist()])


def _compute_sequence_poses(frames: FrameTable) -> np.ndarray:
    """Return for each frame the mean pose of its sequence, so that a clip stays in one bin."""
    sequences = np.unique(2 * frames.sequence_ids + frames.is_mirrored, return_inverse=True)[1]
    means = [np.bincount(sequences, angles) / np.bincount(sequences) for angles in frames.poses_deg.T]
    return np.stack(means, axis=1)[sequences]


def _find_nearest(poses_deg: np.ndarray, centres_deg: np.ndarray) -> np.ndarray:
    return np.linalg.norm(poses_deg[:, None] - centres_deg, axis=2).argmin(axis=1)
