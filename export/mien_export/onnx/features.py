"""Extracting a pool's features from one face.

This follows `kernels/pool.c` operation by operation: boxes snap to the pixel grid, so a rounding difference can
move one.
"""

import numpy as np

from mien.expression import Classifier
from mien.features import POINTS, FeaturePool
from mien_export.onnx.crop import compute_integrals, sum_boxes
from mien_export.onnx.graph import Graph, Tensor, concatenate
from mien_export.onnx.layers import apply_mlp, requantize

LEFT_EYE, RIGHT_EYE = np.arange(36, 42), np.arange(42, 48)


def build_feature_graph(classifier: Classifier, opset: int) -> Graph:
    """Return the graph from crops to the inputs of the classifier's forests."""
    graph, size = Graph("features", opset), classifier.pool.crop_size
    crops = graph.add_input("crop", np.uint8, "faces", size, size)
    shapes = graph.add_input("shape", np.float32, "faces", POINTS, 2)

    def process_face(crop: Tensor, shape: Tensor) -> list[Tensor]:
        integrals = compute_integrals(crop.astype(np.float32), size)
        return [encode_features(classifier, extract_features(classifier.pool, integrals, shape.transpose()))]

    (features,) = graph.map_rows(process_face, [(np.uint8, (classifier.input_count,))], crops, shapes)
    graph.add_output("features", features, "faces", classifier.input_count)
    return graph


def extract_features(pool: FeaturePool, integrals: Tensor, shape: Tensor) -> Tensor:
    x, y, values = shape.take(0), shape.take(1), []
    if pool.geometric_count:
        geometry = concatenate([_compute_distances(pool, x, y), _compute_angles(pool, x, y)])
        values.append((geometry - pool.low) * pool.gain)
    if len(pool.triangles):
        gradients = concatenate(_compute_box_gradients(pool, integrals, shape))
        values.append((gradients * 255).sqrt() if pool.square_roots else gradients)
    return requantize(concatenate(values), 255).astype(np.uint8)


def encode_features(classifier: Classifier, features: Tensor) -> Tensor:
    """Return the forests' inputs, with a speech level of 0, as `encode_rows` does."""
    if classifier.encoder is None:
        return features
    descriptor = requantize(apply_mlp(classifier.encoder, features), 255).astype(np.uint8)
    return concatenate([descriptor, descriptor.coerce([0])])


def _compute_vectors(x: Tensor, y: Tensor, starts: np.ndarray, ends: np.ndarray) -> tuple[Tensor, Tensor]:
    return x.take(ends) - x.take(starts), y.take(ends) - y.take(starts)


def _compute_norm(x: Tensor, y: Tensor) -> Tensor:
    return (x * x + y * y).sqrt()


def _compute_distances(pool: FeaturePool, x: Tensor, y: Tensor) -> Tensor:
    """Eq. 2."""
    eye_vector = [values.sum_sequentially(0) for values in _compute_vectors(x, y, LEFT_EYE, RIGHT_EYE)]
    inverse_eye_distance = 1 / (_compute_norm(*eye_vector) / len(LEFT_EYE) + 1e-6)
    return _compute_norm(*_compute_vectors(x, y, *pool.distances.T)) * inverse_eye_distance.unsqueeze(0)


def _compute_angles(pool: FeaturePool, x: Tensor, y: Tensor) -> Tensor:
    """Eq. 3."""
    first, vertex, last, is_cosine = pool.angles.T
    (ux, uy), (vx, vy) = _compute_vectors(x, y, vertex, first), _compute_vectors(x, y, vertex, last)
    dot, cross = ux * vx + uy * vy, ux * vy - uy * vx
    return (dot * is_cosine + cross * (1 - is_cosine)) / (dot * dot + cross * cross + 1e-6).sqrt()


def _compute_box_gradients(pool: FeaturePool, integrals: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    """Return the direction features and the magnitude features, before quantisation."""
    size, box_sizes = pool.crop_size, pool.box_sizes.T.astype(np.int64)
    a, b, c = (shape.take(pool.triangles[:, k], axis=1) * pool.barycentric[:, k] for k in range(3))
    corners = (a + b + c + (1 - 0.5 * box_sizes)).clip(0, size - box_sizes).astype(np.int32)
    sums = sum_boxes(integrals, size, corners, box_sizes)
    totals = sums.sum(1)

    central_sums = sum_boxes(integrals, size, corners.coerce([[size // 4]] * 2), np.full((2, 1), size // 2))
    expected_totals = (central_sums.sum(1) / (size // 2) ** 2 + 1) * box_sizes.prod(axis=0)
    directions = sums * (448 / (totals + expected_totals * 0.25)).unsqueeze(1)
    return directions.reshape(-1), totals * 80 / expected_totals
