"""Selecting a camera, and limiting and measuring its frame rate. Pi cameras come first, then webcams."""

import math
import sys
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import numpy as np

from mien.errors import InputError
from mien.messages import report
from mien_device.sources import picamera, webcam
from mien_device.sources.live import consume_frames
from mien_device.sources.mode import Driver, Mode, ModeCallback
from mien_device.sources.reader import Reader
from mien_device.sources.source import Capture, Frames, FramesOrStalls, SourceStatus

# Exposure and focus converge in frames, not seconds, and libcamera discards the first seven or more.
MIN_SENSOR_FPS = 5
MIN_BLINK_FPS = 20  # a quick blink lasts 0.1 s, and needs two frames
RATE_WINDOW_S = 3.0
RATE_TOLERANCE = 1.2  # the factor by which a measured rate must differ from the last one reported


@dataclass(frozen=True, slots=True)
class Camera:
    description: str
    driver: Driver


def list_cameras() -> list[Camera]:
    """`camera:N` is index N of this list. Each driver reopens its own camera, even after a replug."""
    cameras = [
        Camera(f"{model} (picamera2)", partial(picamera.read_frames, camera_id))
        for camera_id, model in picamera.list_attached().items()
    ]
    return cameras + [
        Camera(f"{device.model} ({device.node})", partial(webcam.read_frames, device))
        for device in webcam.list_attached()
    ]


def describe_missing_camera() -> str:
    remedy = "plug in a USB webcam or, on a Pi, check the ribbon cable with: rpicam-hello --list-cameras"
    return f"no camera found; {picamera.diagnose_installation() or remedy}"


def camera_frames(
    number: int = 0, capture: Capture | None = None, on_mode: ModeCallback | None = None
) -> Generator[tuple[np.ndarray, float] | None, None, None]:
    """Like `read_camera`, with each frame as `(pixels, time_s)`."""
    with closing(read_camera(number, capture or Capture(), on_mode=on_mode)) as frames:
        for frame in frames:
            yield (frame.pixels, frame.time_s) if frame else None


def read_camera(
    index: int, capture: Capture, status: SourceStatus | None = None, on_mode: ModeCallback | None = None
) -> FramesOrStalls:
    """Yield a camera's frames, or None after a second without one. The camera is reopened if it fails."""
    name = f"camera:{index}"
    on_new_mode = lru_cache(maxsize=1)(on_mode or partial(_report_mode, name, capture))
    select_driver_once = cache(partial(select_driver, index))  # indices shift when a camera is unplugged

    def connect() -> Frames:
        return _read_at_rate(select_driver_once(), capture, on_new_mode)

    return consume_frames(Reader(name, connect, status, capture.retry_at_start))


def select_driver(index: int) -> Driver:
    if sys.platform != "linux":  # OpenCV cannot list cameras there
        return partial(webcam.read_opencv_frames, index)
    cameras = list_cameras()
    if not cameras:
        raise InputError(describe_missing_camera())
    if index >= len(cameras):
        choices = ", ".join(f"camera:{n} is {camera.description}" for n, camera in enumerate(cameras))
        raise InputError(f"there is no camera:{index}; {choices}")
    return cameras[index].driver


def _report_mode(name: str, capture: Capture, mode: Mode) -> None:
    message = f"{name} gives {mode}"
    if mode.fps * RATE_TOLERANCE < capture.camera_fps:
        message += f", not the {capture.camera_fps:g} fps requested"
        if mode.fps < MIN_BLINK_FPS:
            remedy = "add light" if mode.is_fps_measured else "try a smaller --size"
            message += f"; below {MIN_BLINK_FPS} fps, quick blinks are missed, so {remedy}"
    report(message)


def _read_at_rate(driver: Driver, capture: Capture, on_mode: ModeCallback) -> Frames:
    """Decimate a camera that runs several times as fast as requested, and report changes of its real rate."""
    fps = capture.camera_fps
    mode: Mode | None = None
    min_step_s = 0.0

    def set_mode(sensor_mode: Mode) -> None:
        nonlocal mode, min_step_s
        stride = max(round(sensor_mode.fps / fps), 1)
        min_step_s = (stride - 0.5) / sensor_mode.fps if stride > 1 else 0.0
        on_mode(mode := replace(sensor_mode, fps=sensor_mode.fps / stride))

    previous_s, window_start_s, window_frame_count = -math.inf, -math.inf, 0
    with closing(driver(replace(capture, fps=fps * math.ceil(MIN_SENSOR_FPS / fps)), set_mode)) as frames:
        for frame in frames:
            if frame.time_s - previous_s <= min_step_s:
                continue
            previous_s = frame.time_s
            window_frame_count += 1
            if previous_s - window_start_s >= RATE_WINDOW_S:
                measured_fps = window_frame_count / (previous_s - window_start_s)  # 0 for the first frame
                if (
                    mode
                    and measured_fps
                    and not 1 / RATE_TOLERANCE < measured_fps / mode.fps < RATE_TOLERANCE
                ):
                    on_mode(mode := replace(mode, fps=measured_fps, is_fps_measured=True))
                window_start_s, window_frame_count = previous_s, 0
            yield frame
