import os
import stat
from pathlib import Path

import pytest

from mien import InputError
from mien.files import check_outputs, replace_atomically


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("set").mkdir()
    Path("set/index.csv").write_text("original")
    Path("hard").hardlink_to("set/index.csv")
    Path("soft").symlink_to("set")


@pytest.mark.parametrize(
    ("outputs", "inputs", "problem"),
    [
        (["set/index.csv"], ["set"], "is an input"),
        (["new", "hard"], [None, "set/index.csv"], "is an input"),
        (["soft/index.csv"], ["missing", "set/../set"], "is an input"),
        (["set/new", "soft/new"], [], "two outputs"),
        (["set"], [], "cannot be written"),
        (["hard/new"], [], "cannot be written"),
    ],
)
def test_an_output_that_would_lose_data_is_refused(outputs, inputs, problem):
    with pytest.raises(InputError, match=problem):
        check_outputs(outputs, inputs)


def test_check_outputs_creates_no_directory():
    check_outputs(["new/deep/x", None, "set/other.csv"], ["set"])
    assert not Path("new").exists()


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
def test_a_replaced_file_keeps_its_mode_and_its_temporary_file_is_private(mode):
    path = Path("soft/index.csv")
    path.chmod(mode)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text("new")
        assert (stat.S_IMODE(temporary_path.stat().st_mode), path.read_text()) == (0o600, "original")
    assert (stat.S_IMODE(path.stat().st_mode), path.read_text()) == (mode, "new")


def test_a_failure_leaves_the_old_file_and_no_temporary_file():
    with pytest.raises(ZeroDivisionError), replace_atomically("set/index.csv") as temporary_path:
        temporary_path.write_text(str(1 / 0))
    assert [path.read_text() for path in Path("set").iterdir()] == ["original"]


def test_a_pipe_is_written_and_not_replaced():
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        with replace_atomically("pipe") as temporary_path:
            temporary_path.write_text("through")
        assert reader.read() == "through"
