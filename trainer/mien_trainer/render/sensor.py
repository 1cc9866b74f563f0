"""Composites a rendered head over a procedural background, with lens blur and sensor noise."""

import numpy as np

from mien.opencv import cv2


class Sensor:
    """`noise_deviation` is the standard deviation of Gaussian noise, in grey levels."""

    def __init__(
        self, size: tuple[int, int], colour: bool, noise_deviation: float, rng: np.random.Generator
    ) -> None:
        self._rng, self._conversion = rng, cv2.COLOR_BGRA2BGR if colour else cv2.COLOR_BGRA2GRAY
        background = _synthesize_background(size, rng)
        self._background = background if colour else cv2.cvtColor(background, cv2.COLOR_BGR2GRAY)
        self._blur_px = rng.uniform(0.3, 0.7)
        # Each frame reads this buffer from a random offset, which is much faster than sampling new noise.
        noise = noise_deviation * rng.standard_normal(2 * self._background.size, np.float32)
        self._noise_buffer = noise.round().astype(np.int16)

    def capture_image(self, foreground: np.ndarray) -> np.ndarray:
        """`foreground` is BGRA with premultiplied alpha."""
        transparency = 255 - foreground[..., 3]
        if self._background.ndim == 3:
            transparency = cv2.merge([transparency] * 3)
        background = cv2.multiply(self._background, transparency, scale=1 / 255)
        composite = cv2.add(cv2.cvtColor(foreground, self._conversion), background)
        image = cv2.GaussianBlur(composite, (3, 3), self._blur_px)
        noise = self._noise_buffer[self._rng.integers(image.size) :][: image.size]
        return cv2.add(image, noise.reshape(image.shape), dtype=cv2.CV_8U)


def _synthesize_background(size: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
    """Return a slightly defocused BGR image of a wall with panels, bookshelves and discs."""
    width, height = size
    wall = rng.uniform(70, 210) + rng.normal(0, 14, (3, 3, 1)) + rng.normal(0, 10, 3)
    image = cv2.resize(wall.clip(0, 255).astype(np.uint8), size, interpolation=cv2.INTER_CUBIC)

    def sample_colour() -> list[float]:
        return (rng.uniform(35, 220) + rng.normal(0, 20, 3)).tolist()

    def fill_rectangle(x: float, y: float, w: float, h: float) -> None:
        box = int(x * width), int(y * height), int(w * width) + 1, int(h * height) + 1
        cv2.rectangle(image, box, sample_colour(), cv2.FILLED)

    for x, y, w, h in rng.uniform((-0.1, -0.1, 0.08, 0.1), (0.95, 0.9, 0.3, 0.5), (7, 4)):
        fill_rectangle(x, y, w, h)
        fill_rectangle(x + 0.015, y + 0.02, w - 0.03, h - 0.04)
    for x, y in rng.uniform((-0.1, 0.15), (0.85, 1), (4, 2)):
        fill_rectangle(x - 0.01, y, 0.3, 0.015)
        for book_index, book_height in enumerate(rng.uniform(0.07, 0.14, 11)):
            fill_rectangle(x + 0.025 * book_index, y - book_height, 0.021, book_height)
    for x, y, radius in rng.uniform((0, 0, 0.015), (1, 1, 0.06), (6, 3)):
        centre = int(x * width), int(y * height)
        cv2.circle(image, centre, int(radius * height), sample_colour(), cv2.FILLED, cv2.LINE_AA)
    return cv2.GaussianBlur(image, (0, 0), max(0.5, height * rng.uniform(0.002, 0.007)))
