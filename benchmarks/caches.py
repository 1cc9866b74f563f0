"""What a cold frame reads from memory, under cachegrind with the caches of a Pi 4 and a Zero 2 (needs valgrind).

    python benchmarks/caches.py [--model M]

The frames are the synthetic demo clip's, in grey as a Pi camera gives them, and the caches are emptied before each.
The code is this machine's, so on x86 the misses of instructions are only a guide to ARM's.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np

import mien
from mien.storage import BUNDLED

WARM_UP_FRAMES, FRAMES = 40, 60
LINE = 64
# Bytes and ways of the first level's instructions and data, and of the last level.
BOARDS = {
    "Pi 4": {"I1": (48 << 10, 3), "D1": (32 << 10, 2), "LL": (1 << 20, 16)},
    "Zero 2 W": {"I1": (32 << 10, 2), "D1": (32 << 10, 4), "LL": (512 << 10, 16)},
}
KERNEL_FILES = (Path(__file__).resolve().parents[1] / "runtime/mien/kernels").glob("*.[ch]")
KERNELS = {
    name for path in KERNEL_FILES for name in re.findall(r"^\w.* \*?(\w+)\(", path.read_text(), re.MULTILINE)
}
OTHER_CODE = "Python and its libraries"


def run_frames(model: mien.Model, frames: np.ndarray, recognised_count: int) -> None:
    """Under valgrind. Frames after the first `recognised_count` cost only their eviction, which two runs cancel."""
    stream, eviction_buffer = model.stream(), np.zeros(2 << 20 >> 3, np.int64)
    for index, frame in enumerate(frames):
        eviction_buffer += 1
        if index < recognised_count:
            stream.update(frame, index / 30)


def simulate_caches(board: str, model: Path, clip: Path, recognised_count: int) -> dict[str, np.ndarray]:
    """Instructions, first-level misses and last-level misses, by kernel."""
    out = clip.with_name("counts")
    caches = [f"--{level}={size},{ways},{LINE}" for level, (size, ways) in BOARDS[board].items()]
    valgrind = ["valgrind", "--tool=cachegrind", "--cache-sim=yes", *caches, f"--cachegrind-out-file={out}"]
    program = [sys.executable, __file__, "--model", model, "--run-frames", clip, str(recognised_count)]
    subprocess.run(
        [*valgrind, *program], env=os.environ | {"PYTHONHASHSEED": "0"}, capture_output=True, check=True
    )
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    for line in out.read_text().splitlines():
        if line.startswith("fn="):
            function = line[3:].partition(".")[0]
            kernel = function if function in KERNELS else OTHER_CODE
        elif line[:1].isdigit():
            events = np.array(line.split()[1:], float).reshape(3, 3)  # fetches, reads and writes, by level
            counts[kernel] += events[0, 0], *events[:, 1:].sum(axis=0)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", type=Path, default=BUNDLED)
    parser.add_argument("--smoke", action="store_true", help="simulate one board on two frames")
    parser.add_argument("--run-frames", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run_frames:
        run_frames(mien.load(args.model), np.load(args.run_frames[0]), int(args.run_frames[1]))
        return

    from mien.videofile import read_video
    from mien_device.sources.find import DEMO_CLIP

    rows: dict[str, list[np.ndarray]] = defaultdict(list)
    warm_up_count, frame_count = (1, 1) if args.smoke else (WARM_UP_FRAMES, FRAMES)
    boards = list(BOARDS)[: 1 if args.smoke else None]
    with tempfile.TemporaryDirectory() as directory:
        clip, length = Path(directory, "clip.npy"), warm_up_count + frame_count
        np.save(clip, [frame for frame, _ in islice(read_video(DEMO_CLIP, grey=True), length)])
        for board in boards:
            idle, busy = (
                simulate_caches(board, args.model, clip, count) for count in (warm_up_count, length)
            )
            for kernel in busy:
                rows[kernel].append((busy[kernel] - idle[kernel]) / frame_count)
    table = {name: np.array(rows[name]) for name in sorted(rows, key=lambda name: -rows[name][0][2])}
    table["Whole frame"] = sum(table.values())
    header = " | ".join(f"{board}: first-level misses | kB from memory" for board in boards)
    print(f"| Code | Thousands of instructions | {header} |\n|---{'|--:' * (1 + 2 * len(boards))}|")
    for name, counts in table.items():
        if counts[0, 2] * LINE >= 1000:
            cells = " | ".join(f"{first:,.0f} | {last * LINE / 1000:,.0f}" for _, first, last in counts)
            print(f"| {name} | {counts[0, 0] / 1000:,.0f} | {cells} |")


if __name__ == "__main__":
    main()
