import csv
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from device.fakes import BRIGHTNESS, FakeModel, frame, write_video
from device.viewers import build_result, find_message, open_socket, read_page_url
from mien.imagefile import read_image
from mien_device import recording
from mien_device.prompter import (
    RETRY_MESSAGE_DURATION_S,
    WAITING_PROMPT,
    Prompter,
    SourceEndedError,
    TakeRequest,
)

pytestmark = pytest.mark.usefixtures("fake_model")

ONE_SECOND = ("--takes", 1, "--seconds", 1)


def script_take(letter: str) -> str:
    """A take at 10 fps by someone who needs most of a second to follow each prompt."""
    return letter * 8 + "n" * 25 + letter * 17


def run_record(command, script: str, *arguments):
    return command("record", "set", "--source", write_video(Path("x.avi"), script), *ONE_SECOND, *arguments)


def read_index() -> list[dict]:
    with Path("set/index.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_each_take_is_a_rest_phase_and_then_the_requested_label(command):
    status, out, _ = run_record(
        command,
        script_take("h") + script_take("s") + "ss",
        "--labels",
        "happiness, surprise",
        "--subject",
        "Zoë",
    )
    assert (status, "[2/2] Show surprise" in out, "mien train set" in out) == (0, True, True)
    runs = [
        (*key, len(list(rows)))
        for key, rows in itertools.groupby(read_index(), lambda row: (row["clip"], row["label"]))
    ]
    assert runs == [
        ("Zoë/happiness_01", "neutral", 6),
        ("Zoë/happiness_01", "happiness", 6),
        ("Zoë/surprise_01", "neutral", 6),
        ("Zoë/surprise_01", "surprise", 6),
    ]
    assert [int(row["frame"]) for row in read_index()] == [*range(12)] * 2
    assert float(read_index()[6]["time_s"]) == 1
    for row in read_index():
        image = read_image(Path("set", row["path"]))
        assert (image.shape, image.mean()) == (
            (64, 64, 3),
            pytest.approx(BRIGHTNESS[row["label"][0]], abs=3),
        )


@pytest.mark.parametrize("fps", [5, 25])
def test_a_video_that_keeps_the_timing_is_labelled_correctly_to_its_end(command, fps):
    script = "".join("nh"[index / fps % 5 >= 3] for index in range(41 * fps))
    video = write_video(Path("x.avi"), script, fps)
    options = "--labels", "happiness", "--takes", 8, "--seconds", 1
    assert command("record", "set", "--source", video, *options).status == 0
    assert len({row["clip"] for row in read_index()}) == 8
    for row in read_index():
        assert read_image(Path("set", row["path"])).mean() == pytest.approx(
            BRIGHTNESS[row["label"][0]], abs=3
        )


def test_recording_again_adds_and_replaces_nothing(command):
    for subject in ("ada", "ada", "bo"):
        assert (
            run_record(command, script_take("h") + "hh", "--labels", "wink", "--subject", subject).status == 0
        )
    assert sorted({row["clip"] for row in read_index()}) == ["ada/wink_01", "ada/wink_02", "bo/wink_01"]
    assert len(read_index()) == len(list(Path("set").rglob("*.jpg"))) == 36


def test_a_take_starts_again_if_the_face_leaves(command):
    status, out, _ = run_record(
        command, "..." + "n" * 30 + "." * 60 + script_take("h") + "hh", "--labels", "happiness"
    )
    assert (status, out.count("Look at the camera"), out.count("starts again"), len(read_index())) == (
        0,
        2,
        1,
        12,
    )


def test_a_source_that_ends_early_keeps_the_finished_takes(command):
    status, _, err = run_record(command, script_take("h") + "n" * 40, "--labels", "happiness,surprise")
    assert (status, "after 1 of 2 takes" in err, len(read_index())) == (1, True, 12)


@pytest.mark.parametrize("arguments", [("--subject", "../up"), ("--subject", "=1+1"), ("--labels", "a,,b")])
def test_unsafe_names_are_rejected(command, arguments):
    status, _, err = run_record(command, "n", *arguments)
    assert (status, "cannot name a directory" in err, Path("set").exists()) == (1, True, False)


def test_a_foreign_index_is_not_modified(command):
    Path("set").mkdir()
    Path("set/index.csv").write_text("path,label,split\n")
    assert run_record(command, "h" * 60, "--labels", "happiness").status == 1
    assert [path.read_text() for path in Path("set").iterdir()] == ["path,label,split\n"]


def test_a_gesture_is_recorded_with_negative_examples(command):
    status, out, err = run_record(command, script_take("s") + "n" * 35 + "h" * 75, "--labels", "brow")
    assert (status, err, "--adapt" in out, "--gestures" in out) == (0, "", True, True)
    assert [key for key, _ in itertools.groupby((row["clip"], row["label"]) for row in read_index())] == [
        ("me/brow_01", "neutral"),
        ("me/brow_01", "brow"),
        ("me/other_01", "neutral"),
        ("me/other_01", ""),  # these smiles are not to be learnt as rest
    ]


def test_concurrent_recordings_keep_every_row(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def add_takes(subject: str, writer: recording.Recording) -> None:
        for _ in range(5):
            writer.add_take(subject, "brow", [("brow", frame("h"))] * 2)

    writers = [recording.Recording(Path("set")) for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(add_takes, ["ada", "ada", "bo"], writers))
    assert len({row["path"] for row in read_index()}) == len(list(Path("set").rglob("*.jpg"))) == 30


def test_a_lock_left_by_a_killed_process_expires(command, monkeypatch):
    monkeypatch.setattr(recording, "LOCK_TIMEOUT_S", 0.05)
    Path("set/.index.lock").mkdir(parents=True)
    assert run_record(command, script_take("h") + "hh", "--labels", "happiness").status == 0
    assert (len(read_index()), Path("set/.index.lock").exists()) == (12, False)


def test_a_synonym_is_recorded_as_the_expression(command):
    status, out, _ = run_record(command, script_take("h") + "hh", "--labels", "Happy,happiness")
    assert (status, "[1/1] Show happiness: smile" in out, "--gestures" in out) == (0, True, False)
    assert {row["label"] for row in read_index()} == {"neutral", "happiness"}


def test_a_misspelt_expression_is_rejected_before_recording(command):
    status, out, err = run_record(command, "n", "--labels", "hapiness")
    assert (status, out, "expected 'happiness'" in err, Path("set").exists()) == (1, "", True, False)


def test_neutral_alone_is_followed_by_more_recording_not_by_training(command):
    out = run_record(command, "n" * 60, "--labels", "neutral", "--subject", "Ada L").out
    assert "mien train" not in out
    assert out.endswith("Next: mien record set --subject 'Ada L' --source VIDEO\n")


def test_a_weak_take_of_an_expression_is_left_out_by_name(command):
    status, out, _ = run_record(command, "n" * 50 + script_take("s") + "ss", "--labels", "happiness,surprise")
    assert (status, {row["clip"] for row in read_index()}) == (0, {"me/surprise_01"})
    assert "Left out 1 take of happiness" in out
    assert "more strongly: mien record set --labels happiness --source VIDEO\n" in out


def test_a_recording_of_only_weak_takes_fails(command):
    status, out, err = run_record(command, "n" * 60, "--labels", "happiness")
    assert (status, "no take was saved" in err, "mien train" in out) == (1, True, False)


def test_a_weak_take_of_a_gesture_is_named_and_kept_for_the_trainer(command):
    out = run_record(command, "n" * 60, "--labels", "brow").out
    assert ("hardly changed in me/brow_01" in out, len(read_index())) == (True, 12)


@pytest.mark.parametrize(
    ("existing", "arguments", "expected"),
    [
        ([], [], "--adapt --out own.mien"),
        (["own.mien"], [], "--adapt --base own.mien --out own.mien"),
        (["own.mien"], ["--model", "own.mien"], "--adapt --base own.mien --out own.mien"),
        (["x.mien"], ["--model", "x.mien"], "--adapt --base x.mien --out own.mien"),
        (["x.mien", "own.mien"], ["--model", "x.mien"], "--adapt --base x.mien --out own2.mien"),
    ],
)
def test_the_training_step_keeps_what_was_learnt_before(command, existing, arguments, expected):
    for name in existing:
        Path(name).touch()
    out = run_record(command, script_take("s") + "ss", "--labels", "brow", *arguments).out
    assert f"mien train set {expected}\n" in out
    assert out.endswith(f"mien run camera --model {expected.split()[-1]} --gestures\n")


class CameraSession:
    """A prompter at a camera. `get_faces(time_s)` gives the faces, and `hidden_s` is when no page shows the prompts."""

    def __init__(
        self, get_faces=lambda time_s: FakeModel().analyze(frame("h")), hidden_s=(0, 0), fps=10
    ) -> None:
        self.prompts, self.time_s = [], 0.0

        def generate_results():
            for number in range(40 * fps):
                self.time_s = number / fps
                yield build_result(None, number, self.time_s, get_faces(self.time_s), frame("h"))

        def get_prompt_shown_s() -> float:
            return time.monotonic() - 100 * (hidden_s[0] <= self.time_s < hidden_s[1])

        self.prompter = Prompter(
            generate_results(),
            lambda text: self.prompts.append((text, self.time_s)),
            "neutral",
            get_prompt_shown_s,
        )

    def record_take(self, label="happiness"):
        return self.prompter.record_take(TakeRequest.from_label(label, 1.0), "")


def test_a_take_with_a_hidden_page_is_repeated_after_showing_the_reason():
    session = CameraSession(hidden_s=(4.5, 20))
    assert len(session.record_take("neutral").images) == 12
    prompts, times_s = zip(*session.prompts[2:], strict=True)
    assert (prompts[0], "hidden" in prompts[1], "Relax" in prompts[2], len(prompts)) == (
        WAITING_PROMPT,
        True,
        True,
        4,
    )
    assert (times_s[1], times_s[2] - times_s[1] >= RETRY_MESSAGE_DURATION_S) == (20, True)


def test_a_take_ignores_a_larger_face_that_appears():
    [face] = FakeModel().analyze(frame("h"))
    nearer = replace(face, id=1, box=face.box._replace(w=40))
    images = (
        CameraSession(lambda time_s: [face, nearer] if time_s > 1 else [face]).record_take("neutral").images
    )
    assert {image.shape for _, image in images} == {(64, 64, 3)}


def test_a_weak_take_at_a_camera_is_repeated_with_advice():
    def get_faces(time_s: float):
        texts = [text for text, _ in session.prompts]
        is_smiling = len(texts) > 2 and "Show" in texts[-1]
        return FakeModel().analyze(frame("h" if is_smiling else "n"))

    session = CameraSession(get_faces)
    assert not session.record_take().is_weak
    assert ("make happiness stronger" in session.prompts[2][0], len(session.prompts)) == (True, 5)


def test_a_slow_camera_is_reported_as_the_cause():
    session = CameraSession(fps=2)
    with pytest.raises(SourceEndedError):
        session.record_take()
    assert "frames a second" in session.prompts[1][0]


@pytest.mark.parametrize("source", ["camera", "x.avi"])
def test_nothing_is_recorded_until_a_page_shows_the_prompts(spawn, tmp_path, source):
    write_video(tmp_path / "x.avi", "n" * 60)
    arguments = ("--source", source, "--labels", "neutral", "--takes", 1, "--seconds", 0.5)
    process = spawn("record", "set", *arguments, "--serve", "--port", 0)
    url = read_page_url(process)
    assert process.stdout.readline().strip() == WAITING_PROMPT
    with open_socket(url) as client:
        status = find_message(client, "status", prompt=WAITING_PROMPT)
        assert {data.get("prompt", WAITING_PROMPT) for _, data in itertools.islice(client, 4)} == {
            WAITING_PROMPT
        }
        for kind, data in client:
            status = data if kind == "status" else status
            if status["state"] == "finished":
                break
            with suppress(ConnectionError):
                client.send_message(prompt=status["prompt"])
    assert (process.wait(20), status["notes"][0].startswith("Saved 1 take")) == (0, True)
