"""The expression model: any of the paper's five, depending on the forests that it holds."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from mien.checks import (
    expect,
    expect_array,
    expect_choice,
    expect_int,
    expect_number,
    expect_tuple,
    expect_within,
)
from mien.component import ModelComponent
from mien.expression.forest import MAX_LABELS, MAX_TREES, Forest
from mien.expression.temporal import TemporalFilterParameters
from mien.features import FeaturePool
from mien.landmarks import PoseBins
from mien.layers import DenseLayer, Mlp

MAX_PAIRS = 120


@dataclass(frozen=True)
class Window(ModelComponent):
    """The paper's pairing: a frame is paired with earlier ones `step_s` apart, up to `length_s` back.

    Trees are sampled by the earlier frame's static probabilities or, with a dynamic `prior`, its pairwise ones.
    """

    length_s: float = 2.0
    step_s: float = 0.2
    prior: Literal["static", "dynamic"] = "dynamic"

    def __post_init__(self) -> None:
        expect_number("length_s", self.length_s, 1e-3, 600)
        expect_number("step_s", self.step_s, self.length_s / MAX_PAIRS, self.length_s)
        expect_choice("prior", self.prior, ("static", "dynamic"))

    @property
    def pair_count(self) -> int:
        return math.floor(self.length_s / self.step_s + 1e-6)


@dataclass(frozen=True, eq=False)
class Classifier(ModelComponent):
    """Static and pairwise forests.

    The forests' inputs are the features of `pool` or, if there is an `encoder`, its outputs for those features,
    rounded to uint8 and followed by the speech level.

    `static` is one forest, or one for each pose bin (Eqs. 5 and 8). `pairwise` is empty, or holds for each bin one
    forest (Eq. 6) or one for each label of the earlier frame (Eqs. 7 and 9); any of those may have no trees.
    `static_trees` are sampled for a frame, and `pair_trees` for each pair.

    Vote leaves are averaged. Refined leaves hold scores, in units of `static_scale` and `pair_scale`, whose mean
    goes through a softmax. Added to the mean is `static_linear` of the inputs or, for a pair, `pair_linear` of their
    change and `static_weight` times the frame's static scores.

    A stream pairs each frame with those of the `window` or, if there is none, with the person's neutral baseline.
    `neutral_features`, those of the mean neutral face, replace the features of occluded regions.
    """

    labels: tuple[str, ...]
    rest_label: str | None
    pool: FeaturePool
    pose_bins: PoseBins
    static: tuple[Forest, ...]
    static_trees: int
    pairwise: tuple[Forest, ...] = ()
    pair_trees: int = 1
    leaf_kind: Literal["vote", "refined"] = "vote"
    static_scale: float = 1.0
    pair_scale: float = 1.0
    static_weight: float = 0.0
    window: Window | None = None
    temporal_filter: TemporalFilterParameters = field(default_factory=TemporalFilterParameters)
    static_linear: DenseLayer | None = None
    pair_linear: DenseLayer | None = None
    neutral_features: np.ndarray | None = None
    encoder: Mlp | None = None

    def __post_init__(self) -> None:
        expect_tuple("labels", self.labels, str)
        expect_int("the number of labels", len(self.labels), 2, MAX_LABELS)
        expect(
            len(set(self.labels)) == len(self.labels)
            and all(label and label.isprintable() for label in self.labels),
            f"labels is {self.labels}, expected distinct, printable names",
        )
        expect_choice("rest_label", self.rest_label, (None, *self.labels))
        expect_choice("leaf_kind", self.leaf_kind, ("vote", "refined"))
        expect_int("static_trees", self.static_trees, 1, MAX_TREES)
        expect_int("pair_trees", self.pair_trees, 1, MAX_TREES)
        expect_number("static_scale", self.static_scale, 1e-6, 1e4)
        expect_number("pair_scale", self.pair_scale, 1e-6, 1e4)
        expect_number("static_weight", self.static_weight, 0, 100)
        if self.encoder:
            self.encoder.expect_feature_inputs("encoder", len(self.pool), self.encoder.output_count)
        for name, linear in (("static_linear", self.static_linear), ("pair_linear", self.pair_linear)):
            if linear:
                linear.expect_integer_inputs(name, self.input_count, len(self.labels))
                expect(self.leaf_kind == "refined", f"leaf_kind is 'vote', expected 'refined' with {name}")
        if self.neutral_features is not None:
            expect_array("neutral_features", self.neutral_features, np.uint8, len(self.pool))
        self._validate_forests()

    def _validate_forests(self) -> None:
        bin_count, label_count = len(self.pose_bins), len(self.labels)
        expect_choice("the number of static forests", len(self.static), (1, bin_count))
        expect_choice(
            "the number of pairwise forests", len(self.pairwise), (0, bin_count, bin_count * label_count)
        )
        for name, input_count in (("static", self.input_count), ("pairwise", 2 * self.input_count)):
            expect_tuple(name, getattr(self, name), Forest)
            for forest in getattr(self, name):
                expect_array(f"a {name} forest's leaves", forest.leaves, np.int8, None, label_count)
                expect_within(f"a {name} forest's input index", forest.inputs, 0, input_count - 1)
                if self.leaf_kind == "vote":
                    expect_within("votes", forest.leaves, 0, 127)
        expect(any(self.static), "the static forests have 0 trees, expected at least 1")

    @property
    def input_count(self) -> int:
        """The forests' inputs for one frame."""
        return self.encoder.output_count + 1 if self.encoder else len(self.pool)

    @property
    def neutral_index(self) -> int | None:
        return None if self.rest_label is None else self.labels.index(self.rest_label)

    @property
    def forests(self) -> tuple[Forest, ...]:
        return self.static + self.pairwise

    @property
    def condition_count(self) -> int:
        """Pairwise forests in each pose bin."""
        return len(self.pairwise) // len(self.pose_bins)

    @property
    def kind(self) -> str:
        """The paper's name for this model: rf, full, pcrf, mvrf or mvpcrf."""
        name = {0: "rf", 1: "full"}.get(self.condition_count, "pcrf")
        return f"mv{name}" if len(self.pose_bins) > 1 else name

    @property
    def pair_slot_count(self) -> int:
        """The earlier frames that a track keeps: the neutral baseline, and then those in the window."""
        return 1 + (self.window.pair_count if self.window else 0) if self.pairwise else 0

    def get_backend(self) -> Callable[..., np.ndarray] | None:
        """Return the function that replaces `mien_sum_leaves`, such as an ONNX session, or None."""
        return None


def encode_rows(encoder: Mlp | None, features: np.ndarray) -> np.ndarray:
    """Return the forests' inputs for each row of `features`, with a speech level of 0."""
    if encoder is None:
        return features
    return np.pad((encoder(features) + np.float32(0.5)).clip(0, 255).astype(np.uint8), ((0, 0), (0, 1)))
