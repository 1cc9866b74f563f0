"""The columns of each table that `mien run` writes, and the recognition of such a table on disk."""

import csv
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from mien import Model
from mien.actions import ARKIT_NAMES

GAZE_COLUMNS = ("gaze_yaw_deg", "gaze_pitch_deg")
FACE_COLUMNS = ("id", "label", "score", "yaw_deg", "pitch_deg", "roll_deg", *GAZE_COLUMNS)
EVENT_COLUMNS = ("source", "id", "label", "kind", "time_s", "duration_s", "category")
DURATION_COLUMNS = (
    *("first_s", "last_s", "in_view_s"),
    *("blinks", "blinks_per_min", "speaking_s", "eyes_closed_fraction"),
)
LANDMARK_COUNT = 68
MAX_HEADER_BYTES = 1 << 24  # the first record of an image with a thousand faces, with their landmarks

_FRAME_KEYS = ("source", "frame", "time_s", "faces")
_FRAME_COLUMNS = ("source", "frame", "time_s", *FACE_COLUMNS, "x", "y", "w", "h")
_LIST_COLUMNS = ("covered", "gestures")
_SUMMARY_COLUMNS = ("source", "id", "frames", *DURATION_COLUMNS, *GAZE_COLUMNS)
_GENERATED_FRAME_COLUMN = re.compile(r"(p|action)_.*|[xy]\d+", re.DOTALL)
_GENERATED_SUMMARY_COLUMN = re.compile(r"(share|mean)_.*", re.DOTALL)


def list_frame_columns(model: Model, landmarks: bool, actions: bool, gestures: bool) -> list[str]:
    return [
        *_FRAME_COLUMNS,
        *(f"p_{label}" for label in model.labels),
        *(f"{axis}{index}" for index in range(LANDMARK_COUNT * landmarks) for axis in "xy"),
        *_LIST_COLUMNS[: 1 + gestures],
        *map(_get_action_column, model.actions if actions else ()),
    ]


def list_summary_columns(model: Model) -> list[str]:
    return [
        *_SUMMARY_COLUMNS,
        *(f"share_{label}" for label in model.labels),
        *(f"mean_{action}" for action in model.actions),
    ]


def is_output_table(path: Path, actions: Collection[str]) -> bool:
    """Return whether the file at `path` was written by `--out` or `--summary`, judging by its first line.

    A table with a column that a user added does not count. `actions` are the custom action columns to accept.
    """
    with path.open("rb") as file:
        line = file.readline(MAX_HEADER_BYTES).decode(errors="replace")
    try:
        if line.startswith("{"):
            return tuple(json.loads(line)) in (_FRAME_KEYS, EVENT_COLUMNS)
        columns = [column.removeprefix("'") for column in next(csv.reader([line]))]
    except (ValueError, RecursionError, csv.Error):
        return False
    frame_columns = (*_FRAME_COLUMNS, *_LIST_COLUMNS, *ARKIT_NAMES, *actions)
    return (
        tuple(columns) == EVENT_COLUMNS
        or _matches_schema(columns, frame_columns, _GENERATED_FRAME_COLUMN)
        or _matches_schema(columns, _SUMMARY_COLUMNS, _GENERATED_SUMMARY_COLUMN)
    )


def _get_action_column(action: str) -> str:
    """Prefix `action_` to a custom action's name if another column has it, or could have it."""
    name = action.casefold()
    is_reserved = name in (*_FRAME_COLUMNS, *_LIST_COLUMNS) or _GENERATED_FRAME_COLUMN.fullmatch(name)
    return f"action_{action}" if is_reserved else action


def _matches_schema(columns: Sequence[str], known: Sequence[str], generated: re.Pattern[str]) -> bool:
    """Return whether `columns` start like `known`, and each is in `known` or matches `generated`."""
    return tuple(columns[:6]) == tuple(known[:6]) and all(
        name in known or generated.fullmatch(name) for name in columns
    )
