"""Nods and head shakes."""

import math
from collections.abc import Mapping

from mien.gestures.filters import ReversalCounter
from mien.gestures.thresholds import HEAD_DEADBAND_RATIO, HEAD_MAX_REVERSAL_INTERVAL_S
from mien.tracking import Debouncer, Event


class HeadGestureDetector(Debouncer):
    """A "nod" goes down and up. A "shake" goes to one side, to the other, and back.

    The caller may skip `detect` while yaw and pitch are both within `deadband_deg` of `yaw_deg` and `pitch_deg`.
    """

    __slots__ = ("_idle_deadband_deg", "_last_s", "_pitch", "_yaw", "deadband_deg", "pitch_deg", "yaw_deg")

    def __init__(self, face_id: int, thresholds: Mapping[str, float]) -> None:
        super().__init__(face_id)
        self._pitch = ReversalCounter(thresholds["nod"], HEAD_MAX_REVERSAL_INTERVAL_S)
        self._yaw = ReversalCounter(thresholds["shake"], HEAD_MAX_REVERSAL_INTERVAL_S)
        self._idle_deadband_deg = HEAD_DEADBAND_RATIO * min(thresholds["nod"], thresholds["shake"])
        self._last_s = -math.inf
        self.yaw_deg = self.pitch_deg = self.deadband_deg = 0.0

    def detect(self, yaw_deg: float, pitch_deg: float, time_s: float) -> list[Event]:
        pitch, yaw, events = self._pitch, self._yaw, []
        has_pitched, has_turned = pitch.add_sample(pitch_deg, time_s), yaw.add_sample(yaw_deg, time_s)
        if self.active:
            if has_pitched if self.active == "nod" else has_turned:
                self._last_s = time_s
            elif time_s - self._last_s > HEAD_MAX_REVERSAL_INTERVAL_S:
                events = self.end(self._last_s)
        elif has_turned and yaw.count >= max(3, pitch.count):
            events, self._last_s = self.begin("shake", max(yaw.first_s, self._last_s)), time_s
        elif has_pitched and pitch.count >= 2 and pitch.direction > 0 and yaw.count < 2:
            events, self._last_s = self.begin("nod", max(pitch.first_s, self._last_s)), time_s
        self.yaw_deg, self.pitch_deg = yaw_deg, pitch_deg
        self.deadband_deg = 0.0 if self.active or pitch.count or yaw.count else self._idle_deadband_deg
        return events

    def interrupt(self) -> None:
        self._pitch.reset()
        self._yaw.reset()
        self.deadband_deg = 0.0
