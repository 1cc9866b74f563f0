"""Deciding which candidates are faces, following `mien.detection.verification`.

Boxes are float64, with (x, y, w, h) on the last axis.
"""

from collections.abc import Callable

import numpy as np

from mien.detection import Verifier
from mien.detection.verification import DUPLICATE_OVERLAP, HEAD_MARGIN, MAX_EAR_HEIGHT
from mien.features import FeaturePool
from mien_export.onnx.cascade import compute_intersections
from mien_export.onnx.graph import Tensor, concatenate, stack
from mien_export.onnx.layers import apply_mlp


def score_candidate(
    verifier: Verifier,
    candidate: Tensor,
    alignment_logit: Tensor,
    get_features: Callable[[FeaturePool], Tensor],
) -> Tensor:
    """Return the probability of a face, for a row of `find_candidates`."""
    face_logit = alignment_logit * verifier.alignment_weight
    if verifier.pool and verifier.network:
        face_logit += apply_mlp(verifier.network, get_features(verifier.pool)).take(0)
    score, neighbour_count = (candidate.take(index).astype(np.float32) for index in (4, 5))
    inputs = [score.coerce(1), score, neighbour_count.apply("Log"), face_logit]
    for weights in verifier.stage_weights:
        inputs.append((stack(inputs) * weights[: len(inputs)]).sum(0).apply("Sigmoid"))
    return inputs[-1]


def is_duplicate_box(box: Tensor, accepted_boxes: Tensor) -> Tensor:
    return _test_overlaps(box, accepted_boxes).any()


def is_at_ear(box: Tensor, face_boxes: Tensor) -> Tensor:
    heights = face_boxes.take([3], axis=1)
    head_boxes = face_boxes + heights * HEAD_MARGIN * (-1, 0, 2, 0)
    return ((heights.take(0, axis=1) * MAX_EAR_HEIGHT > box.take(3)) & _test_overlaps(box, head_boxes)).any()


def _test_overlaps(box: Tensor, others: Tensor) -> Tensor:
    """Return, for each of `others`, whether `Box.overlap` with `box` exceeds `DUPLICATE_OVERLAP`."""
    first, second = _convert_to_corners(box), _convert_to_corners(others)
    min_areas = compute_intersections(first, first).minimum(compute_intersections(second, second))
    return compute_intersections(first, second) > min_areas * DUPLICATE_OVERLAP


def _convert_to_corners(boxes: Tensor) -> Tensor:
    top_left = boxes.slice(0, 2, axis=-1)
    return concatenate([top_left, top_left + boxes.slice(2, 4, axis=-1)], axis=-1)
