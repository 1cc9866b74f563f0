"""The training examples of trees: frames, or pairs of frames, with their targets."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Examples:
    """`current` and `earlier` are rows of `features` (frames × pool, uint8); `earlier` is None for single frames.

    A row of `targets` is a distribution over the labels. Only the ratios of `weights` matter.
    """

    features: np.ndarray
    current: np.ndarray
    earlier: np.ndarray | None
    targets: np.ndarray
    weights: np.ndarray

    def __post_init__(self) -> None:
        if self.features.dtype != np.uint8 or not self.features.flags.c_contiguous:
            raise ValueError(f"features is {self.features.dtype}, expected a C-contiguous uint8 matrix")
        for name, rows in (("current", self.current), ("earlier", self.earlier)):
            if rows is not None and len(rows) != len(self.targets):
                raise ValueError(f"{name} has {len(rows)} rows, expected {len(self.targets)} as in targets")
            if rows is not None and len(rows) and not 0 <= rows.min() <= rows.max() < len(self.features):
                raise ValueError(
                    f"{name} spans {rows.min()} to {rows.max()}, expected indices below {len(self.features)}"
                )

    def __len__(self) -> int:
        return len(self.current)

    def __getitem__(self, rows: np.ndarray | slice) -> Examples:
        """Return a subset of the examples, in the dtypes that the kernels read."""
        return Examples(
            self.features,
            np.ascontiguousarray(self.current[rows], np.int32),
            None if self.earlier is None else np.ascontiguousarray(self.earlier[rows], np.int32),
            np.ascontiguousarray(self.targets[rows], np.float32),
            np.ascontiguousarray(self.weights[rows], np.float32),
        )

    @property
    def input_count(self) -> int:
        return self.features.shape[1] * (1 if self.earlier is None else 2)
