"""Estimating capture times for a stream without timestamps, such as MJPEG, from its arrival times."""

import math
from collections import deque
from statistics import median_low

PAUSE_PERIODS = 0.75  # a longer interval between arrivals separates two bursts
MAX_BURST_S = 1.0  # so that the estimate adapts when the frame rate rises and no pause is detected
BACK_TO_BACK_S = 0.006
MIN_STEP_S = 0.001


class CaptureTimeEstimator:
    """Spaces the frames of a burst by the frame period. In a steady stream, each frame is a burst of one.

    A frame was captured before it arrived. After a pause, it was also captured after the previous frame
    arrived, since the network had no backlog then. These bounds keep the estimate from drifting.
    """

    def __init__(self, nominal_period_s: float) -> None:
        self._period_s = nominal_period_s
        self._burst_periods_s: deque[float] = deque(maxlen=9)
        self._time_s = self._arrival_s = self._previous_burst_end_s = -math.inf
        self._burst_start_s, self._burst_frame_count = 0.0, 0
        self._offset_s = 0.0

    def estimate_time(self, arrival_s: float) -> float:
        arrival_s += self._offset_s
        time_s = self._time_s + self._period_s
        if not self._burst_frame_count:
            time_s = self._burst_start_s = arrival_s
        elif arrival_s - self._arrival_s > PAUSE_PERIODS * self._period_s or (
            arrival_s - self._burst_start_s > MAX_BURST_S
        ):
            self._start_burst(arrival_s)
            time_s = max(self._time_s + self._period_s, self._arrival_s)
        elif self._previous_burst_end_s == -math.inf and arrival_s - self._arrival_s < BACK_TO_BACK_S:
            self._offset_s += time_s - arrival_s  # the first burst has no earlier interval to spread over
            arrival_s = time_s
        self._burst_frame_count += 1
        self._time_s, self._arrival_s = max(min(time_s, arrival_s), self._time_s + MIN_STEP_S), arrival_s
        return self._time_s

    def _start_burst(self, arrival_s: float) -> None:
        if self._previous_burst_end_s > -math.inf:
            self._burst_periods_s.append(
                (self._arrival_s - self._previous_burst_end_s) / self._burst_frame_count
            )
            self._period_s = median_low(self._burst_periods_s)
        self._previous_burst_end_s = self._arrival_s
        self._burst_start_s, self._burst_frame_count = arrival_s, 0
