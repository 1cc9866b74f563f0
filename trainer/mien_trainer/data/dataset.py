"""A data set as a tuple of frame sequences, validated before any image is read."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mien.directories import get_natural_sort_key
from mien.errors import InputError
from mien.expression import MAX_LABELS
from mien.labels import EXPRESSIONS, NEUTRAL
from mien.landmarks import MAX_POSE_BINS
from mien_trainer.data.files import DirectoryFiles, Files, ZipFiles
from mien_trainer.data.label_directories import read_label_directories
from mien_trainer.data.labels import sort_labels
from mien_trainer.data.manifest import read_manifest
from mien_trainer.data.published import FER_FILE_PATTERN, READERS, read_fer
from mien_trainer.data.rows import Row, is_media, is_video

# A single image, the frames of a clip in order, or the rows that name one video or one interval of it.
type FrameSequence = tuple[Row, ...]

DEFAULT_FPS = 30.0
MAX_FPS = 1000


def is_clip(sequence: FrameSequence) -> bool:
    return len(sequence) > 1 or is_video(sequence[0].path)


@dataclass(frozen=True, eq=False)
class Dataset:
    """`fps` applies to frames without timestamps. `explicit_rest_label` is the value of --rest-label."""

    name: str
    files: Files
    sequences: tuple[FrameSequence, ...]
    fps: float = DEFAULT_FPS
    explicit_rest_label: str | None = None

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return sort_labels(row.label for row in self._iterate_rows())

    @cached_property
    def actions(self) -> tuple[str, ...]:
        return tuple(sorted({name for row in self._iterate_rows() for name, _ in row.actions}))

    @cached_property
    def splits(self) -> set[str]:
        return {sequence[0].split for sequence in self.sequences} - {""}

    @cached_property
    def has_clips(self) -> bool:
        return any(map(is_clip, self.sequences))

    @property
    def has_subjects(self) -> bool:
        return bool(self.sequences[0][0].subject)

    @cached_property
    def rest_label(self) -> str | None:
        """Clips of basic expressions are assumed to start neutral, even if no row has that label."""
        has_onsets = self.has_clips and set(self.labels) <= set(EXPRESSIONS)
        return self.explicit_rest_label or (NEUTRAL if NEUTRAL in self.labels or has_onsets else None)

    def select_split(self, *names: str) -> Dataset:
        """Return the first of the splits `names` that exists, or everything if the data set has no splits."""
        if not self.splits:
            return self
        for name in names:
            if name in self.splits:
                return replace(self, sequences=tuple(s for s in self.sequences if s[0].split == name))
        raise InputError(
            f"{self.name} has no {' or '.join(names)} split, only {', '.join(sorted(self.splits))}"
        )

    def select_labels(self, labels: Collection[str]) -> Dataset:
        """Return the sequences that have no label outside `labels`."""
        allowed = {*labels, ""}
        sequences = tuple(s for s in self.sequences if all(row.label in allowed for row in s))
        if not sequences:
            raise InputError(
                f"{self.name} has the labels {', '.join(self.labels)}, and none of {', '.join(labels)}"
            )
        return replace(self, sequences=sequences)

    def check_trainable(self) -> None:
        labels = {*self.labels, *([self.rest_label] if self.rest_label and self.has_clips else [])}
        if len(labels) < 2:
            raise InputError(
                f"{self.name} has only one class, {self.labels[0]!r}; training needs two or more"
            )
        if len(labels) > MAX_LABELS:
            raise InputError(
                f"{self.name} has {len(labels)} labels, past the limit of {MAX_LABELS}; merge some"
            )
        if self.explicit_rest_label and self.explicit_rest_label not in labels:
            raise InputError(
                f"--rest-label must be one of {', '.join(self.labels)}, not {self.explicit_rest_label!r}"
            )

    def iterate_paths(self) -> Iterator[Path]:
        """Yield every input file."""
        yield Path(self.name)
        yield from (self.files.root / path for path in {row.path for row in self._iterate_rows()})

    def _iterate_rows(self) -> Iterator[Row]:
        return (row for sequence in self.sequences for row in sequence)


def open_dataset(
    path: str | os.PathLike[str], fps: float = DEFAULT_FPS, rest_label: str | None = None
) -> Dataset:
    """Open a manifest, or a directory or zip with an index.csv, a published layout or label directories."""
    if not 0 < fps <= MAX_FPS:
        raise InputError(f"--fps must be above 0 and at most {MAX_FPS}, not {fps}")
    name, location = str(path), Path(path).absolute()
    if not location.exists():
        raise InputError(f"{name} is missing; give a manifest, a directory or a zip")
    files: Files
    if location.is_dir() or location.suffix.lower() == ".zip":
        files = DirectoryFiles(location) if location.is_dir() else ZipFiles(location)
        if manifest := files.find_file("index.csv"):
            rows = read_manifest(files, manifest)
            name = str(Path(name, manifest)) if location.is_dir() else name
        else:
            published_rows = (list(reader(files)) for reader in READERS)
            rows = next(filter(len, published_rows), []) or read_label_directories(files)
    elif is_media(name) or location.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{name} is not a data set; give a manifest saved as CSV, a directory or a zip")
    else:
        files = DirectoryFiles(location.parent)
        is_fer = re.fullmatch(FER_FILE_PATTERN, location.name)
        rows = list(read_fer(files, location.name)) if is_fer else read_manifest(files, location.name)
    try:
        sequences = _group_rows(rows)
        _check_sequences(sequences)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    return Dataset(name, files, sequences, fps, rest_label)


def _group_rows(rows: Iterable[Row]) -> tuple[FrameSequence, ...]:
    """Return the labelled sequences in a canonical order, so that sorting a manifest does not change the model."""
    groups: dict[tuple[str, str, tuple[float, ...]], list[Row]] = defaultdict(list)
    for row in dict.fromkeys(rows):
        if is_video(row.path):
            groups[row.path, "", row.interval_s or ()].append(row)
        elif row.clip:
            groups[f"{row.subject}/{row.pose_bin}/{row.clip}", "clip", ()].append(row)
        else:
            groups[row.path, str(row.box), ()].append(row)
    for group in groups.values():
        if len(group) > 1:
            group.sort(key=lambda row: (row.frame or 0, row.time_s or 0, get_natural_sort_key(row.path)))
            _check_frames(group)
    sequences = (tuple(groups[key]) for key in sorted(groups))
    return tuple(sequence for sequence in sequences if any(row.label or row.actions for row in sequence))


def _check_frames(rows: list[Row]) -> None:
    """Check that two or more rows are consistent as the frames of one sequence."""
    first = rows[0]
    has_duplicates = len({(row.frame, row.time_s, row.frame is None and row.path) for row in rows}) < len(
        rows
    )
    is_image = not is_video(first.path)
    if has_duplicates and is_image and first.clip:
        raise InputError(f"clip {first.clip!r} has a frame twice; give each clip a name of its own")
    if has_duplicates or (is_image and not first.clip):
        raise InputError(f"{first.path} is listed twice, and the rows differ; delete one")
    name = first.clip or first.path
    if len({row.time_s is None for row in rows}) > 1:
        raise InputError(f"only some frames of {name!r} have a time_s; fill in the others")
    if len({(row.subject, row.split) for row in rows}) > 1:
        raise InputError(f"the frames of {name!r} differ in subject or split; make them agree")


def _check_sequences(sequences: tuple[FrameSequence, ...]) -> None:
    if not sequences:
        raise InputError("nothing in it has a label")
    first_rows = [sequence[0] for sequence in sequences]
    for field, column in (("subject", "subject"), ("split", "split"), ("pose_bin", "bin")):
        empty_paths = [row.path for row in first_rows if not getattr(row, field)]
        if 0 < len(empty_paths) < len(first_rows):
            raise InputError(
                f"{empty_paths[0]} has no {column}, though others have; give one to all or to none"
            )
    if (bin_count := len({row.pose_bin for row in first_rows})) > MAX_POSE_BINS:
        raise InputError(f"the bin column has {bin_count} values, more than {MAX_POSE_BINS}; merge some")
    for row in (row for sequence in sequences for row in sequence if not row.label.isprintable()):
        raise InputError(f"the label {row.label!r} of {row.path} has an invisible character; retype it")
    splits_by_subject: dict[str, str] = {}
    for row in first_rows:
        if row.subject and (split := splits_by_subject.setdefault(row.subject, row.split)) != row.split:
            raise InputError(
                f"subject {row.subject!r} is in both the {split} and the {row.split} split, "
                "which would inflate the accuracy; keep each person in one"
            )
