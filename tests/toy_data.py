"""Small data sets with known labels: frame tables, and images on disk."""

from pathlib import Path

import numpy as np

import toys
from mien.opencv import cv2
from mien_trainer.data import FrameTable

POOL = toys.create_pool(distances=12, angles=12, boxes=4)
CLIP_INTENSITIES = (0, 0, 0, 0.5, 1, 1)


def create_frames(
    subject_count=12, *, identity=8.0, signal=40.0, yaws=(0,), labels=toys.LABELS, seed=0
) -> FrameTable:
    """Return a clip from the first label to each other label, for each subject and yaw.

    Features are the sum of a subject's offset, the expression's offset in that view, and noise. `identity` and
    `signal` are the standard deviations of those offsets.
    """
    rng = np.random.default_rng(seed)
    subject_offsets = rng.normal(0, identity, (subject_count, len(POOL)))
    label_offsets = rng.normal(0, signal, (len(yaws), len(labels), len(POOL))) * (
        np.arange(len(POOL)) % 3 == 0
    )
    shape = (subject_count, len(yaws), len(labels) - 1, len(CLIP_INTENSITIES))
    subject_ids, views, clip_indices, frame_indices = np.indices(shape).reshape(4, -1)
    intensities, clip_labels, count = np.take(CLIP_INTENSITIES, frame_indices), clip_indices + 1, len(views)
    values = 128 + subject_offsets[subject_ids] + intensities[:, None] * label_offsets[views, clip_labels]
    frame_labels = np.select([intensities == 0, intensities == 1], [0, clip_labels], -1)
    return FrameTable(
        POOL,
        labels,
        labels[0],
        (),
        features=(values + rng.normal(0, 2, values.shape)).clip(0, 255).astype(np.uint8),
        poses_deg=np.column_stack([np.take(yaws, views), np.zeros(count)]) + rng.normal(0, 2, (count, 2)),
        occlusion_masks=np.zeros(count, int),
        occlusion_scores=np.zeros(count),
        mouth_openings=np.zeros(count),
        times_s=frame_indices / 4,
        labels=frame_labels,
        is_key_frame=frame_labels >= 0,
        is_mirrored=np.zeros(count, bool),
        sequence_ids=np.arange(count) // len(CLIP_INTENSITIES),
        is_in_clip=np.ones(count, bool),
        clip_labels=clip_labels,
        subject_ids=subject_ids,
        pose_bin_indices=np.full(count, -1),
        sequence_names=tuple(f"clip {index}" for index in range(count // len(CLIP_INTENSITIES))),
    )


def draw_stripes(is_vertical: bool, seed: int) -> np.ndarray:
    """Return a thumbnail, which the trainer treats as a crop of a face."""
    rng = np.random.default_rng(seed)
    wave = 60 * np.sin(np.arange(48) * rng.uniform(0.4, 0.8) + rng.uniform(0, 6))
    pixels = 128 + wave + rng.normal(0, 8, (48, 48))
    return (pixels if is_vertical else pixels.T).clip(0, 255).astype(np.uint8)


def write_file(path: Path, content: np.ndarray | str = "") -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        content.encode() if isinstance(content, str) else cv2.imencode(".png", content)[1].tobytes()
    )
    return path


def write_photos(directory: Path, subject_count: int = 6, labels: tuple[str, str] = ("calm", "wink")) -> Path:
    """Write two photos of each label for each subject, and return the path of their manifest."""
    lines = ["path,label,subject"]
    for index in range(4 * subject_count):
        write_file(directory / f"{index}.png", draw_stripes(index % 2 == 1, index))
        lines.append(f"{index}.png,{labels[index % 2]},s{index // 4}")
    return write_file(directory / "faces.csv", "\n".join(lines) + "\n")
