"""CPU time of each feature through Python, the command, the live page and ONNX, on small and large inputs (Linux).

Every input is made from one real clip of a speech: cropped, scaled or tiled, with sensor noise added.
Start-up has a table of its own, and is excluded from the others.
"""

import asyncio
import compileall
import contextlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np

import mien
import page
from commands import measure_command
from comparison import create_parser, print_table
from mien.imagefile import read_image
from mien.pyav import av
from mien.storage.onnx_directory import PIPELINE_GRAPH_FILE, open_session
from mien.videofile import read_video
from mien_device import cli
from mien_export.onnx import save_onnx

FPS, NOISE_SIGMA, PAGE_FRAME_COUNT = 30, 2, 90


@dataclass(frozen=True)
class Scene:
    """`grid` is the columns and rows of faces, and `count` the number of frames or photos."""

    size: tuple[int, int]
    count: int
    grid: tuple[int, int] = (1, 1)


PHOTOS = {
    "48 px face": Scene((128, 96), 500),
    "640×480": Scene((640, 480), 200),
    "4K": Scene((3840, 2160), 8),
    "12 megapixels": Scene((4000, 3000), 8),
    "Crowd, 4K": Scene((3840, 2160), 8, (10, 6)),
}
VIDEOS = {
    "48 px face": Scene((128, 96), 900),
    "640×480": Scene((640, 480), 600),
    "1080p": Scene((1920, 1080), 300),
    "Crowd, 1080p": Scene((1920, 1080), 150, (6, 4)),
}
PHOTO_OPTIONS = ("--out x.jsonl", "--out x.csv --actions --landmarks", "--summary y.csv", "--video annotated")
VIDEO_OPTIONS = (
    "--events",
    "--events --gestures",
    "--events --gestures --threshold mouthPucker=0.5",
    "--out x.jsonl",
    "--out x.jsonl --actions --gestures",
    "--out x.csv --actions --landmarks",
    "--summary y.csv",
    "--video annotated.mp4",
    "--events --onnx exported",
)
COMMANDS = (
    "--help",
    "run photo.jpg",
    "run photo.jpg --onnx exported",
    "run clip.mp4",
    "run clip.mp4 --plot timeline.png",
    "doctor --help",
    "record --help",
    "inspect",
    "export --out copy.mien",
    "export --format onnx --out exported",
    "train --help",
    "evaluate --help",
)


def generate_frames(clip: Path, scene: Scene) -> Iterator[np.ndarray]:
    """Yield the clip, repeated as needed, scaled to the height of a tile, and centred in each."""
    (width, height), (columns, rows) = scene.size, scene.grid
    noise = (
        np.random.default_rng(0).normal(0, NOISE_SIGMA, (height + FPS, width, 1)).repeat(3, 2).astype(np.int8)
    )
    for index, (frame, _) in enumerate(islice(cycle(read_video(clip)), scene.count)):
        scale = height / rows / len(frame)
        frame = cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        tile = cv2.getRectSubPix(frame, (width // columns, height // rows), np.divide(frame.shape[1::-1], 2))
        yield cv2.add(cv2.repeat(tile, rows, columns), noise[index % FPS :][:height], dtype=cv2.CV_8U)


def write_video(path: Path, clip: Path, scene: Scene) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, options={"preset": "superfast"})
        stream.codec_context.width, stream.codec_context.height = scene.size
        for frame in generate_frames(clip, scene):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
        container.mux(stream.encode(None))


def time_calls(function: Callable[..., object], inputs: Sequence[object], item_count: int = 0) -> float:
    """Return the CPU ms of all threads for each input, or for each of `item_count` items."""
    start_s = time.process_time()
    for argument in inputs:
        function(argument)
    return 1000 * (time.process_time() - start_s) / (item_count or len(inputs))


def time_command(sources: Sequence[str], options: str, item_count: int) -> float:
    def run_command(_: object) -> None:
        if cli.main(["run", *sources, *options.split()]):
            raise RuntimeError(f"mien run {' '.join(sources)} {options} failed")

    with (
        Path(os.devnull).open("w") as null,
        contextlib.redirect_stdout(null),
        contextlib.redirect_stderr(null),
    ):
        return time_calls(run_command, [None], item_count)


def measure_photos(model: mien.Model, clip: Path, scene: Scene) -> dict[str, float]:
    directory = Path(tempfile.mkdtemp(dir="."))
    for index, frame in enumerate(generate_frames(clip, scene)):
        cv2.imwrite(str(directory / f"{index}.jpg"), frame)
    paths = sorted(directory.iterdir())
    images = [read_image(path, grey=True) for path in paths[:20]]
    session = open_session(Path("exported", PIPELINE_GRAPH_FILE).read_bytes())
    return {
        "Faces found": np.mean([len(model.analyze(image)) for image in images]),
        "Python: `read_image`, grey": time_calls(partial(read_image, grey=True), paths),
        "Python: `read_image`, BGR": time_calls(read_image, paths),
        "Python: `detect`": time_calls(model.detect, images),
        "Python: `analyze`": time_calls(model.analyze, images),
        f"`{PIPELINE_GRAPH_FILE}`": time_calls(lambda image: session.run(None, {"image": image}), images),
        **{f"`{options}`": time_command([directory.name], options, len(paths)) for options in PHOTO_OPTIONS},
    }


def measure_video(model: mien.Model, clip: Path, scene: Scene) -> dict[str, float]:
    write_video(path := Path("video.mp4"), clip, scene)
    frames, stream, results = list(read_video(path, grey=True)), model.stream(), []
    events, gestures = mien.Events(), mien.Gestures()
    recognition_ms = time_calls(lambda frame: results.append((stream.update(*frame), frame[1])), frames)
    np.save("frames.npy", [pixels for pixels, _ in frames[:PAGE_FRAME_COUNT]])
    page_configuration = [str(Path("frames.npy").absolute()), scene.count // 30, page.SERVE]
    return {
        "Faces found": np.mean([len(faces) for faces, _ in results]),
        "Python: `read_video`, grey": time_calls(
            lambda path: sum(1 for _ in read_video(path, grey=True)), [path], scene.count
        ),
        "Python: `stream.update`": recognition_ms,
        "Python: `Events.update`": time_calls(lambda result: events.update(*result), results),
        "Python: `Gestures.update`": time_calls(lambda result: gestures.update(*result), results),
        **{f"`{options}`": time_command([path.name], options, scene.count) for options in VIDEO_OPTIONS},
        "`--events`, four sources": time_command([path.name] * 4, "--events", 4 * scene.count),
        "A grey camera with one viewer": asyncio.run(page.measure_process(page_configuration, ("", 960)))[0],
    }


def print_columns(title: str, columns: dict[str, dict[str, float]]) -> None:
    names = next(iter(columns.values()))
    rows = ([name, *(f"{column[name]:.3g}" for column in columns.values())] for name in names)
    print_table(title, ["", *columns], rows)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--only", choices=("photos", "videos", "start-up"))
    args = parser.parse_args()
    model, clip = mien.load(), min(args.data.resolve().glob("talking/address_*.mp4"))
    smoke_scenes = {"Smoke": Scene((128, 96), 2)} if args.smoke else None
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        save_onnx(model, "exported")
        write_video(Path("clip.mp4"), clip, Scene((640, 480), 2))
        cv2.imwrite("photo.jpg", next(generate_frames(clip, Scene((640, 480), 1))))
        time_command(
            ["clip.mp4"], "--video annotated.mp4 --onnx exported", 1
        )  # imports what the commands need
        for part, scenes, measure in (("photos", PHOTOS, measure_photos), ("videos", VIDEOS, measure_video)):
            if args.only in (None, part):
                columns = {
                    name: measure(model, clip, scene) for name, scene in (smoke_scenes or scenes).items()
                }
                print_columns(f"CPU ms for each image, {part}", columns)
        if args.only in (None, "start-up"):
            for package in ("mien", "mien_device", "mien_export", "mien_trainer"):  # as an install does
                compileall.compile_dir(Path(find_spec(package).origin).parent, quiet=1)
            rows = (
                [f"`mien {command}`", f"{measure_command(command.split(), Path())[0]:.2f}"]
                for command in (COMMANDS[1:2] if args.smoke else COMMANDS)
            )
            print_table("Whole commands, on one photo or two frames", ["Command", "CPU s"], rows)


if __name__ == "__main__":
    main()
