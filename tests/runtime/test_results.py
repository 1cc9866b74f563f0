import json
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import toys
from mien import Box, Face


def strict(record: dict) -> dict:
    return json.loads(json.dumps(record, allow_nan=False))


@given(st.floats(-1e6, 1e6, width=32) | st.sampled_from([np.nan, np.inf, -np.inf]))
def test_any_face_becomes_strict_json(number):
    value, landmarks = np.float32(number), np.full((68, 2), number, np.float32)
    scores = {"a": value}
    face = Face(
        np.int64(3), Box(*[value] * 4), value, landmarks, *[value] * 3, "a", scores, scores, ("eyes",)
    )
    record = face.to_dict(landmarks=True)
    assert strict(record) == record
    assert (record["id"], record["covered"], len(record["landmarks"])) == (3, ["eyes"], 68)
    if np.isfinite(number):
        assert abs(record["actions"]["a"] - number) <= 0.00051
    else:
        assert record["actions"]["a"] is record["yaw_deg"] is None


@given(st.text() | st.sampled_from(["banana", 'nan"', "%s inf", "\\"]))
def test_names_are_unchanged_in_json(name):
    face = Face(0, Box(0, 0, 1, 1), 1, np.zeros((68, 2)), 0, 0, 0, name, {name: 1}, {name: np.nan})
    record = json.loads(face.to_json())
    assert (record["label"], record["probabilities"], record["actions"]) == (name, {name: 1}, {name: None})


def test_an_aligner_with_no_head_gives_no_pose():
    model = toys.create_model(kind="pcrf")
    headless = replace(model, aligner=replace(model.aligner, head=None))
    [face] = headless.analyze(toys.create_image(), boxes=[(20, 20, 50, 50)])
    record = strict(face.to_dict())
    assert (record["yaw_deg"], record["pitch_deg"], "landmarks" in record) == (None, None, False)
