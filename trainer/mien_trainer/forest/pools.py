"""Samples a pool of features from the paper's templates (section 3.2)."""

from dataclasses import replace

import numpy as np
from scipy.spatial import Delaunay

from mien._kernels import lib
from mien.component import get_pointer
from mien.features import POINTS, FeaturePool

BOX_SIDE_RANGE = 0.1, 0.7  # in eye distances
QUANTIZATION_RANGE_STD = 5  # a geometric feature's 256 values span this many standard deviations each way
MAX_SCALE_SHAPES = 2000
FOREHEAD_FRACTION = 0.08
BROWS, NOSE_TIP = np.arange(17, 27), 30


def sample_pool(
    mean_shape: np.ndarray,
    crop_size: int,
    distance_count: int,
    angle_count: int,
    box_count: int,
    shapes: np.ndarray,
    seed: int,
) -> FeaturePool:
    """Return a random pool of distances + angles + 9 × boxes features. `shapes` (crop pixels) set its scales."""
    rng = np.random.default_rng(seed)
    corners = np.column_stack(
        [_sample_landmark_tuples(angle_count, 3, rng), rng.integers(2, size=angle_count)]
    )
    triangles, barycentric = _sample_box_centres(mean_shape, box_count, rng)
    eye_distance = np.linalg.norm(mean_shape[42:48].mean(axis=0) - mean_shape[36:42].mean(axis=0))
    log_min_side, log_max_side = np.log(BOX_SIDE_RANGE)
    sides = eye_distance * np.exp(rng.uniform(log_min_side, log_max_side, (box_count, 2)))
    unscaled = FeaturePool(
        crop_size,
        np.array(mean_shape, np.float32),
        _sample_landmark_tuples(distance_count, 2, rng),
        corners.astype(np.uint8),
        np.zeros(distance_count + angle_count, np.float32),
        np.ones(distance_count + angle_count, np.float32),
        triangles.astype(np.uint8),
        barycentric.astype(np.float32),
        np.rint(sides).clip(1, min(crop_size, 255)).astype(np.uint8),
    )
    return fit_pool_scales(unscaled, shapes)


def fit_pool_scales(unscaled: FeaturePool, shapes: np.ndarray) -> FeaturePool:
    """Return the pool with the 8-bit scales of its distances and angles fitted to `shapes`."""
    values = _compute_geometry(unscaled, shapes[:: max(1, len(shapes) // MAX_SCALE_SHAPES)])
    half_range = QUANTIZATION_RANGE_STD * np.maximum(values.std(axis=0), 0.004)
    return replace(unscaled, low=values.mean(axis=0) - half_range, gain=127.5 / half_range)


def _sample_landmark_tuples(count: int, tuple_size: int, rng: np.random.Generator) -> np.ndarray:
    return np.ascontiguousarray(rng.random((count, POINTS)).argsort(axis=1)[:, :tuple_size], np.uint8)


def _sample_box_centres(
    mean_shape: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return triangles and barycentric coordinates: in the face mesh, or extrapolated to the forehead."""
    mesh = Delaunay(mean_shape).simplices
    sides = mean_shape[mesh[:, 1:]] - mean_shape[mesh[:, :1]]
    # The square root favours the small triangles of eyes and lips.
    sampling_weights = np.abs(np.linalg.det(sides.astype(np.float64))) ** 0.5
    triangles = mesh[rng.choice(len(mesh), count, p=sampling_weights / sampling_weights.sum())]
    barycentric = rng.dirichlet(np.ones(3), count)
    is_forehead = rng.random(count) < FOREHEAD_FRACTION
    triangles[is_forehead] = np.column_stack(
        [rng.choice(BROWS, (is_forehead.sum(), 2)), np.full(is_forehead.sum(), NOSE_TIP)]
    )
    brow_weight, extrapolation = rng.random((2, is_forehead.sum())) * [[1], [0.3]]
    barycentric[is_forehead] = np.column_stack(
        [brow_weight * (1 + extrapolation), (1 - brow_weight) * (1 + extrapolation), -extrapolation]
    )
    return triangles, barycentric


def _compute_geometry(pool: FeaturePool, shapes: np.ndarray) -> np.ndarray:
    values = np.empty((len(shapes), pool.geometric_count), np.float32)
    for shape, row in zip(
        np.ascontiguousarray(shapes, np.float32).reshape(-1, 2 * POINTS), values, strict=True
    ):
        lib.mien_compute_geometry(pool.c, get_pointer(shape), get_pointer(row))
    return values
