"""The one real face that the tests have without `MIEN_DATA`."""

from pathlib import Path

import numpy as np
from PIL import Image


def load_astronaut() -> np.ndarray:
    """NASA's portrait of Eileen Collins (public domain): grey, 224 pixels square, smiling at the camera."""
    with Image.open(Path(__file__).with_name("astronaut.png")) as picture:
        return np.array(picture)
