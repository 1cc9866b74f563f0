from itertools import groupby, islice
from types import SimpleNamespace

import pytest

import mien
from mien.frame import Frame
from mien.opencv import cv2
from mien.videofile import read_video
from mien_device.calibration import CalibrationRequests, Calibrator
from mien_device.recognition import Recognizer
from mien_device.sources.find import DEMO_CLIP
from mien_device.sources.source import Source


class ScriptedStream:
    """A face's calibration is complete after three frames of it."""

    def __init__(self) -> None:
        self.ids, self.remaining_frames, self.started_s, self.time_s = [], {}, [], 0.0

    def update(self, ids: str, time_s: float) -> list:
        self.ids, self.time_s = [int(digit) for digit in ids.strip(".")], time_s
        self.remaining_frames = {
            face: frames - (face in self.ids) for face, frames in self.remaining_frames.items()
        }
        return [SimpleNamespace(id=face) for face in self.ids]

    def calibrate(self, face_id: int | None = None) -> int:
        self.started_s.append(self.time_s)
        ids = [other for other in self.ids if face_id in (None, other)]
        self.remaining_frames |= dict.fromkeys(ids, 3)
        return len(ids)

    @property
    def calibrated(self) -> set[int]:
        return {face for face in self.ids if self.remaining_frames.get(face, 1) <= 0}


@pytest.mark.parametrize(
    ("script", "delay_s", "started_s", "expected_states"),
    [
        (". . 0 0 0 0 0", 0, [2], {0: "complete"}),
        ("0 . 0 0 0 0", 2, [4], {0: "gathering"}),
        ("0 . 1 1 1 1", 0, [0, 2], {1: "complete"}),
        ("0 01 01 01 01", 0, [0, 1], {0: "complete", 1: "complete"}),
        ("0 0 0 0 01 1 1 1 1", 0, [0], {}),
    ],
    ids=["waits for a face", "waits for delay_s", "short-lived track", "one is found late", "only the first"],
)
def test_automatic_calibration(script, delay_s, started_s, expected_states):
    calibrator = Calibrator(stream := ScriptedStream(), None, delay_s)
    states = [calibrator.update(stream.update(ids, now), now) for now, ids in enumerate(script.split())]
    assert (stream.started_s, states[-1]) == (started_s, expected_states)


def test_on_request_the_state_follows_the_stream():
    calibrator = Calibrator(stream := ScriptedStream(), requests := CalibrationRequests(), None, "camera")

    def collect_states(frames: int) -> list:
        return [calibrator.update(stream.update("0", 0), 0).get(0) for _ in range(frames)]

    requests.submit("camera").cancel()
    assert collect_states(1) == [None]
    for _ in range(2):
        face_count = requests.submit("camera")
        assert (collect_states(4), face_count.result(0)) == (["gathering"] * 3 + ["complete"], 1)
    stream.remaining_frames.clear()
    assert collect_states(1) == [None]


def test_a_request_applies_only_to_its_face_and_its_source():
    calibrator = Calibrator(stream := ScriptedStream(), requests := CalibrationRequests(), None, "camera")
    other_source, chosen_face = requests.submit("door"), requests.submit("camera", 1)
    states = [calibrator.update(stream.update("01", 0), 0) for _ in range(4)]
    assert (states[0], states[-1]) == ({1: "gathering"}, {1: "complete"})
    assert (chosen_face.result(0), other_source.done()) == (1, False)


def test_a_blurred_first_frame_does_not_change_the_calibration():
    frames = list(islice(read_video(DEMO_CLIP), 150))

    def recognize_clip(blur_px: int) -> tuple[list, list]:
        clip = [(cv2.blur(frames[0][0], (blur_px, blur_px)), 0.0), *frames[1:]]
        source = Source("clip", "video", lambda: (Frame(*frame) for frame in clip))
        results = list(Recognizer(mien.load(), calibrate_at_start=True).recognize_source(source))
        events = mien.Events()
        labels = [event.label for result in results for event in events.update(result.faces, result.time_s)]
        return labels, [
            state for state, _ in groupby(s for result in results for s in result.calibration.values())
        ]

    sharp = recognize_clip(1)
    assert (recognize_clip(11), "happiness" in sharp[0], sharp[1]) == (sharp, True, ["gathering", "complete"])
