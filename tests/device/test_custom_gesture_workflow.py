"""A new user teaches two gestures by running only the commands that Mien prints.

The models and the commands are real. The camera shows a simulated user, made of frames of the synthetic demo clip.
"""

import io
import itertools
import json
import re
import shlex
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from device.fakes import patch_camera
from mien.videofile import read_video
from mien_device.sources.find import DEMO_CLIP

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="the trainer needs Python 3.14")

FPS, DEMO_FPS = 10, 30
# The intervals of the demo clip that show each face. Two of its expressions serve as the new gestures.
INTERVALS_S = {"rest": (0.0, 1.2), "smile": (2.2, 3.0), "gape": (4.6, 5.3), "scowl": (6.9, 7.5)}


class SimulatedUser:
    """Reads the last prompt in `terminal`, and makes that face if it is in `performed_gestures`."""

    def __init__(self) -> None:
        clip = [(pixels[::2, ::2].copy(), time_s) for pixels, time_s in read_video(DEMO_CLIP, grey=True)]
        self._frames = {}
        for name, (start_s, end_s) in INTERVALS_S.items():
            frames = [pixels for pixels, time_s in clip if start_s <= time_s < end_s][:: DEMO_FPS // FPS]
            self._frames[name] = itertools.cycle(frames + frames[::-1])
        self.terminal = io.StringIO()
        self.performed_gestures: set[str] = set()

    def follow_prompts(self, _camera_index):
        for index in itertools.count():
            prompt = self.terminal.getvalue().rstrip().rpartition("\n")[2]
            name = next((name for name in self.performed_gestures if f"Show {name}" in prompt), "rest")
            if "Talk, smile" in prompt and index // FPS % 2:
                name = "smile"
            yield next(self._frames[name]), index / FPS

    def perform_sequence(self, names: list[str]):
        for index in range(2 * FPS * len(names)):
            yield next(self._frames[names[index // (2 * FPS)]]), index / FPS


def find_command(output: str, prefix: str) -> str:
    [line, *_] = re.findall(rf"{prefix}\b.*$", output, re.MULTILINE)
    return line


def test_two_gestures_are_taught_in_a_row_one_after_a_failed_attempt(command, monkeypatch):
    user = SimulatedUser()
    patch_camera(monkeypatch, user.follow_prompts)

    def run_command(line: str, expected_status: int | None = 0) -> str:
        user.terminal = io.StringIO()
        with redirect_stdout(user.terminal):
            status, _, err = command(*shlex.split(line)[1:])
        assert expected_status in (status, None), err
        return user.terminal.getvalue() + err

    user.performed_gestures = {"gape"}
    recorded = run_command("mien record faces --labels gape")
    assert "hardly changed" not in recorded
    trained = run_command(find_command(recorded, "mien train"))

    recorded = run_command(find_command(trained, "mien record").replace("NAME", "scowl"))
    assert "hardly changed in me/scowl_01, me/scowl_02" in recorded
    trained = run_command(find_command(recorded, "mien train"), expected_status=None)
    assert "me/scowl_01" in trained
    assert "--labels scowl" in find_command(trained, "mien record")

    user.performed_gestures = {"scowl"}
    recorded = run_command(find_command(recorded, "mien record"))
    assert "hardly changed" not in recorded
    trained = run_command(find_command(recorded, "mien train"))

    sequence = ["rest", "gape", "rest", "smile", "rest", "scowl", "rest"]
    patch_camera(monkeypatch, lambda _index: user.perform_sequence(sequence))
    assert (
        command(
            *shlex.split(find_command(trained, "mien run"))[1:], "--events", "--out", "events.jsonl"
        ).status
        == 0
    )
    with Path("events.jsonl").open() as file:
        events = [event for event in map(json.loads, file) if event["kind"] == "began"]
    detected = [
        (event["label"], sequence[round(event["time_s"] / 2)])
        for event in events
        if event["label"] in ("gape", "scowl")
    ]
    assert detected == [("gape", "gape"), ("scowl", "scowl")]
