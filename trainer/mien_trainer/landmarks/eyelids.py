"""Closing the eyes of a photograph. Photographs of winks are too rare to teach that each lid moves alone."""

import numpy as np

from mien.opencv import cv2
from mien_trainer.augmentation import AnnotatedFace

# For each eye, from the image's left to its right: the upper lid's points, then the lower lid's.
LID_POINTS = np.array([[(36, 37, 38, 39), (36, 41, 40, 39)], [(42, 43, 44, 45), (42, 47, 46, 45)]])
# In eye widths beyond a lid: the band that moves with it, and the band that stretches.
LASH_WIDTH, SKIN_WIDTH = 0.1, 0.38


def close_eye(
    face: AnnotatedFace, eye_index: int, fraction: float, lower_lid_fraction: float
) -> AnnotatedFace:
    """Close `fraction` of the eye on the image's left (0) or right (1). The lower lid moves its part of the way."""
    lids = (face.landmarks @ np.array((1, 1j), np.complex64))[LID_POINTS[eye_index]]
    corner, axis = lids[0, 0], lids[0, -1] - lids[0, 0]
    centre, radius = corner + axis / 2, abs(axis)
    left, top = max(0, int(centre.real - radius)), max(0, int(centre.imag - radius))
    pixels = face.pixels.copy()
    region = pixels[top : max(0, int(centre.imag + radius)), left : max(0, int(centre.real + radius))]
    if radius < 3 or not region.size:
        return face

    rows, columns = np.indices(region.shape)
    positions = (left + columns + 1j * (top + rows) - corner) / axis  # along the eye and down, in eye widths
    upper, lower = (np.interp(positions.real, lid.real, lid.imag) for lid in (lids - corner) / axis)
    closed_height = fraction * np.maximum(lower - upper, 0)
    fall, rise = (1 - lower_lid_fraction) * closed_height, lower_lid_fraction * closed_height
    # The displacement is piecewise linear down the eye: a sum of ramps.
    knots = upper - SKIN_WIDTH, upper + fall - LASH_WIDTH, upper + fall, lower - rise, lower + SKIN_WIDTH
    displacements = sum(
        height * np.clip((positions.imag - start) / np.maximum(end - start, 1e-4), 0, 1)
        for height, start, end in zip((fall, 0, -closed_height, rise), knots, knots[1:], strict=False)
    )
    sources = (
        (corner + (positions - 1j * displacements) * axis).astype(np.complex64)[..., None].view(np.float32)
    )
    region[:] = cv2.remap(face.pixels, sources, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]

    landmarks, (upper_points, lower_points) = face.landmarks.copy(), LID_POINTS[eye_index]
    gaps = fraction * (landmarks[lower_points] - landmarks[upper_points])
    landmarks[upper_points] += (1 - lower_lid_fraction) * gaps
    landmarks[lower_points] -= lower_lid_fraction * gaps
    return face._replace(pixels=pixels, landmarks=landmarks)
