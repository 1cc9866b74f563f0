"""The zipped data sets that the bundled model is trained and measured on; see `docs/model-card.md`."""

import csv
import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mien.errors import InputError
from mien.imagefile import read_image
from mien_trainer.augmentation import AnnotatedFace

TUNING_STRIDE = 12  # every 12th training row is held out for tuning


@dataclass(frozen=True)
class Archive:
    """Rows of an `index.csv`, their grey images, and their model-labelled landmarks (NaN if there are none)."""

    rows: list[dict[str, str]]
    images: list[np.ndarray]
    landmarks: np.ndarray
    indices: np.ndarray  # of the rows, in the whole set

    def get_columns(self, *columns: str) -> np.ndarray:
        return np.array(
            [[float(row[column] or "nan") for column in columns] for row in self.rows], np.float32
        )

    @property
    def has_landmarks(self) -> np.ndarray:
        return np.isfinite(self.landmarks).all(axis=(1, 2))

    @property
    def faces(self) -> list[AnnotatedFace]:
        return [AnnotatedFace(self.images[i], self.landmarks[i]) for i in np.flatnonzero(self.has_landmarks)]


def read_archive(data_directory: Path, name: str, split: str | None = None) -> Archive:
    """Return one `split` of the data set `name`, or all rows. The splits "fit" and "tune" partition "train"."""
    path = data_directory / f"{name}.zip"
    if not path.is_file():
        raise InputError(f"{path} does not exist; docs/model-card.md gives the source of each input")
    with zipfile.ZipFile(path) as archive:
        rows = list(csv.DictReader(io.TextIOWrapper(archive.open("index.csv"), "utf-8")))
        landmarks = np.full((len(rows), 68, 2), np.nan, np.float32)
        if "landmarks.npy" in archive.namelist():
            landmarks[:] = np.load(io.BytesIO(archive.read("landmarks.npy")))
        indices = [i for i, row in enumerate(rows) if split in _get_row_splits(i, row)]
        images = [read_image(archive.read(rows[i]["path"]), grey=True) for i in indices]
    return Archive([rows[i] for i in indices], images, landmarks[indices], np.array(indices))


def _get_row_splits(index: int, row: dict[str, str]) -> tuple[str | None, ...]:
    if row.get("split") == "train":
        return None, "train", "fit" if index % TUNING_STRIDE else "tune"
    return None, row.get("split")
