"""Renders the clip that `mien run demo` plays, and defines its ground truth.

python -m mien_trainer.render.demo ICT-FaceKit device/mien_device/demo.mp4
"""

import argparse
from itertools import accumulate
from pathlib import Path

from mien.files import replace_atomically
from mien.opencv import cv2
from mien.pyav import av
from mien_trainer.render import Cue, Pose, draw_subject, film, load_kit

FPS, SIZE = 30, (640, 480)
SCRIPT = (
    Cue("neutral", 1.5),
    Cue("happiness", 1.5),
    Cue("neutral", 0.9),
    Cue("surprise", 1.3),
    Cue("neutral", 0.9),
    Cue("anger", 1.3),
    Cue("neutral", 0.8),
    Cue("neutral", 0.8, pose=Pose(yaw_deg=28), onset_s=0.8),
    Cue("happiness", 1.3, pose=Pose(yaw_deg=28)),
    Cue("happiness", 0.8, onset_s=0.8),
    Cue("neutral", 0.9),
)
# (time_s, label) for each cue, at the midpoint of its onset.
CHANGES_S = tuple(
    (end_s - cue.duration_s + cue.onset_s / 2, cue.label)
    for cue, end_s in zip(SCRIPT, accumulate(cue.duration_s for cue in SCRIPT), strict=True)
)


def get_label_at(time_s: float) -> str:
    return next((label for start_s, label in reversed(CHANGES_S) if start_s <= time_s), SCRIPT[0].label)


def write_demo(kit_path: Path, output_path: Path) -> None:
    subject = draw_subject(load_kit(kit_path), seed=17)
    frames = film(subject, SCRIPT, seed=15, fps=FPS, size=SIZE, face_px=200, colour=True, noise=0)
    with (
        replace_atomically(output_path) as temporary_path,
        av.open(str(temporary_path), "w", options={"movflags": "faststart"}) as video,
    ):
        stream = video.add_stream(
            "libx264", FPS, {"crf": "23", "preset": "slow"}, width=SIZE[0], height=SIZE[1]
        )
        for frame in frames:
            cv2.rectangle(frame.image, (10, 440, 124, 30), (30, 30, 30), cv2.FILLED)
            cv2.putText(frame.image, "synthetic", (18, 462), 0, 0.7, (255, 255, 255), 1, cv2.LINE_AA)
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame.image, "bgr24")))
        video.mux(stream.encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Render the demo clip.")
    parser.add_argument("kit_path", type=Path, help="ICT-FaceKit")
    parser.add_argument("output_path", type=Path, help="the .mp4 file to write")
    write_demo(**vars(parser.parse_args()))
