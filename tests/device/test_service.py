"""The systemd unit, filled in as by `make service`."""

import getpass
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

TEMPLATE = Path(__file__).parents[2] / "device/mien.service"


@pytest.fixture
def unit_path(tmp_path) -> Path:
    executable = tmp_path / "my clone/.venv/bin/mien"
    executable.parent.mkdir(parents=True)
    executable.touch(0o755)
    values = {"USER": getpass.getuser(), "UID": str(os.getuid()), "CHECKOUT": str(tmp_path / "my clone")}
    path = tmp_path / "mien.service"
    path.write_text(re.sub("@([A-Z]+)@", lambda match: values[match[1]], TEMPLATE.read_text()))
    return path


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_accepts_the_unit(unit_path):
    result = subprocess.run(["systemd-analyze", "verify", unit_path], capture_output=True, text=True)
    assert (result.returncode, "mien.service" in result.stderr) == (0, False), result.stderr


def test_the_sources_are_configurable_and_commands_get_the_user_session(unit_path):
    text = unit_path.read_text()
    environment = dict(re.findall(r"^Environment=(\w+)=(.*)", text, re.MULTILINE))
    assert re.search(r"^ExecStart=.* run \$MIEN_SOURCES \$MIEN_OPTIONS$", text, re.MULTILINE)
    assert environment["MIEN_SOURCES"] == "camera"
    assert environment["DBUS_SESSION_BUS_ADDRESS"] == f"unix:path={environment['XDG_RUNTIME_DIR']}/bus"
    assert f"Wants=user@{os.getuid()}.service" in text
