"""Things that happen to a face without being an expression, drawn on a photograph of it.

The occluders are pictures of objects, unlike the random outlines that training uses.
"""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np

FPS = 15
LEAD_S, ONSET_S, HOLD_S, AFTER_S = 1.5, 0.4, 2.5, 1.0
_NOISE = np.random.default_rng(0).standard_normal((900, 900), np.float32)

# From a grey photo, its 68 landmarks and the progress of the disturbance, from 0 to 1.
Disturbance = Callable[[np.ndarray, np.ndarray, float], np.ndarray]


class _Canvas:
    """Draws in eye distances from a point of the face, offset downward by `distance`."""

    def __init__(self, photo: np.ndarray, points: np.ndarray, anchor: slice, distance: float) -> None:
        self.pixels, self._unit = photo.copy(), 0.45 * np.sqrt(np.ptp(points, axis=0).prod())
        self._origin = points[anchor].mean(axis=0) + np.array((0, distance * self._unit))

    def _to_pixels(self, *position: float) -> list[int]:
        return np.rint(self._origin + np.multiply(position, self._unit)).astype(int).tolist()

    def _to_thickness(self, width: float | None) -> int:
        return cv2.FILLED if width is None else max(1, round(width * self._unit))

    def draw_ellipse(
        self,
        x: float,
        y: float,
        radius_x: float,
        radius_y: float,
        grey_level: float,
        width: float | None = None,
    ) -> None:
        axes = round(radius_x * self._unit), round(radius_y * self._unit)
        cv2.ellipse(
            self.pixels,
            self._to_pixels(x, y),
            axes,
            0,
            0,
            360,
            grey_level,
            self._to_thickness(width),
            cv2.LINE_AA,
        )

    def draw_line(
        self, start: tuple[float, float], end: tuple[float, float], grey_level: float, width: float
    ) -> None:
        cv2.line(
            self.pixels,
            self._to_pixels(*start),
            self._to_pixels(*end),
            grey_level,
            self._to_thickness(width),
            cv2.LINE_AA,
        )

    def draw_polygon(self, corners: list[tuple[float, float]], grey_level: float) -> None:
        cv2.fillPoly(
            self.pixels, [np.array([self._to_pixels(*corner) for corner in corners])], grey_level, cv2.LINE_AA
        )


def _draw_glasses(is_dark: bool, photo: np.ndarray, points: np.ndarray, progress: float) -> np.ndarray:
    canvas = _Canvas(photo, points, slice(36, 48), progress - 1)
    for side in (-1, 1):
        canvas.draw_ellipse(0.5 * side, 0.05, 0.42, 0.32, 22, None if is_dark else 0.045)
        canvas.draw_line((0.9 * side, -0.05), (1.15 * side, -0.1), 22, 0.06)
        if is_dark:
            canvas.draw_line((0.5 * side - 0.2, -0.05), (0.5 * side - 0.1, -0.15), 140, 0.04)
    canvas.draw_line((-0.1, -0.05), (0.1, -0.05), 22, 0.06)
    return canvas.pixels


def _draw_mask(photo: np.ndarray, points: np.ndarray, progress: float) -> np.ndarray:
    canvas = _Canvas(photo, points, slice(48, 68), 1.5 * (1 - progress))
    half = [(0, -0.85), (0.35, -0.7), (1.05, -0.55), (0.9, 0.3), (0.4, 0.8)]
    canvas.draw_polygon(half + [(-x, y) for x, y in reversed(half)], 205)
    for y in (-0.3, 0, 0.3):
        canvas.draw_line((-0.8, y), (0.8, y), 170, 0.03)
    return canvas.pixels


def _draw_hand(photo: np.ndarray, points: np.ndarray, progress: float) -> np.ndarray:
    canvas, (x, y) = _Canvas(photo, points, slice(48, 68), 2 * (1 - progress)), points[29].astype(int)
    skin = float(photo[y - 3 : y + 3, x - 3 : x + 3].mean())
    canvas.draw_line((1.1, 0.6), (1.8, 2.5), 0.9 * skin, 0.9)
    canvas.draw_ellipse(0.8, 0.3, 0.6, 0.62, 0.95 * skin)
    for finger, length in enumerate((0.7, 0.85, 0.75, 0.45)):
        for grey_level, width in (0.6, 0.3), (1, 0.24):
            canvas.draw_line(
                (0.5, 0.27 * finger - 0.15), (-length, 0.27 * finger - 0.3), grey_level * skin, width
            )
    return canvas.pixels


def _draw_mug(photo: np.ndarray, points: np.ndarray, progress: float) -> np.ndarray:
    canvas = _Canvas(photo, points, slice(48, 68), 2 * (1 - progress))
    canvas.draw_ellipse(0.7, 0.45, 0.35, 0.35, 215, 0.12)
    canvas.draw_polygon([(-0.6, -0.15), (0.6, -0.15), (0.55, 1.1), (-0.55, 1.1)], 230)
    canvas.draw_ellipse(0, -0.15, 0.6, 0.16, 245)
    canvas.draw_ellipse(0, -0.15, 0.52, 0.11, 60)
    return canvas.pixels


def _apply_dimming(photo: np.ndarray, points: np.ndarray, progress: float) -> np.ndarray:
    return cv2.convertScaleAbs(photo, alpha=1 - 0.85 * progress)


def _apply_half_shadow(photo: np.ndarray, points: np.ndarray, progress: float) -> np.ndarray:
    across = (np.arange(photo.shape[1]) - points[30, 0]) / np.ptp(points[:, 0])
    return (photo * (1 - 0.35 * progress * (1 + np.tanh(25 * across)))).astype(np.uint8)


def _apply_blur(photo: np.ndarray, points: np.ndarray, progress: float) -> np.ndarray:
    return cv2.GaussianBlur(photo, (0, 0), 0.04 * progress * np.ptp(points[:, 0]))


def _apply_nod_blur(photo: np.ndarray, points: np.ndarray, progress: float) -> np.ndarray:
    return cv2.blur(photo, (1, 1 + round(0.16 * progress * np.ptp(points[:, 1]))))


def _move_out_of_frame(
    direction: tuple[int, int], photo: np.ndarray, points: np.ndarray, progress: float
) -> np.ndarray:
    size = np.array(photo.shape[::-1])
    shift = progress * np.multiply(direction, 0.5 * size + 0.3 * np.ptp(points, axis=0))
    return cv2.warpAffine(photo, np.column_stack([np.eye(2), shift]), size, borderMode=cv2.BORDER_REPLICATE)


def _keep_photo(photo: np.ndarray, points: np.ndarray, progress: float) -> np.ndarray:
    return photo


DISTURBANCES: dict[str, Disturbance] = {
    "sunglasses": partial(_draw_glasses, True),
    "glasses": partial(_draw_glasses, False),
    "a mask": _draw_mask,
    "a hand": _draw_hand,
    "a mug": _draw_mug,
    "light falling to 15%": _apply_dimming,
    "half shadow": _apply_half_shadow,
    "noise of σ 16": _keep_photo,
    "blur": _apply_blur,
    "the blur of a nod": _apply_nod_blur,
    "leaving by the top": partial(_move_out_of_frame, (0, -1)),
    "leaving by the bottom": partial(_move_out_of_frame, (0, 1)),
    "leaving by the left": partial(_move_out_of_frame, (-1, 0)),
    "leaving by the right": partial(_move_out_of_frame, (1, 0)),
}


def add_sensor_noise(frame: np.ndarray, rng: np.random.Generator, sigma: float = 2.0) -> np.ndarray:
    (height, width), (top, left) = frame.shape, rng.integers(len(_NOISE) - max(frame.shape), size=2)
    return cv2.addWeighted(
        frame, 1, _NOISE[top : top + height, left : left + width], sigma, 0, dtype=cv2.CV_8U
    )


def generate_disturbed_frames(
    photo: np.ndarray, points: np.ndarray, name: str, seed: int = 0
) -> Iterator[np.ndarray]:
    """Yield frames at `FPS` with sensor noise: undisturbed, then disturbed, then undisturbed again."""
    onset_s, hold_s = (HOLD_S, ONSET_S) if name.startswith("leaving") else (ONSET_S, HOLD_S)
    changes_s, rng = np.cumsum([LEAD_S, onset_s, hold_s, ONSET_S, AFTER_S]), np.random.default_rng(seed)
    cache = {0.0: photo}
    for progress in np.interp(np.arange(0, changes_s[-1], 1 / FPS), changes_s, (0, 1, 1, 0, 0)).tolist():
        if progress not in cache:
            cache[progress] = DISTURBANCES[name](photo, points, progress)
        yield add_sensor_noise(cache[progress], rng, 16 if progress and name.startswith("noise") else 2)
