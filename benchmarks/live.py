"""Network sources against the file that they carry: python benchmarks/live.py [CLIP]

The clip is served on loopback as RTSP (mediamtx must be on the PATH) and as MJPEG, through a relay that
delivers it in bursts of 0.4 s and loses 1% of the packets. The lag is measured without the relay, while
SIGSTOP lets `mien run` have only a part of each 50 ms.
"""

import argparse
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
import numpy as np

from mien.opencv import cv2
from mien.videofile import read_header, read_video
from mien_device.sources.find import DEMO_CLIP

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from device import streaming
from device.fakes import wait_until

MIEN_RUN = [sys.executable, "-m", "mien_device", "run"]
THROTTLE_DELAY_S, THROTTLE_PERIOD_S = 2.0, 0.05


def encode_h264(path, images, fps):
    """Encode as a network camera does: no B-frames, and a keyframe every two seconds."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("libx264", fps, options={"preset": "veryfast", "bf": "0", "g": str(2 * fps)})
        for index, image in enumerate(images):
            if not index:
                stream.codec_context.height, stream.codec_context.width = image.shape[:2]
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = index, Fraction(1, fps)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


@contextmanager
def run_mien(*arguments):
    """Yield the process, and a list that receives each of its records with the time of its arrival."""
    records = []
    with subprocess.Popen(
        [*MIEN_RUN, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        collector = threading.Thread(
            target=lambda: records.extend((json.loads(line), time.monotonic()) for line in process.stdout)
        )
        collector.start()
        try:
            yield process, records
        finally:
            process.terminate()
            collector.join()


def list_onsets(records):
    return sorted((record["label"], record["time_s"]) for record, _ in records if record["kind"] == "began")


def read_file_onsets(*arguments):
    with run_mien(*arguments, "--events", "--gestures") as (process, records):
        process.wait()
    return list_onsets(records)


def print_comparison(title, expected, actual):
    unmatched, errors_s = list(actual), []
    for label, time_s in expected:
        candidates = [onset for onset in unmatched if onset[0] == label and abs(onset[1] - time_s) < 0.5]
        if match := min(candidates, key=lambda onset: abs(onset[1] - time_s), default=None):
            unmatched.remove(match)
            errors_s.append(abs(match[1] - time_s))
    print(
        f"{title}: {len(errors_s)} of the file's {len(expected)} events, {len(unmatched)} others; "
        f"times differ by at most {max(errors_s, default=0):.3f} s"
    )


def compare_rtsp(directory, clip):
    with (
        streaming.serve_rtsp(directory) as (port, read_log),
        streaming.Relay(port, burst_s=0.4, loss_rate=0.01) as relay,
        ExitStack() as stack,
    ):
        runs = []

        def start_reader():
            url = f"rtsp://127.0.0.1:{relay.port}/clip"
            runs.append(stack.enter_context(run_mien(url, "--events", "--gestures")))
            wait_until(lambda: "is reading from" in read_log())

        streaming.publish_rtsp(clip, f"rtsp://127.0.0.1:{port}/clip", start_reader)
        time.sleep(1)
    print_comparison(
        f"RTSP, {relay.lost_count} packets lost", read_file_onsets(clip), list_onsets(runs[0][1])
    )


def compare_mjpeg(directory, images, fps):
    jpegs = [cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes() for image in images]
    (clip := directory / "clip.mjpeg").write_bytes(b"".join(jpegs))
    is_sent = threading.Event()

    def handle_request(handler):
        streaming.send_mjpeg(handler, [] if is_sent.is_set() else jpegs, fps)
        is_sent.set()

    with (
        streaming.serve_http(handle_request) as port,
        streaming.Relay(port, burst_s=0.4) as relay,
        run_mien(f"http://127.0.0.1:{relay.port}/", "--events", "--gestures") as (_, records),
    ):
        is_sent.wait(60 + len(jpegs) / fps)
        time.sleep(1)
    print_comparison("MJPEG", read_file_onsets(clip, "--fps", fps), list_onsets(records))


def measure_lag(directory, clip, duty_cycle):
    sent_s = []
    with streaming.serve_rtsp(directory) as (port, read_log), ExitStack() as stack:
        url, runs, is_finished = f"rtsp://127.0.0.1:{port}/clip", [], threading.Event()

        def throttle(process):
            while not is_finished.wait(duty_cycle * THROTTLE_PERIOD_S):
                process.send_signal(signal.SIGSTOP)
                time.sleep((1 - duty_cycle) * THROTTLE_PERIOD_S)
                process.send_signal(signal.SIGCONT)

        def start_reader():
            runs.append(stack.enter_context(run_mien(url, "--out", "-")))
            wait_until(lambda: "is reading from" in read_log())
            throttler = threading.Timer(THROTTLE_DELAY_S, throttle, [runs[0][0]])
            throttler.start()
            stack.callback(throttler.join)
            stack.callback(is_finished.set)

        streaming.publish_rtsp(clip, url, start_reader, lambda _: sent_s.append(time.monotonic()))
    records = runs[0][1]
    # FFmpeg's parser holds each frame until the next one begins, so the last waits for the disconnection.
    lags_s = [arrival_s - sent_s[0] - record["time_s"] for record, arrival_s in records[:-1]]
    lags_s = lags_s[round(THROTTLE_DELAY_S * read_header(clip).fps) :] or lags_s  # skip the start-up
    print(
        f"{duty_cycle:.0%} of the time: {len(records)} of {len(sent_s)} frames; "
        f"lag median {np.median(lags_s):.2f} s, maximum {max(lags_s):.2f} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clip", nargs="?", default=DEMO_CLIP)
    parser.add_argument("--duty-cycles", nargs="*", type=float, default=[0.2, 0.05], metavar="FRACTION")
    parser.add_argument("--scale", type=float, default=1.0, help="resize the clip, to load the decoder")
    parser.add_argument("--lag-only", action="store_true")
    parser.add_argument("--smoke", action="store_true", help="use one second of the clip")
    args = parser.parse_args()
    fps = round(read_header(args.clip).fps)

    def read_images():
        frames = islice(read_video(args.clip), fps if args.smoke else None)
        return (cv2.resize(image, None, fx=args.scale, fy=args.scale) for image, _ in frames)

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if not args.lag_only:
            compare_mjpeg(directory, read_images(), fps)
        if not shutil.which("mediamtx"):
            print("RTSP is skipped: mediamtx is not on the PATH")
            return
        clip = encode_h264(directory / "clip.mp4", read_images(), fps)
        if not args.lag_only:
            compare_rtsp(directory, clip)
        for duty_cycle in args.duty_cycles[: 1 if args.smoke else None]:
            measure_lag(directory, clip, duty_cycle)


if __name__ == "__main__":
    main()
