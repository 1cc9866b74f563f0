import subprocess
import sys
from typing import NamedTuple

import pytest

import mien
from device import fakes
from mien_device import cli


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def fake_model(monkeypatch) -> fakes.FakeModel:
    model = fakes.FakeModel()
    monkeypatch.setattr(mien, "load", lambda path: model)
    return model


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """A function that runs `mien` in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments) -> CommandResult:
        try:
            status = cli.main(list(map(str, arguments)))
        except SystemExit as system_exit:
            status = system_exit.code
        return CommandResult(status, *capfd.readouterr())

    return run_command


@pytest.fixture
def spawn(tmp_path):
    """A function that starts `mien` as a subprocess, with the fake model and camera."""
    processes = []

    def start_process(*arguments, **options) -> subprocess.Popen:
        command_line = [sys.executable, fakes.__file__, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        processes.append(subprocess.Popen(command_line, cwd=tmp_path, text=True, **pipes, **options))
        return processes[-1]

    yield start_process
    for process in processes:
        with process:
            process.kill()
