"""A recorded data set on disk: a directory of images for each take, and the index.csv that the trainer reads."""

import csv
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

import numpy as np

from mien import Box, InputError
from mien.files import replace_atomically

INDEX_COLUMNS = ["path", "label", "subject", "clip", "frame", "time_s"]
SAMPLES_PER_S = 6
LOCK_TIMEOUT_S = 30.0  # the lock is held for milliseconds, so after this long its owner has been killed

LabelledImage = tuple[str, np.ndarray]


def check_name(option: str, name: str) -> None:
    """Reject a `name` that is unsafe as a directory name or as a spreadsheet cell."""
    if not re.fullmatch(r"\w([\w .'-]{0,62}\w)?", name):
        raise InputError(
            f"{option} {name!r} cannot name a directory; expected up to 64 letters, digits, spaces, - and _"
        )


def crop_head(pixels: np.ndarray, box: Box) -> np.ndarray:
    """Return a square twice the size of `box`: enough context for the detector, and no more of the scene."""
    radius = max(box.w, box.h)
    x, y = box.x + box.w / 2, box.y + box.h / 2
    left, top, right, bottom = (
        max(round(edge), 0) for edge in (x - radius, y - radius, x + radius, y + radius)
    )
    return pixels[top:bottom, left:right].copy()


class Recording:
    """Appends takes to `directory`, which other processes may be recording into at the same time."""

    def __init__(self, directory: Path) -> None:
        self._directory, self.index_path = directory, directory / "index.csv"
        self._read_rows()  # reject a foreign index before anyone poses

    def read_labels(self) -> set[str]:
        return {row[1] for row in self._read_rows() if len(row) > 1} - {""}

    def add_take(self, subject: str, name: str, images: Sequence[LabelledImage]) -> str:
        """Write the images and then index them. Returns the name of the new clip."""
        from mien_device.drawing import write_image

        clip, rows = self._create_clip_directory(subject, name), []
        for frame, (label, image) in enumerate(images):
            path = f"{clip}/{frame:03}.jpg"
            write_image(self._directory / path, image)
            # time_s omits the pause after each prompt, since the trainer pairs no frames across such a gap.
            rows.append([path, label, subject, clip, str(frame), f"{frame / SAMPLES_PER_S:.4f}"])
        with (
            _hold_lock(self._directory / ".index.lock"),
            replace_atomically(self.index_path) as temporary_path,
            temporary_path.open("w", encoding="utf-8", newline="") as file,
        ):
            csv.writer(file).writerows([INDEX_COLUMNS, *self._read_rows(), *rows])
        return clip

    def _create_clip_directory(self, subject: str, name: str) -> str:
        indexed_clips = {row[3] for row in self._read_rows() if len(row) > 3}
        clips = (f"{subject}/{name}_{number:02}" for number in count(1))
        (self._directory / subject).mkdir(parents=True, exist_ok=True)
        return next(
            clip for clip in clips if clip not in indexed_clips and _try_mkdir(self._directory / clip)
        )

    def _read_rows(self) -> list[list[str]]:
        try:
            with self.index_path.open(encoding="utf-8-sig", newline="") as file:
                rows = list(csv.reader(file))
        except FileNotFoundError:
            return []
        except (UnicodeDecodeError, csv.Error):
            rows = []
        if rows[:1] != [INDEX_COLUMNS]:
            raise InputError(
                f"{self.index_path} is not a UTF-8 table of {','.join(INDEX_COLUMNS)}; "
                "record into another directory"
            )
        return rows[1:]


def _try_mkdir(path: Path) -> bool:
    """Create `path` atomically. Returns False if it exists."""
    with suppress(FileExistsError):
        path.mkdir()
        return True
    return False


@contextmanager
def _hold_lock(path: Path) -> Iterator[None]:
    """Exclude other processes by creating the directory `path`. Unlike flock, this works on every platform."""
    deadline_s = time.monotonic() + LOCK_TIMEOUT_S
    while not _try_mkdir(path) and time.monotonic() < deadline_s:
        time.sleep(0.01)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            path.rmdir()
