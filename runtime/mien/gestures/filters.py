"""Filters on one scalar signal over time."""

import math

from mien.gestures.thresholds import BASELINE_FALL_PER_S, BASELINE_RISE_PER_S, BASELINE_WARMUP_S


class RunningBaseline:
    """A running lower quartile of a signal, at most `max_value`. It adapts faster during BASELINE_WARMUP_S."""

    __slots__ = ("_age_s", "_max_value", "value")

    def __init__(self, max_value: float) -> None:
        self._max_value = self.value = max_value
        self._age_s = 0.0

    def add_sample(self, value: float, interval_s: float) -> None:
        if self._age_s:
            step_s = interval_s * max(1, BASELINE_WARMUP_S / self._age_s)
            value = max(value, self.value - BASELINE_FALL_PER_S * step_s)
            value = min(value, self.value + BASELINE_RISE_PER_S * step_s)
        self.value = min(value, self._max_value)
        self._age_s += interval_s


class ReversalCounter:
    """Counts alternating movements of at least `min_amplitude`, each within `max_interval_s` of the previous one.

    The current run has `count` movements, from `first_s` to `last_s`; the last has the sign of `direction`.
    While `count` is 0, a caller may skip samples that are close to the last `value`.
    """

    __slots__ = (
        *("_maximum", "_max_interval_s", "_minimum", "count", "direction"),
        *("first_s", "last_s", "min_amplitude", "value"),
    )

    def __init__(self, min_amplitude: float, max_interval_s: float) -> None:
        self.min_amplitude, self._max_interval_s = min_amplitude, max_interval_s
        self.reset()

    def reset(self) -> None:
        self.count = self.direction = 0
        self.first_s = self.last_s = -math.inf
        self._minimum = self._maximum = self.value = math.nan

    def add_sample(self, value: float, time_s: float) -> bool:
        """Return True if `value` completes a movement."""
        previous, self.value = self.value, value
        elapsed_fraction = (time_s - self.last_s) / self._max_interval_s
        if elapsed_fraction > 1 or math.isnan(self._minimum):
            self.count = self.direction = 0
            self._minimum = self._maximum = previous
        elif not self.count:  # the extremes decay, so that a slow drift never amounts to a movement
            self._minimum += elapsed_fraction * (previous - self._minimum)
            self._maximum += elapsed_fraction * (previous - self._maximum)
        if not self.count:
            self.first_s = self.last_s = time_s
        has_risen = self.direction <= 0 and value - self._minimum >= self.min_amplitude
        if has_risen or (self.direction >= 0 and self._maximum - value >= self.min_amplitude):
            self.count, self.direction, self.last_s = self.count + 1, 1 if has_risen else -1, time_s
            self._minimum = self._maximum = value
            return True
        self._minimum, self._maximum = min(self._minimum, value), max(self._maximum, value)
        return False
