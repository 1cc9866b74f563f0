"""The videos that `stream.py` times: the data directory's clips, and its actor pasted into its cluttered rooms."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from mien.videofile import read_video
from mien_trainer.bundled.archives import read_archive

Clip = Iterator[tuple[np.ndarray, float]]

VGA, FULL_HD = (640, 480), (1920, 1080)
MAX_FRAMES = 300
ROOM_COUNT = 8
STATIC_FRAME_COUNT, NOISE_SIGMA = 150, 2.0  # in grey levels
OTHER_CLIPS = ("webcam.mp4", "head_turns.mp4", "signing_eat.mkv", "signing_sorry.mkv", "signing_thanks.mkv")
# Where the actor's frame goes: its centre and its height, as fractions of the image.
ONE_PERSON = [(0.45, 0.7, 0.6)]
EIGHT_PEOPLE = [((column + 0.5) / 4, row, 0.4) for row in (0.3, 0.8) for column in range(4)]


@dataclass(frozen=True)
class Scene:
    name: str
    people: int
    clips: list[Clip]


def create_scenes(data_directory: Path) -> list[Scene]:
    actor = sorted(data_directory.glob("videos/actor_*.mp4"))
    backgrounds = read_archive(data_directory, "backgrounds", "val")
    pairs = zip(backgrounds.rows, backgrounds.images, strict=True)
    rooms = [pixels for row, pixels in pairs if row["source"] == "rooms"]
    rooms = rooms[:: max(1, len(rooms) // ROOM_COUNT)][:ROOM_COUNT]
    compositors = [
        partial(composite_clip, actor[index % len(actor)], room) for index, room in enumerate(rooms)
    ]
    return [
        Scene("Actor on white", 1, [read_clip(path) for path in actor]),
        Scene("Other clips", 1, [read_clip(data_directory / "videos" / name) for name in OTHER_CLIPS]),
        Scene("Cluttered room", 1, [composite(ONE_PERSON, VGA) for composite in compositors]),
        Scene("Empty room", 0, [composite([], VGA) for composite in compositors]),
        Scene("Empty room, still camera", 0, [simulate_static_camera(room) for room in rooms[::2]]),
        Scene("Eight faces", 8, [composite(EIGHT_PEOPLE, VGA) for composite in compositors[:2]]),
        Scene("Cluttered room, 1080p", 1, [composite(ONE_PERSON, FULL_HD) for composite in compositors[:4]]),
    ]


def read_clip(path: Path) -> Clip:
    for frame, time_s in islice(read_video(path), MAX_FRAMES):
        yield _resize_to_fill(frame, VGA), time_s


def composite_clip(
    actor: Path, room: np.ndarray, positions: list[tuple[float, float, float]], size: tuple[int, int]
) -> Clip:
    """The camera pans a pixel a frame, so that no two frames show the detector the same windows."""
    width, height = size
    backdrop = cv2.cvtColor(_resize_to_fill(room, (width + 110, height)), cv2.COLOR_GRAY2BGR)
    for index, (frame, time_s) in enumerate(read_video(actor)):
        image = backdrop[:, index : index + width].copy()
        person = cv2.bitwise_not(cv2.inRange(frame, (235, 235, 235), (255, 255, 255)))
        for x, y, relative_height in positions:
            zoom = relative_height * height / len(frame)
            matrix = np.array([[zoom, 0, x * width - zoom * 320], [0, zoom, y * height - zoom * 240]])
            cv2.copyTo(cv2.warpAffine(frame, matrix, size), cv2.warpAffine(person, matrix, size), image)
        yield image, time_s


def simulate_static_camera(room: np.ndarray) -> Clip:
    """Nothing changes but the sensor's noise."""
    rng, image = np.random.default_rng(0), _resize_to_fill(room, VGA)
    for index in range(STATIC_FRAME_COUNT):
        noisy = cv2.add(image, NOISE_SIGMA * rng.standard_normal(image.shape, np.float32), dtype=cv2.CV_8U)
        yield cv2.cvtColor(noisy, cv2.COLOR_GRAY2BGR), index / 30


def _resize_to_fill(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return `pixels` scaled to cover `size`, and cropped to it."""
    zoom = max(size[0] / pixels.shape[1], size[1] / pixels.shape[0])
    scaled = cv2.resize(pixels, None, fx=zoom, fy=zoom)
    left, top = (scaled.shape[1] - size[0]) // 2, (scaled.shape[0] - size[1]) // 2
    return np.ascontiguousarray(scaled[top : top + size[1], left : left + size[0]])
