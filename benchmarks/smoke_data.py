"""A tiny stand-in for the data directory, with which `--smoke` checks that a benchmark runs. Its labels are arbitrary.

Every face is the tests' one photograph, and every clip is cut from the synthetic demo clip.
"""

import csv
import io
import sys
import zipfile
from collections.abc import Sequence
from itertools import islice, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import mien
from mien.actions import ARKIT_NAMES
from mien.pyav import av
from mien.videofile import read_video
from mien_device.sources.find import DEMO_CLIP

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import photos
import toy_kit

LABELS = "neutral", "anger", "disgust", "fear", "happiness", "sadness", "surprise"
ROW_COUNT, FRAME_COUNT = 14, 8
VIDEO_NAMES = (
    *("videos/actor_neutral_1.mp4", "videos/actor_surprise_strong.mp4", "videos/webcam.mp4"),
    *(
        "videos/head_turns.mp4",
        "videos/signing_eat.mkv",
        "videos/signing_sorry.mkv",
        "videos/signing_thanks.mkv",
    ),
    *("talking/grid_a_1.mp4", "talking/grid_b_1.mp4", "talking/address_1.mp4", "crema_d/1001_DFA_HAP_XX.flv"),
)


def write_smoke_data(directory: Path) -> None:
    photo = photos.load_astronaut()
    (face,) = mien.load().analyze(photo)
    pose = {"yaw_deg": face.yaw_deg, "pitch_deg": face.pitch_deg, "roll_deg": face.roll_deg}
    splits = [{"split": "val" if index % 4 == 3 else "train"} for index in range(ROW_COUNT)]
    vote_names = *LABELS, "contempt", "unknown", "not_a_face"
    face_sets: dict[str, list[dict[str, Any]]] = {
        "fairface": [row | {"age": "30-39", "gender": "Female", "race": "White"} for row in splits],
        "portraits": [row | {"source": "congress"} for row in splits],
        "ferplus": [
            {"split": split, "label": label} | {f"votes_{name}": 10 * (name == label) for name in vote_names}
            for split, label in product(("train", "val"), LABELS)
        ],
        "genki": [{"smile": index % 2} for index in range(4)],
        "london": [
            {"path": f"{subject}/{label}_{view}.webp", "subject": subject, "label": label_name, "view": view}
            for subject, (label, label_name), view in product(
                ("001", "002", "003", "004"),
                (("neutral", "neutral"), ("smiling", "happiness")),
                ("front", "left_3quarter", "right_3quarter"),
            )
        ],
        "ravdess_actor01": [
            {"subject": "01", "clip": f"take{index}", "frame": frame, "label": label, "intensity": "normal"}
            for (index, label), frame in product(enumerate(LABELS), range(2))
        ],
    }
    for name, rows in face_sets.items():
        landmarks = np.repeat(face.landmarks[None], len(rows), axis=0)
        _write_archive(
            directory / f"{name}.zip", [row | pose for row in rows], _encode_image(photo), landmarks
        )
    scene = cv2.resize(np.random.default_rng(0).integers(0, 256, (12, 16), np.uint8), (320, 240))
    _write_archive(
        directory / "backgrounds.zip", [row | {"source": "rooms"} for row in splits], _encode_image(scene)
    )

    clip = _encode_clip()
    for name in VIDEO_NAMES:
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_bytes(clip)
    clip_rows = [
        {"path": f"{subject}_{label}.mp4", "subject": subject, "label": label, "elicitation": "posed"}
        | {"rater_agreement_percent": 75, "rated_intensity": 3}
        for subject, label in product((1, 2, 3), LABELS[1:])
    ]
    _write_archive(directory / "pedfe.zip", clip_rows, clip)

    rng, action_names = np.random.default_rng(0), sorted(ARKIT_NAMES - {"tongueOut"})
    intensities = {name: rng.random((len(rows), len(action_names))) for name, rows in face_sets.items()}
    np.savez(directory / "actions.npz", names=action_names, **intensities)
    np.savez(
        directory / "pedfe_actions.npz",
        names=action_names,
        actions=rng.random((len(clip_rows), len(action_names))),
        row_index=np.arange(len(clip_rows)),
        frame_index=np.zeros(len(clip_rows), int),
    )
    np.savez(directory / "ict_facekit.npz", **toy_kit.build_kit_arrays())


def _encode_image(pixels: np.ndarray) -> bytes:
    return cv2.imencode(".webp", pixels)[1].tobytes()


def _encode_clip() -> bytes:
    content = io.BytesIO()
    with av.open(content, "w", "mp4") as container:
        stream = container.add_stream("mpeg4", rate=25, width=640, height=480, bit_rate=2_000_000)
        for pixels, _ in islice(read_video(DEMO_CLIP), FRAME_COUNT):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.resize(pixels, (640, 480)), "bgr24")))
        container.mux(stream.encode())
    return content.getvalue()


def _write_archive(
    path: Path, rows: Sequence[dict[str, Any]], content: bytes, landmarks: np.ndarray | None = None
) -> None:
    """Write an archive in which every row's file has this `content`."""
    rows = [{"path": f"{index}.webp"} | row for index, row in enumerate(rows)]
    index = io.StringIO()
    writer = csv.DictWriter(index, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("index.csv", index.getvalue())
        for row in rows:
            archive.writestr(row["path"], content)
        if landmarks is not None:
            with archive.open("landmarks.npy", "w") as file:
                np.save(file, landmarks)
