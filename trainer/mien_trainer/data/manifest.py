"""Reads CSV manifests as people and spreadsheets write them."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import IO, NamedTuple

from mien.errors import InputError
from mien.image import MAX_SIDE
from mien.labels import fold_text, normalize_label
from mien.messages import report
from mien.results import Box
from mien_trainer.data.action_columns import find_action_columns, normalize_heading, parse_number
from mien_trainer.data.files import Files
from mien_trainer.data.rows import SPLITS, Row, is_video

MAX_BYTES = 500 * 10**6

type ColumnSpellings = dict[str, tuple[str, ...]]
type Cells = dict[str, str]

COLUMNS: ColumnSpellings = {  # normalized headings, in order of preference
    "path": ("path", "filepath", "imagepath", "file", "filename", "image", "video"),
    "label": ("label", "expression", "emotion", "class"),
    "subject": ("subject", "subjectid", "person", "personid"),
    "time_s": ("times",),
    "start_s": ("starts",),
    "end_s": ("ends",),
    **{name: (name,) for name in ("clip", "frame", "split", "bin", "train", "x", "y")},
    "w": ("w", "width"),
    "h": ("h", "height"),
}

_MAX_HEADER_LINE, _SAMPLED_LINE_COUNT = 50, 10_000
_MIN_BOX_PX = 4  # a smaller box is probably in fractions of the image
_BOOLEANS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no"), False
)
_MISSING_VALUES = ("", "n/a", "#n/a", "na", "nan", "null", "-")  # as R, pandas and spreadsheets write them


class _Header(NamedTuple):
    line_number: int
    delimiter: str
    headings: list[str]
    column_indices: dict[str, int]


def read_manifest(files: Files, name: str, required: tuple[str, ...] = ("path", "label")) -> list[Row]:
    path = files.root / name
    if (size := files.get_stamp(name).size) > MAX_BYTES:
        raise InputError(
            f"{path} has {size // 10**6:,} MB, past the limit of {MAX_BYTES // 10**6} MB; list fewer frames"
        )
    rows, missing_files = [], []
    with files.open_text(name) as text:
        try:
            actions = _find_actions(text) if "label" in required else {}
            columns = COLUMNS | {action: (normalize_heading(heading),) for action, heading in actions.items()}
            for line_number, cells in read_records(text, ("path",) if actions else required, columns):
                if not cells["path"]:
                    raise InputError(f"line {line_number} has no path; fill it in, or delete the line")
                if (file_name := files.find_file(cells["path"])) is None:
                    missing_files.append(f"line {line_number} names {cells['path']!r}, which is missing")
                    continue
                try:
                    rows.append(_parse_row(file_name, cells, actions))
                except InputError as error:
                    raise InputError(f"line {line_number}: {error}") from None
        except (InputError, csv.Error) as error:
            raise InputError(f"{path}: {error}") from None
    if missing_files:
        others = f" (and so are {len(missing_files) - 1:,} more)" if missing_files[1:] else ""
        raise InputError(
            f"{path}: {missing_files[0]}{others}; paths are relative to the manifest's directory"
        )
    return rows


def read_records(
    text: IO[str], required: tuple[str, ...], columns: ColumnSpellings = COLUMNS
) -> Iterator[tuple[int, Cells]]:
    """Yield each record's line number, and its cells in `columns`."""
    header_line_number, delimiter, headings, column_indices = _find_header(text, required, columns)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    for record in reader:
        line_number, cells = header_line_number + reader.line_num, [cell.strip() for cell in record]
        if not any(cells) or cells == headings:
            continue
        if any(cells[len(headings) :]):
            raise InputError(
                f"line {line_number} has more cells than the header; quote any cell that holds {delimiter!r}"
            )
        if any("\n" in cells[index] for index in column_indices.values() if index < len(cells)):
            raise InputError(
                f"a cell that ends on line {line_number} spans lines; look for an unclosed quote"
            )
        cells += [""] * (len(headings) - len(cells))
        yield line_number, {column: cells[index] for column, index in column_indices.items()}


def _find_header(text: IO[str], required: tuple[str, ...], columns: ColumnSpellings) -> _Header:
    """Return the first line that names the `required` columns with some delimiter. Titles may precede it."""
    for line_number, line in enumerate(islice(text, _MAX_HEADER_LINE), 1):
        for delimiter in ",;\t|":
            reader = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
            headings = [cell.strip() for cell in next(reader)]
            keys = list(map(normalize_heading, headings))
            indices = {
                column: keys.index(spelling)
                for column, spellings in columns.items()
                for spelling in reversed(spellings)
                if spelling in keys
            }
            if all(column in indices for column in required):
                if duplicates := [column for column, index in indices.items() if keys.count(keys[index]) > 1]:
                    raise InputError(f"there are two {duplicates[0]} columns; rename or delete one")
                return _Header(line_number, delimiter, headings, indices)
    example = "path,x,y,w,h" if "w" in columns and "label" not in required else ",".join([*columns][:3])
    raise InputError(f"no line names the columns; start with a header such as {example}")


def _find_actions(text: IO[str]) -> dict[str, str]:
    """Return the heading of each action, by name, and rewind `text`."""
    try:
        _, delimiter, headings, column_indices = _find_header(text, ("path",), COLUMNS)
        records = list(islice(csv.reader(text, delimiter=delimiter), _SAMPLED_LINE_COUNT))
    except InputError:
        return {}
    finally:
        text.seek(0)
    cells_by_heading = {
        heading: [record[index] for record in records if index < len(record) and _has_value(record[index])]
        for index, heading in enumerate(headings)
        if index not in column_indices.values()
    }
    has_labels = "label" in column_indices
    actions = find_action_columns(cells_by_heading, has_labels)
    ignored = [heading for heading in cells_by_heading if heading and heading not in actions.values()]
    if actions and ignored and not has_labels:
        report(f"ignoring columns that are not intensities from 0 to 1: {', '.join(ignored)}")
    return actions


def _has_value(cell: str) -> bool:
    return cell.strip().lower() not in _MISSING_VALUES


def _parse_row(path: str, cells: Cells, actions: Iterable[str]) -> Row:
    label, frame = normalize_label(cells.get("label", "")), _parse_frame(cells)
    interval_s = _parse_interval(cells)
    if interval_s and (frame is not None or not is_video(path)):
        raise InputError(f"start_s and end_s apply to a video with no frame number, not to {path!r}")
    return Row(
        path,
        label if _has_value(label) else "",
        subject=fold_text(cells.get("subject", "")),
        clip=fold_text(cells.get("clip", "")),
        split=_parse_choice(cells, "split", SPLITS, "train, val or test") or "",
        pose_bin=fold_text(cells.get("bin", "")),
        frame=frame,
        time_s=_parse_float(cells, "time_s"),
        interval_s=interval_s,
        box=_parse_box(cells),
        is_key_frame=_parse_choice(cells, "train", _BOOLEANS, "1 or 0"),
        actions=tuple((name, _parse_intensity(cells, name)) for name in actions if _has_value(cells[name])),
    )


def _parse_float(cells: Cells, column: str) -> float | None:
    if cells.get(column, "") in ("", "NA"):  # as R writes an empty cell
        return None
    if not abs(value := parse_number(cells[column])) < 2**53:
        raise InputError(f"{column} must be a number, not {cells[column]!r}")
    return value


def _parse_count(cells: Cells, column: str) -> float | None:
    """Parse a number of pixels or frames, in which a comma could separate either thousands or decimals."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cells.get(column, "")):
        raise InputError(f"{column} is {cells[column]!r}; write it without a thousands separator")
    return _parse_float(cells, column)


def _parse_choice[T](cells: Cells, column: str, choices: Mapping[str, T], expected: str) -> T | None:
    if not cells.get(column):
        return None
    if (key := fold_text(cells[column])) not in choices:
        raise InputError(f"{column} must be {expected}, not {cells[column]!r}")
    return choices[key]


def _parse_frame(cells: Cells) -> int | None:
    if (frame := _parse_count(cells, "frame")) is None:
        return None
    if frame < 0 or frame % 1 or re.search(r"\.\d{3}$", cells["frame"]):
        raise InputError(f"frame must be a whole number in plain digits, not {cells['frame']!r}")
    return int(frame)


def _parse_time(cells: Cells, column: str) -> float | None:
    """Parse seconds, or a video player's [hours:]minutes:seconds."""
    if match := re.fullmatch(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)", cells.get(column, "")):
        hours, minutes, seconds = map(parse_number, match.groups("0"))
        return 3600 * hours + 60 * minutes + seconds
    return _parse_float(cells, column)


def _parse_interval(cells: Cells) -> tuple[float, float] | None:
    start_s, end_s = _parse_time(cells, "start_s"), _parse_time(cells, "end_s")
    if start_s is None and end_s is None:
        return None
    start_s, end_s = start_s or 0.0, math.inf if end_s is None else end_s
    if not 0 <= start_s < end_s:
        raise InputError(f"start_s is {start_s:g} and end_s is {end_s:g}, expected 0 <= start_s < end_s")
    return start_s, end_s


def _parse_box(cells: Cells) -> Box | None:
    if "x" not in cells and "y" not in cells:
        return None
    values = [value for column in "xywh" if (value := _parse_count(cells, column)) is not None]
    if values and (len(values) < 4 or min(values[2:]) < _MIN_BOX_PX or max(map(abs, values)) > MAX_SIDE):
        raise InputError(
            f"a box needs x, y, w and h in pixels, with w and h of {_MIN_BOX_PX} or more, not {tuple(values)}"
        )
    return Box(*values) if values else None


def _parse_intensity(cells: Cells, name: str) -> float:
    intensity = _parse_float(cells, name) or 0.0
    if not 0 <= intensity <= 1:
        raise InputError(
            f"{name} must be from 0 to 1, not {cells[name]!r}; correct the cell, or divide the column by its maximum"
        )
    return intensity
