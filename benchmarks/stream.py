"""`stream.update` beside the baseline, MediaPipe Face Mesh, taking turns on the same frames and one core (Linux).

    python benchmarks/stream.py --data DATA [--model M] [--before CHECKOUT]

Times are CPU time, with default settings. Between two frames comes a write to 64 MB (cold), a wait for a camera of
30 fps (paced, for each scene's first 3 s), or nothing (warm). The first frame of a clip is timed separately.
"With events" adds `Events.update` and `Gestures.update`.
"""

import os
import sys
from collections import defaultdict
from contextlib import ExitStack
from itertools import batched, product
from pathlib import Path

import cv2
import numpy as np

import mien
import peers
from comparison import create_parser
from mien_device import board
from scenes import Scene, create_scenes

BATCH_FRAMES, PACED_BATCHES = 30, 3
OURS, WITH_EVENTS, BEFORE, BASELINE = "Mien", "With events", "Before", "Face Mesh"

Runs = dict[
    tuple[str, str], list[tuple[float, int]]
]  # seconds and faces, by treatment or "first", and by program


def time_scene(
    scene: Scene, programs: dict[str, peers.Peers], model: Path | None, treatments: list[str]
) -> Runs:
    runs: Runs = defaultdict(list)
    for number, clip in enumerate(scene.clips):
        for batch_index, pairs in enumerate(batched(clip, BATCH_FRAMES, strict=False)):
            (frames, times_s), restart = zip(*pairs, strict=True), batch_index == 0
            is_paced = number == 0 and batch_index < PACED_BATCHES
            selected = [treatment for treatment in treatments if treatment != "paced" or is_paced]
            for treatment, (name, program) in product(selected, programs.items()):
                if name == BASELINE:
                    timings = program.face_mesh(frames, scene.people or 1, restart, treatment)
                else:
                    timings = program.mien(
                        frames,
                        times_s,
                        None if name == BEFORE else model,
                        restart,
                        treatment,
                        name == WITH_EVENTS,
                    )
                rows = list(zip(*timings, strict=True))
                runs["first", name] += rows[:restart]
                runs[treatment, name] += rows[restart:]
    return runs


def format_row(scene: str, treatment: str, runs: Runs, names: list[str]) -> str:
    ms = {name: 1000 * np.array(runs[treatment, name])[:, 0] for name in names}
    faces = " / ".join(f"{np.mean(runs[treatment, name], axis=0)[1]:.2f}" for name in (OURS, BASELINE))
    cells = [scene, treatment, f"{len(ms[OURS]):,}", faces, f"{np.percentile(ms[OURS], 99):.2f}"]
    cells += [f"{ms[name].mean():.3f}" for name in names]
    cells += [f"{ms[BASELINE].mean() / ms[name].mean():.1f}×" for name in (OURS, WITH_EVENTS)]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    options = create_parser(__doc__, peer=True)
    add = options.add_argument
    add("--before", type=Path, metavar="CHECKOUT", help="also time this built checkout of another release")
    add("--treatments", nargs="+", choices=peers.TREATMENTS, default=peers.TREATMENTS)
    add("--scenes", default="", metavar="TEXT", help="only those whose names hold this")
    args = options.parse_args()

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # the programs' processes inherit it
    cv2.setNumThreads(1)
    with ExitStack() as stack:
        programs = {OURS: stack.enter_context(peers.Peers(sys.executable))}
        programs[WITH_EVENTS] = stack.enter_context(peers.Peers(sys.executable))
        programs[BASELINE] = stack.enter_context(peers.Peers(args.peers))
        if args.before:
            programs[BEFORE] = stack.enter_context(peers.Peers(sys.executable, args.before))
        header = ["Scene", "Caches", "Frames", "Faces, Mien / baseline", "p99", *programs]
        header += ["Speed-up", "With events"]
        print(f"{board.read_name()}, {mien.simd_name()}; times in ms a frame.\n")
        print(f"| {' | '.join(header)} |\n|---|---{'|--:' * (len(header) - 2)}|")
        for scene in create_scenes(args.data):
            if args.scenes in scene.name:
                runs = time_scene(scene, programs, args.model, args.treatments)
                for treatment in (*args.treatments, "first"):
                    print(format_row(scene.name, treatment, runs, list(programs)), flush=True)


if __name__ == "__main__":
    main()
