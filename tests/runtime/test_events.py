from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mien import Event, Events, InputError

LABELS = {"n": "neutral", "h": "happiness", "s": "surprise"}


def run_script(script: str, fps: float = 10, **options) -> list[Event]:
    """One character a frame for face 0; a dot is a frame without it, and upper case an unconfirmed label."""
    events, emitted = Events(**options), []
    for index, code in enumerate(script):
        face = SimpleNamespace(id=0, label=LABELS.get(code.lower()), is_label_confirmed=code.islower())
        emitted += events.update([face] if code != "." else [], index / fps)
    return emitted + events.finish()


def summarize_events(events: list[Event]) -> list[tuple]:
    return [
        (event.label[0], event.kind, round(event.time_s, 6), round(event.duration_s, 6)) for event in events
    ]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("nnnhhhhhnnn", [("h", "began", 0.3, 0), ("h", "ended", 0.8, 0.5)]),
        ("nnnhhnnnsnnn", []),
        ("hhhhnshhhh", [("h", "began", 0, 0), ("h", "ended", 0.9, 0.9)]),
        ("hhh.....hhh", [("h", "began", 0, 0), ("h", "ended", 1.0, 1.0)]),
        (
            "hhhsss",
            [
                ("h", "began", 0, 0),
                ("h", "ended", 0.3, 0.3),
                ("s", "began", 0.3, 0),
                ("s", "ended", 0.5, 0.2),
            ],
        ),
        ("hhhnsnsn", [("h", "began", 0, 0), ("h", "ended", 0.3, 0.3)]),
        ("h.....hnnn", []),
    ],
    ids=["plain", "too short", "flicker", "dropout", "change", "alternating", "two single frames"],
)
def test_events_are_timed_at_the_change(script, expected):
    assert summarize_events(run_script(script)) == expected


@pytest.mark.parametrize(
    ("script", "hold_s", "expected"),
    [
        ("nHHHHHHnnn", 0.2, []),
        ("nHHHHhHnnn", 0.2, [("h", "began", 0.1, 0), ("h", "ended", 0.7, 0.6)]),
        ("hhhSSSSnnn", 0.2, [("h", "began", 0, 0), ("h", "ended", 0.3, 0.3)]),
        ("nHn", 0, [("h", "began", 0.1, 0), ("h", "ended", 0.2, 0.1)]),
    ],
    ids=["never confirmed", "confirmed late", "ends another", "no hold time"],
)
def test_an_expression_begins_only_once_it_is_confirmed(script, hold_s, expected):
    assert summarize_events(run_script(script, hold_s=hold_s)) == expected


@pytest.mark.parametrize("fps", [6, 10, 30, 60])
def test_frame_rates_agree(fps):
    assert summarize_events(run_script("n" * fps + "h" * 2 * fps + "n" * fps, fps)) == [
        ("h", "began", 1, 0),
        ("h", "ended", 3, 2),
    ]


def test_without_a_neutral_label_every_label_counts():
    assert [event.label for event in run_script("nnnn", rest_label=None)] == ["neutral"] * 2


@pytest.mark.parametrize("next_s", [0.0, 9.0], ids=["time goes back", "face is gone"])
def test_an_expression_ends_where_it_was_last_seen(next_s):
    events, faces = Events(), [SimpleNamespace(id=4, label="fear"), SimpleNamespace(id=5, label="neutral")]
    for time_s in (1.0, 1.25, 1.5):
        events.update(faces, time_s)
    assert events.update([], next_s) == [Event(4, "fear", "ended", 1.5, 0.5)]
    assert events.finish() == []


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("nhsHS."), st.integers(1, 13))))
def test_began_and_ended_alternate_in_order(runs):
    events = run_script("".join(code * length for code, length in runs))
    assert [event.kind for event in events] == ["began", "ended"] * (len(events) // 2)
    assert all(before.time_s <= after.time_s for before, after in pairwise(events))
    for began, ended in zip(events[::2], events[1::2], strict=True):
        assert began.label == ended.label
        assert ended.duration_s == pytest.approx(ended.time_s - began.time_s)


def test_a_negative_hold_is_refused():
    with pytest.raises(InputError, match="hold_s"):
        Events(hold_s=-1)


def test_a_nan_time_is_refused_and_loses_no_event():
    events, faces = Events(), [SimpleNamespace(id=0, label="fear")]
    events.update(faces, 0.0)
    with pytest.raises(InputError, match="time_s is nan"):
        events.update(faces, float("nan"))
    assert events.update(faces, 0.25) == [Event(0, "fear", "began", 0.0, 0.0)]
