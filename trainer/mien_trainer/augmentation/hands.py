"""Procedural hands: shaded capsules for the forearm, the palm and the fingers."""

import numpy as np

from mien.opencv import cv2

# Lengths are in face sizes. Each finger is (offset across the palm, relative length), from index to little.
FINGERS = ((-0.21, 0.93), (-0.07, 1.0), (0.07, 0.95), (0.21, 0.76))
FINGER_LENGTH, FINGER_RADIUS, PALM_LENGTH = 0.6, 0.068, 0.55

type Capsule = tuple[complex, complex, float]  # two end points (x + iy) and a radius


def sample_hand(rng: np.random.Generator) -> list[Capsule]:
    """Return capsules from back to front. The hand points along +x, with the index fingertip at the origin."""
    pose = rng.choice(("open", "pointing", "fist"), p=(0.6, 0.22, 0.18))
    spread, bend = 1.3 * rng.random() ** 3, rng.normal(0, 0.25)
    foreshortening = rng.uniform(0.6, 1.1)
    extended_count = {"open": 4, "pointing": int(rng.integers(1, 3)), "fist": 0}[pose]
    wrist = complex(-PALM_LENGTH, 0)
    thumb_joint = wrist * 0.55 - 0.3j
    capsules = [
        (wrist, wrist - 2 * np.exp(1j * rng.normal(0, 0.3)), 0.2),
        (wrist * 0.8 - 0.1j, thumb_joint, 0.11),
        (thumb_joint, thumb_joint + 0.36 * np.exp(-1j * rng.uniform(-0.2, 1.1)), 0.075),
        (wrist * 0.65, -0.14 + 0j, 0.28),
    ]
    fingertips = []
    for index, (offset, relative_length) in enumerate(FINGERS):
        length = FINGER_LENGTH * relative_length * (foreshortening if index < extended_count else 0.4)
        angle = spread * offset + rng.normal(0, 0.04)
        joint = 1j * offset + 0.5 * length * np.exp(1j * angle)
        fingertips.append(joint + 0.5 * length * np.exp(1j * (angle + bend)))
        capsules += [(1j * offset, joint, FINGER_RADIUS), (joint, fingertips[-1], 0.92 * FINGER_RADIUS)]
    handedness = rng.choice((-1, 1))

    def normalize_point(point: complex) -> complex:
        return complex((point - fingertips[0]).real, handedness * (point - fingertips[0]).imag)

    return [(normalize_point(start), normalize_point(end), radius) for start, end, radius in capsules]


def render_capsules(
    capsules: list[Capsule], image_shape: tuple[int, ...], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the opacity and the shading (near 1) of `capsules` in pixels, under a random directional light."""
    height_map: np.ndarray = np.zeros(image_shape, np.float32)
    for start, end, radius in capsules:
        corners = np.array([(start.imag, start.real), (end.imag, end.real)])
        top, left = (corners.min(axis=0) - radius - 1).clip(0, image_shape).astype(int)
        bottom, right = (corners.max(axis=0) + radius + 2).clip(0, image_shape).astype(int)
        y, x = np.ogrid[top:bottom, left:right]
        offsets, axis = (x + 1j * y - start).astype(np.complex64), complex(end - start)
        distances = np.abs(offsets - (offsets / axis).real.clip(0, 1) * axis)
        region = height_map[top:bottom, left:right]
        np.maximum(region, np.sqrt((1 - (distances / radius) ** 2).clip(0)), out=region)

    finger_px = min(radius for *_, radius in capsules)
    opacity = cv2.GaussianBlur((height_map > 0).astype(np.float32), (0, 0), 0.5)
    height_map = cv2.GaussianBlur(height_map, (0, 0), finger_px * rng.uniform(0.1, 0.3))
    slope_y, slope_x = np.gradient(height_map * finger_px)
    light_x, light_y = rng.normal((0, 0.06), 0.1).tolist()
    edge_darkening = rng.uniform(0.1, 0.55) * (1 - height_map)
    return opacity, (1 - edge_darkening + light_x * slope_x + light_y * slope_y).astype(np.float32)
