"""Actions and gestures through `mien run` and the example, from a model whose actions follow a script."""

import json
import runpy
import sys
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace

import pytest

import mien
from device.fakes import FakeModel, frame, patch_camera, write_video
from device.outputs import read_rows
from mien.gestures import list_gestures

ACTIONS_BY_CODE = {
    ".": {},
    "b": {"eyeBlinkLeft": 1.0, "eyeBlinkRight": 1.0},
    "w": {"eyeBlinkLeft": 1.0},
    "o": {"jawOpen": 0.3},
    "t": {"my brow": 1.0},
    "c": {},  # the eyes are covered
}
FPS = 20
NEUTRAL = "." * FPS


class ScriptedActionModel(FakeModel):
    actions = ("eyeBlinkLeft", "eyeBlinkRight", "jawOpen", "my brow")
    gestures = list_gestures(actions)
    script = ""

    def stream(self, min_face=None):
        codes = iter(self.script)

        def update(pixels, _time_s):
            code = next(codes)
            actions = dict.fromkeys(self.actions, 0.0) | ACTIONS_BY_CODE[code]
            covered = ("eyes",) * (code == "c")
            (face,) = self.analyze(pixels)
            face.landmarks[66, 1] += 20 * actions["jawOpen"]
            return [replace(face, box=face.box._replace(w=100), actions=actions, covered=covered)]

        return SimpleNamespace(update=update)


@pytest.fixture
def model(monkeypatch) -> ScriptedActionModel:
    model = ScriptedActionModel()
    monkeypatch.setattr(mien, "load", lambda path=None: model)
    return model


@pytest.fixture
def run_script(command, model):
    def run(script: str, *options, fps: float = FPS) -> str:
        model.script = script
        status, out, _ = command("run", write_video(Path("x.avi"), "h" * len(script), fps), *options)
        assert status == 0
        return out

    return run


def list_began_events(text: str) -> list[tuple[str, str]]:
    events = map(json.loads, text.splitlines())
    return [(event["label"], event["category"]) for event in events if event["kind"] == "began"]


def test_gestures_join_the_events_only_on_request(run_script):
    script = NEUTRAL.join(["", "bb", "w" * 10, "t" * 10, ""])
    expected = [
        ("happiness", "expression"),
        *((name, "gesture") for name in ("blink", "wink_left", "my brow")),
    ]
    assert list_began_events(run_script(script, "--events", "--gestures")) == expected
    assert (
        list_began_events(run_script(script, "--events", "--summary", "x.csv", "--on", "blink", "true"))
        == expected[:1]
    )
    assert "blink: 1 time" in run_script(script, "--gestures")


def test_a_custom_gesture_runs_its_command_once_held(run_script):
    script = NEUTRAL.join(["", "t" * 10, "t" * 30, ""])
    assert (
        run_script(script, "--out", "x.csv", "--hold", 1, "--on", "my brow", "echo at $MIEN_TIME_S").count(
            "at "
        )
        == 1
    )


def test_an_expression_with_the_name_of_a_gesture_runs_its_command_once(run_script, model):
    model.labels = ("neutral", "my brow", "surprise")
    assert (
        run_script(NEUTRAL + "t" * 10, "--gestures", "--on", "my brow", "echo ran $MIEN_CATEGORY").count(
            "ran "
        )
        == 1
    )


def test_frames_carry_actions_and_gestures_only_on_request(run_script):
    script = NEUTRAL + "bb" + NEUTRAL + "w" * 10 + "c"
    assert "actions" not in run_script(script, "--out", "-")
    lines = run_script(script, "--out", "-", "--actions", "--gestures").splitlines()
    faces = [json.loads(line)["faces"][0] for line in lines]
    assert [face["gestures"] for face in faces].count(["blink"]) == 1
    assert (faces[-2]["gestures"], faces[-2]["actions"]["eyeBlinkLeft"]) == (["wink_left"], 1)
    run_script(script, "--out", "x.csv", "--actions", "--gestures", "--landmarks")
    *_, wink, covered = read_rows("x.csv")
    assert (wink["gestures"], wink["eyeBlinkLeft"], wink["my brow"]) == ("wink_left", "1.0", "0.0")
    assert (wink["covered"], covered["covered"]) == ("", "eyes")


def test_the_summary_counts_blinks_while_the_eyes_are_visible_and_times_speech(run_script):
    script = ("." * 18 + "bb") * 3 + NEUTRAL + "oo.." * 10 + "c" * 80
    run_script(script, "--summary", "x.csv")
    [row] = read_rows("x.csv")
    expected = {"in_view_s": 10, "blinks": 3, "blinks_per_min": 30, "mean_jawOpen": 0.03}
    assert {key: float(row[key]) for key in expected} == expected
    assert float(row["speaking_s"]) == pytest.approx(2, abs=0.3)
    run_script(script, "--summary", "x.csv", fps=2)
    assert [read_rows("x.csv")[0][key] for key in ("in_view_s", "blinks", "speaking_s")] == ["100.0", "", ""]


def test_eyes_closed_fraction_excludes_frames_with_occluded_eyes(run_script):
    run_script("." * 30 + "b" * 10 + "c" * 40, "--summary", "x.csv")
    assert read_rows("x.csv")[0]["eyes_closed_fraction"] == "0.25"
    run_script("c" * 10, "--summary", "x.csv")
    assert read_rows("x.csv")[0]["eyes_closed_fraction"] == ""


def test_threshold_changes_a_gesture_and_makes_an_action_one(run_script):
    script, options = NEUTRAL + "o" * 20 + NEUTRAL, ("--events", "--gestures")
    for threshold, expected in (("mouth_open=0.9", []), ("mouth_open=0.1", ["mouth_open"])):
        events = list_began_events(run_script(script, *options, "--threshold", threshold))
        assert [label for label, category in events if category == "gesture"] == expected
    out = run_script(script, "--threshold", "jawOpen=0.1", "--on-end", "jawOpen", "echo ran $MIEN_LABEL")
    assert out.count("ran jawOpen") == 1


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ("--threshold jawopen=0.5", "choose from blink"),
        ("--threshold blink=30", "30"),
        ("--threshold blink=nan", "nan"),
        ("--on jawOpen true", "--threshold jawOpen=0.5"),
    ],
)
def test_an_invalid_gesture_option_gives_one_line_and_no_output(command, model, options, problem):
    status, out, err = command("run", "demo", "--gestures", "--out", "x.csv", *options.split())
    assert (status, out, err.count("\n"), problem in err, Path("x.csv").exists()) == (1, "", 1, True, False)


@pytest.mark.parametrize(("name", "expected"), [("wink_left", "01010"), ("happiness", "010")])
def test_the_example_sets_a_pin_and_clears_it_when_the_camera_stalls(model, monkeypatch, name, expected):
    gpiozero = pytest.importorskip("gpiozero")
    from gpiozero.pins.mock import MockFactory

    model.script = NEUTRAL.join(["", "w" * 10, "w" * 10])
    states = []

    def generate_frames(_index):
        for item in [*((frame("h"), index / FPS) for index in range(len(model.script))), None]:
            yield item
            states.append(str(int(pin.state)))

    monkeypatch.setattr(gpiozero.Device, "pin_factory", MockFactory())
    pin = gpiozero.Device.pin_factory.pin(17)
    patch_camera(monkeypatch, generate_frames)
    monkeypatch.setattr(sys, "argv", ["pin.py", name])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/pin.py"))
    assert "".join(state for state, _ in groupby(states)) == expected
