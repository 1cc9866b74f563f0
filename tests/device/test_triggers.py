import json
import signal
import sys
from pathlib import Path

import pytest

from device.fakes import wait_until, write_video
from mien import Event
from mien_device.interrupts import Interrupts
from mien_device.sinks import triggers
from mien_device.sources.source import Source

pytestmark = pytest.mark.usefixtures("fake_model")


def test_each_began_event_runs_its_command_with_the_event(command):
    clip = write_video(Path("x.avi"), "hhhhnnnnhhhhssss")
    on_smile = "--on", "happiness", 'echo "$MIEN_EVENT" >> smiles'
    status, out, err = command("run", clip, "--events", *on_smile, "--on", "surprise", "echo at $MIEN_TIME_S")
    assert (status, "at 1.2\n" in err) == (0, True)  # and not among the records
    began = [line for line in out.splitlines() if '"happiness","kind":"began"' in line]
    assert sorted(Path("smiles").read_text().splitlines()) == began
    assert [json.loads(line)["time_s"] for line in began] == [0, 0.8]


def test_labels_and_file_names_are_not_executed(command, fake_model):
    label = "a; touch label"
    fake_model.labels = ("neutral", label, "surprise")
    clip = write_video(Path("$(touch name) `touch name`.avi"), "hhhh")
    command("run", clip, "--on", label, "echo $MIEN_LABEL $MIEN_SOURCE > output")
    assert Path("output").read_text() == f"{label} {clip}\n"
    assert len(list(Path().iterdir())) == 2


def test_recognition_ends_while_commands_wait_and_none_is_lost(command):
    """Each command waits for the last frame's record, which would never come if recognition waited too."""
    smile_count = triggers.MAX_PROCESSES + 3
    clip = write_video(Path("x.avi"), "hhhnnn" * smile_count)
    blocking_command = (
        f"until grep -q '\"frame\":{6 * smile_count - 1},' x.jsonl; do sleep 0.1; done; echo >> ran"
    )
    assert command("run", clip, "--out", "x.jsonl", "--on", "happiness", blocking_command).status == 0
    wait_until(lambda: Path("ran").read_text() == "\n" * smile_count)


@pytest.mark.parametrize(
    ("text", "problem"),
    [("exit 3", "failed with exit code 3"), ("kill -KILL $$", "was killed by signal 9 (Killed")],
)
def test_a_failure_is_reported_once_without_the_command(command, text, problem):
    clip = write_video(Path("x.avi"), "hhhnnn" * 3)
    status, _, err = command("run", clip, "--on", "happiness", f"{text} # secret")
    assert (status, err.count("\n"), "secret" in err) == (0, 1, False)
    assert err.startswith(f"mien: the command of --on happiness {problem}")


def test_on_end_follows_on_with_the_duration(command, monkeypatch):
    monkeypatch.setattr(triggers, "ORDERING_TIMEOUT_S", 20.0)
    clip = write_video(Path("x.avi"), "hhhhnnnnhhh")
    on_start = "--on", "happiness", "sleep 0.1; echo $MIEN_KIND >> log"
    on_end = "--on-end", "happiness", "echo $MIEN_KIND $MIEN_DURATION_S >> log"
    assert command("run", clip, *on_start, *on_end).status == 0
    assert Path("log").read_text().splitlines() == ["began", "ended 0.4", "began", "ended 0.2"]


def test_on_end_can_stop_the_command_of_on(command):
    clip = write_video(Path("x.avi"), "hhhh")
    on_start = "--on", "happiness", "until [ -e stop ]; do sleep 0.05; done; touch stopped"
    assert command("run", clip, *on_start, "--on-end", "happiness", "touch stop").status == 0
    wait_until(Path("stopped").exists)


def test_queued_commands_do_not_start_after_an_interrupt(spawn, tmp_path):
    clip, log = write_video(tmp_path / "x.avi", "hhhnnn" * 40), tmp_path / "log"
    blocking_command = "echo >> log; until [ -e stop ]; do sleep 0.05; done"
    process = spawn("run", clip, "--on", "happiness", blocking_command)
    wait_until(lambda: log.exists() and log.read_text() == "\n" * triggers.MAX_PROCESSES)
    process.send_signal(signal.SIGINT)
    assert any("left running" in line for line in process.stderr)
    (tmp_path / "stop").touch()
    assert (process.wait(20), log.read_text()) == (130, "\n" * triggers.MAX_PROCESSES)


def test_an_interrupt_runs_on_end_for_the_active_event(spawn, tmp_path):
    process = spawn("run", "camera", "--on", "happiness", "touch on", "--on-end", "happiness", "touch off")
    wait_until((tmp_path / "on").exists)
    process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 0
    wait_until((tmp_path / "off").exists)


def test_a_live_source_skips_commands_beyond_the_process_limit(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(triggers, "MAX_PROCESSES", 1)
    monkeypatch.setattr(triggers, "CLOSE_TIMEOUT_S", 0.01)
    monkeypatch.chdir(tmp_path)
    blocking_command = "until [ -e go ]; do sleep 0.05; done; echo $MIEN_ID >> ran"
    with triggers.Trigger(
        "happiness", "expression", [("began", blocking_command)], sys.stdout, Interrupts()
    ) as trigger:
        for face_id in range(3):
            trigger.write_event(
                Source("camera", "live", list), Event(face_id, "happiness", "began", 0, 0), "expression"
            )
    Path("go").touch()
    wait_until(lambda: Path("ran").exists() and Path("ran").read_text() == "0\n")
    assert [line.split()[-1] for line in capfd.readouterr().err.splitlines()] == ["running", "running"]
