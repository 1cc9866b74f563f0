"""Time and peak memory of each command, on a small input and one ten times larger, on one core (Linux).

    python benchmarks/commands.py --data DATA [--only train evaluate]
    python benchmarks/commands.py --smoke

The inputs are subsets of the data directory. Each command starts with an empty cache.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# By row: the command line, the unit of its input, and the size of the small input.
COMMANDS = {
    "start-up": ("run photos --out faces.jsonl", "photos", 1),
    "annotated video": ("run clip.avi --video annotated.mp4", "frames", 36),
    "render": ("render {data}/ict_facekit.npz --out corpus --subjects {count} --frames 3", "people", 2),
    "train": ("train faces --out own.mien", "faces", 200),
    "train, clips": ("train corpus --out multiview.mien", "people from `render`", 2),
    "train-landmarks": ("train-landmarks points.csv --out aligner.mien", "faces", 60),
    "train-detector": ("train-detector objects rooms --max-learners 60 --out detector.mien", "crops", 200),
    "evaluate": ("evaluate faces --model --report report.html", "faces", 200),
    "export, ONNX": ("export --max-trees {count} --format onnx --out exported", "trees a forest", 50),
    "export, refitted": ("export --max-size 1MB --data faces --out small.mien", "faces", 200),
}
DEMO_ROWS = ("start-up", "annotated video")  # these need no data directory


def write_inputs(data: Path | None, directory: Path, scale: int) -> None:
    """Run this in a separate process, since a child's peak memory starts from its parent's."""
    from itertools import islice

    import cv2

    from mien.videofile import read_video
    from mien_device.sources.find import DEMO_CLIP

    def write_image(name: str, pixels: object) -> None:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(directory / name), pixels)

    def get_input_size(row: str) -> int:
        return scale * COMMANDS[row][2]

    clip = cv2.VideoWriter(str(directory / "clip.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 30, (640, 480))
    for index, (frame, _) in enumerate(islice(read_video(DEMO_CLIP), get_input_size("annotated video"))):
        clip.write(frame)
        if index < get_input_size("start-up"):
            write_image(f"photos/{index}.jpg", frame)
    clip.release()
    if data is None:
        return
    from mien_trainer.bundled.archives import read_archive

    fer = read_archive(data, "ferplus", "val")
    common_labels = ("neutral", "anger", "happiness", "sadness", "surprise")
    faces = [
        (row["label"], pixels)
        for row, pixels in zip(fer.rows, fer.images, strict=True)
        if row["label"] in common_labels
    ]
    for index, (label, pixels) in enumerate(faces[: get_input_size("train")]):
        write_image(f"faces/{label}/{index}.png", pixels)
        write_image(f"objects/{index}.png", pixels)
    for index, pixels in enumerate(read_archive(data, "backgrounds", "val").images[: 10 * scale]):
        write_image(f"rooms/{index}.png", pixels)

    lines = [["path", *(f"{axis}{point}" for point in range(68) for axis in "xy")]]
    for index, portrait in enumerate(
        read_archive(data, "fairface", "val").faces[: get_input_size("train-landmarks")]
    ):
        write_image(f"portraits/{index}.png", portrait.pixels)
        lines.append([f"portraits/{index}.png", *map(str, portrait.landmarks.ravel())])
    (directory / "points.csv").write_text("\n".join(map(",".join, lines)))


def measure_command(arguments: list[str], directory: Path) -> tuple[float, float]:
    """Run `mien` with `arguments` in `directory`, and return its CPU seconds and peak MB."""
    with tempfile.TemporaryDirectory() as cache, (directory / "log").open("w+") as log:
        command, environment = (
            [sys.executable, "-m", "mien_device", *arguments],
            os.environ | {"XDG_CACHE_HOME": cache},
        )
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"mien {' '.join(arguments)} failed:\n{(directory / 'log').read_text()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path)
    parser.add_argument("--smoke", action="store_true", help="only the rows that need no data")
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=COMMANDS, metavar="ROW")
    args = parser.parse_args()
    if not (args.data or args.smoke):
        parser.error("give --data DATA or --smoke")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    data = None if args.smoke else args.data.resolve()

    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        directories = {1: Path(small), 2 if args.smoke else 10: Path(large)}
        with ProcessPoolExecutor(1) as writer:
            list(writer.map(write_inputs, [data] * 2, directories.values(), directories))
        print(
            "| Command | Small input | CPU s | Peak MB | Ten times it: CPU s | Peak MB |\n|---|---|--:|--:|--:|--:|"
        )
        for name in DEMO_ROWS if args.smoke else args.only:
            command, unit, count = COMMANDS[name]
            cells = [name, f"{unit}: {count}"]
            for scale, directory in directories.items():
                arguments = [argument.format(data=data, count=scale * count) for argument in command.split()]
                cells.append("{:.1f} | {:.0f}".format(*measure_command(arguments, directory)))
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
