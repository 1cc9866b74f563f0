"""Readers for the outputs of `mien run`, scripted live sources, and an HTTP server on loopback."""

import csv
import http.server
import json
import threading
from contextlib import contextmanager
from pathlib import Path

from device import fakes
from mien.frame import Frame
from mien_device.commands import run
from mien_device.sources.source import Source


def parse_records(text: str) -> list[dict]:
    return [json.loads(line) for line in text.splitlines()]


def parse_script(text: str) -> str:
    """Convert JSON Lines of frames back to the script of `fakes.write_video`."""
    return "".join(
        record["faces"][0]["label"][0] if record["faces"] else "." for record in parse_records(text)
    )


def read_rows(path: str | Path) -> list[dict]:
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def create_live_source(name: str, script: str, fps: float = 10) -> Source:
    """Each letter of `script` is a frame, and each dash is one second without a frame."""

    def generate_frames():
        for index, letter in enumerate(script):
            yield None if letter == "-" else Frame(fakes.frame(letter), index / fps)

    return Source(name, "live", generate_frames)


def patch_sources(monkeypatch, *sources: Source) -> None:
    """Make `mien run` read `sources`, whatever its arguments name."""
    monkeypatch.setattr(run, "find_sources", lambda *_: list(sources))


@contextmanager
def serve_http(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
