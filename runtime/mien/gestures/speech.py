"""Speech, from a score that the stream computes or else from the lip landmarks."""

import math

import numpy as np

from mien.gestures.filters import ReversalCounter
from mien.gestures.thresholds import (
    LIP_JITTER_PX,
    LIP_MAX_REVERSAL_INTERVAL_S,
    LIP_MIN_AMPLITUDE,
    LIP_MIN_GAP,
    LIP_MIN_REVERSAL_COUNT,
    SPEECH_HYSTERESIS,
    SPEECH_LIP_LEAD_S,
    SPEECH_MIN_DURATION_S,
    SPEECH_RELEASE_S,
    SPEECH_SCORE_DELAY_S,
)
from mien.results import Face
from mien.tracking import Debouncer, Event

_INNER_LIP_COORDINATES = np.array([2 * 62, 2 * 62 + 1, 2 * 66, 2 * 66 + 1])


class SpeechDetector(Debouncer):
    """Reports "speaking", with times that compensate for the score's delay.

    The caller may skip `detect` for scores up to `idle_limit`.
    """

    __slots__ = ("_earliest_s", "_threshold", "idle_limit")

    def __init__(self, face_id: int, threshold: float) -> None:
        super().__init__(face_id)
        self._threshold = self.idle_limit = threshold
        self._earliest_s = -math.inf

    def detect(self, score: float, time_s: float) -> list[Event]:
        label = "speaking" if score > self._threshold * (SPEECH_HYSTERESIS if self.latest else 1) else None
        if label and self.latest and self.active:
            return []
        delay_s = SPEECH_SCORE_DELAY_S if self.active else SPEECH_SCORE_DELAY_S - SPEECH_LIP_LEAD_S
        speech_time_s = max(time_s - delay_s, self._earliest_s)
        events = self.update(label, speech_time_s, SPEECH_MIN_DURATION_S, SPEECH_RELEASE_S)
        self.idle_limit = -math.inf if self.active or label else self._threshold
        return events

    def restart(self, time_s: float) -> None:
        """Report no time before `time_s`, when the mouth came into view."""
        self._earliest_s = time_s


class LipReversalScorer:
    """The speech score for a model without a fitted detector: 1 while parted lips open and close repeatedly."""

    __slots__ = ("_parted_s", "_reversals")

    def __init__(self) -> None:
        self._reversals = ReversalCounter(LIP_MIN_AMPLITUDE, LIP_MAX_REVERSAL_INTERVAL_S)
        self._parted_s = -math.inf

    def compute_score(self, face: Face, time_s: float) -> float:
        upper_x, upper_y, lower_x, lower_y = face.landmarks.take(_INNER_LIP_COORDINATES).tolist()
        width, reversals = max(face.box.w, 1), self._reversals
        gap = math.hypot(upper_x - lower_x, upper_y - lower_y) / width
        if gap > LIP_MIN_GAP:
            self._parted_s = time_s
        reversals.min_amplitude = LIP_MIN_AMPLITUDE + LIP_JITTER_PX / width
        reversals.add_sample(gap, time_s)
        return float(reversals.count >= LIP_MIN_REVERSAL_COUNT and self._parted_s >= reversals.first_s)
