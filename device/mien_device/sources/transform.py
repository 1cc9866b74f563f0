"""Rotating and flipping the frames of a source."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np

from mien.frame import Frame
from mien_device.sources.source import Capture, FramesOrStalls


def transform_frames(read_frames: Callable[[], FramesOrStalls], capture: Capture) -> FramesOrStalls:
    """Apply `capture.rotate_deg`, clockwise, and then `capture.flip`."""
    from mien.opencv import cv2  # several times faster at this than numpy

    rotations = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}

    def transform_pixels(pixels: np.ndarray) -> np.ndarray:
        if capture.rotate_deg:
            pixels = cv2.rotate(pixels, rotations[capture.rotate_deg])
        return cv2.flip(pixels, int(capture.flip == "horizontal")) if capture.flip else pixels

    def transform_bgr(frame: Frame) -> np.ndarray:
        return transform_pixels(frame.to_bgr())

    with closing(read_frames()) as frames:
        for frame in frames:
            if frame is None:
                yield None
            else:
                convert_to_bgr = frame.convert_to_bgr and partial(transform_bgr, frame)
                yield Frame(transform_pixels(frame.pixels), frame.time_s, convert_to_bgr)
