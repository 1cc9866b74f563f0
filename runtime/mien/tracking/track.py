"""One face through a stream: its state, its velocity and its recent appearances."""

import math
from collections import deque
from enum import IntEnum
from typing import Any

from mien.expression import ExpressionState
from mien.eyes import create_eye_caches
from mien.gesture_model import create_gesture_state
from mien.observation import MIN_ALIGNMENT_LOGIT, FaceObservation
from mien.pipeline import ExpressionPrediction
from mien.tracking.appearance import AppearanceMatcher
from mien.tracking.change import FaceChangeDetector

GALLERY_SIZE = 6
VELOCITY_TIME_CONSTANT_S = 0.06
MAX_PREDICTION_S = 1.0


class TrackState(IntEnum):
    """In order of priority, for when two tracks converge on one face."""

    CONFIRMED = 0  # observed in the previous frame, and in an earlier one
    TENTATIVE = 1  # observed only in the previous frame
    LOST = 2  # not observed in the previous frame


class Track:
    """`observation` and `actions` hold for the frame at `observed_s`; `score` is of `verified_s`."""

    __slots__ = (
        *(
            "_gallery",
            "_velocity",
            "actions",
            "change_detector",
            "expression_state",
            "eye_caches",
        ),
        *("gesture_state", "id", "observation", "observed_s", "prediction", "score", "state", "verified_s"),
    )
    actions: Any
    prediction: ExpressionPrediction

    def __init__(
        self,
        face_id: int,
        expression_state: ExpressionState | None,
        observation: FaceObservation,
        time_s: float,
    ) -> None:
        self.id, self.expression_state, self.observation = face_id, expression_state, observation
        self.state, self.score = TrackState.TENTATIVE, 0.0
        self.observed_s = self.verified_s = time_s
        self.change_detector = FaceChangeDetector()
        self.eye_caches, self.gesture_state = create_eye_caches(), create_gesture_state()
        self._gallery: deque[FaceObservation] = deque(maxlen=GALLERY_SIZE)  # the latest first
        self._velocity = 0j  # x + iy, in pixels a second

    def predict_displacement(self, time_s: float) -> complex:
        """Return how far the face will have moved between `observed_s` and `time_s`, as x + iy."""
        elapsed_s = time_s - self.observed_s
        return self._velocity * (elapsed_s if elapsed_s < MAX_PREDICTION_S else MAX_PREDICTION_S)

    def match_appearance(self, matcher: AppearanceMatcher | None, observation: FaceObservation) -> float:
        """Return the highest match logit over the gallery. Without a matcher, every face matches."""
        if matcher is None:
            return math.inf
        return max(matcher.compute_match_logit(stored, observation) for stored in self._gallery)

    def is_match(
        self, matcher: AppearanceMatcher | None, observation: FaceObservation, min_logit: float
    ) -> bool:
        """Return whether `observation` is an aligned face with a match logit of at least `min_logit`."""
        if observation.alignment_logit < MIN_ALIGNMENT_LOGIT:
            return False
        # The latest appearance nearly always suffices.
        is_latest_match = matcher and matcher.compute_match_logit(self._gallery[0], observation) >= min_logit
        return is_latest_match or self.match_appearance(matcher, observation) >= min_logit

    def store_appearance(self, observation: FaceObservation, time_s: float) -> None:
        """Add a verified observation to the gallery. An unverified one only replaces the latest."""
        if self.verified_s == time_s:
            self._gallery.appendleft(observation)
        else:
            self._gallery[0] = observation

    def update_motion(self, observation: FaceObservation, time_s: float) -> None:
        if elapsed_s := time_s - self.observed_s:
            displacement = observation.centroid - self.observation.centroid
            self._velocity = (self._velocity * VELOCITY_TIME_CONSTANT_S + displacement) / (
                elapsed_s + VELOCITY_TIME_CONSTANT_S
            )
        self.observation, self.observed_s = observation, time_s

    def resume_after_discontinuity(self, time_s: float) -> None:
        """Mark the track as lost from `time_s`: a period without frames does not count towards its timeout."""
        self.observed_s, self.state = time_s, TrackState.LOST
        self._velocity = 0j
