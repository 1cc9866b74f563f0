"""The progress bar on a terminal."""

import time
from collections.abc import Sequence
from contextlib import suppress

from tqdm import tqdm

from mien import Event, InputError
from mien.messages import escape_control_characters
from mien.videofile import read_header
from mien_device.recognition import Result, find_largest_face
from mien_device.sinks.sink import Category, Sink
from mien_device.sources.source import Source

GESTURE_DISPLAY_S = 1.0
REFRESH_INTERVAL_S = 0.25  # one refresh costs as much CPU time as the recognition of a frame


class ProgressBar(Sink):
    """Counts files if there are several, and otherwise frames. It shows the largest face's label."""

    def __init__(self, sources: Sequence[Source], is_endless: bool, gestures: bool) -> None:
        self.needs_gestures = gestures
        self._counts_files = len(sources) > 1 and not is_endless
        self._gesture, self._gesture_expiry_s = "", 0.0
        self._latest_results: dict[str, Result | None] = {}  # by source name; None while stalled
        self._pending_frame_count, self._next_refresh_s = 0, 0.0
        total = len(sources) if self._counts_files else 0 if is_endless else _read_frame_count(sources[0])
        unit = " files" if self._counts_files else " frames"
        self._bar = tqdm(total=total or None, unit=unit, leave=False, miniters=0)

    def write_event(self, source: Source, event: Event, category: Category) -> None:
        if category == "gesture" and event.kind == "began":
            self._gesture, self._gesture_expiry_s = event.label, time.monotonic() + GESTURE_DISPLAY_S

    def write_result(self, result: Result) -> None:
        self._latest_results[result.source.name] = result
        self._pending_frame_count += 1
        if time.monotonic() >= self._next_refresh_s:
            self._refresh()

    def mark_stalled(self, source: Source, reason: str | None) -> None:
        self._latest_results[source.name] = None
        self._refresh()

    def finish_source(self, source: Source) -> None:
        self._latest_results.pop(source.name, None)
        self._bar.update(self._counts_files)
        self._bar.clear()  # a summary follows

    def close(self) -> None:
        self._bar.close()

    def _refresh(self) -> None:
        now_s = time.monotonic()
        gesture = f", {self._gesture}" if now_s < self._gesture_expiry_s else ""
        status = " | ".join(map(_describe_result, self._latest_results.values())) + gesture
        self._bar.set_postfix_str(escape_control_characters(status), refresh=False)
        self._bar.update(0 if self._counts_files else self._pending_frame_count)
        self._pending_frame_count, self._next_refresh_s = 0, now_s + REFRESH_INTERVAL_S


def _describe_result(result: Result | None) -> str:
    if result is None:
        return "waiting for frames"
    face = find_largest_face(result.faces)
    return face.label if face else "no face"


def _read_frame_count(source: Source) -> int:
    """Return the number of frames that the header of `source` declares, or 0 if it is unknown."""
    with suppress(InputError):  # reported when the source is read
        if source.kind == "video" and source.location is not None:
            return read_header(source.location).frames
    return 0
