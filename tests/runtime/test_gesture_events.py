"""Gesture events, from faces whose actions, scores and pose follow a script."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mien import Box, Face, Gestures, InputError
from mien.gestures import DEFAULT_THRESHOLDS, are_eyes_closed, list_gestures
from mien.gestures.thresholds import SPEECH_LIP_LEAD_S, SPEECH_SCORE_DELAY_S

ACTION_GROUPS = {
    "left": ["eyeBlinkLeft"],
    "right": ["eyeBlinkRight"],
    "lids": ["eyeBlinkLeft", "eyeBlinkRight"],
    "brows": ["browInnerUp", "browOuterUpLeft", "browOuterUpRight"],
    "jaw": ["jawOpen"],
    "smile": ["mouthSmileLeft", "mouthSmileRight"],
    "puff": ["cheekPuff"],
    "tongue": ["tongue"],
}
ACTION_NAMES = [*dict.fromkeys(name for names in ACTION_GROUPS.values() for name in names)]
FRAME_RATES = 10, 15, 30, 120
REST = 1.0, {}
HELD_GESTURES = {
    "wink_left": {"left": 0.9},
    "wink_right": {"right": 0.9},
    "eyes_closed": {"lids": 0.9},
    "brows_raised": {"brows": 0.7},
    "mouth_open": {"jaw": 0.6},
    "smile": {"smile": 0.8},
    "tongue": {"tongue": 0.9},
}


def create_face(
    pitch=0.0,
    yaw=0.0,
    x=0.0,
    covered=(),
    visibility=(1, 1),
    speech=0.0,
    fitted=True,
    names=ACTION_NAMES,
    **groups,
):
    """With `fitted=False`, the face is that of a model without a gesture model."""
    actions = dict.fromkeys(names, 0.05)
    actions |= {name: value for group, value in groups.items() for name in ACTION_GROUPS[group]}
    landmarks = np.zeros((68, 2), np.float32)
    landmarks[66, 1] = 25 * groups.get("jaw", 0.05)
    scores = [actions.get(ACTION_GROUPS[group][0], 0) for group in ("left", "right", "brows", "jaw", "smile")]
    return Face(
        *(0, Box(x, 0, 100, 100), 1.0, landmarks, yaw, pitch, 0.0, "", {}, actions, covered),
        eye_visibility=visibility,
        gesture_scores=(*scores, speech) if fitted else (),
    )


def run_script(*script, fps=30, fitted=True, **options):
    """Return (event, time reported). A step is (seconds, the face's settings or a function of time giving them)."""
    gestures, events, start_s = Gestures(**options), [], 0
    for duration_s, step in script:
        for index in range(math.ceil(start_s * fps - 1e-6), math.ceil((start_s + duration_s) * fps - 1e-6)):
            settings = step(index / fps - start_s) if callable(step) else step
            faces = [] if settings is None else [create_face(fitted=fitted, **settings)]
            events += [(event, index / fps) for event in gestures.update(faces, index / fps)]
        start_s += duration_s
    return events + [(event, math.inf) for event in gestures.finish()]


def detect_labels(*script, **options):
    return [event.label for event, _ in run_script(*script, **options) if event.kind == "began"]


def animate_speech(time_s):
    return {
        "jaw": 0.25 + 0.2 * math.sin(18 * time_s),
        "smile": 0.35 + 0.3 * math.sin(11 * time_s),
        "speech": 0.9,
    }


def animate_nod(time_s):
    return {"pitch": -14 * math.sin(math.pi * time_s / 0.5)}


def animate_shake(time_s):
    return {"yaw": 14 * math.sin(2 * math.pi * time_s / 0.6)}


@pytest.mark.parametrize("fitted", [True, False])
@pytest.mark.parametrize("fps", FRAME_RATES)
@pytest.mark.parametrize("label", HELD_GESTURES)
def test_held_gesture_is_reported_promptly_and_alone(label, fps, fitted):
    (began, reported_s), (ended, _) = run_script(
        REST, (2.0, HELD_GESTURES[label]), REST, fps=fps, fitted=fitted
    )
    assert (began.label, began.time_s, ended.label, ended.duration_s) == (label, 1.0, label, pytest.approx(2))
    assert reported_s <= 1.301


@pytest.mark.parametrize("fps", FRAME_RATES)
def test_movements_are_distinguished(fps):
    steps = (0.2, {"lids": 0.9}), (0.5, animate_nod), (0.9, animate_shake), (2.0, animate_speech)
    script = [part for step in steps for part in (REST, step)]
    assert detect_labels(*script, REST, fps=fps) == ["blink", "nod", "shake", "speaking"]


def test_slow_head_turn_is_not_a_shake():
    assert detect_labels((12.0, lambda time_s: {"yaw": 30 * math.sin(1.5 * time_s)})) == []


def test_blink_with_one_lagging_eye_is_not_a_wink():
    script = REST, (0.07, {"left": 0.9}), (0.1, {"lids": 0.9}), (0.07, {"right": 0.9}), REST
    assert detect_labels(*script, hold_s=0) == ["blink"]


def test_eye_that_opens_late_is_a_wink_only_if_it_stays_closed():
    blink = 0.1, {"lids": 0.9}
    assert "wink_left" not in detect_labels(REST, blink, (0.35, {"left": 0.9}), REST)
    assert "wink_left" in detect_labels(REST, blink, (0.7, {"left": 0.9}), REST)


def test_wink_may_narrow_the_other_eye():
    assert detect_labels(REST, (0.5, {"left": 0.9, "right": 0.4}), REST) == ["wink_left"]


@pytest.mark.parametrize("condition", [{"visibility": (0.2, 1)}, {"visibility": (1, 0.2)}, {"yaw": 50}])
def test_wink_needs_two_visible_eyes(condition):
    assert "wink_left" not in detect_labels((1.0, condition), (1.0, {"left": 0.9} | condition))


def test_lowered_head_needs_more_closure():
    assert detect_labels((1.0, {"lids": 0.8})) == ["eyes_closed"]
    assert detect_labels((1.0, {"lids": 0.8, "pitch": -35})) == []
    assert detect_labels((1.0, {"lids": 0.95, "pitch": -45})) == ["eyes_closed"]


def test_one_visible_eye_suffices_for_blinks_and_closure():
    rest, closed = {"visibility": (1, 0)}, {"visibility": (1, 0), "left": 0.9}
    assert detect_labels((1.0, rest), (0.1, closed), (1.0, rest), (1.0, closed)) == ["blink", "eyes_closed"]


def test_blurred_eyes_give_no_blink():
    assert detect_labels(REST, (0.1, {"lids": 0.9, "visibility": (0.2, 0.2)}), REST) == []


@pytest.mark.parametrize(("speed_px_per_s", "expected"), [(100, ["blink"]), (400, [])])
def test_fast_motion_gives_no_blink(speed_px_per_s, expected):
    def animate(time_s):
        return {"x": speed_px_per_s * time_s, "lids": 0.9 * (1 < time_s < 1.15)}

    assert detect_labels((2.0, animate)) == expected


def test_downward_look_gives_no_event_but_its_blinks_count():
    down = 1.5, {"lids": 0.55, "pitch": -15}
    assert detect_labels(REST, down, REST) == []
    assert detect_labels(REST, down, (0.15, {"lids": 0.95, "pitch": -15}), down, REST) == ["blink"]


@pytest.mark.parametrize(("trough", "expected"), [(0.45, ["blink"]), (0.15, ["blink", "blink"])])
def test_blink_is_counted_twice_only_if_the_lids_reopen(trough, expected):
    script = REST, (0.1, {"lids": 0.95}), (0.07, {"lids": trough}), (0.1, {"lids": 0.7}), REST
    assert detect_labels(*script) == expected


def test_long_closure_is_reported_whole_from_the_first_frame():
    events = run_script((120.0, {"lids": 0.8}), REST, (3.0, {"lids": 0.8}), REST, fps=10)
    assert [event.time_s for event, _ in events] == pytest.approx([0, 120, 121, 124])


def test_long_held_gesture_is_not_absorbed_by_the_baseline():
    _, (ended, _) = run_script(REST, (120.0, {"brows": 0.6}), REST, fps=10)
    assert ended.duration_s == pytest.approx(120)


def test_baseline_is_per_face():
    assert detect_labels((3.0, {"brows": 0.55, "lids": 0.4})) == []
    assert detect_labels((3.0, {"brows": 0.55}), (1.0, {"brows": 0.9})) == ["brows_raised"]
    assert detect_labels((3.0, {}), (1.0, {"brows": 0.55})) == ["brows_raised"]


@pytest.mark.parametrize("fitted", [True, False])
def test_smile_in_the_first_frame_is_reported(fitted):
    script = (1.0, {"smile": 0.8}), (2.0, {}), (1.0, {"smile": 0.7})
    assert detect_labels(*script, fitted=fitted) == ["smile", "smile"]


def test_speech_times_compensate_for_the_delay_of_the_score():
    times_s = [event.time_s for event, _ in run_script(REST, (2.0, {"speech": 0.9}), REST)]
    assert times_s == pytest.approx([1 + SPEECH_LIP_LEAD_S - SPEECH_SCORE_DELAY_S, 3 - SPEECH_SCORE_DELAY_S])


@pytest.mark.parametrize("fitted", [True, False])
@pytest.mark.parametrize("hold_s", [0, 1, 5])
def test_hold_does_not_change_speaking(hold_s, fitted):
    def find_speech(**options):
        script = REST, (0.3, {"jaw": 0.7}), (2.0, animate_speech), (0.4, {"smile": 0.9}), REST
        return [item for item in run_script(*script, fitted=fitted, **options) if item[0].label == "speaking"]

    assert find_speech(hold_s=hold_s) == find_speech() != []


@pytest.mark.parametrize(("mean_jaw", "expected"), [(0.06, []), (0.16, ["speaking"])])
def test_speech_without_a_gesture_model_needs_parted_lips(mean_jaw, expected):
    step = 2.0, lambda time_s: {"jaw": mean_jaw + 0.05 * math.sin(18 * time_s)}
    assert detect_labels(REST, step, REST, fitted=False) == expected


def test_occluded_region_gives_no_gesture_and_ends_its_own():
    everything = {"lids": 0.9, "brows": 0.9, "smile": 0.9, "tongue": 0.9, "puff": 0.9, "covered": ("eyes",)}
    assert detect_labels(REST, (1.0, everything), thresholds={"cheekPuff": 0.5}) == ["smile", "cheekPuff"]
    assert detect_labels(REST, (2.0, lambda time_s: animate_speech(time_s) | {"covered": ("mouth",)})) == []
    _, (ended, reported_s) = run_script(
        REST, (1.0, {"smile": 0.9}), (1.0, {"smile": 0.9, "covered": ("mouth",)})
    )
    assert (ended.kind, reported_s) == ("ended", 2.0)


def test_hold_is_the_minimum_duration():
    script = REST, (0.8, {"smile": 0.9}), REST, (1.2, {"lids": 0.9}), REST, (0.1, {"lids": 0.9}), REST
    assert detect_labels(*script, hold_s=1) == ["eyes_closed", "blink"]
    with pytest.raises(InputError, match="hold_s"):
        Gestures(-1)


WEAK_GESTURES = {
    "blink": (0.2, (0.1, {"lids": 0.28})),
    "wink_left": (0.15, (1.0, {"left": 0.28})),
    "wink_right": (0.15, (1.0, {"right": 0.28})),
    "eyes_closed": (0.4, (1.0, {"lids": 0.45})),
    "brows_raised": (0.1, (1.0, {"brows": 0.25})),
    "mouth_open": (0.1, (1.0, {"jaw": 0.25})),
    "smile": (0.2, (1.0, {"smile": 0.25})),
    "nod": (3, (0.5, lambda time_s: {"pitch": animate_nod(time_s)["pitch"] / 3})),
    "shake": (2, (0.9, lambda time_s: {"yaw": animate_shake(time_s)["yaw"] / 5})),
    "speaking": (0.2, (1.0, {"speech": 0.25})),
    "tongue": (0.1, (1.0, {"tongue": 0.25})),
    "cheekPuff": (0.2, (1.0, {"puff": 0.25})),
}


@pytest.mark.parametrize("label", [*DEFAULT_THRESHOLDS, "tongue", "cheekPuff"])
def test_threshold_sets_the_sensitivity(label):
    threshold, step = WEAK_GESTURES[label]
    assert detect_labels(REST, step, REST) == []
    assert detect_labels(REST, step, REST, thresholds={label: threshold}) == [label]


def test_threshold_of_an_action_is_absolute():
    assert detect_labels((2.0, {"puff": 0.51}), thresholds={"cheekPuff": 0.5}) == ["cheekPuff"]
    assert detect_labels(REST, (2.0, {"puff": 0.49}), thresholds={"cheekPuff": 0.5}) == []


@pytest.mark.parametrize(
    "thresholds",
    [{"smile": 0}, {"smile": 30}, {"smile": math.nan}, {"smile": "0.3"}, {"nod": 200}, ["smile"]],
)
def test_invalid_threshold_is_rejected(thresholds):
    with pytest.raises(InputError, match=r"threshold.*expected"):
        Gestures(thresholds=thresholds)


def test_unknown_threshold_name_is_rejected_at_the_first_face():
    with pytest.raises(InputError, match=r"'smlie'.*smile.*cheekPuff"):
        detect_labels(REST, thresholds={"smlie": 0.3})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"lids": 0.9}, True),
        ({"lids": 0.5}, False),
        ({"left": 1.0}, False),
        ({"left": 0.9, "visibility": (1, 0)}, True),
        ({"lids": 0.9, "visibility": (0, 0)}, None),
        ({"lids": 0.9, "covered": ("eyes",)}, None),
        ({"names": ["jawOpen"]}, None),
    ],
)
def test_are_eyes_closed(settings, expected):
    assert are_eyes_closed(create_face(**settings)) is expected


def test_low_frame_rate_gives_held_gestures_and_no_blink():
    script = (6.0, {}), (2.0, {"lids": 0.9}), (4.0, {}), (6.0, {"smile": 0.9})
    assert detect_labels(*script, fps=0.5) == ["smile"]


def test_gestures_are_limited_to_those_that_the_actions_support():
    assert list_gestures(["jawOpen", "brow"]) == ("mouth_open", "nod", "shake", "speaking", "brow")
    custom_smile = {"names": [*ACTION_NAMES, "smile"]}
    assert detect_labels((1.0, custom_smile), (1.0, custom_smile | {"smile": 0.9})) == []
    assert detect_labels((1.0, {"names": []}), (1.0, {"names": [], "left": 0.9})) == []


STEP_SETTINGS = st.none() | st.fixed_dictionaries(
    {},
    optional={name: st.floats(0, 1) for name in (*ACTION_GROUPS, "speech")}
    | {"pitch": st.floats(-30, 30), "yaw": st.floats(-30, 30) | st.just(math.nan)}
    | {"covered": st.sampled_from([("eyes",), ("mouth",), ("eyes", "mouth")])}
    | {"visibility": st.sampled_from([(0, 1), (0, 0)])},
)


@given(
    st.lists(st.tuples(st.sampled_from([0.04, 0.1, 0.3, 1.2]), STEP_SETTINGS), max_size=40),
    st.sampled_from([2, 10, 30]),
    st.booleans(),
)
def test_began_and_ended_alternate_in_time_order(script, fps, fitted):
    active_counts, latest_s = Counter(), {}
    for event, reported_s in run_script(*script, fps=fps, fitted=fitted, thresholds={"cheekPuff": 0.5}):
        active_counts[event.label] += 1 if event.kind == "began" else -1
        assert active_counts[event.label] in (0, 1)
        assert latest_s.get(event.label, 0) <= event.time_s <= reported_s
        latest_s[event.label] = event.time_s
    assert not any(active_counts.values())
