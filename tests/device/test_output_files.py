"""Which existing files `mien run` replaces, keeps or refuses, and the names of its columns."""

from pathlib import Path

import pytest

from device.fakes import write_video
from device.outputs import create_live_source, parse_records, patch_sources, read_rows
from mien_device.sinks.columns import is_output_table, list_frame_columns
from mien_device.sinks.lines import format_csv

pytestmark = pytest.mark.usefixtures("fake_model")

FOREIGN_TABLES = {
    "manifest.csv": b"filename,label\na.png,happiness\n",
    "titled.csv": b"Study 2\n\npath,label\na.png,happiness\n",
    "fer2013.csv": b"emotion,pixels,Usage\n0,70 80 82,Training\n",
    "source_first.csv": b"source,label\nclip.avi,happiness\n",
    "blank_first_line.csv": b"\npath;label\n",
    "utf16.csv": "Label;Path\nx;a.png".encode("utf-16"),
    "binary.csv": bytes(range(256)),
    "old_mac.csv": b"path,label\ra.png,happiness\r",
    "annotated_events.csv": b"source,id,label,kind,time_s,duration_s,category,is_correct\n",
    "annotated_frames.csv": b"source,frame,time_s,id,label,score,yaw_deg,covered,true_label\n",
    "manifest.jsonl": b'{"source": "clip.avi", "label": "happiness"}\n',
    "truncated.jsonl": b'{"source": ',
}
TABLE_OPTIONS = [
    ["--out", "x.jsonl", "--landmarks"],
    ["--out", "x.jsonl", "--events"],
    ["--out", "x.csv", "--landmarks"],
    ["--out", "x.csv", "--events"],
    ["--summary", "x.csv"],
]


@pytest.mark.parametrize("name", FOREIGN_TABLES)
def test_a_foreign_table_is_not_replaced(command, name):
    Path(name).write_bytes(FOREIGN_TABLES[name])
    for option in ["--out", "--summary"] if name.endswith(".csv") else ["--out"]:
        status, _, err = command("run", "demo", option, name)
        assert (status, err.count("\n"), f"{option} {name} exists" in err) == (1, 1, True)
    assert Path(name).read_bytes() == FOREIGN_TABLES[name]


@pytest.mark.parametrize("options", TABLE_OPTIONS)
def test_an_earlier_output_of_a_file_is_replaced(command, options):
    for name in ("first.avi", "second.avi"):
        assert command("run", write_video(Path(name), "hhhh"), *options).status == 0
    [path] = Path().glob("x.*")
    assert ("first.avi" in path.read_text(), "second.avi" in path.read_text()) == (False, True)


@pytest.mark.parametrize(
    "header",
    [
        "source,frame,time_s,id,label,score,yaw_deg,pitch_deg,roll_deg,x,y,w,h,p_neutral,covered,jawOpen",
        "source,id,frames,first_s,last_s,in_view_s,blinks,blinks_per_min,speaking_s,share_neutral,mean_jawOpen",
    ],
)
def test_tables_of_release_0_3_are_recognised(tmp_path, header):
    (tmp_path / "x.csv").write_text(header + "\r\n")
    assert is_output_table(tmp_path / "x.csv", actions=())


def test_custom_actions_never_duplicate_a_column(fake_model, tmp_path):
    fake_model.actions = ("jawOpen", "my brow", "score", "Label", "x0", "p_neutral", "action_score", "-up")
    columns = list_frame_columns(fake_model, landmarks=True, actions=True, gestures=True)
    assert len({column.casefold() for column in columns}) == len(columns)
    assert columns[-8:-5] == ["jawOpen", "my brow", "action_score"]
    (tmp_path / "x.csv").write_text(format_csv([columns]))
    assert is_output_table(tmp_path / "x.csv", fake_model.actions)


def test_restarts_on_a_live_source_lose_no_results(command, monkeypatch):
    Path("x.jsonl").touch(0o600)
    for script in ("hhhh", "ssss", "nnnn", "hhhh"):
        patch_sources(monkeypatch, create_live_source("camera", script))
        options = "--events", "--hold", 0, "--out", "x.jsonl", "--summary", "x.csv"
        assert command("run", "camera", *options).status == 0
    paths = list(Path().glob("x*.jsonl"))
    labels = sorted(parse_records(path.read_text())[0]["label"] for path in paths)
    assert labels == ["happiness", "happiness", "surprise"]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o600}
    assert [len(read_rows(path)) for path in Path().glob("x*.csv")] == [1] * 4


def test_a_live_source_without_frames_leaves_the_earlier_output_in_place(command, monkeypatch):
    for script in ("hhhh", "--"):
        patch_sources(monkeypatch, create_live_source("camera", script))
        command("run", "camera", "--out", "x.csv")
    assert [(path.name, len(read_rows(path))) for path in Path().iterdir()] == [("x.csv", 4)]
