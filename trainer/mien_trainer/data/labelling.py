"""Assigns a label to each frame of a sequence, and selects its key frames."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mien_trainer.data import keyframes
from mien_trainer.data.dataset import Dataset, FrameSequence, is_clip
from mien_trainer.data.rows import Row, is_video


def get_sequence_label(sequence: FrameSequence, rest_label: str | None) -> str:
    """Return the only label of `sequence` apart from `rest_label`, or "" if it has several."""
    labels = {row.label for row in sequence} - {""}
    labels = labels - {rest_label} or labels
    return labels.pop() if len(labels) == 1 else ""


def has_clip_level_label(sequence: FrameSequence) -> bool:
    """Return True for a clip with one label throughout, whose rows do not say which frames show it."""
    names_frames = is_video(sequence[0].path) and any(row.frame is not None for row in sequence)
    return (
        is_clip(sequence)
        and not names_frames
        and {(row.label, row.is_key_frame) for row in sequence} == {(sequence[0].label, None)}
    )


def get_frame_rows(sequence: FrameSequence, indices: Sequence[int]) -> list[Row | None]:
    """Return the row that describes each of the frames `indices`, or None if there is none."""
    if not is_video(sequence[0].path):
        return [sequence[index] for index in indices]
    rows_by_frame = {row.frame: row for row in sequence}
    if rows_by_frame.keys() == {None}:
        return [sequence[0]] * len(indices)
    return [rows_by_frame.get(index) for index in indices]


class FrameLabeller:
    """Apex frames are selected relative to a subject's neutral shape, so pass that subject's neutral frames first."""

    def __init__(self, dataset: Dataset) -> None:
        self._rest_label = dataset.rest_label
        self._is_rest_labelled = dataset.rest_label in dataset.labels
        self._neutral_shapes: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)

    def label_frames(
        self, sequence: FrameSequence, indices: Sequence[int], shapes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the label of each frame ("" if unknown), and the mask of key frames."""
        first = sequence[0]
        neutral_shapes = self._neutral_shapes[first.subject, first.pose_bin]
        if has_clip_level_label(sequence):
            labels, is_key_frame = self._infer_labels(first.label, shapes, neutral_shapes)
        else:
            labels, is_key_frame = _read_labels(get_frame_rows(sequence, indices))
        if first.subject and self._is_rest_labelled:
            neutral_shapes.extend(shapes[is_key_frame & (labels == self._rest_label)])
        return labels, is_key_frame

    def _infer_labels(
        self, label: str, shapes: np.ndarray, neutral_shapes: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        labels, is_key_frame = np.full(len(shapes), label, object), np.zeros(len(shapes), bool)
        if label != self._rest_label and neutral_shapes:
            is_key_frame[keyframes.select_apex_frames(shapes, np.median(neutral_shapes, axis=0))] = True
        elif self._rest_label is None or self._is_rest_labelled:
            is_key_frame[keyframes.subsample_evenly(np.arange(len(shapes)))] = True
        else:
            onset, apex = keyframes.select_onset_and_apex_frames(shapes)
            is_key_frame[onset] = is_key_frame[apex] = True
            if len(onset):
                labels[~is_key_frame], labels[onset] = "", self._rest_label
        return labels.astype(str), is_key_frame


def _read_labels(rows: list[Row | None]) -> tuple[np.ndarray, np.ndarray]:
    """If a sequence marks its key frames, its other frames are only their temporal context, and lose their label."""
    labels = np.array([row.label if row else "" for row in rows])
    is_key_frame = np.array([bool(row and row.label and row.is_key_frame is not False) for row in rows])
    return (np.where(is_key_frame, labels, "") if is_key_frame.any() else labels), is_key_frame
