"""Rendering throughput in frames per CPU second, from animation to sensor noise.

python benchmarks/rendering.py --data DATA
"""

import argparse
import sys
import time
from pathlib import Path

import cv2

from mien_trainer.render import Cue, Pose, Rig, draw_subject, film, load_kit

SCRIPT = Cue("neutral", 1, speech=True), Cue("happiness", 3, speech=True, pose=Pose(30, 10), onset_s=3)
CONFIGURATIONS = (
    ((160, 160), 90, False),
    ((256, 256), 144, False),
    ((640, 480), 200, True),
)  # size, face_px, colour


def load_toy_rig() -> Rig:
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    from toy_kit import build_toy_rig

    return build_toy_rig()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    inputs = parser.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--data", type=Path, help="the directory that contains ict_facekit.npz")
    inputs.add_argument("--smoke", action="store_true", help="render a few frames of a toy head")
    args = parser.parse_args()
    rig, fps = (load_toy_rig(), 2) if args.smoke else (load_kit(args.data / "ict_facekit.npz"), 30)
    subject = draw_subject(rig, seed=0)
    cv2.setNumThreads(1)
    print("| Frame | Face | Frames per second |\n|---|---|---|")
    for size, face_px, colour in CONFIGURATIONS:
        start_s = time.process_time()
        frame_count = sum(
            1 for _ in film(subject, SCRIPT, fps=fps, size=size, face_px=face_px, colour=colour)
        )
        throughput = frame_count / (time.process_time() - start_s)
        print(f"| {size[0]}×{size[1]} {'colour' if colour else 'grey'} | {face_px} px | {throughput:.0f} |")


if __name__ == "__main__":
    main()
