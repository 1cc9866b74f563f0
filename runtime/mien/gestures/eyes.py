"""Blinks, winks and closed eyes. Closure is absolute, so no baseline can absorb a long closure."""

import math
from collections.abc import Mapping

from mien.gestures.held import get_hysteresis_ratio
from mien.gestures.thresholds import (
    BLINK_MAX_DISPLACEMENT,
    BLINK_MAX_DURATION_S,
    BLINK_MIN_RISE_RATIO,
    BLINK_REFERENCE_TIME_CONSTANT_S,
    CLOSED_EYES_DOUBLING_ANGLE_DEG,
    CLOSED_EYES_HYSTERESIS,
    CLOSED_EYES_MIN_DURATION_S,
    DEFAULT_THRESHOLDS,
    MAX_CLOSED_EYES_THRESHOLD,
    MIN_EYE_VISIBILITY,
    OPEN_EYE_MAX_CLOSURE,
    RELEASE_S,
    WINK_DELAY_AFTER_CLOSURE_S,
    WINK_DOUBLING_YAW_DEG,
    WINK_MIN_DURATION_S,
)
from mien.results import Box, Face
from mien.tracking import Debouncer, Event

EYE_GESTURES = "blink", "wink_left", "wink_right", "eyes_closed"


def are_eyes_closed(face: Face, thresholds: Mapping[str, float] | None = None) -> bool | None:
    """Return whether the visible eyes of `face` are closed, or None if neither eye can be read."""
    left, right = face.actions.get("eyeBlinkLeft"), face.actions.get("eyeBlinkRight")
    if left is None or right is None or "eyes" in face.covered:
        return None
    closures = _select_visible_closures(left, right, *face.eye_visibility)
    threshold = (thresholds or {}).get("eyes_closed", DEFAULT_THRESHOLDS["eyes_closed"])
    return (
        None
        if closures is None
        else _combine_closures(*closures) > _adjust_closure_threshold(threshold, face)
    )


def _select_visible_closures(
    left: float, right: float, left_visibility: float, right_visibility: float
) -> tuple[float, float] | None:
    """Return the left and the right closure. A hidden eye takes the value of the visible one."""
    if left_visibility < MIN_EYE_VISIBILITY:
        return None if right_visibility < MIN_EYE_VISIBILITY else (right, right)
    return (left, left) if right_visibility < MIN_EYE_VISIBILITY else (left, right)


def _measure_displacement(previous: Box, box: Box) -> float:
    """Return how far a face has moved, in its widths."""
    return math.hypot(box.x - previous.x, box.y - previous.y) / max(box.w, 1)


def _compute_pose_factor(angle_deg: float, doubling_angle_deg: float) -> float:
    return 1.0 if math.isnan(angle_deg) else 1 + (angle_deg / doubling_angle_deg) ** 2


def _adjust_closure_threshold(threshold: float, face: Face) -> float:
    angle_deg = math.hypot(face.yaw_deg, min(face.pitch_deg, 0))
    adjusted = threshold * _compute_pose_factor(angle_deg, CLOSED_EYES_DOUBLING_ANGLE_DEG)
    return min(adjusted, max(threshold, MAX_CLOSED_EYES_THRESHOLD))


def _combine_closures(left: float, right: float) -> float:
    """Return a mean that favours the more open eye, so that one closed eye cannot reach a threshold."""
    return (2 * left + right) / 3 if left < right else (left + 2 * right) / 3


class BlinkDetector:
    """Detects a quick rise and fall of closure from any level, since the lids are already low in a downward look."""

    __slots__ = ("_min_rise", "_peak", "_threshold", "_trough", "began_s", "open_s", "reference")

    def __init__(self, threshold: float) -> None:
        self._threshold, self._min_rise = threshold, BLINK_MIN_RISE_RATIO * threshold
        self.reference = self.began_s = 0.0  # `reference` is the smoothed closure at `open_s`, before a blink
        self._trough = 0.0  # the minimum since the last blink, which ends with the lids half open
        self.reset()

    def reset(self) -> None:
        self.open_s, self._peak = -math.inf, 0.0

    def add_sample(self, closure: float, time_s: float) -> bool:
        """Return True if `closure` ends a blink."""
        rise, elapsed_s = closure - self.reference, time_s - self.open_s
        if elapsed_s > BLINK_MAX_DURATION_S:
            self.reference, self.open_s, self._peak, self._trough = closure, time_s, 0.0, closure
        elif self._peak:
            if rise < (self._peak - self.reference) / 2:
                self.open_s, self._peak, self._trough = time_s, 0.0, closure
                return True
            self._peak = max(self._peak, closure)
        elif closure >= self._threshold and min(rise, closure - self._trough) >= self._min_rise:
            self._peak, self.began_s = closure, time_s
        else:
            self.reference += rise * elapsed_s / (elapsed_s + BLINK_REFERENCE_TIME_CONSTANT_S)
            self.open_s, self._trough = time_s, min(self._trough, closure)
        return False

    @property
    def is_in_blink(self) -> bool:
        return self._peak > 0

    def restart(self, closure: float, time_s: float) -> None:
        """Continue from open eyes at `time_s`, after frames that were skipped."""
        self.reference = self._trough = closure
        self.open_s = time_s


class EyeGestureDetector(Debouncer):
    """Reports "blink", "wink_left", "wink_right" and "eyes_closed".

    While both closures are up to `idle_limit`, the caller may skip `detect` and only set `last_open` to the
    left closure, the right closure, the time and the box.
    """

    __slots__ = (
        "_blinks",
        "_box",
        "_closed_s",
        "_hold_s",
        "_open_limit",
        "_thresholds",
        "idle_limit",
        "last_open",
    )

    def __init__(self, face_id: int, thresholds: Mapping[str, float], hold_s: float) -> None:
        super().__init__(face_id)
        self._thresholds, self._hold_s, self._blinks = thresholds, hold_s, BlinkDetector(thresholds["blink"])
        self._closed_s = -math.inf
        self._open_limit = min(OPEN_EYE_MAX_CLOSURE, *(thresholds[label] for label in EYE_GESTURES))
        self.idle_limit = self._open_limit
        self.last_open: tuple[float, float, float, Box] | None = None
        self._box: Box | None = None

    def detect(self, face: Face, left: float, right: float, time_s: float) -> list[Event]:
        blinks, closures = self._blinks, _select_visible_closures(left, right, *face.eye_visibility)
        if self.last_open:
            open_left, open_right, open_s, self._box = self.last_open
            blinks.restart(_combine_closures(open_left, open_right), open_s)
            self.last_open = None
        is_blurred = _measure_displacement(self._box or face.box, face.box) > BLINK_MAX_DISPLACEMENT
        self._box = face.box
        if closures is None:
            blinks.reset()
            return self.update(None, time_s, 0, RELEASE_S)

        closure, events = _combine_closures(*closures), []
        label = self._classify_eyes(*closures, closure, face, time_s)
        if label or self.active or self.latest:
            is_one_sided = min(closures) < OPEN_EYE_MAX_CLOSURE
            min_duration_s = WINK_MIN_DURATION_S if is_one_sided else CLOSED_EYES_MIN_DURATION_S
            events = self.update(label, time_s, max(self._hold_s, min_duration_s), RELEASE_S)
        if self.active or is_blurred:
            blinks.reset()
        elif blinks.add_sample(closure, time_s):
            events += self.begin("blink", blinks.began_s) + self.end(time_s)
        self.idle_limit = -math.inf if label or self.active or blinks.is_in_blink else self._open_limit
        return events

    def interrupt(self) -> None:
        super().interrupt()
        self._blinks.reset()
        self.last_open = None

    def _classify_eyes(
        self, left: float, right: float, closure: float, face: Face, time_s: float
    ) -> str | None:
        was_closed = "eyes_closed" in (self.active, self.latest)
        threshold = _adjust_closure_threshold(self._thresholds["eyes_closed"], face)
        if closure > threshold * (CLOSED_EYES_HYSTERESIS if was_closed else 1):
            self._closed_s = time_s
            return "eyes_closed"
        if time_s - self._closed_s < WINK_DELAY_AFTER_CLOSURE_S:
            return None
        label = "wink_left" if left > right else "wink_right"
        threshold = self._thresholds[label] * _compute_pose_factor(face.yaw_deg, WINK_DOUBLING_YAW_DEG)
        difference = abs(left - right) * math.prod(face.eye_visibility)
        return label if difference > threshold * get_hysteresis_ratio(self) else None
