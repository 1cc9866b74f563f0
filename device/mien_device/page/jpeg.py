"""JPEG encoding of frames: unannotated for the page, annotated for `/frame.jpg`."""

from collections.abc import Mapping

import numpy as np
import PIL.Image

from mien.frame import Frame
from mien_device.recognition import Result

PREVIEW_QUALITY, ANNOTATED_QUALITY = 75, 85
MIN_ANNOTATED_SIDE_PX, MAX_SIDE_PX = 640, 960  # of the longer side


def encode_preview(frame: Frame, reduction: int) -> bytes:
    """Return the frame with each side divided by `reduction`."""
    if frame.has_colour:
        return _encode_bgr(frame.to_bgr(), reduction, PREVIEW_QUALITY)
    return _encode_grey(frame.pixels, reduction)


def encode_annotated(result: Result, colours: Mapping[str, str], labelled: bool, mirror: bool) -> bytes:
    from mien_device.drawing import annotate_image

    assert result.image is not None
    side_px = max(result.size)
    scale = min(max(side_px, MIN_ANNOTATED_SIDE_PX), MAX_SIDE_PX) / side_px
    image = annotate_image(result.image.to_bgr(), result.faces, colours, scale, labelled, mirror)
    return _encode_bgr(image, 1, ANNOTATED_QUALITY)


def _encode_grey(pixels: np.ndarray, reduction: int) -> bytes:
    """Use Pillow, so that a process that reads a Pi camera never loads OpenCV."""
    # `fromarray` and `save` would make the same two calls, with an overhead of a fifth of the encoding time.
    image = PIL.Image.frombuffer("L", pixels.shape[::-1], np.ascontiguousarray(pixels), "raw", "L", 0, 1)
    return (image.reduce(reduction) if reduction > 1 else image).tobytes("jpeg", "L", PREVIEW_QUALITY)


def _encode_bgr(pixels: np.ndarray, reduction: int, quality: int) -> bytes:
    """Use OpenCV, since Pillow would first copy the frame to four channels, which takes 50% longer."""
    from mien.opencv import cv2

    if reduction > 1:
        height, width = pixels.shape[:2]
        pixels = cv2.resize(pixels, (max(width // reduction, 1), max(height // reduction, 1)))
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()
