"""Validating frame times, and telling a discontinuity from the normal frame interval of a slow source."""

import math
from collections import deque

from mien.errors import InputError

MIN_GAP_S = 1.0
MAX_FRAME_INTERVAL_S = 5.0  # 0.2 fps
GAP_INTERVALS = 2.5  # one dropped frame is not a discontinuity
INVALID_STEP_COUNT = 5  # this many implausible steps in a row are an error


class FrameClock:
    """The clock of one stream. `step_s` is the interval between the two latest frames."""

    __slots__ = ("_repeat_count", "_steps_s", "step_s", "time_s")

    def __init__(self) -> None:
        self.time_s, self.step_s = -math.inf, math.inf
        self._steps_s: deque[float] = deque(maxlen=INVALID_STEP_COUNT + 1)
        self._repeat_count = 0

    @property
    def gap_s(self) -> float:
        """The time without a frame, or without a face, that counts as a discontinuity."""
        steps_s = sorted(self._steps_s) or [MAX_FRAME_INTERVAL_S]
        return max(MIN_GAP_S, GAP_INTERVALS * min(steps_s[len(steps_s) // 2], MAX_FRAME_INTERVAL_S))

    def advance(self, time_s: float) -> bool:
        """Record the next frame's time. Return True for the first frame, after a gap, and if time went back.

        Raise InputError, and leave the clock unchanged, if `time_s` cannot be a frame time in seconds.
        """
        try:
            step_s = time_s - self.time_s
        except TypeError:
            raise InputError(f"time_s is {time_s!r}, expected a number of seconds") from None
        if 0.0 < step_s <= MIN_GAP_S:
            self._steps_s.append(step_s)
            self.time_s, self.step_s = time_s, step_s
            return False
        self._check_step(time_s, step_s)
        is_discontinuity = step_s < 0 or step_s > self.gap_s
        if 0 < step_s < math.inf:
            self._steps_s.append(step_s)
        self.time_s, self.step_s = time_s, step_s
        return is_discontinuity

    def _check_step(self, time_s: float, step_s: float) -> None:
        if not math.isfinite(time_s):
            raise InputError(f"time_s is {time_s}, expected a finite number of seconds")
        if step_s == 0:
            self._repeat_count = self._repeat_count + 1 if self.step_s == 0 else 1
            if self._repeat_count >= INVALID_STEP_COUNT:
                raise InputError(
                    f"time_s is {time_s} for {self._repeat_count + 1} frames in a row, expected each frame's "
                    "own time in seconds, such as frame_index / fps or time.monotonic()"
                )
        # Only the first steps are checked, so that repeated stalls of a working camera are not an error.
        is_last_check = len(self._steps_s) == INVALID_STEP_COUNT - 1
        if is_last_check and min(step_s, *self._steps_s) > 1.5 * MAX_FRAME_INTERVAL_S:
            raise InputError(
                f"time_s advances by {step_s:g} a frame, expected seconds and at most {MAX_FRAME_INTERVAL_S:g}; "
                "divide milliseconds by 1000, or analyze frames this far apart as single images"
            )
