"""Compressing a model to a budget of bytes or trees, with the least loss of accuracy."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from mien.errors import InputError, ModelError
from mien.expression import Classifier
from mien.model import Model
from mien_export.aligner_pruning import generate_pruned_aligners
from mien_export.binary import to_bytes
from mien_export.feature_pruning import prune_features
from mien_export.quantization import quantize_aligner, quantize_layers, quantize_leaves
from mien_export.tree_pruning import prune_to_count, prune_trees

Refit = Callable[[Classifier], Classifier]
PROVENANCE_MARGIN_BYTES = 100  # for a provenance that names another budget


class Compression(NamedTuple):
    """Relative quantisation steps (see `quantization`), and how much to prune (see `tree_pruning`)."""

    aligner_step: float
    network_step: float  # of the action regressor and the encoder, whose shared layers must stay equal
    linear_step: float  # of the forests' linear terms, the occlusion classifier and the verifier
    leaf_step: float
    removed_alignment_steps: float
    static_error: float
    pair_fraction: float


# Between two levels, each setting costs about the same accuracy for each byte saved, as measured on the bundled
# model. Beyond the last level, accuracy drops sharply.
COMPRESSION_LEVELS = (
    Compression(0.0, 0.0, 0.0, 0.0, 0, 0.0, 1.0),
    Compression(0.1, 0.0, 0.1, 0.6, 0, 0.0, 1.0),
    Compression(0.2, 0.0, 0.15, 0.9, 0, 0.15, 0.75),
    Compression(0.3, 0.1, 0.15, 1.0, 0.5, 0.45, 0.55),
    Compression(0.35, 0.2, 0.15, 1.0, 1.5, 0.8, 0.44),
    Compression(0.35, 0.25, 0.15, 1.0, 2, 1.1, 0.38),
)
SEARCH_POINT_COUNT = 256
ENCODER_STATIC_ERROR_FACTOR = 0.3  # an encoder's static forest is small, so pruning it saves few bytes


def shrink(
    model: Model, *, max_bytes: int | None = None, max_trees: int | None = None, refit: Refit | None = None
) -> Model:
    """Return `model` compressed to a file of `max_bytes` and `max_trees` in each forest, with no unused feature.

    If static trees are removed, `refit` receives the classifier, still on the full pool, and returns it with
    refitted static leaves. A budget too small for accurate results raises `InputError`.
    """
    static_tree_count = _count_static_trees(model)
    if max_trees is not None:
        if model.classifier is None:
            raise ModelError(f"max_trees (--max-trees) is {max_trees}, but the model has no classifier")
        model = replace(model, classifier=prune_to_count(model.classifier, max_trees))
    compression = _find_min_compression(model, max_bytes)
    pruned = _prune_model(model, compression)
    if refit and pruned.classifier and _count_static_trees(pruned) < static_tree_count:
        refitted = replace(pruned, classifier=refit(pruned.classifier))
        # The new leaves deflate to a different size, and only their quantisation step can still change.
        for leaf_step in np.linspace(compression.leaf_step, 2 * compression.leaf_step + 0.5, 8):
            candidate = _quantize_model(refitted, compression._replace(leaf_step=leaf_step))
            if _is_within_budget(candidate, max_bytes):
                return candidate
    return _quantize_model(pruned, compression)


def compute_min_bytes(model: Model) -> int:
    """Return the smallest `max_bytes` that `shrink` accepts, rounded up to whole kilobytes."""
    size = len(to_bytes(_compress_model(model, COMPRESSION_LEVELS[-1])))
    return 1000 * math.ceil((size + PROVENANCE_MARGIN_BYTES) / 1000)


def _find_min_compression(model: Model, max_bytes: int | None) -> Compression:
    def is_sufficient(compression: Compression) -> bool:
        return max_bytes is None or _is_within_budget(_compress_model(model, compression), max_bytes)

    if is_sufficient(COMPRESSION_LEVELS[0]):
        return COMPRESSION_LEVELS[0]
    if not is_sufficient(COMPRESSION_LEVELS[-1]):
        raise InputError(
            f"max_bytes (--max-size) is {max_bytes:,}, too small for accurate results; "
            f"expected at least {compute_min_bytes(model) // 1000}kB"
        )
    levels = np.arange(len(COMPRESSION_LEVELS))
    positions = np.linspace(0, levels[-1], SEARCH_POINT_COUNT)
    columns = [np.interp(positions, levels, column).tolist() for column in np.transpose(COMPRESSION_LEVELS)]
    candidates = list(map(Compression, *columns))
    return candidates[bisect_left(candidates, True, key=is_sufficient)]


def _compress_model(model: Model, compression: Compression) -> Model:
    return _quantize_model(_prune_model(model, compression), compression)


def _prune_model(model: Model, compression: Compression) -> Model:
    aligner, classifier = model.aligner, model.classifier
    if aligner:
        *_, aligner = (
            aligner,
            *islice(generate_pruned_aligners(aligner), int(compression.removed_alignment_steps)),
        )
    if classifier:
        static_error = compression.static_error * (ENCODER_STATIC_ERROR_FACTOR if classifier.encoder else 1)
        classifier = prune_trees(classifier, static_error, compression.pair_fraction)
    return replace(model, aligner=aligner, classifier=classifier)


def _quantize_model(model: Model, compression: Compression) -> Model:
    """The components that are not named here are too small to matter."""
    quantized: dict[str, Any] = {
        name: quantize_layers(getattr(model, name), step)
        for name, step in (
            ("verifier", compression.linear_step),
            ("occlusion_classifier", compression.linear_step),
            ("action_regressor", compression.network_step),
        )
    }
    if model.aligner:
        quantized["aligner"] = quantize_aligner(model.aligner, compression.aligner_step)
    if classifier := model.classifier:
        quantized["classifier"] = replace(
            quantize_leaves(classifier, compression.leaf_step),
            encoder=quantize_layers(classifier.encoder, compression.network_step),
            static_linear=quantize_layers(classifier.static_linear, compression.linear_step),
            pair_linear=quantize_layers(classifier.pair_linear, compression.linear_step),
        )
    return prune_features(replace(model, **quantized))


def _is_within_budget(model: Model, max_bytes: int | None) -> bool:
    return max_bytes is None or len(to_bytes(model)) <= max_bytes


def _count_static_trees(model: Model) -> int:
    return sum(map(len, model.classifier.static)) if model.classifier else 0
