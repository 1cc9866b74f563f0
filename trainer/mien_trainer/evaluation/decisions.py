"""Turns probabilities into predicted labels: by frame, and by the paper's rule for sequences (section 6.2.1)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mien.errors import InputError
from mien_trainer.data import FrameTable
from mien_trainer.data.frames import UNLABELLED

type LabelGroups = Sequence[Sequence[str]]


@dataclass(frozen=True, eq=False)
class Decisions:
    """For each frame or sequence: its (first) row in the frame table, and its expected and predicted label."""

    rows: np.ndarray
    expected: np.ndarray
    predicted: np.ndarray

    def select_rows(self, mask: np.ndarray) -> Decisions:
        return Decisions(self.rows[mask], self.expected[mask], self.predicted[mask])


@dataclass(frozen=True, eq=False)
class DecisionRule:
    """`membership` (the model's labels × `names`) sums the probabilities of each permitted prediction."""

    names: tuple[str, ...]
    membership: np.ndarray
    rest_label: str | None

    @classmethod
    def from_labels(
        cls, labels: Sequence[str], rest_label: str | None, groups: LabelGroups = ()
    ) -> DecisionRule:
        """Permit any label or, as for BP4D (section 6.3), only `groups`, each named after its first label."""
        groups = groups or [[label] for label in labels]
        members = [label for group in groups for label in group]
        if len(groups) < 2 or len(set(members)) < len(members) or not set(members) <= set(labels):
            raise InputError(
                f"--choices is {','.join(map('+'.join, groups))!r}, expected two or more choices "
                f"that use each of {', '.join(labels)} at most once"
            )
        membership = np.array([[label in group for group in groups] for label in labels], np.float32)
        return cls(tuple(group[0] for group in groups), membership, rest_label)

    def decide_frames(self, frames: FrameTable, probabilities: np.ndarray) -> Decisions:
        expected = self._map_labels(frames, frames.labels)
        rows = np.flatnonzero(_is_predicted(probabilities) & (expected != UNLABELLED))
        return Decisions(rows, expected[rows], (probabilities[rows] @ self.membership).argmax(axis=1))

    def decide_sequences(self, frames: FrameTable, probabilities: np.ndarray) -> Decisions:
        """Predict for each clip the label, other than the rest label, with the highest probability in any frame.

        Neutral clips are excluded, since they cannot be right; so are all clips if only one other label exists.
        """
        allowed = np.flatnonzero([name != self.rest_label for name in self.names])
        expected = self._map_labels(frames, frames.clip_labels)
        mask = (
            _is_predicted(probabilities) & frames.is_in_clip & np.isin(expected, allowed) & (len(allowed) > 1)
        )
        clips = list(frames.group_by_sequence(mask))
        peaks = [(probabilities[rows] @ self.membership[:, allowed]).max(axis=0).argmax() for rows in clips]
        first_rows = np.array([rows[0] for rows in clips], int)
        return Decisions(first_rows, expected[first_rows], allowed[np.array(peaks, int)])

    def _map_labels(self, frames: FrameTable, labels: np.ndarray) -> np.ndarray:
        """Convert indices into `frames.label_names` to indices into `self.names`."""
        indices = [
            self.names.index(name) if name in self.names else UNLABELLED for name in frames.label_names
        ]
        return np.array([*indices, UNLABELLED])[labels]


def _is_predicted(probabilities: np.ndarray) -> np.ndarray:
    return ~np.isnan(probabilities[:, 0])
