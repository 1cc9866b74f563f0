"""The hyperparameters of an expression model, and the two presets."""

from dataclasses import dataclass
from typing import Literal

from mien.errors import InputError
from mien.expression import Classifier, Window
from mien.features import MAX_FEATURES
from mien_trainer.forest.growing import MAX_THRESHOLDS, Impurity

Kind = Literal["rf", "full", "pcrf", "mvrf", "mvpcrf"]

DEFAULT_TREE_COUNT, MAX_TREES = 900, 20_000
MAX_BOOSTED_DEPTH = 8  # a node's index within its level is one byte


@dataclass(frozen=True)
class TrainingConfig:
    """If `kind` is None, it is chosen from the data. If `feature_count` is None, the base model's pool is shared.

    Each forest has `tree_count` trees, and `sampled_tree_count` trees of all forests score a frame or a pair (the
    paper's T). Trees are boosted or, as in the paper, bagged; the four fields after `leaf_kind` apply to bagging.
    `candidate_counts` are for the templates φ1 to φ3; a pairwise tree gives half of each to its derivative.
    If `window` is None, a stream pairs each frame with the person's neutral baseline.
    With a `base_classifier`, the forests read the outputs of its encoder in place of the pool's features.
    """

    kind: Kind | None = None
    feature_count: int | None = None
    crop_size: int | None = None
    mirror: bool = True
    tree_count: int | None = None
    sampled_tree_count: int | None = None
    max_depth: int | None = None
    is_boosted: bool = True
    leaf_kind: Literal["vote", "refined"] = "refined"
    candidate_counts: tuple[int, int, int] = (40, 40, 160)
    threshold_count: int = 25
    impurity: Impurity = "gini"
    subject_fraction: float = 2 / 3
    span_views: bool = False
    window: Window | None = None
    seed: int = 0
    base_classifier: Classifier | None = None

    def __post_init__(self) -> None:
        for option, value, low, high in (
            ("--features", self.feature_count, 30, MAX_FEATURES),
            ("--trees", self.tree_count, 1, MAX_TREES),
            ("--drawn", self.sampled_tree_count, 1, MAX_TREES),
            ("--depth", self.max_depth, 1, 100),
            ("--thresholds", self.threshold_count, 1, MAX_THRESHOLDS),
            ("--seed", self.seed, 0, 2**31),
        ):
            if value is not None and not low <= value <= high:
                raise InputError(f"{option} must be from {low} to {high}, not {value}")
        if not 0 <= min(self.candidate_counts) < sum(self.candidate_counts) <= MAX_FEATURES:
            raise InputError(
                f"--candidates must be 0 or more each and from 1 to {MAX_FEATURES} in total, "
                f"not {self.candidate_counts}"
            )
        if self.is_boosted and self.leaf_kind == "vote":
            raise InputError("leaf_kind is 'vote', expected 'refined' for boosted trees")
        if self.is_boosted and (self.max_depth or 1) > MAX_BOOSTED_DEPTH:
            raise InputError(
                f"--depth is {self.max_depth}, expected at most {MAX_BOOSTED_DEPTH} for boosted trees; "
                "add --leaves vote for deeper ones"
            )
        if not 0 < self.subject_fraction < 1:
            raise InputError(f"subject_fraction must be between 0 and 1, not {self.subject_fraction}")

    @property
    def static_tree_count(self) -> int:
        return self.tree_count or DEFAULT_TREE_COUNT

    @property
    def pair_tree_count(self) -> int:
        """A boosted pairwise forest needs fewer trees than the static one."""
        return -(-2 * self.static_tree_count // 9) if self.is_boosted else self.static_tree_count


PRESETS = {
    "default": TrainingConfig(),
    # Table 1. The window is 60 frames with a step of 6, at BU-4DFE's 25 frames a second.
    "paper": TrainingConfig(
        feature_count=20_000,
        crop_size=250,
        mirror=False,
        tree_count=500,
        is_boosted=False,
        leaf_kind="vote",
        window=Window(2.4, 0.24),
    ),
}
