"""The paper's window of earlier frames."""

import math
from typing import Any

import numpy as np

from mien._kernels import ffi
from mien.expression.classifier import Window
from mien.expression.predictor import Pairs

TIME_TOLERANCE_S = 1e-3  # timestamps are rounded, which must not delay a frame that is due


class RecentFrames:
    """A ring buffer in all slots of `pairs` but the first, spaced in seconds so that the frame rate has no effect."""

    def __init__(self, window: Window, pairs: Pairs) -> None:
        self._window, self._inputs, self._priors = window, pairs.features[1:], pairs.priors[1:]
        self._times_s = np.full(window.pair_count, -math.inf)
        self.clear()

    def clear(self) -> None:
        self._priors[:] = 0
        self._next_slot, self._deadline_s = 0, -math.inf

    def expire_frames(self, time_s: float) -> None:
        if self._is_frame_due(time_s):
            self._priors[time_s - self._times_s > self._window.length_s + self._window.step_s] = 0

    def offer_frame(self, c_inputs: Any, c_scores: Any, time_s: float) -> None:
        """Store the frame if `step_s` has passed since the last one. `c_scores` is from `Predictor.predict_scores`."""
        if not self._is_frame_due(time_s):
            return
        slot, step_s = self._next_slot, self._window.step_s
        static_scores, pairwise_scores = np.reshape(list(c_scores), (2, -1))
        self._inputs[slot], self._times_s[slot] = np.frombuffer(ffi.buffer(c_inputs), np.uint8), time_s
        self._priors[slot] = np.exp(pairwise_scores if self._window.prior == "dynamic" else static_scores)
        self._next_slot = (slot + 1) % len(self._times_s)
        self._deadline_s = (self._deadline_s if time_s - self._deadline_s < step_s else time_s) + step_s

    def _is_frame_due(self, time_s: float) -> bool:
        return time_s + TIME_TOLERANCE_S >= self._deadline_s
