"""The manifest row, which every reader yields whether or not the data set has a manifest."""

from dataclasses import dataclass

from mien.imagefile import IMAGE_SUFFIXES
from mien.results import Box
from mien.videofile import VIDEO_SUFFIXES

SPLITS = {
    **dict.fromkeys(("train", "training", "train_set"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "val_set", "dev", "publictest"), "val"),
    **dict.fromkeys(("test", "testing", "test_set", "privatetest"), "test"),
}

_VIDEO_SUFFIXES, _MEDIA_SUFFIXES = tuple(VIDEO_SUFFIXES), (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)


@dataclass(frozen=True, slots=True)
class Row:
    """An image, a video, one `frame` of a video, or its `interval_s`. Missing text is empty."""

    path: str
    label: str
    subject: str = ""
    clip: str = ""
    split: str = ""
    pose_bin: str = ""
    frame: int | None = None
    time_s: float | None = None
    interval_s: tuple[float, float] | None = None  # includes its start and excludes its end
    box: Box | None = None
    is_key_frame: bool | None = None  # the manifest's `train` column
    content: bytes | None = None  # an encoded image that has no file of its own
    actions: tuple[tuple[str, float], ...] = ()  # (name, intensity), where one is given


def is_video(path: str) -> bool:
    return path.lower().endswith(_VIDEO_SUFFIXES)


def is_media(path: str) -> bool:
    return path.lower().endswith(_MEDIA_SUFFIXES)
