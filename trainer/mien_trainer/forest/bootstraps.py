"""The examples of each tree: a fraction of the subjects, balanced by label, and paired as in Algorithm 2."""

from dataclasses import dataclass

import numpy as np

from mien_trainer._kernels import lib

MAX_BAG_UNITS = 256
_RARE_LABEL_FRACTION = 0.25  # of the median label's count


def assign_bag_units(subject_ids: np.ndarray) -> np.ndarray:
    """Return each frame's unit of bagging: its subject or, if there are very many, a group of subjects."""
    return np.unique(subject_ids, return_inverse=True)[1] % MAX_BAG_UNITS


def sample_bags(tree_count: int, unit_count: int, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Return trees × units: whether the tree trains on that unit."""
    bag = np.arange(unit_count) < max(round(fraction * unit_count), 1)
    return rng.permuted(np.tile(bag, (tree_count, 1)), axis=1)


def sample_balanced_indices(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return equally many indices of each label that occurs, sorted by label (section 3.1).

    Labels are downsampled to the rarest. If it is so rare that most data would be discarded, all are resampled to
    their mean count instead.
    """
    label_indices = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    counts = [len(indices) for indices in label_indices]
    has_rare_label = min(counts) < _RARE_LABEL_FRACTION * np.median(counts)
    size = min(len(labels) // len(counts) if has_rare_label else min(counts), lib.MIEN_MAX_PER_LABEL)
    return np.concatenate([np.sort(np.resize(rng.permutation(indices), size)) for indices in label_indices])


@dataclass(frozen=True, eq=False)
class Population:
    """The frames that one forest trains on, with the frames that each may be paired with.

    A frame's partners are `count` entries of `partners` from `first` on, apart from the one at `own_offset`, which
    is the frame itself; if it is not among them, `own_offset` equals `count`. A static forest has no partners.
    """

    frames: np.ndarray
    labels: np.ndarray
    partners: np.ndarray | None = None
    partner_ranges: np.ndarray | None = None  # frames × (first, count, own_offset)

    @classmethod
    def from_pairs(
        cls, labels: np.ndarray, groups: np.ndarray, current_mask: np.ndarray, earlier_mask: np.ndarray
    ) -> Population:
        """Return the frames under `current_mask` whose group has another frame under `earlier_mask`.

        A group is one subject's frames from any clips. No frame is its own partner, since no video repeats one.
        """
        partners = np.flatnonzero(earlier_mask)
        partners = partners[np.argsort(groups[partners], kind="stable")]
        first = np.searchsorted(groups[partners], groups)
        count = np.searchsorted(groups[partners], groups, "right") - first - earlier_mask
        own_offset = count.copy()
        own_offset[partners] = np.arange(len(partners)) - first[partners]
        frames = np.flatnonzero(current_mask & (count > 0))
        return cls(frames, labels[frames], partners, np.stack([first, count, own_offset], axis=1)[frames])

    @property
    def has_multiple_labels(self) -> bool:
        return len(np.unique(self.labels)) > 1

    def sample_examples(self, indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return (current frame, earlier frame, label) for each of `indices`, with a random partner."""
        earlier = current = self.frames[indices]
        if self.partners is not None and self.partner_ranges is not None:
            first, count, own_offset = self.partner_ranges[indices].T
            offset = rng.integers(count)
            earlier = self.partners[first + offset + (offset >= own_offset)]
        return np.stack([current, earlier, self.labels[indices]], axis=1).astype(np.int32)

    def sample_bootstrap(self, bag_mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return balanced examples from the frames under `bag_mask`."""
        indices = np.flatnonzero(bag_mask[self.frames])
        return self.sample_examples(indices[sample_balanced_indices(self.labels[indices], rng)], rng)
