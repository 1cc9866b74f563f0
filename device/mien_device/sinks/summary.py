"""`--summary`: a row for each source and face."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mien import Event, Face, Model
from mien.gestures import are_eyes_closed
from mien.tracking import FrameClock
from mien_device.recognition import Result
from mien_device.sinks.columns import DURATION_COLUMNS, list_summary_columns
from mien_device.sinks.lines import LineFile, format_csv
from mien_device.sinks.sink import Category, Sink
from mien_device.sources.source import Source

MAX_FRAME_DURATION_S = 0.21  # below 5 fps, most blinks and syllables fall between the frames


@dataclass(slots=True)
class _FaceTotals:
    first_s: float | None = None
    last_s: float = 0.0
    in_view_s: float = 0.0
    eyes_visible_s: float = 0.0
    eyes_closed_s: float = 0.0
    was_mouth_visible: bool = False
    blink_count: int = 0
    speaking_s: float = 0.0
    gaze_count: int = 0
    gaze_yaw_sum_deg: float = 0.0
    gaze_pitch_sum_deg: float = 0.0
    label_counts: Counter[str] = field(default_factory=Counter)
    action_sums: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def add_frame(self, face: Face, time_s: float, duration_s: float, eyes_closed: bool | None) -> None:
        """`eyes_closed` is None if the eyes are not visible."""
        self.first_s, self.last_s = time_s if self.first_s is None else self.first_s, time_s
        self.in_view_s += duration_s
        if eyes_closed is not None:
            self.eyes_visible_s += duration_s
            self.eyes_closed_s += duration_s * eyes_closed
        if not math.isnan(face.gaze_yaw_deg + face.gaze_pitch_deg):
            self.gaze_count += 1
            self.gaze_yaw_sum_deg += face.gaze_yaw_deg
            self.gaze_pitch_sum_deg += face.gaze_pitch_deg
        self.was_mouth_visible |= "mouth" not in face.covered
        self.label_counts[face.label] += 1
        for name, value in face.actions.items():
            self.action_sums[name] += value


@dataclass(slots=True)
class _SourceTotals:
    faces: defaultdict[int, _FaceTotals] = field(default_factory=lambda: defaultdict(_FaceTotals))
    clock: FrameClock = field(default_factory=FrameClock)
    pending: Result | None = None  # the latest frame, whose duration is not yet known
    frame_duration_s: float = 0.0


class SummaryTable(Sink):
    """A frame lasts until the next one. The last frame, and one before a gap, last as long as their predecessor."""

    needs_gestures = True

    def __init__(self, path: Path, model: Model, thresholds: Mapping[str, float]) -> None:
        self._model, self._thresholds = model, thresholds
        self._columns = list_summary_columns(model)
        self._file = LineFile(path, format_csv([self._columns]))
        self._totals: defaultdict[str, _SourceTotals] = defaultdict(_SourceTotals)  # by source name

    def write_event(self, source: Source, event: Event, category: Category) -> None:
        if category == "gesture" and event.kind == "ended":
            totals = self._totals[source.name].faces[event.id]
            totals.blink_count += event.label == "blink"
            totals.speaking_s += event.duration_s * (event.label == "speaking")

    def write_result(self, result: Result) -> None:
        if result.source.kind == "image":  # the pages of one file are unrelated
            self.finish_source(result.source)
        totals = self._totals[result.source.name]
        if not totals.clock.advance(result.time_s):
            totals.frame_duration_s = totals.clock.step_s
        self._add_pending_frame(totals)
        totals.pending = result

    def finish_source(self, source: Source) -> None:
        totals = self._totals.pop(source.name, None)
        if totals is None or totals.pending is None:
            return
        self._add_pending_frame(totals)
        rows: list[list[object]] = [
            [face_id, *self._compute_cells(source, face_totals)]
            for face_id, face_totals in sorted(totals.faces.items())
        ]
        empty_row: list[object] = ["", 0, *[""] * (len(self._columns) - 3)]
        page_index = totals.pending.frame if source.kind == "image" else 0
        name = f"{source.name}, page {page_index + 1}" if page_index else source.name
        self._file.append(format_csv([name, *row] for row in rows or [empty_row]))

    def close(self) -> None:
        for totals in list(self._totals.values()):  # left over if another output failed
            if totals.pending:
                self.finish_source(totals.pending.source)
        self._file.close()

    def _add_pending_frame(self, totals: _SourceTotals) -> None:
        if result := totals.pending:
            for face in result.faces:
                eyes_closed = are_eyes_closed(face, self._thresholds)
                totals.faces[face.id].add_frame(face, result.time_s, totals.frame_duration_s, eyes_closed)

    def _compute_cells(self, source: Source, totals: _FaceTotals) -> list[float | None]:
        """Return None for what could not be measured, since 0 would mean that it never happened."""
        frame_count = totals.label_counts.total()
        is_frame_rate_sufficient = totals.in_view_s <= frame_count * MAX_FRAME_DURATION_S
        gestures = self._model.gestures if is_frame_rate_sufficient else ()
        has_blinks = "blink" in gestures and totals.eyes_visible_s > 0
        duration_cells = [
            totals.first_s,
            totals.last_s,
            totals.in_view_s,
            totals.blink_count if has_blinks else None,
            60 * totals.blink_count / totals.eyes_visible_s if has_blinks else None,
            totals.speaking_s if "speaking" in gestures and totals.was_mouth_visible else None,
            totals.eyes_closed_s / totals.eyes_visible_s if totals.eyes_visible_s else None,
        ]
        gaze_sums_deg = totals.gaze_yaw_sum_deg, totals.gaze_pitch_sum_deg
        cells = [
            frame_count,
            *([None] * len(DURATION_COLUMNS) if source.kind == "image" else duration_cells),
            *(sum_deg / totals.gaze_count if totals.gaze_count else None for sum_deg in gaze_sums_deg),
            *(totals.label_counts[label] / frame_count for label in self._model.labels),
            *(totals.action_sums[name] / frame_count for name in self._model.actions),
        ]
        return [cell and round(cell, 4) for cell in cells]
