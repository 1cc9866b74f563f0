"""Gestures that last while one value is high."""

import math

from mien.gestures.filters import RunningBaseline
from mien.gestures.thresholds import ACTIVE_HYSTERESIS, BASELINE_INTERVAL_S, PENDING_HYSTERESIS, RELEASE_S
from mien.tracking import Debouncer, Event


def get_hysteresis_ratio(debouncer: Debouncer) -> float:
    """Return the fraction of its threshold that a value needs in the current state of `debouncer`."""
    return ACTIVE_HYSTERESIS if debouncer.active else PENDING_HYSTERESIS if debouncer.latest else 1.0


class HysteresisDetector(Debouncer):
    """Reports `label` while a value exceeds `threshold`, a fraction of the range from its baseline to 1.

    With `max_baseline` 0, `threshold` is absolute. `detect` has no effect on values up to `idle_limit`, so the
    caller may skip those.
    """

    __slots__ = ("_baseline", "_label", "_threshold", "idle_limit")

    def __init__(self, face_id: int, label: str, threshold: float, max_baseline: float = 0.0) -> None:
        super().__init__(face_id)
        self._label, self._threshold, self._baseline = label, threshold, RunningBaseline(max_baseline)
        self.idle_limit = self._compute_limit(1)

    def update_baseline(self, value: float) -> None:
        """Call every BASELINE_INTERVAL_S. The baseline is frozen during a gesture, which would else fade out."""
        if not (self.active or self.latest):
            self._baseline.add_sample(value, BASELINE_INTERVAL_S)
            self.idle_limit = self._compute_limit(1)

    def detect(self, value: float, time_s: float, hold_s: float) -> list[Event]:
        label = self._label if value > self._compute_limit(get_hysteresis_ratio(self)) else None
        events = self.update(label, time_s, hold_s, RELEASE_S)
        self.idle_limit = -math.inf if self.active or label else self._compute_limit(1)
        return events

    def _compute_limit(self, ratio: float) -> float:
        baseline = self._baseline.value
        return baseline + ratio * self._threshold * (1 - baseline)
