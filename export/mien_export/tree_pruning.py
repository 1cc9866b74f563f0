"""Removing trees from a classifier's forests.

Forests are trained to be sampled in consecutive runs, so the first k of n trees are an unbiased sample. The standard
error of their mean is σ √(1/k − 1/n), where σ is the standard deviation of the leaves. That gives the cost of
pruning without data.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from mien.errors import InputError
from mien.expression import Classifier, Forest
from mien.landmarks import PoseBins
from mien.layers import DenseLayer

MAX_STANDARD_ERROR = 1.5  # in logits; it does not apply if a linear term can replace the trees
LOGITS_PER_VOTE = 1 / 7  # makes about 15 trees the minimum for vote leaves
MIN_PAIR_FRACTION = 0.15  # with fewer of the pairwise trees, a stream's labels change sharply
MIN_MULTI_VIEW_FRACTION = 0.4  # with fewer of the pairwise trees, only the frontal pose bin is kept


@dataclass(frozen=True)
class _ScoreTerm:
    """The static or the pairwise term of a score: forests, the scale of their leaves, and a linear term."""

    forests: tuple[Forest, ...]
    scale: float
    linear: DenseLayer | None
    has_vote_leaves: bool

    @property
    def tree_count(self) -> int:
        """Of the largest forest."""
        return max(map(len, self.forests), default=0)

    @property
    def leaf_variance(self) -> float:
        """In squared logits."""
        variance = max(self.forests, key=len).leaves.var(axis=1).mean() if self.tree_count else 0
        return float(variance) * (LOGITS_PER_VOTE if self.has_vote_leaves else self.scale) ** 2 + 1e-12

    def count_required_trees(self, max_error: float) -> int:
        """Return how many trees the largest forest needs for a standard error of at most `max_error`."""
        max_error = max_error if self.linear else min(max_error, MAX_STANDARD_ERROR)
        return math.ceil(self.tree_count / (1 + self.tree_count * max_error**2 / self.leaf_variance))

    def keep_fraction(self, tree_count: int) -> "_ScoreTerm":
        """Keep `tree_count` trees of the largest forest, and the same fraction of each other one."""
        return self.keep_trees([-(-tree_count * len(f) // max(self.tree_count, 1)) for f in self.forests])

    def keep_trees(self, counts: list[int]) -> "_ScoreTerm":
        """Keep each forest's first trees. Weight moves to the linear term as the trees' variance grows."""
        forests = tuple(f.select(np.arange(count)) for f, count in zip(self.forests, counts, strict=True))
        if not (self.linear and 0 < max(counts, default=0) < self.tree_count):
            return replace(self, forests=forests)
        tree_weight = 1 / (1 + self.leaf_variance * (1 / max(counts) - 1 / self.tree_count))
        scales, bias = np.array([self.linear.scales, self.linear.bias]) * np.float32(2 - tree_weight)
        linear = replace(self.linear, scales=scales, bias=bias)
        return replace(self, forests=forests, scale=max(tree_weight * self.scale, 1e-4), linear=linear)


def prune_trees(classifier: Classifier, static_error: float, pair_fraction: float) -> Classifier:
    """Keep enough static trees for a standard error of `static_error` logits, and `pair_fraction` of the others.

    The standard error does not predict a stream's labels, which also depend on the temporal filter.
    """
    static, pair = _split_terms(classifier)
    pair_count = max(
        math.ceil(pair_fraction * pair.tree_count), pair.count_required_trees(MAX_STANDARD_ERROR)
    )
    pruned = _replace_terms(
        classifier,
        static.keep_fraction(static.count_required_trees(static_error)),
        pair.keep_fraction(pair_count),
    )
    if pair_count < MIN_MULTI_VIEW_FRACTION * max(pair.tree_count, 1) and len(pruned.static) == 1:
        return _keep_frontal_bin(pruned)
    return pruned


def prune_to_count(classifier: Classifier, max_trees: int) -> Classifier:
    """Keep at most `max_trees` trees in each forest."""
    terms = _, pair = _split_terms(classifier)
    min_pair_count = math.ceil(MIN_PAIR_FRACTION * pair.tree_count)
    if max_trees < (minimum := max(1, min_pair_count, *(term.count_required_trees(1e9) for term in terms))):
        raise InputError(
            f"max_trees (--max-trees) is {max_trees}, too few for accurate results; expected at least {minimum}"
        )
    static, pair = (term.keep_trees([min(max_trees, len(f)) for f in term.forests]) for term in terms)
    return _replace_terms(classifier, static, pair)


def _split_terms(classifier: Classifier) -> tuple[_ScoreTerm, _ScoreTerm]:
    """`pair_linear` cannot replace the pairwise trees: without them, a neutral face gets false expressions."""
    has_vote_leaves = classifier.leaf_kind == "vote"
    return (
        _ScoreTerm(classifier.static, classifier.static_scale, classifier.static_linear, has_vote_leaves),
        _ScoreTerm(classifier.pairwise, classifier.pair_scale, None, has_vote_leaves),
    )


def _replace_terms(classifier: Classifier, static: _ScoreTerm, pair: _ScoreTerm) -> Classifier:
    def limit_sample(sample_count: int, before: tuple[Forest, ...], after: _ScoreTerm) -> int:
        """Sampling a tree twice takes time and adds no information."""
        is_pruned = after.tree_count < max(map(len, before), default=0)
        return min(sample_count, sum(map(len, after.forests))) if is_pruned else sample_count

    return replace(
        classifier,
        static=static.forests,
        static_trees=limit_sample(classifier.static_trees, classifier.static, static),
        static_scale=static.scale,
        static_linear=static.linear,
        pairwise=pair.forests,
        pair_trees=limit_sample(classifier.pair_trees, classifier.pairwise, pair),
    )


def _keep_frontal_bin(classifier: Classifier) -> Classifier:
    count, frontal_bin = classifier.condition_count, int(classifier.pose_bins.get_weights(0, 0).argmax())
    pairwise = classifier.pairwise[frontal_bin * count : (frontal_bin + 1) * count]
    return replace(classifier, pose_bins=PoseBins.create_single_bin(), pairwise=pairwise)
