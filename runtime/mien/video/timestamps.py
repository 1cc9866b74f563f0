"""Turning a container's timestamps into strictly increasing times."""

import math

# A larger forward step is a clock jump in a format that allows them. It is ffmpeg's -dts_delta_threshold.
CLOCK_JUMP_S = 10.0


class TimestampCorrector:
    """Replaces missing and outlying timestamps and, if `has_clock_jumps`, removes discontinuities."""

    def __init__(self, frame_period_s: float, origin_s: float | None, has_clock_jumps: bool) -> None:
        """`origin_s` is the timestamp of time 0. None selects the first frame's."""
        self._frame_period_s, self._has_clock_jumps = frame_period_s, has_clock_jumps
        self._offset_s = None if origin_s is None else -origin_s
        self._previous_s = -frame_period_s

    def correct_timestamp(
        self,
        timestamp_s: float | None,
        next_timestamp_s: float | None = None,
        max_step_s: float = CLOCK_JUMP_S,
    ) -> float:
        """Return the next frame's time. `next_timestamp_s`, of the frame after it, identifies an outlier."""
        previous_s = self._previous_s
        time_s = previous_s + self._frame_period_s
        if timestamp_s is not None:
            if self._offset_s is None or (previous_s < 0 and timestamp_s + self._offset_s < 0):
                self._offset_s = time_s - timestamp_s
            declared_s = timestamp_s + self._offset_s
            next_s = math.nan if next_timestamp_s is None else next_timestamp_s + self._offset_s
            max_time_s = previous_s + max_step_s if self._has_clock_jumps else math.inf
            if previous_s < next_s <= max_time_s and not previous_s < declared_s <= next_s:
                time_s = max(min(time_s, (previous_s + next_s) / 2), 0.0)
            elif previous_s < declared_s <= max_time_s:
                time_s = declared_s
            elif self._has_clock_jumps:
                self._offset_s = time_s - timestamp_s
        self._previous_s = time_s
        return time_s
