"""Keeping the outputs of an earlier run on a live source, which cannot be computed again."""

import time
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from mien import Event
from mien.messages import report
from mien_device.recognition import Result
from mien_device.sinks.sink import Category, Sink
from mien_device.sources.source import Source


class OutputArchiver(Sink):
    """Renames the existing files among `paths` when the first frame arrives. It must precede their writers."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = list(paths)

    def write_event(self, source: Source, event: Event, category: Category) -> None:
        self._archive_files()

    def write_result(self, result: Result) -> None:
        if self._paths:
            self._archive_files()

    def _archive_files(self) -> None:
        while self._paths:
            path = self._paths.pop()
            if path.is_file() and path.stat().st_size:
                report(f"the earlier {path} is now {archive_file(path.resolve()).name}")


def archive_file(path: Path) -> Path:
    """Rename `path` after its modification time, and leave an empty file with the same permissions."""
    status = path.stat()
    stem = f"{path.stem}.{time.strftime('%Y%m%d-%H%M%S', time.localtime(status.st_mtime))}"
    candidates = (path.with_stem(f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    archive_path = path.rename(next(candidate for candidate in candidates if not candidate.exists()))
    path.touch(status.st_mode & 0o777)
    return archive_path
