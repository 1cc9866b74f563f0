"""Several live sources in one `mien run`."""

import http.server
import itertools
import os
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from device.fakes import frame
from device.outputs import create_live_source, parse_records, patch_sources, read_rows, serve_http
from mien import InputError
from mien.frame import Frame
from mien.opencv import cv2
from mien.videofile import read_video
from mien_device.sinks.tables import FrameTable
from mien_device.sources.source import Source

pytestmark = pytest.mark.usefixtures("fake_model")


def interleave_sources(*sources: Source) -> list[Source]:
    """Make sources with scripts of equal length advance in lockstep."""
    barrier = threading.Barrier(len(sources), timeout=20)

    def generate_frames(source: Source):
        for item in source.frames():
            barrier.wait()
            yield item

    return [replace(source, frames=lambda source=source: generate_frames(source)) for source in sources]


def test_each_source_gives_the_same_outputs_as_when_alone(command, monkeypatch):
    sources = (
        create_live_source("camera:0", "nnhhhhhnnnnnhhh"),
        create_live_source("camera:1", "ssss----ssss.nn"),
    )

    def collect_outputs(name: str, *selected: Source) -> tuple[list, list]:
        patch_sources(monkeypatch, *selected)
        status, out, _ = command("run", "camera", "--events", "--summary", f"{name}.csv", "--video", name)
        assert status == 0
        return tuple(
            sorted(records, key=lambda record: record["source"])
            for records in (parse_records(out), read_rows(f"{name}.csv"))
        )

    events, rows = collect_outputs("both", *interleave_sources(*sources))
    (first_events, first_rows), (second_events, second_rows) = map(collect_outputs, "ab", sources)
    assert (len(first_events), len(second_events)) == (4, 4)
    assert (events, rows) == (first_events + second_events, first_rows + second_rows)
    assert [len(list(read_video(f"both/camera_{index}.mp4"))) for index in range(2)] == [15, 11]


def test_a_failed_source_does_not_stop_the_others(command, monkeypatch):
    has_failed = threading.Event()

    def fail():
        has_failed.set()
        raise InputError("camera:0 is unplugged")
        yield

    def generate_frames():
        assert has_failed.wait(20)
        yield from create_live_source("", "hhhh").frames()

    patch_sources(monkeypatch, Source("camera:0", "live", fail), Source("camera:1", "live", generate_frames))
    status, out, err = command("run", "camera", "--out", "-")
    assert (status, "camera:0 is unplugged" in err, "1 of 2 sources failed" in err) == (1, True, True)
    assert [record["source"] for record in parse_records(out)] == ["camera:1"] * 4


def test_a_failed_output_stops_every_source(command, monkeypatch):
    def generate_stalls():
        while True:
            time.sleep(0.01)
            yield None

    def write_to_full_disk(*_):
        raise OSError(28, "No space left on device", "x.csv")

    frames = (Frame(frame("h"), index / 30) for index in itertools.count())
    monkeypatch.setattr(FrameTable, "write_result", write_to_full_disk)
    patch_sources(monkeypatch, Source("a", "live", generate_stalls), Source("b", "live", lambda: frames))
    assert command("run", "camera", "--out", "x.csv")[::2] == (1, "mien: x.csv: No space left on device\n")
    assert not list(Path().iterdir())


def test_network_cameras_connect_and_reconnect_independently(spawn):
    """/b is unavailable until /a has been recognised, and then drops each connection after a few frames."""
    is_b_available, is_finished = threading.Event(), threading.Event()
    connection_counts = Counter()

    class Camera(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/b" and not is_b_available.is_set():
                self.send_error(503)
                return
            connection_counts[self.path] += 1
            code = "h" if self.path == "/a" else "n" if connection_counts["/b"] == 1 else "s"
            jpeg = cv2.imencode(".jpg", frame(code))[1].tobytes()
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace;boundary=x\r\n\r\n")
            part = b"--x\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)
            with suppress(ConnectionError):
                for _ in itertools.count() if self.path == "/a" else range(10):
                    self.wfile.write(part)
                    if is_finished.wait(0.03):
                        return

    with serve_http(Camera) as address:
        urls = f"http://{address}/a", f"http://{address}/b"
        process = spawn("run", *urls, "--out", "-", env=os.environ | {"no_proxy": "127.0.0.1"})
        labels = defaultdict(set)
        for line in itertools.islice(process.stdout, 2000):
            is_b_available.set()
            [record] = parse_records(line)
            labels[record["source"]].add(record["faces"][0]["label"])
            if record["faces"][0]["label"] == "surprise":
                break
        process.terminate()
        process.communicate(timeout=20)
        is_finished.set()
    assert (process.returncode, list(labels.values())) == (0, [{"happiness"}, {"neutral", "surprise"}])
