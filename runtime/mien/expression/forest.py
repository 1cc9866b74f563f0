"""Trees in flat arrays: four bytes a split, and one byte a label in a leaf."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mien._kernels import ffi, lib
from mien.checks import expect, expect_array, expect_int, expect_within
from mien.component import ModelComponent, get_pointer

LEFT_IS_LEAF, RIGHT_IS_LEAF = 1, 2
MAX_TREES = 1_000_000
MAX_LABELS: int = lib.MIEN_MAX_LABELS


def pack_splits(features: np.ndarray, thresholds: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Return splits that branch right if the input at index `features` exceeds the threshold (−256 to 255)."""
    tests = (4 * thresholds.astype(np.int16) + flags.astype(np.int16)).astype(np.uint16)
    return np.stack([features.astype(np.uint16), tests], axis=-1).reshape(-1, 2)


def _create_complete_flags(depth: int) -> np.ndarray:
    return np.where(np.arange(1, 2**depth) >= 2 ** (depth - 1), LEFT_IS_LEAF | RIGHT_IS_LEAF, 0).astype(
        np.uint16
    )


@dataclass(frozen=True, eq=False)
class Forest(ModelComponent):
    """Tree by tree, the splits and the leaves, each in level order, left to right.

    A split's flags say which of its children are leaves, and that is enough to fix the tree's shape. A tree of
    n splits has n + 1 leaves. An index below the classifier's `input_count` is that input of the current frame;
    one that is `input_count` higher is its change since the earlier frame (Eq. 4).
    """

    split_counts: np.ndarray
    splits: np.ndarray
    leaves: np.ndarray

    def __post_init__(self) -> None:
        expect_array("split_counts", self.split_counts, np.uint32, None)
        expect_int("the number of trees", len(self), 0, MAX_TREES)
        expect_array("splits", self.splits, np.uint16, int(self.split_counts.sum(dtype=np.int64)), 2)
        expect_array("leaves", self.leaves, np.int8, len(self.splits) + len(self), None)
        expect_int("the number of labels", self.leaves.shape[1], 1, MAX_LABELS)
        expect(self.leaves.size < 2**30, f"leaves has {self.leaves.size} values, expected fewer than 2^30")
        expect_within("a split's test", self.splits[:, 1].view(np.int16), -1024, 1023)
        if not self.depth:
            self._validate_structure()

    @classmethod
    def create_empty(cls, label_count: int) -> "Forest":
        return cls(np.zeros(0, np.uint32), np.zeros((0, 2), np.uint16), np.zeros((0, label_count), np.int8))

    @classmethod
    def create_complete(cls, features: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray) -> "Forest":
        """Equally deep trees, from trees × splits `features` and `thresholds`, and trees × leaves × labels."""
        trees, splits = features.shape
        flags = np.broadcast_to(_create_complete_flags(splits.bit_length()), features.shape)
        values = np.ascontiguousarray(leaves, np.int8).reshape(-1, leaves.shape[-1])
        return cls(np.full(trees, splits, np.uint32), pack_splits(features, thresholds, flags), values)

    @classmethod
    def concatenate(cls, forests: Sequence["Forest"]) -> "Forest":
        return cls(
            *(
                np.concatenate(arrays)
                for arrays in zip(*(f.get_fields().values() for f in forests), strict=True)
            )
        )

    def __len__(self) -> int:
        return len(self.split_counts)

    def select(self, trees: np.ndarray) -> "Forest":
        """Return the forest of the trees at these indices, or under this mask."""
        counts, starts = self.split_counts[trees], self.first_splits[trees]
        splits = _concatenate_ranges(starts, counts.astype(np.int64))
        leaves = _concatenate_ranges(starts + np.arange(len(self))[trees], counts.astype(np.int64) + 1)
        return Forest(counts, self.splits[splits], self.leaves[leaves])

    def renumber_inputs(self, new_index: np.ndarray) -> "Forest":
        """Return the same trees, with input i renumbered `new_index[i]`."""
        return Forest(
            self.split_counts, pack_splits(new_index[self.inputs], self.thresholds, self.flags), self.leaves
        )

    @property
    def inputs(self) -> np.ndarray:
        return self.splits[:, 0]

    @property
    def thresholds(self) -> np.ndarray:
        return self.splits[:, 1].view(np.int16) >> 2

    @property
    def flags(self) -> np.ndarray:
        return self.splits[:, 1] & 3

    @property
    def first_splits(self) -> np.ndarray:
        """For each tree. Its first leaf comes at this plus the tree's index."""
        return np.cumsum(self.split_counts, dtype=np.int64) - self.split_counts

    @cached_property
    def depth(self) -> int:
        """The depth of the trees if all are complete and equally deep, which is fastest to traverse; otherwise 0."""
        splits = int(self.split_counts[0]) if len(self) else 0
        if not splits or splits & (splits + 1) or (self.split_counts != splits).any():
            return 0
        depth = splits.bit_length()
        return depth if (self.flags.reshape(-1, splits) == _create_complete_flags(depth)).all() else 0

    @cached_property
    def roots(self) -> np.ndarray:
        """For each tree, the index of its first split, or ~(the index of its only leaf)."""
        starts = self.first_splits
        return np.where(self.split_counts > 0, starts, ~(starts + np.arange(len(self)))).astype(np.int32)

    @cached_property
    def children(self) -> np.ndarray:
        """Splits × (left, right): the index of a split, or ~(the index of a leaf)."""
        is_leaf = (self.flags[:, None] & np.array([LEFT_IS_LEAF, RIGHT_IS_LEAF], np.uint16) > 0).ravel()
        # Every node but a root is some split's child, and children come in the order of the nodes.
        branches, has_splits = 2 * self.split_counts.astype(np.intp), self.split_counts > 0
        splits = (
            np.cumsum(~is_leaf, dtype=np.int32) + np.cumsum(has_splits, dtype=np.int32).repeat(branches) - 1
        )
        leaves = (
            np.cumsum(is_leaf, dtype=np.int32) + np.cumsum(~has_splits, dtype=np.int32).repeat(branches) - 1
        )
        return np.where(is_leaf, ~leaves, splits).reshape(-1, 2)

    def _validate_structure(self) -> None:
        """Every traversal must go forward, stay inside its tree and end on one of its leaves."""
        counts = self.split_counts.astype(np.intp)
        is_internal = self.children >= 0
        ends = (self.first_splits + counts)[counts > 0]
        non_root_counts = np.cumsum(is_internal.sum(axis=1))[ends - 1]
        expect(
            np.array_equal(non_root_counts, ends - np.arange(1, len(ends) + 1)),
            "a tree's flags imply a size other than its split count, expected equal sizes",
        )
        expect(
            (~is_internal | (self.children > np.arange(len(is_internal))[:, None])).all(),
            "a split is not before its children, expected a tree without a cycle",
        )

    @cached_property
    def _padded_leaves(self) -> np.ndarray:
        """The kernel reads eight bytes at a time. In a model file, more bytes mostly follow already."""
        buffer = self.leaves.base
        if (
            isinstance(buffer, np.ndarray)
            and buffer.flags.c_contiguous
            and _get_end_address(buffer) - _get_end_address(self.leaves) >= 8
        ):
            return self.leaves
        return np.concatenate([self.leaves.ravel(), np.zeros(8, np.int8)])

    @cached_property
    def c(self) -> tuple[Any, ...]:
        """The fields of a `mien_forest`."""
        links = (ffi.NULL, ffi.NULL) if self.depth else (get_pointer(self.roots), get_pointer(self.children))
        return (len(self), self.depth, get_pointer(self.splits), get_pointer(self._padded_leaves), *links)


def _get_end_address(array: np.ndarray) -> int:
    return array.ctypes.data + array.nbytes


def _concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return range(start, start + length) for each start, concatenated."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths.astype(np.intp)) + np.arange(
        lengths.sum()
    )
