"""How the bundled model behaves over time, mostly on the synthetic demo clip."""

import os
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

import mien
import photos
from disturbances import DISTURBANCES, generate_disturbed_frames
from mien.videofile import read_video
from mien_trainer.render.demo import CHANGES_S, FPS, get_label_at

NEUTRAL_S, SMILE_S, SURPRISE_S = 1.0, 2.6, 4.9
FAINT_S = 1.75


@pytest.fixture(scope="module")
def model():
    return mien.load()


@pytest.fixture(scope="module")
def get_frame():
    frames = [frame[..., 1].copy() for frame, _ in read_video(Path(str(files("mien_device") / "demo.mp4")))]
    return lambda time_s: frames[min(int(time_s * FPS + 1e-6), len(frames) - 1)]


def predict_labels(stream, frames, fps, start_s=0.0):
    return [stream.update(frame, start_s + i / fps)[0].label for i, frame in enumerate(frames)]


@pytest.mark.parametrize("time_s", [SMILE_S, SURPRISE_S])
def test_an_expression_held_for_three_minutes_stays(model, get_frame, time_s):
    held = [get_frame(time_s - i % 5 / FPS) for i in range(1800)]
    labels = predict_labels(model.stream(), [get_frame(NEUTRAL_S)] * 20 + held, 10)
    assert set(labels[:20]) == {"neutral"}
    assert set(labels[23:]) == {get_label_at(time_s)}


def test_a_clip_that_begins_mid_smile_is_right_from_the_start_and_returns_to_neutral(model, get_frame):
    labels = predict_labels(model.stream(), [get_frame(2.2 + i / FPS) for i in range(51)], FPS)
    assert set(labels[:24]) == {"happiness"}
    assert set(labels[-8:]) == {"neutral"}


def find_events(model, frames, fps=15):
    stream, events, all_events = model.stream(), mien.Events(), []
    for index, frame in enumerate(frames):
        all_events += events.update(stream.update(frame, index / fps), index / fps)
    return [(event.id, event.label) for event in all_events if event.kind == "began"]


@pytest.mark.parametrize("name", DISTURBANCES)
def test_a_disturbance_gives_no_event(model, get_frame, name):
    neutral = get_frame(NEUTRAL_S)
    assert (
        find_events(model, generate_disturbed_frames(neutral, model.analyze(neutral)[0].landmarks, name))
        == []
    )


@pytest.mark.parametrize(
    ("name", "regions"),
    [("glasses", ()), ("sunglasses", ("eyes",)), ("a hand", ("mouth",)), ("a mug", ("mouth",))],
)
def test_occluded_region_is_reported(model, name, regions):
    (face,) = model.analyze(photo := photos.load_astronaut())
    (occluded,) = model.analyze(DISTURBANCES[name](photo, face.landmarks, 1), [face.box])
    assert (face.covered, occluded.covered) == ((), regions)
    assert occluded.label == ("neutral" if "mouth" in regions else "happiness")


def test_a_mouth_outside_the_frame_is_covered(model):
    (face,) = model.analyze(photo := photos.load_astronaut())
    assert model.analyze(photo[: int(face.landmarks[51, 1])], [face.box])[0].covered == ("mouth",)


def test_lips_that_keep_moving_give_no_event(model, get_frame):
    moving = [get_frame(time_s) for time_s in np.random.default_rng(0).uniform(1.5, FAINT_S, 60)]
    assert find_events(model, [get_frame(NEUTRAL_S)] * 20 + moving) == []


@pytest.mark.skipif(
    "MIEN_DATA" not in os.environ, reason="needs the GRID clips in the directory that MIEN_DATA names"
)
def test_real_speech_gives_few_events(model):
    clips = sorted(Path(os.environ["MIEN_DATA"]).glob("talking/grid_*.mp4"))
    events = [find_events(model, (frame for frame, _ in read_video(clip, grey=True)), 25) for clip in clips]
    assert sum(map(bool, events)) < len(clips) / 10


@pytest.mark.parametrize("fps", [0.2, 0.5, 240])
def test_a_smile_gives_one_event_at_any_rate(model, get_frame, fps):
    count = max(4, round(fps))
    assert find_events(model, [get_frame(NEUTRAL_S)] * count + [get_frame(SMILE_S)] * count, fps) == [
        (0, "happiness")
    ]


def test_a_calibration_ignores_a_blurred_start_and_survives_a_gap(model, get_frame):
    neutral, stream = get_frame(NEUTRAL_S), model.stream()
    blurred = DISTURBANCES["the blur of a nod"](neutral, model.analyze(neutral)[0].landmarks, 0.7)
    predict_labels(stream, [blurred], 15)
    assert stream.calibrate() == 1
    predict_labels(stream, [blurred] * 10, 15, start_s=0.1)
    assert not stream.calibrated
    assert set(predict_labels(stream, [neutral] * 30, 15, start_s=0.8)) == {"neutral"}
    assert predict_labels(stream, [neutral], 15, start_s=10) == ["neutral"]
    assert stream.calibrated == {0}


@pytest.mark.parametrize("side", [-1, 1])
def test_a_lamp_switched_on_at_one_side_is_no_expression(model, get_frame, side):
    neutral = get_frame(NEUTRAL_S)
    lit = (neutral * (0.6 + 0.35 * np.tanh(side * np.linspace(-6, 6, neutral.shape[1])))).astype(np.uint8)
    assert set(predict_labels(model.stream(), [neutral] * 20 + [lit] * 40, 10)) == {"neutral"}


@pytest.mark.xfail(strict=True, reason="a known failure of the bundled model; see docs/model-card.md")
def test_a_smile_too_faint_for_a_still_is_seen_after_neutral_frames_and_stays(model, get_frame):
    onset = [get_frame(time_s) for time_s in np.arange(1.5, 2, 1 / FPS)]
    faint = [frame for frame in onset if model.analyze(frame)[0].label == "neutral"][-1]
    assert set(predict_labels(model.stream(), [get_frame(NEUTRAL_S)] * 20 + [faint] * 300, 10)[25:]) == {
        "happiness"
    }


@pytest.mark.parametrize("fps", [6, 10, 30, 60])
def test_every_frame_rate_follows_the_script(model, get_frame, fps):
    times_s = np.arange(12 * fps) / fps
    labels = predict_labels(model.stream(), map(get_frame, times_s), fps)
    settled = [
        i for i, time_s in enumerate(times_s) if not any(-0.2 < time_s - at < 0.45 for at, _ in CHANGES_S)
    ]
    assert [labels[i] for i in settled] == [get_label_at(times_s[i]) for i in settled]


def test_calibrating_on_a_faint_smile_makes_it_the_baseline(model, get_frame):
    def compute_neutral_probability(frame, calibrate):
        stream = model.stream()
        predict_labels(stream, [frame] * 10, 10)
        assert not calibrate or stream.calibrate() == 1
        predict_labels(stream, [frame] * 100, 10, start_s=1)
        return stream.update(frame, 11)[0].probabilities["neutral"]

    faint = next(
        frame
        for frame in map(get_frame, np.arange(1.5, 2, 1 / FPS))
        if compute_neutral_probability(frame, False) < 0.5
    )
    assert compute_neutral_probability(faint, True) > 0.5
