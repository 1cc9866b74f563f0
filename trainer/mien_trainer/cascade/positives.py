"""Positive windows, downsampled from augmented images as the scanner would downsample them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import trange

from mien.detection import STRIDE, downsample_image
from mien.image import Image
from mien.opencv import cv2
from mien_trainer.augmentation import apply_illumination_gradient, create_linear_transform, simulate_camera
from mien_trainer.cascade.window import AnnotatedImage, ScanWindow


@dataclass(frozen=True)
class PoseRange:
    """The maximum roll that training adds to the images, and whether it mirrors them."""

    roll_deg: float = 10
    mirror: bool = False


def sample_positives(
    objects: Sequence[AnnotatedImage],
    backgrounds: Sequence[AnnotatedImage],
    count: int,
    window: ScanWindow,
    pose_range: PoseRange,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return `count` windows, divided evenly among `objects`."""
    windows = np.empty((count, window.height, window.width), np.uint8)
    for i in trange(count, desc="Sampling positives", unit="window", disable=None, leave=False):
        # A small object is sampled unevenly; from twice the window's size on, all sizes look alike.
        zoom = rng.uniform(1.3, 2.0) if rng.random() < 0.4 else 2.0
        background = backgrounds[int(rng.integers(len(backgrounds)))].pixels
        scene = _composite_object(objects[i % len(objects)], background, zoom, window, pose_range, rng)
        degraded = simulate_camera(apply_illumination_gradient(scene, rng), 0.6 * zoom, rng)
        windows[i] = downsample_image(Image(degraded), 0, 0, zoom, window.width, window.height)
    return windows


def _composite_object(
    annotated: AnnotatedImage,
    background: np.ndarray,
    zoom: float,
    window: ScanWindow,
    pose_range: PoseRange,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the object, rotated, with the largest offset and scale error that the scan grid leaves."""
    assert annotated.outline is not None
    roll, spread, stretch, scale, *shift = rng.uniform(-1, 1, 6).tolist()
    angle_deg = roll * pose_range.roll_deg * min(1, 0.3 + 1.4 * abs(spread))
    linear = create_linear_transform(angle_deg, 1, 1.04**stretch, pose_range.mirror and rng.random() < 0.5)
    centre, object_zoom = window.locate_outline(annotated.outline @ linear.T)
    factor = zoom / object_zoom * window.scale_step ** (scale / 2)
    extent = np.array((window.width, window.height)) * zoom
    offset = (extent + np.array(shift) * STRIDE * zoom - 1) / 2 - factor * centre
    matrix, size = np.column_stack((linear * factor, offset)), np.ceil(extent).astype(int).tolist()
    scene = cv2.warpAffine(annotated.pixels, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    if rng.random() < 0.3:  # as at the edge of an image
        return scene
    # A background fills the area outside the image. It is blended in, so that the border cannot be learnt.
    inside = cv2.warpAffine(np.full_like(annotated.pixels, 255), matrix, size)
    opacity = cv2.blur(inside, (5, 5)).astype(np.float32) / 255
    backdrop = _sample_patch(background, size, rng)
    if rng.random() < 0.1:  # backlit
        backdrop = 255 - backdrop // 3
    return cv2.blendLinear(scene, backdrop, opacity, 1 - opacity)


def _sample_patch(background: np.ndarray, size: list[int], rng: np.random.Generator) -> np.ndarray:
    scale = rng.uniform(0.3, 1.5)
    left, top = rng.random(2) * (np.array(background.shape[::-1]) * scale - size)
    matrix = np.array([[scale, 0, -left], [0, scale, -top]])
    return cv2.warpAffine(background, matrix, size, borderMode=cv2.BORDER_REFLECT)
