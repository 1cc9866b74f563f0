"""Each rule of the tracker, on a fake pipeline whose observations the test dictates."""

import math
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import pytest

from mien import Box, Stream
from mien.detection import is_duplicate_box
from mien.tracking import stream as stream_module
from mien.tracking import track as track_module
from mien.tracking.track import GALLERY_SIZE, TrackState

FRAME, FPS = np.zeros((48, 64), np.uint8), 32
TRACKING_RANGE, DETECTION_RANGE = 10, 30  # how far from a face its alignment converges, in pixels


@dataclass(frozen=True)
class FakeObservation:
    """Two faces' match logit is 10 minus the difference of their `appearance`."""

    x: float = 0
    appearance: float = 0
    score: float = 1
    yaw_deg: float = 0
    pitch_deg: float = 0
    alignment_logit: float = 5

    @property
    def box(self):
        return Box(self.x, 0, 100, 100)

    @property
    def centroid(self):
        return complex(self.x + 50, 50)


@dataclass
class FakeStages:
    """Stands in for the pipeline and its stages, the appearance matcher, the change detector and the schedule."""

    visible: list = field(default_factory=list)
    is_cached: bool = False
    is_still: bool = False
    is_detecting: bool = True
    calls: list = field(default_factory=list)
    scanner = None

    def __post_init__(self):
        self.observer = self.verification = self

    def _align(self, x, max_distance):
        nearest = min(self.visible, key=lambda face: abs(face.x - x), default=None)
        if nearest is None or abs(nearest.x - x) > max_distance:
            return FakeObservation(x, alignment_logit=-9)
        return nearest

    def observe_tracked(self, image, previous, dx=0, dy=0):
        self.calls.append(("shift", dx))
        return self._align(previous.x + dx, TRACKING_RANGE)

    def observe_candidate(self, image, box, *_):
        self.calls.append(("realign", box.x))
        return self._align(box.x, DETECTION_RANGE)

    def verify_candidates(self, image, candidates, known_boxes, *_):
        return [(face, face.score) for face in candidates if not is_duplicate_box(face.box, known_boxes)]

    def score_face(self, observation, prior_logit):
        self.calls.append(("verify", prior_logit))
        return observation.score

    def compute_match_logit(self, first, second):
        return 10 - abs(first.appearance - second.appearance)

    def is_unchanged(self, *_):
        return self.is_still

    def is_prediction_valid(self, *_):
        return self.is_cached

    def create_expression_state(self):
        return SimpleNamespace(
            reset_filter=lambda: self.calls.append(("reset_filter", None)), calibrate=lambda: 1
        )

    def classify_expression(self, *_):
        self.calls.append(("classify", None))

    def build_face(self, face_id, score, observation, *_):
        return SimpleNamespace(id=face_id, box=observation.box)

    def advance_time(self, elapsed_s, is_tracking):
        self.calls.append(("advance", elapsed_s))
        return self.is_detecting

    def scan_pending(self, image, tracked_boxes):
        return self.visible

    def __getattr__(self, name):
        """The remaining stages have no effect on tracking, so they are only recorded."""
        return lambda *_: self.calls.append((name, None))

    def get_calls(self, name):
        return [argument for called, argument in self.calls if called == name]


class Scenario:
    def __init__(self, monkeypatch):
        self.stages, self.time_s = FakeStages(), 0.0
        monkeypatch.setattr(stream_module, "ScanSchedule", lambda *_: self.stages)
        monkeypatch.setattr(track_module, "FaceChangeDetector", lambda: self.stages)
        self.stream = Stream(self.stages, self.stages)

    def show(self, *faces, frame_count=1, step_s=1 / FPS, frame=FRAME):
        """Return the ids in the last frame. `stages.calls` holds the calls of these frames alone."""
        self.stages.visible, self.stages.calls = list(faces), []
        for _ in range(frame_count):
            self.time_s += step_s
            results = self.stream.update(frame, self.time_s)
        return [face.id for face in results]


@pytest.fixture
def scenario(monkeypatch):
    return Scenario(monkeypatch)


FACE = FakeObservation()


def test_a_track_goes_from_tentative_to_confirmed_to_lost_and_back(scenario):
    states = []
    for faces in ([FACE], [FACE], [], [replace(FACE, x=300)]):
        scenario.show(*faces)
        states += [track.state for track in scenario.stream._tracks]
    assert states == [TrackState.TENTATIVE, TrackState.CONFIRMED, TrackState.LOST, TrackState.CONFIRMED]


@pytest.mark.parametrize("is_tracked", [False, True])
@pytest.mark.parametrize(
    ("pose", "expected"),
    [({"yaw_deg": -59}, [0]), ({"yaw_deg": -61}, []), ({"pitch_deg": 49}, [0]), ({"pitch_deg": 51}, [])],
)
def test_a_face_beyond_the_pose_limits_is_not_reported(scenario, is_tracked, pose, expected):
    scenario.show(*[FACE] * is_tracked)
    assert scenario.show(replace(FACE, **pose)) == expected


def test_a_face_without_a_pose_is_reported(scenario):
    assert scenario.show(replace(FACE, yaw_deg=math.nan, pitch_deg=math.nan), frame_count=2) == [0]


@pytest.mark.parametrize(("score", "expected"), [(0.89, []), (0.91, [0])])
def test_a_new_track_needs_a_high_score(scenario, score, expected):
    assert scenario.show(replace(FACE, score=score)) == expected


@pytest.mark.parametrize(("score", "expected"), [(0.98, []), (0.995, [1])])
def test_a_new_track_needs_a_higher_score_while_another_is_lost(scenario, score, expected):
    scenario.show(FACE)
    assert scenario.show(FakeObservation(300, appearance=50, score=score)) == expected


def test_a_lost_track_is_reidentified_at_a_score_too_low_for_a_new_one(scenario):
    scenario.show(FACE)
    assert scenario.show(FakeObservation(300, score=0.6)) == [0]


def create_face_with_match_logit(logit, x=0):
    return FakeObservation(x, appearance=10 - logit)


@pytest.mark.parametrize(("margin", "expected"), [(0.1, [0]), (-0.1, [1])])
def test_a_tracked_face_keeps_its_id_only_while_its_appearance_matches(scenario, margin, expected):
    scenario.show(FACE)
    assert (
        scenario.show(create_face_with_match_logit(stream_module.MIN_TRACK_MATCH_LOGIT + margin)) == expected
    )


@pytest.mark.parametrize("x", [0, 300], ids=["by alignment", "by detection"])
def test_reidentification_needs_a_better_match_and_an_ambiguous_face_starts_no_track(scenario, x):
    low, high = stream_module.MIN_TRACK_MATCH_LOGIT, stream_module.MIN_REIDENTIFICATION_LOGIT
    scenario.show(FACE)
    scenario.show()
    assert scenario.show(create_face_with_match_logit((low + high) / 2, x)) == []
    assert scenario.show(create_face_with_match_logit(high + 0.1, x)) == [0]


def test_a_detection_goes_to_the_lost_track_that_matches_best(scenario):
    scenario.show(FACE, FakeObservation(200, appearance=3))
    assert scenario.show(FakeObservation(500, appearance=2)) == [1]


@pytest.mark.parametrize(("period_count", "expected"), [(GALLERY_SIZE - 3, [0]), (GALLERY_SIZE + 3, [1])])
def test_the_gallery_holds_the_appearances_of_the_last_verifications(scenario, period_count, expected):
    scenario.show(FACE, frame_count=8)
    scenario.show(replace(FACE, appearance=6))
    scenario.show(replace(FACE, appearance=12), frame_count=7 * period_count)
    assert scenario.show(FACE) == expected


def test_motion_is_predicted_for_a_fast_face_only(scenario):
    x = 0
    scenario.show(FACE)
    scenario.stages.is_detecting = False
    for speed in (1, 1, 1):
        assert scenario.show(replace(FACE, x=(x := x + speed))) == [0]
        assert scenario.stages.get_calls("shift") == [0]
    for speed in range(3, 60, 3):
        assert scenario.show(replace(FACE, x=(x := x + speed))) == [0]
        assert not scenario.stages.get_calls("realign")


def test_a_face_beyond_the_tracking_range_is_realigned_from_a_box(scenario):
    scenario.show(FACE)
    scenario.stages.is_detecting = False
    assert scenario.show(replace(FACE, x=DETECTION_RANGE - 1)) == [0]


def test_a_lost_face_is_sought_where_it_stopped_and_along_its_path_for_a_second(scenario):
    scenario.show(FACE, frame_count=8, step_s=0.9)  # a slow source, so that tracks have a long timeout
    scenario.show(replace(FACE, x=9), step_s=0.09)
    scenario.show(step_s=0.5)
    scenario.show(step_s=0.9)
    assert (scenario.stages.get_calls("shift"), scenario.stages.get_calls("realign")) == (
        [0],
        [pytest.approx(69)],
    )


def test_a_tracked_face_is_verified_periodically_and_dropped_if_it_fails(scenario):
    scenario.show(FACE, frame_count=FPS)
    assert len(scenario.stages.get_calls("verify")) == 4 and min(scenario.stages.get_calls("verify")) > 0
    scenario.stages.is_detecting = False
    assert scenario.show(replace(FACE, score=0.4), frame_count=7) == []


@pytest.mark.parametrize(("step_s", "expected_count"), [(1 / FPS, 0), (0.5, 1)])
def test_a_cached_prediction_is_reused_only_after_a_recent_frame(scenario, step_s, expected_count):
    scenario.show(FACE)
    scenario.stages.is_cached = True
    assert scenario.show(FACE, step_s=step_s) == [0]
    assert len(scenario.stages.get_calls("classify")) == expected_count


@pytest.mark.parametrize(("step_s", "expected_count"), [(1 / FPS, 0), (0.5, 1)])
def test_an_unchanged_face_is_not_observed_again_after_a_recent_frame(scenario, step_s, expected_count):
    scenario.show(FACE)
    scenario.stages.is_still = True
    assert scenario.show(FACE, step_s=step_s) == [0]
    for stage in ("shift", "predict_actions", "classify"):
        assert len(scenario.stages.get_calls(stage)) == expected_count
    for stage in ("estimate_eyes", "score_gestures"):
        assert len(scenario.stages.get_calls(stage)) == 1


def test_a_lost_face_is_not_reported_because_its_pixels_are_unchanged(scenario):
    scenario.show(FACE)
    scenario.show()
    scenario.stages.is_still = True
    assert scenario.show() == []


def test_the_expression_filter_is_reset_when_a_lost_face_returns(scenario):
    scenario.show(FACE, frame_count=3)
    assert not scenario.stages.get_calls("reset_filter")
    scenario.show()
    scenario.show(FACE)
    assert scenario.stages.get_calls("reset_filter")


@pytest.mark.parametrize(("absent_s", "expected"), [(1.1, [0]), (1.25, [1])])
def test_a_lost_track_times_out(scenario, absent_s, expected):
    scenario.show(FACE, frame_count=3)
    scenario.show(frame_count=round(absent_s * FPS))
    assert scenario.show(FACE) == expected


def test_the_scan_is_faster_and_ignores_change_detection_while_a_track_is_lost(scenario):
    scenario.show(FACE)
    scenario.show(FACE)
    (tracking_s,) = scenario.stages.get_calls("advance")
    assert not scenario.stages.get_calls("reset_change_detection")
    scenario.show()
    assert scenario.stages.get_calls("advance")[0] > 1.5 * tracking_s
    assert scenario.stages.get_calls("reset_change_detection")


def test_where_two_tracks_meet_the_better_alignment_keeps_the_face(scenario):
    scenario.show(FACE, FakeObservation(50, alignment_logit=9), frame_count=2)
    assert scenario.show(FakeObservation(25)) == [1]


def test_where_two_tracks_meet_a_confirmed_one_precedes_a_tentative_one(scenario):
    scenario.show(FACE)
    scenario.show(FACE, FakeObservation(50, alignment_logit=9))
    assert scenario.show(FakeObservation(25)) == [0]


def test_faces_are_in_order_of_id(scenario):
    assert scenario.show(FACE, FakeObservation(200, alignment_logit=9), frame_count=2) == [0, 1]


def test_a_pause_keeps_the_tracks_and_requests_a_full_scan(scenario):
    scenario.show(FACE, frame_count=3)
    assert scenario.show(step_s=60) == []
    assert scenario.stages.get_calls("request_full_scan")
    assert scenario.show(FACE) == [0]


@pytest.mark.parametrize(
    "change", [{"step_s": -1}, {"frame": FRAME[:40]}], ids=["earlier time", "other size"]
)
def test_another_video_starts_new_tracks(scenario, change):
    scenario.show(FACE, frame_count=3)
    assert scenario.show(FACE, **change) == [1]


def test_calibration_applies_to_the_named_face_or_to_all_visible_ones(scenario):
    scenario.show(FACE, FakeObservation(200, appearance=20), FakeObservation(400, appearance=40))
    scenario.show(FACE, FakeObservation(200, appearance=20))
    assert [scenario.stream.calibrate(face_id) for face_id in (None, 0, 2, 7)] == [2, 1, 0, 0]
