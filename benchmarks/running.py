"""The cost of `mien run` as a whole process (Linux).

    python benchmarks/running.py process         CPU time per camera frame, against recognition alone
    python benchmarks/running.py files VIDEO     against decoding alone, and on several files at once
    python benchmarks/running.py memory          the first result, and memory over 200,000 camera frames
    python benchmarks/running.py --smoke         each part once, on a few frames

The camera is simulated behind the real reader thread, with 640×480 grey frames of the synthetic demo clip. For
`process` it plays the clip at 30 fps. For `memory` it runs fast, and cycles through one face, none, four and none.
"""

import argparse
import compileall
import itertools
import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import mien
from mien.frame import Frame
from mien.videofile import read_video
from mien_device import cli
from mien_device.benchmark import create_crowded_scene, create_empty_scene
from mien_device.sources import camera
from mien_device.sources.find import DEMO_CLIP

CAMERA_FPS = 30
WARMUP_FRAME_COUNT = 10
PROCESS_OPTIONS = ("--events", "--events --gestures", "--out -", "--out - --actions --gestures")
DECODE_SCRIPT = "import sys, mien.videofile as v\nfor _ in v.read_video(sys.argv[1], grey=True): pass"
FAST_CAMERA_SCRIPT = """
import itertools, sys, time
import numpy as np
from mien.frame import Frame
from mien_device import cli
from mien_device.sources import camera

def read_frames(_capture, _on_mode):
    for index in itertools.count():  # read from disk each time, so that the simulation holds no memory
        row = index // 60 % 4 * 480 + index % 5
        yield Frame(np.fromfile(sys.argv[1], np.uint8, 480 * 640, offset=row * 640).reshape(480, 640), index / 30)
        time.sleep(0.0004)

camera.select_driver = lambda _index: read_frames
cli.main(["run", "camera", "--out", "-"])
"""


def measure_process(options: str, frame_count: int) -> np.ndarray:
    """Run the command in this process. Return the CPU ms per frame of all threads, recognition and capture."""
    images = [pixels for pixels, _ in itertools.islice(read_video(DEMO_CLIP, grey=True), frame_count)]
    recognition_s, capture_s, samples = 0.0, 0.0, []
    update_stream = mien.Stream.update

    def time_update(stream: mien.Stream, pixels: np.ndarray, time_s: float) -> list[mien.Face]:
        nonlocal recognition_s
        start_s = time.thread_time()
        faces = update_stream(stream, pixels, time_s)
        recognition_s += time.thread_time() - start_s
        return faces

    def read_frames(*_: object):
        nonlocal capture_s
        origin_s = time.monotonic()
        for index, pixels in enumerate(images):
            start_s = time.thread_time()
            time.sleep(max(origin_s + index / CAMERA_FPS - time.monotonic(), 0))
            if index in (WARMUP_FRAME_COUNT, len(images) - 1):
                samples.append((time.process_time(), recognition_s, capture_s))
            frame = Frame(pixels.copy(), index / CAMERA_FPS)  # a driver copies it out of its buffer
            capture_s += time.thread_time() - start_s
            yield frame

    mien.Stream.update, camera.select_driver = time_update, lambda _index: read_frames
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(null_descriptor, stream.fileno())
    if exit_code := cli.main(["run", "camera", *options.split()]):
        raise RuntimeError(f"mien run camera {options} exited with {exit_code}")
    return 1000 * np.subtract(samples[1], samples[0]) / (len(images) - 1 - WARMUP_FRAME_COUNT)


def report_process(option_sets: tuple[str, ...], frame_count: int, round_count: int) -> None:
    print("| `mien run camera` | Process, ms | Recognition | Capture | Ratio without capture | With it |")
    print("|---|--:|--:|--:|--:|--:|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as executor:
        for options in option_sets:
            rounds = executor.map(measure_process, [options] * round_count, [frame_count] * round_count)
            process_ms, recognition_ms, capture_ms = np.median(list(rounds), axis=0)
            print(
                f"| `{options}` | {process_ms:.3f} | {recognition_ms:.3f} | {capture_ms:.3f} "
                f"| {(process_ms - capture_ms) / recognition_ms:.2f} | {process_ms / recognition_ms:.2f} |",
                flush=True,
            )


def time_python(*arguments: object) -> tuple[float, float]:
    """Run Python with `arguments`, and return its wall time and CPU time in seconds."""
    before, start_s = os.times(), time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return time.perf_counter() - start_s, sum(after[2:4]) - sum(before[2:4])


def report_files(video: str | Path, round_count: int, directory: Path) -> None:
    core_count = len(os.sched_getaffinity(0))
    for package in ("mien", "mien_device"):  # as an install does; otherwise each start might compile them
        compileall.compile_dir(Path(find_spec(package).origin).parent, quiet=1)
    run_arguments = ["-m", "mien_device", "run", "--out", directory / "x.jsonl"]
    jobs = {"decoding alone": ["-c", DECODE_SCRIPT, video], "mien run": [*run_arguments, video]}
    jobs[f"mien run, {2 * core_count} copies"] = [*run_arguments, *[video] * 2 * core_count]
    rounds = [{name: time_python(*job) for name, job in jobs.items()} for _ in range(round_count)]
    best_times_s = {name: min(times_s[name] for times_s in rounds) for name in jobs}
    print(f"{core_count} cores, start-up included, best of {round_count}")
    for name, (wall_s, cpu_s) in best_times_s.items():
        ratio = wall_s / best_times_s["decoding alone"][0]
        print(
            f"{name:<22}{wall_s:6.2f} s {ratio:5.2f} times decoding; CPU {cpu_s:.2f} s, {cpu_s / wall_s:.2f} cores"
        )


def report_memory(frame_count: int, directory: Path) -> None:
    portrait, _ = next(read_video(DEMO_CLIP, grey=True))
    empty, scenes_path = create_empty_scene(portrait), directory / "scenes"
    np.vstack([portrait, empty, create_crowded_scene(portrait), empty, empty]).tofile(scenes_path)
    start_s, max_face_id = time.perf_counter(), 0
    command = [sys.executable, "-c", FAST_CAMERA_SCRIPT, scenes_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        for line_count, line in enumerate(itertools.islice(process.stdout, frame_count), 1):
            if line_count == 1:
                tick_count = sum(map(int, Path(f"/proc/{process.pid}/stat").read_text().split()[13:15]))
                cpu_s = tick_count / os.sysconf("SC_CLK_TCK")
                print(f"first result after {time.perf_counter() - start_s:.2f} s (CPU {cpu_s:.2f} s)")
            if line_count % 7 == 0:
                max_face_id = max([max_face_id, *(face["id"] for face in json.loads(line)["faces"])])
            if line_count % (frame_count // 10) == 0:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_mb, resident_mb = (
                    int(kb) * 1024 / 1e6 for kb in re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status)
                )
                print(
                    f"{line_count:>8,} frames {max_face_id + 1:>6,} faces: {resident_mb:.1f} MB, peak {peak_mb:.1f}",
                    flush=True,
                )
        if process.poll() is not None:
            sys.exit(f"mien run exited early, with {process.returncode}")
        process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=("process", "files", "memory"), default="process")
    parser.add_argument("video", nargs="?", default=DEMO_CLIP)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--frames", type=int, help="default: 300 for process, 200,000 for memory")
    parser.add_argument("--smoke", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if args.smoke:
            report_process(PROCESS_OPTIONS[:1], 2 * WARMUP_FRAME_COUNT, 1)
            report_files(DEMO_CLIP, 1, Path(directory))
            report_memory(50, Path(directory))
        elif args.part == "process":
            report_process(PROCESS_OPTIONS, args.frames or 300, args.rounds)
        elif args.part == "files":
            report_files(args.video, args.rounds, Path(directory))
        else:
            report_memory(args.frames or 200_000, Path(directory))


if __name__ == "__main__":
    main()
