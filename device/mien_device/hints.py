"""The advice given when no face is detected, shared by the terminal and the live page."""

from mien.tracking import MIN_FACE_PX, compute_default_min_face
from mien_device.recognition import Result


def format_no_face_hint(result: Result, min_face: float | None) -> str:
    """Return advice for a video or camera frame. `min_face` is the value of `--min-face`, if given."""
    min_face_px = min_face or compute_default_min_face(*result.size)
    if min_face_px > MIN_FACE_PX:
        size_hint = f"for faces under {min_face_px:.0f} px wide, try --min-face {MIN_FACE_PX}"
    else:
        is_live = result.source.kind == "live"
        remedy = "move closer or raise --size" if is_live else "record closer or at a higher resolution"
        size_hint = f"faces under {min_face_px:.0f} px wide are too small to analyze, so {remedy}"
    return f"{size_hint}; for a rotated camera, try --rotate"
