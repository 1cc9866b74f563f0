"""The extracted features of a data set, one row per face. Training and evaluation read nothing else."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from mien.features import FeaturePool

UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class FrameTable:
    """The frames of a sequence are contiguous and in order. Mirrored copies, used only to train, come last."""

    pool: FeaturePool
    label_names: tuple[str, ...]
    rest_label: str | None
    pose_bin_names: tuple[str, ...]  # empty unless the data set names its pose bins

    features: np.ndarray
    poses_deg: np.ndarray  # yaw and pitch
    occlusion_masks: np.ndarray
    occlusion_scores: np.ndarray
    mouth_openings: np.ndarray  # the temporal filter derives its speech level from these
    times_s: np.ndarray
    labels: np.ndarray
    is_key_frame: np.ndarray  # a single image, or a frame of a clip that is selected for training
    is_mirrored: np.ndarray
    sequence_ids: np.ndarray
    is_in_clip: np.ndarray
    clip_labels: np.ndarray  # the only label of the frame's sequence, apart from the rest label
    subject_ids: np.ndarray  # if the data set names no subjects, each sequence has its own
    pose_bin_indices: np.ndarray  # into `pose_bin_names`

    action_names: tuple[str, ...] = ()
    action_intensities: np.ndarray | None = None  # faces × actions; NaN where missing
    has_unlabelled_onsets: bool = False  # no row has the rest label, and clips are assumed to start with it
    sequence_names: tuple[str, ...] = ()  # by sequence id, for messages

    def __len__(self) -> int:
        return len(self.labels)

    def select_rows(self, rows: np.ndarray) -> FrameTable:
        """Return the frames at the indices, or under the mask, `rows`."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(
            self, **{name: value[rows] for name, value in values.items() if isinstance(value, np.ndarray)}
        )

    def group_by_sequence(self, mask: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the row indices under `mask` for each sequence, without mirrored frames."""
        rows = np.flatnonzero(mask & ~self.is_mirrored)
        if len(rows):
            yield from np.split(rows, np.flatnonzero(np.diff(self.sequence_ids[rows])) + 1)
