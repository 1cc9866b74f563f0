"""A heat map of the regions of the face that a classifier reads."""

from collections.abc import Sequence

import numpy as np

from mien.expression import Classifier, Forest
from mien.features import FeaturePool
from mien.opencv import cv2

PANEL_PX, TITLE_PX, COLUMN_COUNT = 320, 32, 4
WHITE = (255, 255, 255)
OPEN_OUTLINES = (range(17), range(17, 22), range(22, 27), range(27, 31), range(31, 36))
CLOSED_OUTLINES = (range(36, 42), range(42, 48), range(48, 60), range(60, 68))


def draw_regions(classifier: Classifier) -> np.ndarray:
    """Return a BGR image: one panel for an encoder, or else one for each group of forests."""
    if classifier.encoder:
        weight_norms = np.linalg.norm(classifier.encoder.layers[0].float_weights, axis=0)
        return _draw_panel("encoder", classifier.pool, weight_norms)
    groups, condition_count = {"static": classifier.static}, classifier.condition_count
    for condition in range(condition_count):
        title = f"after {classifier.labels[condition]}" if condition_count > 1 else "pairwise"
        groups[title] = classifier.pairwise[condition::condition_count]
    panels = [
        _draw_panel(title, classifier.pool, count_splits(classifier.pool, forests))
        for title, forests in groups.items()
    ]
    column_count = min(COLUMN_COUNT, len(panels))
    panels += [np.zeros_like(panels[0])] * (-len(panels) % column_count)
    return np.vstack(
        [np.hstack(panels[first : first + column_count]) for first in range(0, len(panels), column_count)]
    )


def count_splits(pool: FeaturePool, forests: Sequence[Forest]) -> np.ndarray:
    """Return how many splits read each feature, or its change."""
    features = np.concatenate([forest.inputs for forest in forests]).astype(np.intp) % len(pool)
    return np.bincount(features, minlength=len(pool))


def compute_usage(pool: FeaturePool, feature_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distribute each feature's weight over the pixels of the mean face's crop, or the landmarks, that it reads."""
    counts = np.bincount(pool.instances, feature_weights)
    distances, angles, boxes = np.split(counts, [len(pool.distances), pool.geometric_count])

    landmarks = np.zeros(len(pool.mean_shape))
    np.add.at(landmarks, pool.distances, distances[:, None] / 2)
    np.add.at(landmarks, pool.angles[:, :3], angles[:, None] / 3)

    pixels, sizes = np.zeros((pool.crop_size, pool.crop_size)), pool.box_sizes.astype(int)
    centres = np.einsum("bk,bkd->bd", pool.barycentric, pool.mean_shape[pool.triangles], dtype=float)
    corners = np.clip(centres + 1 - sizes / 2, 0, pool.crop_size - sizes).astype(int)
    for (left, top), (width, height), count in zip(corners, sizes, boxes, strict=True):
        pixels[top : top + height, left : left + width] += count / (width * height)
    return pixels, landmarks


def _draw_panel(title: str, pool: FeaturePool, feature_weights: np.ndarray) -> np.ndarray:
    pixels, landmarks = compute_usage(pool, feature_weights)
    heat = cv2.resize(255 * pixels / (pixels.max() or 1), (PANEL_PX, PANEL_PX)).astype(np.uint8)
    face = cv2.applyColorMap(heat, cv2.COLORMAP_INFERNO)
    points = ((pool.mean_shape + 0.5) * PANEL_PX / pool.crop_size).astype(np.int32)
    for outlines, closed in ((OPEN_OUTLINES, False), (CLOSED_OUTLINES, True)):
        cv2.polylines(face, [points[outline] for outline in outlines], closed, WHITE, 1, cv2.LINE_AA)
    for point, fraction in zip(points.tolist(), landmarks / (landmarks.max() or 1), strict=True):
        cv2.circle(face, point, round(6 * fraction**0.5), (255, 220, 80), cv2.FILLED, cv2.LINE_AA)
    heading = np.zeros((TITLE_PX, PANEL_PX, 3), np.uint8)
    cv2.putText(heading, title, (8, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.6, WHITE, 1, cv2.LINE_AA)
    return np.vstack([heading, face])
