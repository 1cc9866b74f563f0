"""The bundled pool, which every output shares.

Each feature is local to the upper or the lower face, so occluding one region leaves the other unchanged.
"""

from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.spatial import Delaunay

from mien.features import FeaturePool
from mien.image import Image
from mien.landmarks import Aligner, Crop
from mien_trainer.bundled.archives import read_archive
from mien_trainer.forest.pools import fit_pool_scales

UPPER_POINTS = 17, 19, 21, 22, 24, 26, 27, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47
LOWER_POINTS = 6, 8, 10, 31, 33, 35, 48, 50, 51, 52, 54, 56, 57, 58, 61, 62, 63, 65, 66, 67
DISTANCE_COUNT, ANGLE_COUNT = 64, 80  # for each of the leading_weights
EYES, BROWS = ((37, 38, 40, 41), (43, 44, 46, 47)), ((18, 20), (23, 25))
# Grids of boxes: the landmarks whose mean is the centre, then the (x, y) count, step and size in pixels.
GRIDS = (
    *((eye, (4, 3), (2.8, 1.9), (4, 2)) for eye in EYES),
    *((eye, (1, 4), (0, 1.9), (8, 2)) for eye in EYES),
    *((eye, (4, 2), (3.4, 3.4), (3, 4)) for eye in EYES),
    *((eye, (3, 2), (4.5, 8), (6, 3)) for eye in EYES),
    *((brow, (3, 3), (5, 3.5), (6, 4)) for brow in BROWS),
    ((21, 22), (3, 4), (3, 4), (4, 5)),
    ((19, 24), (4, 2), (7, 16), (9, 5)),
    ((30, 33), (7, 4), (3.8, 3), (4, 4)),
    ((62, 66), (8, 7), (3.2, 2.2), (4, 3)),
    ((62, 66), (3, 6), (6, 2.2), (8, 2)),
    *(((corner,), (2, 3), (4, 3.5), (4, 4)) for corner in (48, 54)),
    ((30,), (8, 9), (4.8, 5), (7, 7)),
    ((30,), (5, 5), (8.5, 9), (14, 14)),
)


def build_pool(data_directory: Path, aligner: Aligner) -> FeaturePool:
    rng, mean = np.random.default_rng(0), aligner.mean_shape
    distances = [
        rng.permutation(list(combinations(points, 2)))[:DISTANCE_COUNT]
        for points in (UPPER_POINTS, LOWER_POINTS)
    ]
    corners = [
        rng.permuted(np.tile(points, (ANGLE_COUNT, 1)), axis=1)[:, :3]
        for points in (UPPER_POINTS, LOWER_POINTS)
    ]
    angles = np.column_stack([np.concatenate(corners), np.arange(2 * ANGLE_COUNT) % 2])
    centres, sizes = _compute_boxes(mean)
    triangles, barycentric = _compute_anchors(mean, centres)
    ones = np.ones(2 * (DISTANCE_COUNT + ANGLE_COUNT), np.float32)
    unscaled = FeaturePool(
        aligner.crop_size,
        mean,
        np.concatenate(distances).astype(np.uint8),
        angles.astype(np.uint8),
        ones,
        ones,
        triangles.astype(np.uint8),
        barycentric.astype(np.float32),
        sizes.astype(np.uint8),
    )
    crop, shapes = Crop(aligner.crop_size, mean), []
    for name in ("ferplus", "fairface"):
        for pixels, landmarks in read_archive(data_directory, name, "tune").faces:
            crop.warp_face(Image(pixels), landmarks)
            shapes.append(crop.shape.copy())
    return fit_pool_scales(unscaled, np.array(shapes))


def _compute_boxes(mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centres, sizes = [], []
    for anchor_points, counts, steps, size in GRIDS:
        offsets = np.indices(counts).reshape(2, -1).T - (np.array(counts) - 1) / 2
        centres.append(mean[list(anchor_points)].mean(axis=0) + offsets * steps)
        sizes += [size] * len(offsets)
    return np.concatenate(centres), np.array(sizes)


def _compute_anchors(mean: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return for each centre the landmark triangle that contains it best, and its barycentric coordinates."""
    mesh = Delaunay(mean.astype(np.float64))
    leading_weights = np.einsum(
        "tij,ptj->pti", mesh.transform[:, :2], centres[:, None] - mesh.transform[:, 2]
    )
    weights = np.concatenate([leading_weights, 1 - leading_weights.sum(axis=2, keepdims=True)], axis=2)
    best = np.abs(weights).sum(axis=2).argmin(axis=1)
    return mesh.simplices[best], weights[np.arange(len(centres)), best]
