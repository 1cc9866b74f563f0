"""Reader for PEDFE: clips of real people in six expressions, with model-labelled actions."""

import csv
import io
import tempfile
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mien.errors import InputError
from mien.videofile import read_video

DATA_PATTERNS = "pedfe.zip", "pedfe_actions.npz"
FOLD_COUNT = 3
ACTION_FRAME_STEP = 4  # actions are labelled on every fourth frame


@dataclass(frozen=True)
class PedfeClip:
    """One row of the index. All clips of a subject have the same cross-validation `fold`."""

    archive_path: Path
    row_index: int
    name: str
    subject: str
    fold: int
    label: str
    is_posed: bool
    rater_agreement: float  # the fraction of the set's raters who named `label`

    def read_frames(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the grey frames and their times in seconds."""
        with zipfile.ZipFile(self.archive_path) as archive, tempfile.TemporaryDirectory() as directory:
            frames, times_s = zip(*read_video(archive.extract(self.name, directory), grey=True), strict=True)
        return list(frames), np.array(times_s)


def list_clips(data_directory: Path) -> list[PedfeClip]:
    """Return all clips. Subjects are assigned to folds in rotation, in numerical order."""
    path = data_directory / "pedfe.zip"
    if not path.is_file():
        raise InputError(
            f"{path} does not exist; docs/model-card.md lists the contents of the data directory"
        )
    with zipfile.ZipFile(path) as archive:
        rows = list(csv.DictReader(io.TextIOWrapper(archive.open("index.csv"), "utf-8")))
    subjects = sorted({row["subject"] for row in rows}, key=int)
    return [
        PedfeClip(
            path.resolve(),
            index,
            row["path"],
            row["subject"],
            subjects.index(row["subject"]) % FOLD_COUNT,
            row["label"],
            row["elicitation"] == "posed",
            float(row["rater_agreement_percent"]) / 100,
        )
        for index, row in enumerate(rows)
    ]


def read_action_labels(data_directory: Path, names: Sequence[str]) -> dict[tuple[int, int], np.ndarray]:
    """Return MediaPipe's intensities of the actions `names`, keyed by (`row_index`, frame index)."""
    with np.load(data_directory / "pedfe_actions.npz") as labels:
        columns = [labels["names"].tolist().index(name) for name in names]
        keys = zip(labels["row_index"].tolist(), labels["frame_index"].tolist(), strict=True)
        return dict(zip(keys, labels["actions"][:, columns].astype(np.float32), strict=True))
