"""Drawing faces on an image."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mien import Face
from mien.files import replace_atomically
from mien.messages import escape_control_characters
from mien.opencv import cv2
from mien_device.palette import Colour, parse_bgr

TEXT_COLOUR = parse_bgr("#14181f")

_FRACTION_BITS = 4  # landmarks drawn at whole pixels would jitter
_EYE_CONTOURS = (slice(36, 42), slice(42, 48))
_OPEN_CONTOURS = (slice(0, 17), slice(17, 22), slice(22, 27), slice(27, 31), slice(31, 36))
_CLOSED_CONTOURS = (*_EYE_CONTOURS, slice(48, 60), slice(60, 68))
_GAZE_COLOUR = parse_bgr("#ffffff")
_GAZE_LENGTH = 0.6  # of the box's width, for a gaze parallel to the image plane

_Corners = tuple[int, int, int, int]  # left, top, right, bottom


def annotate_image(
    pixels: np.ndarray,
    faces: Sequence[Face],
    colours: Mapping[str, str],
    scale: float = 1.0,
    labelled: bool = True,
    mirror: bool = False,
) -> np.ndarray:
    """Return a BGR copy resized by `scale`, with each face's landmarks, box, gaze and, if `labelled`, label.

    `mirror` flips the image and the geometry horizontally, and keeps the text readable.
    """
    height, width = pixels.shape[:2]
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    image = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR)
    if image.ndim == 2:
        image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR)
    for face in faces:
        _draw_face(image, face, parse_bgr(colours[face.label]), scale)
    if mirror:
        image = cv2.flip(image, 1)
    for face in faces if labelled else ():  # last, so that no outline crosses a label
        text = f"#{face.id} " * (len(faces) > 1) + f"{face.label} {face.probabilities[face.label]:.0%}"
        left, top, right, _ = _compute_corners(face, scale)
        text_px = max(11.0, min((right - left) / 10, min(size) / 22))
        corner = size[0] - 1 - right if mirror else left, top
        _draw_label(image, text, corner, text_px, parse_bgr(colours[face.label]))
    return image


def draw_text(
    image: np.ndarray, text: str, origin: tuple[float, float], size_px: float, colour: Colour
) -> None:
    """Draw `text` with the left end of its baseline at `origin`."""
    font, scale, thickness = _get_font(size_px)
    point = round(origin[0]), round(origin[1])
    cv2.putText(image, escape_control_characters(text), point, font, scale, colour, thickness, cv2.LINE_AA)


def measure_text_width(text: str, size_px: float) -> int:
    return cv2.getTextSize(escape_control_characters(text), *_get_font(size_px))[0][0]


def write_image(path: Path, image: np.ndarray) -> None:
    """Write `image` in the format of `path`'s suffix. Unlike `cv2.imwrite`, a full disk raises OSError."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1].tobytes())


def _get_font(size_px: float) -> tuple[int, float, int]:
    return cv2.FONT_HERSHEY_SIMPLEX, size_px / 28, max(round(size_px / 16), 1)


def _compute_corners(face: Face, scale: float) -> _Corners:
    x, y, w, h = (side * scale for side in face.box)
    margin = 0.1 * w
    return round(x - margin), round(y - 2.5 * margin), round(x + w + margin), round(y + h + margin)


def _draw_face(image: np.ndarray, face: Face, colour: Colour, scale: float) -> None:
    left, top, right, bottom = _compute_corners(face, scale)
    thickness, bracket_px = max((right - left) // 250, 1), (right - left) // 7

    def draw_polylines(polylines: Sequence[np.ndarray], is_closed: bool, line_colour: Colour) -> None:
        points = [
            np.rint(((line + 0.5) * scale - 0.5) * 2**_FRACTION_BITS).astype(np.int32) for line in polylines
        ]
        cv2.polylines(image, points, is_closed, line_colour, thickness, cv2.LINE_AA, _FRACTION_BITS)

    draw_polylines([face.landmarks[contour] for contour in _OPEN_CONTOURS], False, colour)
    draw_polylines([face.landmarks[contour] for contour in _CLOSED_CONTOURS], True, colour)
    draw_polylines(_compute_gaze_rays(face), False, _GAZE_COLOUR)
    brackets = [
        np.array([(x + dx, y), (x, y), (x, y + dy)], np.int32)
        for x, dx in ((left, bracket_px), (right, -bracket_px))
        for y, dy in ((top, bracket_px), (bottom, -bracket_px))
    ]
    cv2.polylines(image, brackets, False, colour, thickness + 1, cv2.LINE_AA)


def _compute_gaze_rays(face: Face) -> list[np.ndarray]:
    """Return a segment from each eye's centre along the projected gaze, or none if the gaze is unknown."""
    yaw, pitch, roll = map(math.radians, (face.gaze_yaw_deg, face.gaze_pitch_deg, face.roll_deg))
    if math.isnan(yaw + pitch + roll):
        return []
    x, y = math.sin(yaw) * math.cos(pitch), -math.sin(pitch)  # like the head's angles, these precede the roll
    direction = x * math.cos(roll) - y * math.sin(roll), x * math.sin(roll) + y * math.cos(roll)
    offset = _GAZE_LENGTH * face.box.w * np.array(direction)
    centres = [face.landmarks[contour].mean(axis=0) for contour in _EYE_CONTOURS]
    return [np.array([centre, centre + offset]) for centre in centres]


def _draw_label(
    image: np.ndarray, text: str, corner: tuple[int, int], text_px: float, colour: Colour
) -> None:
    """Draw `text` on a filled rectangle above `corner`, clamped to the image."""
    padding = round(0.4 * text_px)
    width, height = measure_text_width(text, text_px) + 2 * padding, round(1.6 * text_px)
    left = max(min(corner[0] - 1, image.shape[1] - width), 0)
    top = max(corner[1] - height - padding, 0)
    cv2.rectangle(image, (left, top), (left + width, top + height), colour, cv2.FILLED)
    draw_text(image, text, (left + padding, top + 1.15 * text_px), text_px, TEXT_COLOUR)
