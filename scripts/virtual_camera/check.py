"""Run inside the root that run.sh makes: checks what `mien run camera` gives, and prints what it cost."""

import json
import os
import subprocess
import sys
import time
from itertools import islice, pairwise

FRAMES = 200
MIEN = [sys.executable, "/opt/mien/virtual_mien.py"]
ENVIRONMENT = os.environ | {"LD_PRELOAD": "/opt/dma_heap.so"}

OTHER_CHECKS = """
import numpy, PIL.Image, virtual_mien
from mien_device.sources import picamera, source
[identity] = picamera.list_attached()
for _ in range(2):  # the second time, it has been closed and is opened again
    frames = picamera.read_frames(identity, source.Capture(), print)
    grey = next(frames).pixels
    shown = [numpy.asarray(PIL.Image.open(f"/opt/frames/{index}.jpg").convert("L"), int) for index in range(4)]
    error = min(abs(grey - picture).mean() for picture in shown)
    assert error < 1, error
    assert virtual_mien.main(["run", "camera"]) == 1  # busy
    frames.close()
print(f"the Y plane is within {error:.2f} grey levels of the picture shown; a busy camera is refused")
"""


def peak_mb(process: subprocess.Popen) -> float:
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, status
    return usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    subprocess.run([sys.executable, "-c", OTHER_CHECKS], env=ENVIRONMENT, check=True, timeout=120)
    started_s = time.monotonic()
    process = subprocess.Popen(
        [*MIEN, "run", "camera", "--out", "-"], env=ENVIRONMENT, stdout=subprocess.PIPE
    )
    records = [json.loads(process.stdout.readline())]
    first_s = time.monotonic() - started_s
    records += map(json.loads, islice(process.stdout, FRAMES - 1))
    process.terminate()
    process.stdout.read()
    memory_mb = peak_mb(process)
    with_face = sum(len(record["faces"]) == 1 for record in records)
    assert with_face >= 0.95 * FRAMES, with_face
    assert all(before["time_s"] < after["time_s"] for before, after in pairwise(records))
    alone_mb = peak_mb(subprocess.Popen([sys.executable, "-c", "import virtual_mien"], env=ENVIRONMENT))
    print(
        f"{len(records)} frames through picamera2, {with_face} with the face; first result after {first_s:.2f} s"
    )
    print(f"peak memory {memory_mb:.0f} MB, of which importing picamera2 and Mien takes {alone_mb:.0f} MB")


main()
