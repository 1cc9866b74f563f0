import json
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import photos
from device.fakes import write_video
from mien import InputError
from mien.frame import Frame
from mien.videofile import read_video
from mien_device.capture import read_source
from mien_device.cli import main
from mien_device.sources import playback
from mien_device.sources.find import DEMO_CLIP, find_sources
from mien_device.sources.source import POLL_INTERVAL_S, Capture, Source


def test_every_frame_and_page_in_a_directory_is_read(tmp_path, capsys):
    face = Image.fromarray(np.pad(photos.load_astronaut(), 30, "edge"))
    for name in ("x.gif", "x.tif"):
        Image.new("L", face.size).save(tmp_path / name, save_all=True, append_images=[face], duration=2000)
    assert main(["run", str(tmp_path), "--out", "-"]) == 0
    records = map(json.loads, capsys.readouterr().out.splitlines())
    assert [
        (record["source"][-3:], record["frame"], record["time_s"], len(record["faces"])) for record in records
    ] == [
        ("gif", 0, 0, 0),
        ("gif", 1, 2, 1),
        ("tif", 0, 0, 0),
        ("tif", 1, 0, 1),
    ]


def test_a_directory_gives_camcorder_files_and_photos_that_will_be_refused(tmp_path):
    for name in ("1.m2ts", "2.VOB", "10.heic", "notes.txt"):
        (tmp_path / name).touch()
    assert [source.kind for source in find_sources([str(tmp_path)], Capture())] == ["video", "video", "image"]


@pytest.mark.parametrize("times_s", [[0, 0.04, 0.08], [0, 2.5, 5], [0, 0.5, 60, 60.5]])
def test_playback_follows_the_timestamps_and_sleeps_at_most_one_poll_interval(monkeypatch, times_s):
    sleeps_s = []
    monkeypatch.setattr(
        playback, "time", SimpleNamespace(monotonic=lambda: sum(sleeps_s), sleep=sleeps_s.append)
    )
    source = Source("x", "video", lambda: (Frame(None, time_s) for time_s in times_s))
    yields = [(sum(sleeps_s), frame) for frame in playback.play_in_real_time(source)]
    assert [now_s for now_s, frame in yields if frame] == pytest.approx(times_s)
    assert np.diff([now_s for now_s, _ in yields]).max() <= POLL_INTERVAL_S


def test_several_live_sources_get_unique_names():
    arguments = ["camera", "camera:1", "rtsp://127.0.0.1/a", "rtsp://127.0.0.1/b"]
    names = [source.name for source in find_sources(arguments, Capture())]
    assert names == ["camera", "camera:1", "rtsp://127.0.0.1/...", "rtsp://127.0.0.1/... (2)"]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["camera", "camera:0"], "camera:0 is given 2 times"),
        (["demo", "camera"], "cannot be mixed with files"),
    ],
)
def test_conflicting_sources_are_refused(arguments, problem):
    with pytest.raises(InputError, match=problem):
        find_sources(arguments, Capture())


def test_an_unused_fps_is_reported_once(tmp_path, capfd):
    paths = [str(write_video(tmp_path / name, "nn")) for name in ("a.avi", "b.avi")]
    for source in find_sources(paths, Capture(fps=99)):
        assert [frame.time_s for frame in source.frames()] == [0, 0.1]
    [message] = capfd.readouterr().err.splitlines()
    assert message == f"mien: --fps 99 is not applied to {paths[0]}, which has its own timestamps"


@pytest.mark.parametrize("grey", [True, False])
def test_read_source_rotates_and_then_flips(grey):
    expected, _ = next(read_video(DEMO_CLIP, grey=grey))
    with closing(read_source("demo", grey=grey, rotate_deg=90, flip="horizontal")) as frames:
        assert np.array_equal(next(frames)[0], np.rot90(expected, -1)[:, ::-1])


@pytest.mark.parametrize("option", [{"rotate_deg": 45}, {"flip": "sideways"}, {"fps": 0}])
def test_read_source_names_a_rejected_option(option):
    [(name, value)] = option.items()
    with pytest.raises(InputError, match=f"{name} is {value!r}, expected"):
        next(read_source("demo", **option))
