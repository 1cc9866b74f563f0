"""Line-oriented output files."""

import csv
import io
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mien_device.serialization import to_bytes


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        [_escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return text.getvalue()


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


class LineFile:
    """A file that contains only complete lines, also after SIGKILL or a full disk.

    The first `append` opens it, so that an unreadable source leaves an earlier output intact. If `path` is
    None, it is standard output.
    """

    def __init__(self, path: Path | None, header: str) -> None:
        self._path, self._header = path, header
        self._file: io.FileIO | None = None
        self._complete_byte_count = 0

    def append(self, text: str) -> None:
        if self._path is None:
            sys.stdout.buffer.write(to_bytes(text))
            sys.stdout.buffer.flush()
            return
        if self._file is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file, text = io.FileIO(self._path, "w"), self._header + text
        remaining = data = to_bytes(text)
        try:
            while remaining:
                remaining = remaining[self._file.write(remaining) :]
        except OSError as error:
            with suppress(OSError):  # a pipe cannot be truncated
                self._file.truncate(self._file.seek(self._complete_byte_count))
            raise OSError(error.errno, error.strerror, str(self._path)) from error
        self._complete_byte_count += len(data)

    def close(self) -> None:
        if self._file:
            self._file.close()
