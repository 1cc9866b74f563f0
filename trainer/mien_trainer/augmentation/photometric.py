"""Photometric transforms of grey images: lighting, exposure, blur and sensor noise."""

from functools import cache

import numpy as np

from mien.opencv import cv2

MIN_IMAGE_STD = 14  # contrast reduction stops at this standard deviation, in grey levels
_INTENSITIES = np.arange(256, dtype=np.float32) / 255


def add_gaussian_noise(
    pixels: np.ndarray, sigma: float, rng: np.random.Generator, gain: float = 1.0
) -> np.ndarray:
    """Return `gain * pixels` plus noise of standard deviation `sigma`, saturated to uint8."""
    table = _create_noise_table(max(20, (2 * pixels.size).bit_length()))
    start = int(rng.integers(len(table) - pixels.size))
    noise = table[start : start + pixels.size].reshape(pixels.shape)
    return cv2.addWeighted(pixels, gain, noise, sigma, 0, dtype=cv2.CV_8U)


@cache
def _create_noise_table(log2_length: int) -> np.ndarray:
    """Slicing a table at a random offset is much faster than sampling noise for each image."""
    return np.random.default_rng(0).standard_normal(2**log2_length, np.float32)


def apply_gaussian_blur(pixels: np.ndarray, sigma_px: float) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), sigma_px)


def apply_motion_blur(pixels: np.ndarray, length_px: float, angle_rad: float) -> np.ndarray:
    """Convolve with a line segment. `angle_rad` is measured clockwise from the x axis."""
    radius = int(length_px / 2) + 1
    kernel = np.zeros((2 * radius + 1, 2 * radius + 1), np.float32)
    direction = np.array((np.sin(angle_rad), np.cos(angle_rad)))
    path = np.linspace(-0.5, 0.5, 4 * radius)[:, None] * length_px * direction
    np.add.at(kernel, tuple(np.rint(path + radius).astype(int).T), 1 / len(path))
    return cv2.filter2D(pixels, -1, kernel)


def apply_directional_light(pixels: np.ndarray, face_px: float, rng: np.random.Generator) -> np.ndarray:
    """Darken a random side by 20% to 84%. The shadow's edge is hard or soft, and near the image's centre."""
    slope_x, slope_y, offset = rng.normal(0, (4, 2.5, 0.7)).tolist()
    y, x = ((np.arange(side, dtype=np.float32) - side / 2) / face_px for side in pixels.shape)
    shadow = np.tanh(rng.choice((1, 1, 4)) * (slope_x * x + slope_y * y[:, None] + offset)) + 1
    return cv2.multiply(pixels, 1 - rng.uniform(0.1, 0.42) * shadow.astype(np.float32), dtype=cv2.CV_8U)


def simulate_camera(pixels: np.ndarray, max_blur_px: float, rng: np.random.Generator) -> np.ndarray:
    """Apply a random gamma, exposure and noise, and with probability 0.4 a blur of sigma up to `max_blur_px`."""
    blur_choice, blur, gamma, gain, haze, noise, exposure_choice = rng.random(7).tolist()
    tone_curve = 255 * _INTENSITIES ** (0.65 * 2.0**gamma)
    image_std = max(1, cv2.meanStdDev(pixels)[1].item())
    contrast = max(0.25 + 0.4 * gain, min(1, MIN_IMAGE_STD / image_std))
    if exposure_choice < 0.15:  # underexposure
        tone_curve *= contrast
    elif exposure_choice < 0.3:  # veiling glare
        tone_curve = tone_curve * contrast + 255 * (1 - contrast) * 0.7 * haze
    else:
        contrast = 0.85 + 0.5 * gain
        tone_curve *= contrast
    exposed = cv2.LUT(pixels, tone_curve)
    if blur_choice < 0.4:
        exposed = apply_gaussian_blur(exposed, max_blur_px * (0.3 + 0.7 * blur))
    return add_gaussian_noise(exposed, min(8, 0.3 * contrast * image_std) * noise**3, rng)


def apply_illumination_gradient(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Multiply by a gain that changes smoothly across the image, typically by 30% from left to right."""
    slope_x, slope_y = rng.normal(0, (0.3, 0.15)).tolist()
    y, x = (np.linspace(-0.5, 0.5, side, endpoint=False, dtype=np.float32) for side in pixels.shape)
    return cv2.multiply(pixels, np.exp(slope_y * y[:, None] + slope_x * x), dtype=cv2.CV_8U)
