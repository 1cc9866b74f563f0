"""`--out`: JSON Lines or CSV, with a record for every frame or for every event."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from mien import Event, Model
from mien_device.recognition import Result
from mien_device.serialization import Record, build_event_record, extend_json, format_frame, to_json
from mien_device.sinks.columns import EVENT_COLUMNS, FACE_COLUMNS, list_frame_columns
from mien_device.sinks.lines import LineFile, format_csv
from mien_device.sinks.sink import Category, Sink
from mien_device.sources.source import Source

TABLE_SUFFIXES = (".jsonl", ".ndjson", ".csv")


class _Table(Sink):
    """Writes to `path`, or to standard output if `path` is None."""

    def __init__(self, path: Path | None, columns: Sequence[str], gestures: bool) -> None:
        self.needs_gestures, self._columns = gestures, columns
        self._is_csv = path is not None and path.suffix.lower() == ".csv"
        self._file = LineFile(path, format_csv([columns]) if self._is_csv else "")

    def close(self) -> None:
        self._file.close()


class EventTable(_Table):
    def __init__(self, path: Path | None, gestures: bool) -> None:
        super().__init__(path, EVENT_COLUMNS, gestures)

    def write_event(self, source: Source, event: Event, category: Category) -> None:
        record = build_event_record(source, event, category)
        self._file.append(format_csv([record.values()]) if self._is_csv else to_json(record) + "\n")

    def write_result(self, result: Result) -> None:
        if result.frame == 0:
            self._file.append("")  # creates the file, also for a video without events


class FrameTable(_Table):
    """With `gestures`, each face lists the gestures that are active or were detected in that frame."""

    def __init__(
        self, path: Path | None, model: Model, landmarks: bool, actions: bool, gestures: bool
    ) -> None:
        super().__init__(path, list_frame_columns(model, landmarks, actions, gestures), gestures)
        self._has_landmarks, self._has_actions = landmarks, actions
        # Pairs of a face id and a gesture, by source name.
        self._active_gestures: defaultdict[str, set[tuple[int, str]]] = defaultdict(set)
        self._new_gestures: defaultdict[str, set[tuple[int, str]]] = defaultdict(set)

    def write_event(self, source: Source, event: Event, category: Category) -> None:
        if category == "gesture" and event.kind == "began":
            self._active_gestures[source.name].add((event.id, event.label))
            self._new_gestures[source.name].add((event.id, event.label))
        elif category == "gesture":
            self._active_gestures[source.name].discard((event.id, event.label))

    def write_result(self, result: Result) -> None:
        faces = [
            face.to_json(landmarks=self._has_landmarks, actions=self._has_actions) for face in result.faces
        ]
        if self.needs_gestures:
            source_name = result.source.name
            gestures = sorted(
                self._active_gestures[source_name].union(self._new_gestures.pop(source_name, ()))
            )
            faces = [
                extend_json(text, gestures=[name for face_id, name in gestures if face_id == face.id])
                for face, text in zip(result.faces, faces, strict=True)
            ]
        line = format_frame(result, faces)
        self._file.append(format_csv(self._build_rows(json.loads(line))) if self._is_csv else line + "\n")

    def finish_source(self, source: Source) -> None:
        self._active_gestures.pop(source.name, None)
        self._new_gestures.pop(source.name, None)

    def _build_rows(self, record: Record) -> list[list[object]]:
        """Return a row for each face, or one row with empty face columns for a frame without a face."""
        frame_cells = [record["source"], record["frame"], record["time_s"]]
        rows = [
            [
                *frame_cells,
                *(face[column] for column in FACE_COLUMNS),
                *face["box"],
                *face["probabilities"].values(),
                *(value for point in face.get("landmarks", ()) for value in point),
                *("|".join(face[key]) for key in ("covered", "gestures") if key in face),
                *face.get("actions", {}).values(),
            ]
            for face in record["faces"]
        ]
        return rows or [frame_cells + [""] * (len(self._columns) - len(frame_cells))]
