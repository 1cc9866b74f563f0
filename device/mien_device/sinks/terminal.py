"""The summary of each source on the terminal."""

import sys
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self, TextIO

from mien import Event
from mien.messages import escape_control_characters
from mien_device.console import format_count
from mien_device.hints import format_no_face_hint
from mien_device.recognition import Result
from mien_device.sinks.sink import Category, Sink
from mien_device.sources.find import DEMO_CLIP
from mien_device.sources.source import Source

MAX_LISTED_EXPRESSIONS = 12
MAX_LISTED_FACES = 12
MAX_LISTED_ACTIONS = 6
BAR_WIDTH = 40


@dataclass(slots=True)
class _SourceStatistics:
    last_result: Result | None = None
    face_frame_count: int = 0  # frames with at least one face
    max_face_count: int = 0
    label_counts: Counter[str] = field(default_factory=Counter)
    expressions: list[Event] = field(default_factory=list)  # the first "ended" events
    expression_count: int = 0
    gesture_counts: Counter[str] = field(default_factory=Counter)
    gesture_durations_s: Counter[str] = field(default_factory=Counter)
    action_sums: Counter[str] = field(default_factory=Counter)


class TerminalSummary(Sink):
    """Prints each source's expressions if `is_detailed`, and otherwise only the closing line."""

    def __init__(
        self, stream: TextIO, is_detailed: bool, min_face: int | None, actions: bool, gestures: bool
    ) -> None:
        self._stream, self._is_detailed, self._min_face = stream, is_detailed, min_face
        self._lists_actions, self.needs_gestures = actions and is_detailed, gestures and is_detailed
        self._statistics: defaultdict[str, _SourceStatistics] = defaultdict(
            _SourceStatistics
        )  # by source name
        self._has_demo = False
        self._frame_count = self._face_frame_count = 0
        self._unit = "image"
        self._start_s = self._end_s = 0.0

    def __enter__(self) -> Self:
        self._start_s = time.monotonic()
        return self

    def write_result(self, result: Result) -> None:
        statistics = self._statistics[result.source.name]
        statistics.last_result = result
        if result.faces:
            statistics.face_frame_count += 1
        if not self._is_detailed:
            return
        if result.source.kind == "image":
            self._print_lines(*_format_image_lines(result, self._lists_actions))
        statistics.max_face_count = max(statistics.max_face_count, len(result.faces))
        for face in result.faces:
            statistics.label_counts[face.label] += 1
            if self._lists_actions:
                statistics.action_sums.update(face.actions)

    def write_event(self, source: Source, event: Event, category: Category) -> None:
        statistics = self._statistics[source.name]
        if event.kind == "ended" and category == "gesture":
            statistics.gesture_counts[event.label] += 1
            statistics.gesture_durations_s.update({event.label: event.duration_s})
        elif event.kind == "ended":
            statistics.expression_count += 1
            if len(statistics.expressions) < MAX_LISTED_EXPRESSIONS:
                statistics.expressions.append(event)

    def finish_source(self, source: Source) -> None:
        statistics, self._end_s = self._statistics.pop(source.name, None), time.monotonic()
        if statistics is None or (last_result := statistics.last_result) is None:
            return
        self._frame_count += last_result.frame + 1
        self._face_frame_count += statistics.face_frame_count
        self._has_demo |= source.location == DEMO_CLIP
        if source.kind == "image":
            return
        self._unit = "frame"
        if not statistics.face_frame_count:
            hint = format_no_face_hint(last_result, self._min_face)
            self._print_lines(f"{_format_heading(last_result)}, no face; {hint}")
        elif self._is_detailed:
            self._print_lines(*_format_video_lines(last_result, statistics))

    def __exit__(self, error_type: object = None, *_: object) -> None:
        if error_type is not None or self._frame_count <= self._is_detailed:  # one image has its own line
            return
        elapsed_s = max(self._end_s - self._start_s, 1e-3)
        self._print_lines(
            f"{format_count(self._frame_count, self._unit)}, {self._face_frame_count:,} with a face, "
            f"in {elapsed_s:.1f} s ({self._frame_count / elapsed_s:,.0f} a second, reading and writing included)"
        )
        if self._has_demo:
            self._print_lines(
                "The demo clip is synthetic: a rendered head. For your own face: mien run camera --serve"
            )

    def _print_lines(self, *lines: str) -> None:
        encoding = self._stream.encoding or sys.getdefaultencoding()
        text = "\n".join(map(escape_control_characters, lines)).encode(encoding, "replace").decode(encoding)
        print(text, file=self._stream, flush=True)


def _format_image_lines(result: Result, lists_actions: bool) -> list[str]:
    faces = sorted(result.faces, key=lambda face: face.box.x)
    listed_faces = faces[:MAX_LISTED_FACES]
    labels = [f"{face.label} {face.probabilities[face.label]:.0%}" for face in listed_faces]
    labels += ["..."] * (len(faces) > MAX_LISTED_FACES)
    group = f"{len(faces)} faces, from the left: " * (len(faces) > 1)
    page = f", page {result.frame + 1}" * (result.frame > 0)
    lines = [f"{result.source.name}{page}: {group}{', '.join(labels) or 'no face'}"]
    return lines + [f"  {_format_strongest_actions(face.actions)}" for face in listed_faces if lists_actions]


def _format_strongest_actions(actions: Mapping[str, float]) -> str:
    names = sorted(actions, key=lambda name: -actions[name])[:MAX_LISTED_ACTIONS]
    return ", ".join(f"{name} {actions[name]:.2f}" for name in names)


def _format_heading(last_result: Result) -> str:
    frames = format_count(last_result.frame + 1, "frame")
    return f"{last_result.source.name}: {frames}, {last_result.time_s:.1f} s"


def _format_video_lines(last_result: Result, statistics: _SourceStatistics) -> list[str]:
    has_several_faces, face_total = statistics.max_face_count > 1, statistics.label_counts.total()
    face_fraction = statistics.face_frame_count / (last_result.frame + 1)
    heading = f"{_format_heading(last_result)}, a face in {face_fraction:.0%}"
    lines = [heading + f", up to {statistics.max_face_count} at once" * has_several_faces, ""]
    width = max(map(len, statistics.label_counts))
    for label, label_count in statistics.label_counts.most_common():
        fraction = label_count / face_total
        lines.append(f"  {label:<{width}} {fraction:4.0%}  {'█' * round(fraction * BAR_WIDTH)}".rstrip())
    lines += [""] * bool(statistics.expressions)
    for event in sorted(statistics.expressions, key=lambda event: event.time_s - event.duration_s):
        start_s, face = abs(event.time_s - event.duration_s), f" (face {event.id})" * has_several_faces
        lines.append(f"  {start_s:5.1f} to {event.time_s:5.1f} s  {event.label}{face}")
    if unlisted_count := statistics.expression_count - len(statistics.expressions):
        lines.append(f"  and {unlisted_count:,} more, which --events lists")
    lines += [""] * bool(statistics.gesture_counts)
    for name, gesture_count in statistics.gesture_counts.most_common():
        duration_s = statistics.gesture_durations_s[name]
        lines.append(f"  {name}: {format_count(gesture_count, 'time')}, {duration_s:.1f} s in all")
    if means := {name: total / face_total for name, total in statistics.action_sums.items()}:
        lines += ["", f"  strongest on average: {_format_strongest_actions(means)}"]
    return [*lines, ""]
