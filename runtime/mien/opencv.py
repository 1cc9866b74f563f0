"""OpenCV, for webcams and drawing. It is slow to load, so import it only where it is used."""

import os
import sys

from mien.errors import MienError

# OpenCV reads this as it loads. Its log lines would obscure our error messages.
os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")

try:
    import cv2
except ImportError as error:
    raise MienError(
        f"OpenCV cannot be imported by {sys.executable} ({error}); on Raspberry Pi OS, run: sudo apt install "
        "python3-opencv, and make the virtual environment with --system-site-packages; elsewhere, in Mien's "
        "source directory, run: pip install '.[video]'"
    ) from error

__all__ = ["cv2"]
