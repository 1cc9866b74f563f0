"""Training custom actions from manifests, and custom gestures."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import mien
import mien_export
import toy_data
import toy_eyes
import toys
from mien_device.cli import main
from mien_trainer.actions.custom_actions import train_custom_actions
from mien_trainer.actions.custom_gestures import select_gesture_examples, train_custom_gestures
from mien_trainer.data import open_dataset
from mien_trainer.evaluation.action_scores import compute_correlations

POOL, BASE = toy_data.POOL, "--base base.mien --jobs 1"


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    model = toys.create_model()
    mien_export.save(
        replace(model, action_regressor=toys.create_action_regressor(0, model.classifier.pool)), "base.mien"
    )
    toy_data.write_photos(tmp_path, labels=("neutral", "brow"))
    return tmp_path


def write_manifest(directory, header, cells):
    lines = [f"path,subject,{header}", *(f"{n}.png,s{n // 4},{cells(n)}" for n in range(24))]
    return toy_data.write_file(directory / "own.csv", "\n".join(lines))


def analyze_held_out_image(path, is_vertical):
    return mien.load(path).analyze(toy_data.draw_stripes(is_vertical, 99), [(0, 0, 48, 48)])[0]


def train_gesture(base, frames, name):
    return train_custom_gestures(base, frames, {name: select_gesture_examples(base, frames, name)})


def test_custom_actions_skip_missing_intensities_and_preserve_the_base_outputs():
    frames, base = toy_data.create_frames(60), toys.create_action_regressor(0, POOL)
    expected = np.column_stack([frames.labels == 1, frames.labels == 2]).astype(np.float32)
    partial = np.where(np.random.default_rng(0).random(expected.shape) < 0.3, np.nan, expected)
    frames = replace(frames, action_names=("a", "b"), action_intensities=partial)
    regressor = train_custom_actions(
        base, frames.select_rows(frames.is_key_frame & (frames.subject_ids < 50))
    )
    held_out = frames.is_key_frame & (frames.subject_ids >= 50)
    predicted = regressor(frames.features[held_out])
    assert compute_correlations(predicted[:, -2:], expected[held_out]).min() > 0.95
    np.testing.assert_allclose(predicted[:, :-2], base(frames.features[held_out]), atol=1e-5)


def test_gesture_adds_one_action_and_retraining_replaces_it():
    frames, base = toy_data.create_frames(), toys.create_action_regressor(0, POOL)
    once = train_gesture(base, frames.select_rows(frames.subject_ids < 8), "surprise")
    later = frames.select_rows((frames.subject_ids >= 8) & frames.is_key_frame)
    np.testing.assert_array_equal(once(later.features)[:, -1] > 0.5, later.labels == 2)
    np.testing.assert_allclose(once(later.features)[:, :-1], base(later.features), atol=1e-5)
    twice = train_gesture(once, frames, "surprise")
    assert twice.names == once.names == (*base.names, "surprise")


def test_gesture_without_signal_has_no_usable_take():
    examples = select_gesture_examples(None, toy_data.create_frames(2, signal=0, identity=0), "surprise")
    assert not examples.is_usable and examples.weak_takes == ["clip 1", "clip 3"]


def test_adapt_trains_a_new_label_as_a_gesture_and_preserves_other_outputs(working_directory):
    assert main(f"train faces.csv --adapt --out me.mien {BASE}".split()) == 0
    assert mien.load("me.mien").gestures == (*mien.load("base.mien").gestures, "brow")
    for is_vertical in False, True:
        before = analyze_held_out_image("base.mien", is_vertical)
        after = analyze_held_out_image("me.mien", is_vertical)
        assert (after.actions.pop("brow") > 0.5) == is_vertical
        assert after.probabilities == before.probabilities and after.actions == pytest.approx(
            before.actions, abs=1e-5
        )


def test_adapt_accepts_known_and_new_labels_together(working_directory):
    write_manifest(
        working_directory, "label", lambda n: "brow" if n % 2 else ("neutral", "happy")[n % 4 // 2]
    )
    assert main(f"train own.csv --adapt --out me.mien {BASE}".split()) == 0
    model = mien.load("me.mien")
    assert (
        model.labels == toys.LABELS
        and "brow" in model.actions
        and "adapted to own.csv" in model.provenance["classifier"]
    )


def test_actions_are_trained_from_a_manifest_and_scored(working_directory):
    write_manifest(
        working_directory,
        "jaw_open,AU12",
        lambda n: f"{0.1 + 0.8 * (n % 2)},{'' if n % 3 == 0 else 1 - n % 2}",
    )
    assert main(f"train own.csv --out own.mien {BASE}".split()) == 0
    assert set(mien.load("own.mien").actions) == {*mien.load("base.mien").actions, "jawOpen", "AU12"}
    assert mien.load("own.mien").labels == toys.LABELS
    assert (
        analyze_held_out_image("own.mien", True).actions["jawOpen"]
        > 0.6
        > 0.4
        > analyze_held_out_image("own.mien", False).actions["jawOpen"]
    )
    for options in "--model own.mien --jobs 1", f"--folds 2 {BASE}":
        assert main(f"evaluate own.csv --json s.json --report s.html {options}".split()) == 0
        scores = json.loads((working_directory / "s.json").read_text())["actions"]["scores"]
        assert (scores["AU12"]["faces"], scores["jawOpen"]["faces"]) == (16, 24)
        assert scores["jawOpen"]["correlation"] > 0.8 and "AU12" in (working_directory / "s.html").read_text()


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("eyeBlink_L,tongue,age,note", "0.5,1e-3,31,x", ("eyeBlinkLeft", "tongue")),
        ("label,MOUTH PUCKER,strength", "happy,0.5,0.5", ("mouthPucker",)),
        ("AU06_r,jawOpen", '"0,125",n/a', ("AU06_r",)),
    ],
)
def test_action_columns_are_identified(working_directory, header, cells, expected):
    assert open_dataset(write_manifest(working_directory, header, lambda _: cells)).actions == expected


@pytest.mark.parametrize(
    ("command", "header", "cells", "message"),
    [
        ("train own.csv --out x.mien --base base.mien", "AU12", "3", "from 0 to 1"),
        ("train own.csv --out x.mien --base base.mien", "jawOpen", "wide", "must be a number"),
        ("train own.csv --out x.mien --base base.mien", "jawOpen", "0.5", "is the same on every face"),
        ("train own.csv --out x.mien --base base.mien --adapt", "label", "brow", "2 or more faces"),
        ("train own.csv --out x.mien --base base.mien --adapt", "label", "hapiness", "resembles 'happiness'"),
        ("evaluate own.csv --model base.mien", "AU12", "1", "has no action 'AU12'"),
    ],
)
def test_invalid_action_data_is_rejected(working_directory, capsys, command, header, cells, message):
    write_manifest(working_directory, header, lambda _: cells)
    assert main(f"{command} --jobs 1".split()) == 1
    assert message in capsys.readouterr().err and not (working_directory / "x.mien").exists()


def write_recording(directory, takes):
    """Write a clip for each (label, is_shown): four neutral frames, then eight with that label."""
    lines = ["path,label,subject,clip,frame"]
    for take_index, (label, is_shown) in enumerate(takes):
        clip = f"me/{label}_{take_index}"
        for frame in range(12):
            image = toy_data.draw_stripes(is_shown and frame >= 4, 100 * take_index + frame)
            toy_data.write_file(directory / clip / f"{frame}.png", image)
            lines.append(f"{clip}/{frame}.png,{label if frame >= 4 else 'neutral'},me,{clip},{frame}")
    toy_data.write_file(directory / "index.csv", "\n".join(lines))


def test_weak_takes_are_skipped_by_name_and_block_no_other_gesture(working_directory, capsys):
    write_recording(
        working_directory / "faces", [("brow", False), ("brow", True), ("puff", False), ("brow", True)]
    )
    assert main(f"train faces --adapt --out me.mien {BASE}".split()) == 1
    output, errors = capsys.readouterr()
    assert "skipping me/brow_0, in" in errors and "skipping me/puff_2, in" in errors
    assert output.splitlines()[-1].endswith(": mien record faces --labels puff --model me.mien")
    assert "puff" not in mien.load("me.mien").actions
    assert analyze_held_out_image("me.mien", True).actions["brow"] > 0.5


def test_second_gesture_does_not_erase_the_first(working_directory, capsys):
    for name in "brow", "puff":
        write_recording(working_directory / name, [(name, True)] * 2)
    assert main(f"train brow --adapt --out me.mien {BASE}".split()) == 0
    assert "Next: mien run camera --model me.mien --gestures" in capsys.readouterr().out
    assert main(f"train puff --adapt --out me.mien {BASE}".split()) == 1
    command = capsys.readouterr().err.rpartition(": mien ")[2]
    assert main([*command.split(), "--jobs", "1"]) == 0
    model = mien.load("me.mien")
    assert model.actions[-2:] == ("brow", "puff")
    assert re.search("brow trained on brow .*; puff trained on puff", model.provenance["action_regressor"])


def test_custom_eye_action_replaces_the_eye_model(working_directory):
    mien_export.save(replace(mien.load("base.mien"), eye_model=toy_eyes.create_eye_model()), "base.mien")
    write_manifest(working_directory, "eyeBlinkLeft", lambda index: index % 2)
    assert main(f"train own.csv --out own.mien {BASE}".split()) == 0
    assert analyze_held_out_image("own.mien", True).actions["eyeBlinkLeft"] > 0.8
    assert analyze_held_out_image("own.mien", False).actions["eyeBlinkLeft"] < 0.2
