"""Algorithm 1: growing a tree from random candidate splits. The split search is in `kernels/grow.c`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from mien.component import get_pointer
from mien.errors import InputError
from mien.expression import Forest, pack_splits
from mien_trainer._kernels import ffi, lib

Impurity = Literal["gini", "entropy"]

MAX_THRESHOLDS: int = lib.MIEN_MAX_THRESHOLDS
_RANGE_SAMPLE_SIZE = 256


class Template(NamedTuple):
    """A range of inputs, the number of candidates that a node samples from it (k), and their thresholds' range."""

    first: int
    size: int
    candidate_count: int
    low: int
    high: int


@dataclass(frozen=True, eq=False)
class TreeGrower:
    """Grows trees on `columns` (features × frames), from any number of threads."""

    columns: np.ndarray
    label_count: int
    threshold_count: int = 25
    impurity: Impurity = "gini"
    max_depth: int | None = None

    def __post_init__(self) -> None:
        if not 1 <= self.threshold_count <= MAX_THRESHOLDS:
            raise InputError(
                f"threshold_count must be from 1 to {MAX_THRESHOLDS}, not {self.threshold_count}"
            )
        if self.impurity not in ("gini", "entropy"):
            raise InputError(f"impurity must be 'gini' or 'entropy', not {self.impurity!r}")

    def create_templates(
        self, sizes: Sequence[int], candidate_counts: Sequence[int], examples: np.ndarray
    ) -> list[Template]:
        """Return consecutive templates of these `sizes`, with ranges estimated from `examples` (section 3.2).

        Those past the last feature are the derivative templates of Eq. 4.
        """
        current, earlier, _ = examples[:: -(-len(examples) // _RANGE_SAMPLE_SIZE)].T
        templates = []
        for first, size, count in zip(np.cumsum([0, *sizes])[:-1], sizes, candidate_counts, strict=True):
            if size and count:
                columns = self.columns[first % len(self.columns) :][:size][:: -(-size // _RANGE_SAMPLE_SIZE)]
                values = columns[:, current].astype(np.int16)
                if first >= len(self.columns):
                    values -= columns[:, earlier]
                low, high = np.quantile(values, [0.001, 0.999], method="nearest")
                templates.append(Template(int(first), size, count, int(low), int(high)))
        return templates

    def grow_tree(self, examples: np.ndarray, templates: Sequence[Template], seed: int) -> Forest:
        """Return one tree with vote leaves, from examples × (current frame, earlier frame, label) sorted by label."""
        examples, count = np.array(examples, np.int32, order="C"), len(examples)
        c_templates = ffi.new("mien_template[]", list(templates))
        sizes = (*self.columns.shape, self.label_count, len(templates))
        options = (self.threshold_count, self.max_depth or count, self.impurity == "entropy")
        grower = ffi.new("mien_grower *", (get_pointer(self.columns), c_templates, *sizes, *options))

        scratch = np.empty((2 * count, 5), np.int32), np.empty_like(examples), np.empty(count, np.int16)
        splits, leaves = np.empty((count, 3), np.int32), np.empty((count, self.label_count), np.int8)
        buffers = ffi.new("mien_tree_buffers *", tuple(map(get_pointer, (*scratch, splits, leaves))))
        split_count = lib.mien_grow_tree(grower, get_pointer(examples), count, seed, buffers)
        return Forest(
            np.array([split_count], np.uint32),
            pack_splits(*splits[:split_count].T),
            leaves[: split_count + 1].copy(),
        )
