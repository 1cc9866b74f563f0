"""The aarch64 instructions of each stage of a frame, counted under qemu on the synthetic demo clip.

    make check-aarch64
    python benchmarks/instructions.py [--model M]

Each stage includes the Python that calls its kernels. The frames are grey, as a Pi camera gives them, or BGR.
"""

import argparse
import json
import mmap
import os
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

import mien
from mien.storage import BUNDLED

HERE = Path(__file__).resolve().parent
WARM_UP_FRAMES, FRAMES = 20, 180  # the warm-up initialises the face's temporal state
# A clock rate, and assumed minimum and maximum instructions a cycle, cache misses included.
BOARDS = {
    "Pi Zero 2 W (Cortex-A53)": (1.0e9, 0.3, 0.7),
    "Pi 4 (Cortex-A72)": (1.5e9, 0.6, 1.3),
    "Pi 5 (Cortex-A76)": (2.4e9, 1.0, 2.2),
}


def count_instructions(model: mien.Model, frames: np.ndarray) -> dict[str, tuple[float, float]]:
    """Under qemu. A complex number carries both of the plugin's counts through the stream's own stage timer."""
    with Path(os.environ["MIEN_COUNTS"]).open("rb") as file:
        counts = memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)).cast("Q")

    def read_counters() -> complex:
        return complex(counts[0], counts[1])

    mien.timing.perf_counter = read_counters
    stages: dict[str, complex] = {}
    plain, timed, whole = model.stream(), model.stream(timings=stages), 0j
    for index, frame in enumerate(frames):
        if index == WARM_UP_FRAMES:
            stages.update(dict.fromkeys(stages, 0j))
            whole = 0j
        start = read_counters()
        plain.update(frame, index / 30)
        whole += read_counters() - start
        timed.update(frame, index / 30)
    frame_count = len(frames) - WARM_UP_FRAMES
    stages |= {"whole frame": whole}
    return {stage: (total.real / frame_count, total.imag / frame_count) for stage, total in stages.items()}


def run_emulated(model: Path, release: str, frame_count: int) -> list[dict[str, list[float]]]:
    from mien.opencv import cv2
    from mien.videofile import read_video
    from mien_device.sources.find import DEMO_CLIP

    colour = [frame for frame, _ in islice(read_video(DEMO_CLIP), WARM_UP_FRAMES + frame_count)]
    with tempfile.TemporaryDirectory() as directory:
        plugin, counts, clip = (Path(directory, name) for name in ("counter.so", "counts", "clip.npy"))
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", HERE / "counter.c", "-o", plugin], check=True)
        counts.write_bytes(bytes(16))
        environment = os.environ | {
            "QEMU_PLUGIN": str(plugin),
            "MIEN_COUNTS": str(counts),
            "PYTHONHASHSEED": "0",
        }
        command = [
            HERE.parent / "scripts/arm",
            release,
            "aarch64",
            "python",
            __file__,
            "--model",
            model,
            "--frames",
            clip,
        ]
        results = []
        for frames in ([cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame in colour], colour):
            np.save(clip, frames)
            results.append(json.loads(subprocess.check_output(command, env=environment)))
        return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", type=Path, default=BUNDLED)
    parser.add_argument("--release", default="trixie", choices=("bookworm", "trixie"))
    parser.add_argument("--smoke", action="store_true", help="count only two frames")
    parser.add_argument("--frames", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.frames:
        json.dump(count_instructions(mien.load(args.model), np.load(args.frames)), sys.stdout)
        return

    grey, colour = run_emulated(args.model, args.release, 2 if args.smoke else FRAMES)
    print("| Stage | Grey: thousands a frame | NEON | BGR: thousands a frame | NEON |\n|---|--:|--:|--:|--:|")
    for stage in grey:
        cells = [
            f"{total / 1000:,.0f} | {neon / (total or 1):.0%}" for total, neon in (grey[stage], colour[stage])
        ]
        print(f"| {stage} | {' | '.join(cells)} |")
    print(
        "\n| Board | GHz | Assumed instructions a cycle | Estimated ms a grey frame | Of one core at 30 fps |"
    )
    print("|---|--:|--:|--:|--:|")
    for board, (hertz, slow, fast) in BOARDS.items():
        low, high = (grey["whole frame"][0] / hertz / rate for rate in (fast, slow))
        times = f"{1000 * low:.1f} to {1000 * high:.1f} | {30 * low:.0%} to {30 * high:.0%}"
        print(f"| {board} | {hertz / 1e9:.1f} | {slow} to {fast} | {times} |")


if __name__ == "__main__":
    main()
