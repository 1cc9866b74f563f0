"""Geometric transforms, which move an image and its landmarks together."""

import numpy as np

from mien.opencv import cv2
from mien_trainer.augmentation.face import IBUG_POINT_COUNT, NOSE_TIP, UPPER_LIP, AnnotatedFace

# The index of each iBUG point's mirror image.
MIRROR_INDICES = np.r_[
    16:-1:-1, 26:16:-1, 27:31, 35:30:-1,  # jaw, brows, nose
    45:41:-1, 47, 46, 39:35:-1, 41, 40,  # eyes
    54:47:-1, 59:54:-1, 64:59:-1, 67:64:-1,  # lips
]  # fmt: skip
MAX_FACE_PX = 130  # twice the aligner's crop
# A head's depth map as two Gaussians: centre landmark, then height, sigma x and sigma y in face sizes.
DEPTH_GAUSSIANS = ((UPPER_LIP, 0.5, 0.38, 0.9), (NOSE_TIP, 0.12, 0.08, 0.13))


def create_linear_transform(angle_deg: float, scale: float, stretch: float, mirror: bool) -> np.ndarray:
    """Return the 2×2 matrix that mirrors, stretches horizontally, rotates clockwise and scales."""
    cos, sin = np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))
    return np.array([[cos, -sin], [sin, cos]]) * (scale * stretch * (-1 if mirror else 1), scale / stretch)


def transform_face(
    face: AnnotatedFace, matrix: np.ndarray, size: tuple[int, int], interpolation: int = cv2.INTER_LINEAR
) -> AnnotatedFace:
    """Apply the 2×3 affine `matrix`, giving an image of `size` (width, height) with replicated borders."""
    pixels = cv2.warpAffine(face.pixels, matrix, size, flags=interpolation, borderMode=cv2.BORDER_REPLICATE)
    return AnnotatedFace(pixels, (face.landmarks @ matrix[:, :2].T + matrix[:, 2]).astype(np.float32))


def rotate_face(face: AnnotatedFace, angle_deg: float) -> AnnotatedFace:
    """Rotate anticlockwise about the centroid of the landmarks."""
    matrix = cv2.getRotationMatrix2D(face.landmarks.mean(axis=0).tolist(), angle_deg, 1)
    height, width = face.pixels.shape
    return transform_face(face, matrix, (width, height))


def mirror_face(face: AnnotatedFace) -> AnnotatedFace:
    """Flip horizontally. Only the iBUG layout has known mirror indices, so other layouts are returned as is."""
    if len(face.landmarks) != IBUG_POINT_COUNT:
        return face
    landmarks = face.landmarks[MIRROR_INDICES]
    landmarks[:, 0] = face.pixels.shape[1] - 1 - landmarks[:, 0]
    return AnnotatedFace(cv2.flip(face.pixels, 1), landmarks)


def resize_face(face: AnnotatedFace, factor: float) -> AnnotatedFace:
    old_size = np.array(face.pixels.shape[::-1])
    new_size = np.maximum(np.rint(old_size * factor), 1).astype(int)
    pixels = cv2.resize(face.pixels, new_size.tolist(), interpolation=cv2.INTER_AREA)
    return AnnotatedFace(pixels, ((face.landmarks + 0.5) * (new_size / old_size) - 0.5).astype(np.float32))


def crop_to_face(face: AnnotatedFace) -> AnnotatedFace:
    """Crop to twice the face's extent and limit its resolution, so that large photos take little memory."""
    x, y, width, height = face.box
    extent, centre_x, centre_y = max(width, height), x + width / 2, y + height / 2
    left, top = max(0, int(centre_x - extent)), max(0, int(centre_y - extent))
    pixels = face.pixels[top : int(centre_y + extent) + 1, left : int(centre_x + extent) + 1]
    cropped = AnnotatedFace(pixels.copy(), face.landmarks - np.array([left, top], np.float32))
    return resize_face(cropped, MAX_FACE_PX / extent) if extent > 1.3 * MAX_FACE_PX else cropped


def jitter_affine(face: AnnotatedFace, rng: np.random.Generator) -> AnnotatedFace:
    """Resample a square image to a face size of 36 to 90 px, with a small random shear and stretch."""
    zoom = 90 / face.size * rng.uniform(0.4, 1)
    matrix = zoom * (np.eye(2) + rng.normal(0, 0.035, (2, 2)))
    side = min(round(1.1 * zoom * len(face.pixels)), 400)
    shift = (side - 1) / 2 - matrix @ np.full(2, (len(face.pixels) - 1) / 2)
    return transform_face(face, np.column_stack([matrix, shift]), (side, side), cv2.INTER_CUBIC)


def simulate_head_rotation(face: AnnotatedFace, yaw_rad: float, pitch_rad: float) -> AnnotatedFace:
    """Approximate a small out-of-plane rotation by displacing each pixel in proportion to a generic depth map."""
    size, landmarks, angles = face.size, face.landmarks, np.array((yaw_rad, pitch_rad), np.float32)

    def compute_depth(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        depth = np.array(-DEPTH_GAUSSIANS[0][1] * size, np.float32)
        for landmark, height, *sigmas in DEPTH_GAUSSIANS:
            horizontal, vertical = (
                np.exp(-0.5 * ((coordinate - centre) / (sigma * size)) ** 2)
                for coordinate, centre, sigma in zip((x, y), landmarks[landmark], sigmas, strict=True)
            )
            depth = depth + height * size * horizontal * vertical
        return depth

    y, x = (np.arange(side, dtype=np.float32) for side in face.pixels.shape)
    depth = compute_depth(x, y[:, None])
    source_x, source_y = x - angles[0] * depth, y[:, None] - angles[1] * depth
    pixels = cv2.remap(face.pixels, source_x, source_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return AnnotatedFace(pixels, landmarks + compute_depth(*landmarks.T)[:, None] * angles)
