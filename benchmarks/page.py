"""CPU time and memory of the whole `mien run camera` process, with and without a viewer of the page (Linux).

    python benchmarks/page.py

The camera is a stand-in that delivers frames of the synthetic demo clip at 30 fps: grey as from a Pi camera, or
BGR as from a webcam. Its stored frames are not counted in the memory.
The viewer is a WebSocket client on loopback that sends each requested acknowledgement at once, as the page does
after drawing.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import aiohttp
import numpy as np

from mien.videofile import read_video
from mien_device.sources.find import DEMO_CLIP

CAMERA_PROGRAM = """
import json, re, sys, time
import numpy as np
from mien.frame import Frame
from mien_device import cli
from mien_device.sources import camera

path, warmup_count, arguments = json.loads(sys.argv[1])
frames = np.load(path)
if frames.ndim == 4:
    import mien.opencv  # as a webcam's driver does

def read_frames(*_):
    start_s = time.monotonic()
    for index in range(10**9):
        if index == warmup_count:
            cpu_start_s = time.process_time()
        if index == warmup_count + len(frames):
            cpu_ms = 1000 * (time.process_time() - cpu_start_s) / len(frames)
            resident_bytes = 1024 * int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1])
            print("measured", cpu_ms, (resident_bytes - frames.nbytes) / 1e6, file=sys.stderr, flush=True)
        time.sleep(max(start_s + index / 30 - time.monotonic(), 0))
        yield Frame(frames[index % len(frames)].copy(), index / 30)  # one copy, as from a driver's buffer

camera.select_driver = lambda _index: read_frames
cli.main(["run", "camera", "--events", *arguments])
"""
SERVE = ["--serve", "--port", "0"]
# The command's options, and the viewer's query and width in pixels.
CASES = {
    "No page": ([], None),
    "Page, no viewer": (SERVE, None),
    "One viewer, 640 px wide": (SERVE, ("", 640)),
    "One viewer, 640 px wide, `?fps=30`": (SERVE, ("?fps=30", 640)),
}


async def view_page(url: str, width_px: int, frame_times_s: list[float]) -> None:
    async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
        await socket.send_json({"width_px": width_px})
        async for message in socket:
            if message.type == aiohttp.WSMsgType.BINARY:
                frame_times_s.append(asyncio.get_running_loop().time())
                header_size = int.from_bytes(message.data[:4], "little")
                *_, needs_acknowledgement = json.loads(message.data[4 : 4 + header_size])
                if needs_acknowledgement:
                    await socket.send_json({"width_px": width_px})


async def measure_process(configuration: list, viewer: tuple[str, int] | None) -> tuple[float, float, float]:
    """Return the CPU time for each frame in ms, the resident memory in MB, and the viewer's frame rate."""
    command = sys.executable, "-c", CAMERA_PROGRAM, json.dumps(configuration)
    process = await asyncio.create_subprocess_exec(
        *command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    assert process.stderr is not None
    times_s, tasks, output = [], [], ""
    try:
        async for line in process.stderr:
            output += line.decode()
            words = line.decode().split()
            if viewer and b"live page at" in line:
                tasks.append(
                    asyncio.create_task(view_page(f"{words[-1]}socket{viewer[0]}", viewer[1], times_s))
                )
            elif words[:1] == ["measured"]:
                fps = (len(times_s) - 1) / (times_s[-1] - times_s[0]) if len(times_s) > 1 else 0.0
                return float(words[1]), float(words[2]), fps
        raise RuntimeError(f"mien run exited before the measurement:\n{output}")
    finally:
        for task in tasks:
            task.cancel()
        if process.returncode is None:
            process.kill()
        await process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rounds", type=int, default=3, help="the median is reported (default: 3)")
    parser.add_argument("--smoke", action="store_true", help="run one case on a few frames")
    args = parser.parse_args()
    warmup_count, frame_count, round_count = (3, 9, 1) if args.smoke else (30, 240, args.rounds)
    cases = dict(list(CASES.items())[2:3]) if args.smoke else CASES

    print("| Camera | Case | CPU ms a frame | Memory, MB | Viewer's fps |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        for camera, is_grey in (("Grey", True), ("Colour", False)):
            path = Path(directory, f"{camera}.npy")
            frames = np.array(
                [pixels for pixels, _ in islice(read_video(DEMO_CLIP, grey=is_grey), frame_count)]
            )
            np.save(path, frames)
            for name, (arguments, viewer) in cases.items():
                configuration = [str(path), warmup_count, arguments]
                rounds = [asyncio.run(measure_process(configuration, viewer)) for _ in range(round_count)]
                cpu_ms, memory_mb, fps = map(statistics.median, zip(*rounds, strict=True))
                print(f"| {camera} | {name} | {cpu_ms:.2f} | {memory_mb:.0f} | {fps:.0f} |", flush=True)


if __name__ == "__main__":
    main()
