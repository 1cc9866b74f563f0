"""The command itself, `bench` and `doctor`."""

import json
import shlex
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import toys
from device.fakes import frame, write_video
from mien import Model
from mien.frame import Frame
from mien_device import board, cli
from mien_device.cli import main
from mien_device.commands import doctor
from mien_device.sources import camera
from mien_device.sources.mode import Mode


@pytest.mark.parametrize("name", cli.DEVICE_COMMANDS)
def test_each_command_is_listed_and_has_an_example(command, name):
    assert f"  {name} " in command("--help").out
    status, out, _ = command(name, "--help")
    assert (status, f"\n  mien {name}" in out) == (0, True)


def test_an_unknown_command_lists_the_choices(command):
    status, _, err = command("rnu")
    assert (status, err.count("\n"), "run, record" in err, "train" in err) == (2, 1, True, True)


def test_a_missing_library_gives_an_install_command_that_needs_no_checkout(command, monkeypatch):
    monkeypatch.setattr(cli, "_find_workstation_commands", lambda: {"train": "absent_library"})
    status, _, err = command("train")
    assert (status, err.count("\n"), "absent_library is not installed" in err) == (1, 1, True)
    requirement = f"mien[train,onnx]=={version('mien')}"
    assert shlex.split(err.partition("run: ")[2]) == [sys.executable, "-m", "pip", "install", requirement]


@pytest.mark.parametrize("content", [None, b"", b"not a model"])
def test_an_invalid_model_gives_one_line(command, content):
    if content is not None:
        Path("x.mien").write_bytes(content)
    status, _, err = command("run", "demo", "--model", "x.mien")
    assert (status, err.count("\n"), "x.mien" in err) == (1, 1, True)


def test_a_model_without_forests_is_refused(command, monkeypatch):
    monkeypatch.setattr("mien.load", lambda path: Model(detector=toys.create_cascade()))
    assert "no expression forests" in command("run", "demo").err


def test_bench_reports_every_scene_stage_and_tree_count(command):
    result = json.loads(command("bench", "--json", "--frames", 15, "--trees", 10, 40).out)
    assert (result["frames"], result["size"], result["source_fps"]) == (15, [640, 480], 30)
    assert result["fps"] > 0
    assert result["best_case"]["frames"] == 15
    assert (result["process"]["frames"], result["process"]["cpu_ms"] > 0) == (15, True)
    assert result["slowest_percent_ms"] >= result["p99_ms"] >= result["p50_ms"] > 0
    assert {"detect", "align", "forests"} <= result["stages_ms"].keys()
    assert [timing["faces_per_frame"] for timing in (result, *result["scenes"].values())] == pytest.approx(
        [1, 0, 4], abs=0.3
    )
    assert [timing["trees"] for timing in result["sweep"]] == [10, 40]
    assert "forests ms" in command("bench", "--frames", 2, "--trees").out


def test_bench_refuses_a_clip_too_short_to_time(command):
    assert "too short" in command("bench", write_video(Path("x.avi"), "nn")).err


def test_doctor_fails_only_for_what_is_broken(command, monkeypatch):
    monkeypatch.setattr(doctor, "list_cameras", list)
    status, out, _ = command("doctor")
    assert (status, "ok   model" in out, "note camera" in out) == (0, True, True)
    status, out, _ = command("doctor", "--model", "missing.mien")
    assert (status, "FAIL model" in out, "extras" in out) == (1, True, True)


@pytest.mark.parametrize(("fps", "expected"), [(30, "ok   camera"), (10, "10 fps (measured); below 20 fps")])
def test_doctor_reports_the_measured_frame_rate(command, monkeypatch, fps, expected):
    def read_frames(_capture, on_mode):
        on_mode(Mode((96, 72), 30))
        yield from (Frame(frame("n"), index / fps) for index in range(4 * fps))

    for module in (doctor, camera):
        monkeypatch.setattr(module, "list_cameras", lambda: [camera.Camera("webcam", read_frames)])
    assert expected in command("doctor").out


def test_the_board_is_read_from_its_files_and_its_firmware(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "ROOT", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (board.read_temperature_c(), board.read_throttling_flags()) == (None, None)
    for name, text in {
        "proc/device-tree/model": "Raspberry Pi Zero 2 W Rev 1.0\0",
        "sys/class/thermal/thermal_zone0/temp": "61250\n",
        "sys/class/hwmon/hwmon1/name": "rpi_volt\n",
        "sys/class/hwmon/hwmon1/in0_lcrit_alarm": "1\n",
        "vcgencmd": "#!/bin/sh\necho throttled=0x50004\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert (board.read_name(), board.read_temperature_c()) == ("Raspberry Pi Zero 2 W Rev 1.0", 61.25)
    assert board.read_throttling_flags() == ["undervoltage"]
    (tmp_path / "vcgencmd").chmod(0o755)
    assert board.read_throttling_flags() == ["throttled", "undervoltage earlier"]


def test_a_misplaced_url_is_not_quoted_with_its_password(capsys):
    with pytest.raises(SystemExit):
        main(["doctor", "rtsp://ada:hunter2@camera/live"])
    assert "unrecognized arguments: rtsp://camera/...;" in capsys.readouterr().err
