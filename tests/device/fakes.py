"""A fake model with scripted predictions, and the videos that script it.

The brightness of a frame selects its label. Run as a program, this is `mien` with that model and an endless camera.
"""

import itertools
import signal
import sys
import time
from pathlib import Path

import numpy as np

import mien
from mien.frame import Frame
from mien.opencv import cv2

BRIGHTNESS = {".": 0, "n": 64, "h": 128, "s": 192}


class FakeStream:
    calibrated: frozenset[int] = frozenset()

    def __init__(self, model: "FakeModel") -> None:
        self._model, self._faces, self._time_s = model, [], 0.0

    def update(self, frame: np.ndarray, time_s: float) -> list[mien.Face]:
        self._faces, self._time_s = self._model.analyze(frame), time_s
        return self._faces

    def calibrate(self) -> int:
        self._model.calibrated_s.append(self._time_s)
        self.calibrated = frozenset(face.id for face in self._faces)
        return len(self._faces)


class FakeModel:
    classifier = True
    rest_label = "neutral"
    actions = gestures = ()

    def __init__(self) -> None:
        self.labels = ("neutral", "happiness", "surprise")
        self.calibrated_s: list[float] = []

    def stream(self, min_face=None) -> FakeStream:
        return FakeStream(self)

    def analyze(self, image: np.ndarray, min_face=None) -> list[mien.Face]:
        level = round(image[-1, -1].mean() / 64)
        if not level:
            return []
        label = self.labels[level - 1]
        box = mien.Box(*[image.shape[1] / 3, image.shape[0] / 3] * 2)
        landmarks = np.linspace(box[:2], np.add(box[:2], box[2:]), 68, dtype=np.float32)
        probabilities = {name: 0.8 if name == label else 0.1 for name in self.labels}
        return [mien.Face(0, box, 0.9, landmarks, -5.0, 2.0, 1.0, label, probabilities)]


def frame(code: str) -> np.ndarray:
    return np.full((72, 96, 3), BRIGHTNESS[code], np.uint8)


def write_video(path: Path, script: str, fps: float = 10) -> Path:
    """One code a frame: n, h or s for a label, and a dot for no face."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), fps, (96, 72))
    for code in script:
        writer.write(frame(code))
    writer.release()
    return path


def write_photo(path: Path, code: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(".png", frame(code))[1].tobytes())
    return path


def wait_until(condition, timeout_s: float = 20):
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, "condition is still false after timeout_s"
        time.sleep(0.01)
    return value


def patch_camera(monkeypatch, read_frames) -> None:
    """Replace every camera. `read_frames(index)` yields `(pixels, time_s)`, or None for a second's stall."""

    def read_camera(index, *_):
        return (item and Frame(*item) for item in read_frames(index))

    monkeypatch.setattr("mien_device.sources.find.read_camera", read_camera)


def _read_smiling_camera(_capture, _on_mode):
    for index in itertools.count():
        time.sleep(0.005)
        yield Frame(frame("h")[..., 0], 100 + index / 30)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell job inherits it as ignored
    from mien_device import cli
    from mien_device.sources import camera

    mien.load = lambda path: FakeModel()
    camera.select_driver = lambda index: _read_smiling_camera
    sys.exit(cli.main())
