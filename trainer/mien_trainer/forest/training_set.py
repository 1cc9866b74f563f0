"""The training data of each forest of a model: the frames of its pose bin and, by Algorithm 2, their pairs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mien.landmarks import PoseBins
from mien_trainer.data import FrameTable
from mien_trainer.forest.bootstraps import Population
from mien_trainer.forest.examples import Examples

_MIN_PAIR_COUNT = 4000  # with few frames, each is paired several times
_MAX_PAIRS_PER_FRAME = 8
_BALANCE_EXPONENT = 0.7  # 1 would weight all labels equally, and so overweight the few faces of a rare one


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """`frames` are key frames. `bin_indices` index `pose_bins`, and two frames pair only if their `pair_groups` agree.

    `condition_count` is the number of pairwise forests in each bin: 0, 1 (Eq. 6), or one for each label (Eq. 7).
    """

    frames: FrameTable
    pose_bins: PoseBins
    bin_indices: np.ndarray
    pair_groups: np.ndarray
    condition_count: int

    @cached_property
    def static_populations(self) -> list[Population]:
        return [Population(np.flatnonzero(mask), self.frames.labels[mask]) for mask in self._get_bin_masks()]

    @cached_property
    def pair_populations(self) -> list[Population]:
        labels, count = self.frames.labels, self.condition_count
        earlier_masks = [labels >= 0] if count == 1 else [labels == label for label in range(count)]
        return [
            Population.from_pairs(labels, self.pair_groups, current_mask, earlier_mask)
            for current_mask in self._get_bin_masks()
            for earlier_mask in earlier_masks
        ]

    @property
    def has_pairs(self) -> bool:
        return any(population.has_multiple_labels for population in self.pair_populations)

    def create_static_examples(self) -> Examples:
        frames, rows = self.frames, np.argsort(self.bin_indices, kind="stable")
        return create_examples(frames.features, rows, None, frames.labels[rows], len(frames.label_names))

    def sample_pair_examples(self, rng: np.random.Generator) -> Examples:
        """Return the pairs of all pairwise forests together."""
        populations = [population for population in self.pair_populations if population.has_multiple_labels]
        frame_count = sum(len(population.frames) for population in populations)
        pairs_per_frame = np.clip(_MIN_PAIR_COUNT // frame_count, 1, _MAX_PAIRS_PER_FRAME)
        pairs = [
            population.sample_examples(np.arange(len(population.frames)).repeat(pairs_per_frame), rng)
            for population in populations
        ]
        current, earlier, labels = np.concatenate(pairs).T
        return create_examples(self.frames.features, current, earlier, labels, len(self.frames.label_names))

    def _get_bin_masks(self) -> list[np.ndarray]:
        return [self.bin_indices == index for index in range(self.bin_indices.max() + 1)]


def compute_pair_groups(frames: FrameTable, view_indices: np.ndarray | None) -> np.ndarray:
    """Return a group for each subject, mirroring and, if `view_indices` are given, view."""
    groups = 2 * frames.subject_ids + frames.is_mirrored
    return groups if view_indices is None else groups * (view_indices.max() + 1) + view_indices


def create_examples(
    features: np.ndarray,
    current: np.ndarray,
    earlier: np.ndarray | None,
    labels: np.ndarray,
    label_count: int,
) -> Examples:
    """Return examples with one-hot targets. Class weights replace downsampling, so that every frame is used."""
    weights = np.bincount(labels)[labels].astype(np.float32) ** -_BALANCE_EXPONENT
    return Examples(features, current, earlier, np.eye(label_count, dtype=np.float32)[labels], weights)
