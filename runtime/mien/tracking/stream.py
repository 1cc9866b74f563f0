"""Tracking faces from frame to frame."""

import itertools
import math
from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from mien.detection import MIN_FACE_SCORE, TRACKED_PRIOR_LOGIT, Candidate, ScanSchedule, is_duplicate_box
from mien.image import FrameViewer, Image, Order
from mien.observation import FaceObservation
from mien.pipeline import MIN_FACE_PX, FacePipeline
from mien.results import Box, Face
from mien.tracking.appearance import AppearanceMatcher
from mien.tracking.clock import FrameClock
from mien.tracking.track import Track, TrackState

MAX_YAW_DEG, MAX_PITCH_DEG = 60.0, 50.0  # beyond these, expressions and actions are unreliable
# Minimum verifier probability to start a track. It exceeds that of a single image, because a stream scans the same
# background many times. While another track is lost, the detection may be that face, partly occluded.
MIN_NEW_TRACK_SCORE, MIN_NEW_TRACK_SCORE_WHILE_LOST = 0.9, 0.99
VERIFICATION_PERIOD_S = 0.2
# Minimum match logits: for a face observed within `VERIFICATION_PERIOD_S`, and for any other.
MIN_TRACK_MATCH_LOGIT, MIN_REIDENTIFICATION_LOGIT = 1.6, 2.0
REACQUISITION_MARGIN_S = 0.15  # the time to detect a face that returns just before its timeout
LOST_TRACK_SCAN_FACTOR = 2.0
MIN_PREDICTED_DISPLACEMENT = 0.03  # as a fraction of the face's width; the aligner needs no help with less

_CONFIRMED, _LOST = TrackState.CONFIRMED, TrackState.LOST  # an enum's attributes are slow to look up


def compute_default_min_face(width: int, height: int) -> float:
    """Return the smallest face width, in pixels, that a stream detects by default."""
    return max(MIN_FACE_PX, min(width, height) / 10)


class Stream:
    """The faces in one video, with their state over time. Use it from one thread at a time."""

    def __init__(
        self,
        pipeline: FacePipeline,
        matcher: AppearanceMatcher | None,
        min_face: float | None = None,
        order: Order = "bgr",
    ) -> None:
        self._pipeline, self._matcher, self._min_face = pipeline, matcher, min_face
        self._observer, self._scanner = pipeline.observer, pipeline.scanner
        self._viewer, self._clock = FrameViewer(order), FrameClock()
        self._tracks: list[Track] = []
        self._ids = itertools.count()
        self._frame_size = (0, 0)

    def update(self, frame: np.ndarray, time_s: float) -> list[Face]:
        """Return the faces in the next frame, in order of id."""
        image, clock, tracks = self._viewer.view_frame(frame), self._clock, self._tracks
        is_discontinuity, elapsed_s = clock.advance(time_s), clock.step_s
        if is_discontinuity or self._frame_size != (image.width, image.height):
            self._handle_discontinuity(image)
            elapsed_s = 0

        faces: list[Face] = []
        if len(tracks) > 1:
            # Where two faces overlap, the one in front aligns better, and so is accepted first.
            tracks.sort(key=lambda track: (track.state, -track.observation.alignment_logit))
        for track in tracks:
            if face := self._update_track(image, track, time_s, faces):
                track.state = _CONFIRMED
                faces.append(face)
            else:
                track.state = _LOST
        if len(faces) < len(tracks):
            timeout_s = clock.gap_s + REACQUISITION_MARGIN_S
            tracks[:] = [track for track in tracks if time_s - track.observed_s <= timeout_s]
            self._schedule.reset_change_detection()
            elapsed_s *= LOST_TRACK_SCAN_FACTOR

        if self._schedule.advance_time(elapsed_s, bool(faces)):
            faces += self._detect_faces(image, time_s, [face.box for face in faces])
        if len(faces) > 1:
            faces.sort(key=attrgetter("id"))
        return faces

    @property
    def calibrated(self) -> frozenset[int]:
        """The ids of the tracked faces whose calibration is complete."""
        return frozenset(
            track.id
            for track in self._tracks
            if track.expression_state and track.expression_state.is_calibrated
        )

    def calibrate(self, face_id: int | None = None) -> int:
        """Start calibrating the neutral baseline of one visible face, or of all. Return how many there are."""
        return sum(
            track.expression_state.calibrate()
            for track in self._tracks
            if track.expression_state and track.state is not _LOST and face_id in (None, track.id)
        )

    def _handle_discontinuity(self, image: Image) -> None:
        """Tracks survive a period without frames. A step back in time or a new frame size starts another video."""
        size = image.width, image.height
        if self._clock.step_s < 0 or size != self._frame_size:
            self._tracks.clear()
            self._frame_size = size
            min_face = self._min_face or compute_default_min_face(*size)
            self._schedule = ScanSchedule(self._scanner, *size, min_face)
        self._schedule.request_full_scan()
        for track in self._tracks:
            track.resume_after_discontinuity(self._clock.time_s)

    def _update_track(
        self, image: Image, track: Track, time_s: float, other_faces: list[Face]
    ) -> Face | None:
        """Return the track's face in this frame, or None if it is lost."""
        pipeline, previous = self._pipeline, track.observation
        is_recent = track.state is not _LOST and time_s - track.observed_s <= VERIFICATION_PERIOD_S
        is_unchanged = track.change_detector.is_unchanged(image, previous, time_s)
        if is_unchanged and is_recent and not (other_faces and _is_duplicate(previous, other_faces)):
            track.update_motion(previous, time_s)
            return self._build_face(image, track, time_s)

        shift = track.predict_displacement(time_s)
        if not is_recent or abs(shift) <= MIN_PREDICTED_DISPLACEMENT * previous.box.w:
            shift = 0j
        tracked = self._observer.observe_tracked(image, previous, shift.real, shift.imag)
        # Nearly unchanged features imply the same face, with the same occlusion and expression.
        is_cached = is_recent and pipeline.is_prediction_valid(tracked, track.expression_state, time_s)
        observation = tracked if is_cached else self._identify_face(image, track, tracked, time_s, is_recent)
        if observation is None or _exceeds_pose_limits(observation):
            return None
        if other_faces and _is_duplicate(observation, other_faces):
            return None
        if not is_cached and (not is_recent or time_s - track.verified_s >= VERIFICATION_PERIOD_S):
            track.score = pipeline.verification.score_face(observation, TRACKED_PRIOR_LOGIT)
            track.verified_s = time_s
            if track.score < MIN_FACE_SCORE:
                return None
        return self._accept_observation(image, track, observation, time_s, is_cached)

    def _identify_face(
        self, image: Image, track: Track, tracked: FaceObservation, time_s: float, is_recent: bool
    ) -> FaceObservation | None:
        """Return `tracked` if it is the track's face. Otherwise align from a box, which converges from further."""
        min_logit = MIN_TRACK_MATCH_LOGIT if is_recent else MIN_REIDENTIFICATION_LOGIT
        if track.is_match(self._matcher, tracked, min_logit):
            return tracked
        (x, y, w, h), shift = track.observation.box, track.predict_displacement(time_s)
        realigned = self._observer.observe_candidate(image, Box(x + shift.real, y + shift.imag, w, h))
        return realigned if track.is_match(self._matcher, realigned, min_logit) else None

    def _detect_faces(self, image: Image, time_s: float, tracked_boxes: list[Box]) -> Iterator[Face]:
        """Assign each detected face to the lost track that matches it best, or else to a new track."""
        if not (candidates := self._scan_frame(image, tracked_boxes)):
            return
        pipeline = self._pipeline
        for detected, score in pipeline.verification.verify_candidates(image, candidates, tracked_boxes):
            # Tracking moves the landmarks slightly, which the next frame would show as a change of expression.
            observation = self._observer.observe_tracked(image, detected)
            if _exceeds_pose_limits(observation):
                continue
            logits = {
                track: track.match_appearance(self._matcher, observation)
                for track in self._tracks
                if track.state is _LOST
            }
            best_logit = max(logits.values(), default=-math.inf)
            min_score = MIN_NEW_TRACK_SCORE_WHILE_LOST if logits else MIN_NEW_TRACK_SCORE
            if best_logit >= MIN_REIDENTIFICATION_LOGIT:
                track = max(logits, key=logits.__getitem__)
            elif score >= min_score and best_logit < MIN_TRACK_MATCH_LOGIT:
                track = Track(next(self._ids), pipeline.create_expression_state(), observation, time_s)
                self._tracks.append(track)
            else:
                continue
            track.score, track.verified_s = score, time_s
            face = self._accept_observation(image, track, observation, time_s, is_cached=False)
            if track.state is _LOST:
                track.state = _CONFIRMED
            yield face

    def _scan_frame(self, image: Image, tracked_boxes: list[Box]) -> list[Candidate]:
        return self._schedule.scan_pending(image, tracked_boxes)

    def _accept_observation(
        self, image: Image, track: Track, observation: FaceObservation, time_s: float, is_cached: bool
    ) -> Face:
        pipeline = self._pipeline
        track.actions = actions = pipeline.predict_actions(observation)
        if not is_cached:
            track.store_appearance(observation, time_s)
            if track.state is _LOST and track.expression_state:
                track.expression_state.reset_filter()
            track.prediction = pipeline.classify_expression(
                image, observation, actions, track.expression_state, time_s
            )
        track.update_motion(observation, time_s)
        return self._build_face(image, track, time_s)

    def _build_face(self, image: Image, track: Track, time_s: float) -> Face:
        """The eyes are read in every frame, since a blink changes too few pixels for the face's change detector."""
        pipeline, observation = self._pipeline, track.observation
        eye_outputs = pipeline.estimate_eyes(image, observation, track.eye_caches, time_s)
        face = pipeline.build_face(
            track.id, track.score, observation, track.actions, eye_outputs, track.prediction
        )
        face.gesture_scores = pipeline.score_gestures(face, track.gesture_state, time_s)
        return face


def _is_duplicate(observation: FaceObservation, faces: list[Face]) -> bool:
    return is_duplicate_box(observation.box, [face.box for face in faces])


def _exceeds_pose_limits(observation: FaceObservation) -> bool:
    return abs(observation.yaw_deg) > MAX_YAW_DEG or abs(observation.pitch_deg) > MAX_PITCH_DEG
