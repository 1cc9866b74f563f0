"""Gesture events, such as winks and nods, from the actions and the pose of each face over time."""

from mien.gestures.detector import Gestures, list_gestures
from mien.gestures.eyes import are_eyes_closed
from mien.gestures.thresholds import DEFAULT_THRESHOLDS

__all__ = ["DEFAULT_THRESHOLDS", "Gestures", "are_eyes_closed", "list_gestures"]
