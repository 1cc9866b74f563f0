"""Turns a data set into a frame table: extracts its features in parallel, with a cache, and labels its frames."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from mien.directories import get_natural_sort_key
from mien.errors import InputError
from mien.expression import compute_mouth_opening
from mien.features import FeaturePool
from mien.model import Model
from mien_trainer.data.dataset import Dataset, FrameSequence, is_clip
from mien_trainer.data.faces import FaceSample, select_extraction_components
from mien_trainer.data.frames import UNLABELLED, FrameTable
from mien_trainer.data.jobs import create_jobs, run_job
from mien_trainer.data.labelling import (
    FrameLabeller,
    get_frame_rows,
    get_sequence_label,
    has_clip_level_label,
)
from mien_trainer.data.labels import sort_labels
from mien_trainer.data.rows import Row, is_video
from mien_trainer.parallel import Workers


@dataclass(frozen=True, eq=False)
class ExtractionResult:
    """`landmarks` has a row for each of `frames`. `no_face_paths` and `errors` describe the skipped inputs."""

    frames: FrameTable
    landmarks: np.ndarray
    no_face_paths: list[str]
    errors: list[str]


def extract_dataset(
    dataset: Dataset,
    model: Model,
    pool: FeaturePool,
    workers: Workers,
    mirror: bool = False,
    key_frames_only: bool = False,
) -> ExtractionResult:
    """Extract `pool` from the faces that `model` finds. `mirror` adds a mirrored copy of each key frame."""
    rest_label = dataset.rest_label
    # The labeller needs each subject's neutral frames first.
    sequences = sorted(dataset.sequences, key=lambda s: has_clip_level_label(s) and s[0].label != rest_label)
    run = partial(run_job, dataset.files, select_extraction_components(model), pool, dataset.fps, mirror)
    results = chain.from_iterable(workers.stream(run, create_jobs(dataset, sequences), "extracting features"))

    labeller, table, mirrored_table = FrameLabeller(dataset), _TableBuilder(), _TableBuilder()
    label_names = sort_labels([*dataset.labels, rest_label or ""])
    label_indices = {name: index for index, name in enumerate(label_names)} | {"": UNLABELLED}
    pose_bin_names = tuple(sorted({s[0].pose_bin for s in sequences} - {""}, key=get_natural_sort_key))
    pose_bin_indices = {name: index for index, name in enumerate(pose_bin_names)} | {"": UNLABELLED}
    subjects = [sequence[0].subject or str(index) for index, sequence in enumerate(sequences)]
    no_face_paths, errors = [], []
    for sequence_id, (sequence, result) in enumerate(zip(sequences, results, strict=True)):
        no_face_paths += result.no_face_paths
        errors += result.errors
        if not result.samples:
            continue
        shapes = np.array([sample.landmarks for sample in result.samples])
        labels, is_key_frame = labeller.label_frames(sequence, result.indices, shapes)
        constants = {
            "sequence_ids": sequence_id,
            "is_in_clip": is_clip(sequence),
            "clip_labels": label_indices[get_sequence_label(sequence, rest_label)],
            "pose_bin_indices": pose_bin_indices[sequence[0].pose_bin],
        }
        columns: dict[str, Any] = {name: [value] * len(labels) for name, value in constants.items()}
        columns["labels"] = [label_indices[label] for label in labels.tolist()]
        columns |= {"is_key_frame": is_key_frame, "times_s": result.times_s}
        if dataset.actions:
            rows = get_frame_rows(sequence, result.indices)
            columns["action_intensities"] = _collect_intensities(rows, dataset.actions)
        table.add_rows(columns, result.samples, is_key_frame | (not key_frames_only))
        if mirror:
            mirrored_table.add_rows(columns, result.mirrored_samples, is_key_frame)
    if not table.has_sequences:
        cause = errors[0] if errors else "give larger faces, or their boxes in the columns x, y, w and h"
        raise InputError(f"no face was found in {dataset.name}: {cause}")

    unmirrored_count = table.row_count
    if mirror:
        table.append_table(mirrored_table)
    columns = table.build_columns()
    columns["is_mirrored"] = np.arange(table.row_count) >= unmirrored_count
    columns["subject_ids"] = np.unique(np.take(subjects, columns["sequence_ids"]), return_inverse=True)[1]
    columns["poses_deg"] = np.nan_to_num(columns["poses_deg"])  # an aligner without a head model has no pose
    if rest_label and rest_label not in dataset.labels and label_indices[rest_label] not in columns["labels"]:
        label_names, rest_label = _remove_label(columns, label_names, rest_label), None
    landmarks = columns.pop("landmarks")
    frames = FrameTable(
        pool,
        label_names,
        rest_label,
        pose_bin_names,
        action_names=dataset.actions,
        has_unlabelled_onsets=rest_label is not None and rest_label not in dataset.labels,
        sequence_names=tuple(map(_get_sequence_name, sequences)),
        **columns,
    )
    return ExtractionResult(frames, landmarks, no_face_paths, errors)


class _TableBuilder:
    """Appends rows to byte buffers, which grow in place: concatenating arrays would double the peak memory."""

    def __init__(self) -> None:
        self.row_count = 0
        self._buffers: dict[str, bytearray] = {}
        self._row_types: dict[str, np.dtype] = {}

    @property
    def has_sequences(self) -> bool:
        return bool(self._buffers)

    def add_rows(self, columns: dict[str, Any], samples: list[FaceSample], mask: np.ndarray) -> None:
        features, landmarks, poses_deg, occlusion_masks, occlusion_scores, _ = zip(*samples, strict=True)
        columns = columns | {
            "features": features,
            "landmarks": landmarks,
            "mouth_openings": [compute_mouth_opening(shape) for shape in landmarks],
            "poses_deg": poses_deg,
            "occlusion_masks": occlusion_masks,
            "occlusion_scores": occlusion_scores,
        }
        for name, values in columns.items():
            array = np.asarray(values, float if name in ("times_s", "occlusion_scores") else None)
            if name not in self._buffers:
                self._buffers[name] = bytearray()
                self._row_types[name] = np.dtype((array.dtype, array.shape[1:]))
            self._buffers[name] += array[mask].tobytes()
        self.row_count += int(mask.sum())

    def append_table(self, other: _TableBuilder) -> None:
        for name, buffer in other._buffers.items():
            self._buffers[name] += buffer
        self.row_count += other.row_count

    def build_columns(self) -> dict[str, Any]:
        return {name: np.frombuffer(buffer, self._row_types[name]) for name, buffer in self._buffers.items()}


def _collect_intensities(rows: Iterable[Row | None], action_names: tuple[str, ...]) -> np.ndarray:
    intensities = (dict(row.actions if row else ()) for row in rows)
    return np.array([[row.get(name, np.nan) for name in action_names] for row in intensities], np.float32)


def _remove_label(
    columns: dict[str, np.ndarray], label_names: tuple[str, ...], label: str
) -> tuple[str, ...]:
    """Renumber the label columns in place without `label`, which no frame has, and return the remaining names."""
    for name in ("labels", "clip_labels"):
        columns[name] -= columns[name] > label_names.index(label)
    return tuple(name for name in label_names if name != label)


def _get_sequence_name(sequence: FrameSequence) -> str:
    first = sequence[0]
    if first.interval_s:
        return f"{first.path} at {first.interval_s[0]:g} s"
    return first.path if is_video(first.path) else first.clip or first.path
