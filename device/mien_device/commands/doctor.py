"""Check the installation, the camera and the power, and give a remedy for each problem.

It opens the first camera for 3 s and stores no image. The exit code is 1 if something is broken; a
missing camera or optional library is only noted.

example:
  mien doctor
"""

import argparse
import importlib.util
import platform
import struct
import sys
from contextlib import closing
from itertools import islice

import cffi
import numpy as np

import mien
from mien.messages import escape_control_characters
from mien.videofile import read_video
from mien_device import board, options
from mien_device.sources import picamera
from mien_device.sources.camera import (
    MIN_BLINK_FPS,
    RATE_WINDOW_S,
    describe_missing_camera,
    list_cameras,
    read_camera,
)
from mien_device.sources.find import DEMO_CLIP
from mien_device.sources.mode import Mode
from mien_device.sources.source import Capture

CheckResult = tuple[str, str]  # "ok" or "note", and the details; a failed check raises MienError

CAMERA_TIMEOUT_S = 15

_EXTRA_MODULES = {"mqtt": "paho", "onnx": "onnxruntime", "train": "sklearn"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="M", help="check this model instead of the bundled one")


def run(args: argparse.Namespace) -> int:
    checks = {
        "system": _check_system,
        "kernels": _check_kernels,
        "video": _check_video,
        "opencv": _check_opencv,
        "model": lambda: _check_model(args),
        "camera": _check_camera,
        "power": _check_power,
        "extras": _check_extras,
    }
    has_failed = False
    for name, check in checks.items():
        try:
            status, details = check()
        except mien.MienError as error:
            status, details, has_failed = "FAIL", str(error), True
        print(f"{status:<5}{name:<8}{escape_control_characters(details)}", flush=True)
    return int(has_failed)


def _check_system() -> CheckResult:
    return (
        "ok",
        f"{board.read_name()}; Python {platform.python_version()}, {8 * struct.calcsize('P')}-bit, in {sys.prefix}",
    )


def _check_kernels() -> CheckResult:
    return "ok", f"{mien.simd_name()}; numpy {np.__version__}, cffi {cffi.__version__}"


def _check_video() -> CheckResult:
    from mien.pyav import av

    with closing(read_video(DEMO_CLIP)) as frames:
        next(frames)
    return "ok", f"PyAV {av.__version__} decodes H.264"


def _check_opencv() -> CheckResult:
    """OpenCV is optional: only webcams and drawing need it."""
    try:
        from mien.opencv import cv2
    except mien.MienError as error:
        return "note", str(error)
    if not hasattr(cv2, "VideoCapture"):  # what removing one of two OpenCV packages leaves
        raise mien.MienError(
            "OpenCV is partly uninstalled; run: pip install --force-reinstall opencv-python-headless"
        )
    return "ok", f"{cv2.__version__}, for webcams and drawing"


def _check_model(args: argparse.Namespace) -> CheckResult:
    model = options.load_model(args)
    stream = model.stream()
    with closing(read_video(DEMO_CLIP)) as frames:
        face_frame_count = sum(bool(stream.update(*frame)) for frame in islice(frames, 30))
    if not face_frame_count:
        raise mien.ModelError("it finds no face in the demo clip; reinstall Mien, or try another model")
    labels = ", ".join(model.labels)
    return "ok", f"tracks the demo's face in {face_frame_count} of 30 frames; labels: {labels}"


def _check_camera() -> CheckResult:
    if sys.platform != "linux":
        return "note", "cameras cannot be listed on this system; try: mien run camera"
    cameras = list_cameras()
    if not cameras:
        return "note", describe_missing_camera()
    mode = _measure_camera_mode(cameras[0].description)
    details = ", ".join(f"camera:{index} is {camera.description}" for index, camera in enumerate(cameras))
    details += f"; camera:0 gives {mode}"
    problem = picamera.diagnose_installation()
    if mode.fps < MIN_BLINK_FPS:
        problem = f"below {MIN_BLINK_FPS} fps, quick blinks are missed, so add light"
    return ("note", f"{details}; {problem}") if problem else ("ok", details)


def _measure_camera_mode(description: str) -> Mode:
    """Read the first camera for long enough that its mode has the measured frame rate, if that differs."""
    modes: list[Mode] = []
    idle_s = 0
    with closing(read_camera(0, Capture(), on_mode=modes.append)) as frames:
        for frame in frames:
            if frame is None and (idle_s := idle_s + 1) >= CAMERA_TIMEOUT_S:
                raise mien.MienError(f"{description} sent no frame for {CAMERA_TIMEOUT_S} s; check its cable")
            if frame is not None and frame.time_s > RATE_WINDOW_S:
                break
    return modes[-1]


def _check_power() -> CheckResult:
    flags, temperature_c = board.read_throttling_flags(), board.read_temperature_c()
    temperature = "no temperature sensor" if temperature_c is None else f"{temperature_c:.0f} C"
    if not flags:
        state = "throttling is not reported here" if flags is None else "never throttled"
        return "ok", f"{temperature}; {state}"
    remedy = (
        "use a stronger power supply" if "undervoltage" in " ".join(flags) else "add a heat sink or a fan"
    )
    return "note", f"{temperature}; {', '.join(flags)}; {remedy}"


def _check_extras() -> CheckResult:
    missing = [extra for extra, module in _EXTRA_MODULES.items() if not importlib.util.find_spec(module)]
    if missing:
        return "note", f"not installed, and not needed to run: {', '.join(missing)}"
    return "ok", ", ".join(_EXTRA_MODULES)
