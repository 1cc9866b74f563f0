"""Shape statistics: the mean shape, the PCA modes and the 3D head model.

Points are complex numbers where that makes a similarity transform one product and one sum.
"""

import numpy as np
from scipy.spatial.transform import Rotation

from mien.landmarks import HeadModel
from mien_trainer.augmentation.face import IBUG_POINT_COUNT

FACE_FRACTION = 0.72  # of the crop's side; it puts the eyes 22 px apart in a crop of 64
# Points that expressions do not move: the upper jaw line, the nose and the corners of the eyes.
RIGID_POINTS = np.array([0, 1, 2, 14, 15, 16, 27, 28, 29, 30, 31, 33, 35, 36, 39, 42, 45], np.int32)
FACE_WIDTH_PER_DISTANCE = 0.2  # a 13 cm face, 65 cm from the camera


def to_complex(shapes: np.ndarray) -> np.ndarray:
    return shapes[..., 0] + 1j * shapes[..., 1]


def to_points(shapes: np.ndarray) -> np.ndarray:
    return np.stack([shapes.real, shapes.imag], axis=-1).astype(np.float32)


def compute_sizes(shapes: np.ndarray) -> np.ndarray:
    return np.sqrt(np.ptp(shapes, axis=-2).prod(axis=-1))


def compute_point_weights(mean_shape: np.ndarray) -> np.ndarray:
    """Return loss weights that sum to 1: highest for the eyelids and lips, lowest for the imprecisely labelled jaw."""
    weights = np.ones(len(mean_shape), np.float32)
    if len(mean_shape) == IBUG_POINT_COUNT:
        weights[:17], weights[36:48], weights[48:] = 0.4, 2, 1.3
    return weights / weights.sum()


def compute_consistency_weights(mean_shape: np.ndarray) -> np.ndarray:
    """Return weights of the jitter loss that sum to 1. Moving points get none: the loss would damp their motion."""
    weights = np.ones(len(mean_shape), np.float32)
    if len(mean_shape) == IBUG_POINT_COUNT:
        weights[3:14], weights[36:], weights[RIGID_POINTS] = 0, 0, 1
    return weights / weights.sum()


def normalize_shapes(shapes: np.ndarray, mean_shape: np.ndarray) -> np.ndarray:
    """Return `shapes` aligned to `mean_shape` by a similarity transform."""
    shapes, mean = to_complex(shapes), to_complex(mean_shape)
    shapes, centred = shapes - shapes.mean(axis=-1, keepdims=True), mean - mean.mean()
    return to_points(shapes / (shapes @ centred.conj() / np.vdot(centred, centred))[..., None] + mean.mean())


def compute_mean_shape(shapes: np.ndarray, crop_size: int) -> np.ndarray:
    """Return the Procrustes mean, at the mean roll of `shapes`, centred in a crop of `crop_size` pixels."""
    centred = shapes - shapes.mean(axis=1, keepdims=True)
    mean = (centred / np.linalg.norm(centred, axis=(1, 2), keepdims=True)).mean(axis=0)
    mean = normalize_shapes(shapes, mean).mean(axis=0)
    low, high = mean.min(axis=0), mean.max(axis=0)
    scaled = (mean - (low + high) / 2) * FACE_FRACTION * crop_size / (high - low).max()
    return (scaled + (crop_size - 1) / 2).astype(np.float32)


def compute_shape_modes(shapes: np.ndarray, mean_shape: np.ndarray, count: int) -> np.ndarray:
    """Return `count` orthonormal rows: four for a similarity transform, then the weighted principal components."""
    mean = to_complex(mean_shape) - to_complex(mean_shape).mean()
    similarity = to_points(np.stack([np.ones_like(mean), 1j * np.ones_like(mean), mean, 1j * mean]))
    deviations = (
        (normalize_shapes(shapes, mean_shape) - mean_shape).reshape(len(shapes), -1).astype(np.float64)
    )
    weights = compute_point_weights(mean_shape).repeat(2)
    deviations *= weights
    directions = np.linalg.eigh(deviations.T @ deviations).eigenvectors.T[::-1] / weights
    rows = np.concatenate([similarity.reshape(4, -1), directions])[: min(count, mean_shape.size)]
    return np.ascontiguousarray(np.linalg.qr(rows.T).Q.T, np.float32)


def select_spread_points(mean_shape: np.ndarray, count: int) -> np.ndarray:
    """Return landmark indices by weighted farthest-point sampling, since near points describe the same pixels."""
    points = to_complex(mean_shape)
    radii = np.abs(points - points.mean())
    # Descriptors on the contour include background, so they are less informative.
    priorities = (1 - 0.6 * (radii / radii.max()) ** 2) * np.sqrt(compute_point_weights(mean_shape))
    selected = [int(radii.argmin())]
    while len(selected) < min(count, len(points)):
        selected.append(int((np.abs(points[:, None] - points[selected]).min(axis=1) * priorities).argmax()))
    return np.unique(selected).astype(np.uint8)


def fit_head_model(shapes: np.ndarray, poses_deg: np.ndarray) -> HeadModel:
    """Return the 3D rigid points whose projections best match 68-point shapes of known (yaw, pitch, roll)."""
    cameras = Rotation.from_euler("YXZ", poses_deg * (-1, -1, 1), degrees=True).as_matrix()[:, :2]
    observed = (shapes[:, RIGID_POINTS] - shapes[:, RIGID_POINTS].mean(axis=1, keepdims=True)).transpose(
        0, 2, 1
    )
    sizes = np.linalg.norm(observed, axis=(1, 2), keepdims=True)
    for _ in range(5):
        head = np.linalg.lstsq(cameras.reshape(-1, 3), (observed / sizes).reshape(-1, len(RIGID_POINTS)))[0]
        projected = cameras @ head
        sizes = ((projected * observed).sum(axis=(1, 2)) / (projected**2).sum(axis=(1, 2)))[:, None, None]
    return HeadModel(
        RIGID_POINTS, np.ascontiguousarray(head.T * FACE_WIDTH_PER_DISTANCE / np.ptp(head[0]), np.float32)
    )
