"""Faces from frame to frame, and the moments at which their expressions begin and end."""

from mien.tracking.appearance import AppearanceMatcher
from mien.tracking.clock import FrameClock
from mien.tracking.events import Debouncer, Event, EventDetector, Events, FaceEventState, validate_hold_time
from mien.tracking.stream import MIN_FACE_PX, Stream, compute_default_min_face

__all__ = [
    "MIN_FACE_PX",
    "AppearanceMatcher",
    "Debouncer",
    "Event",
    "EventDetector",
    "Events",
    "FaceEventState",
    "FrameClock",
    "Stream",
    "compute_default_min_face",
    "validate_hold_time",
]
