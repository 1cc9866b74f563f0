"""USB webcams, through OpenCV."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mien.errors import InputError
from mien.frame import Frame, copy_luma, has_huffman_tables
from mien_device.sources.mode import DEFAULT_SIZE, Mode, ModeCallback
from mien_device.sources.permissions import diagnose_permissions
from mien_device.sources.source import Capture, Frames

VIDEO4LINUX = Path("/sys/class/video4linux")
DEVICES = Path("/dev")
MAX_BAD_FRAMES = 60
TIMEOUT_S = 5.0

FrameFactory = Callable[[np.ndarray, float], Frame | None]  # from OpenCV's buffer; None if that is corrupt


@dataclass(frozen=True, slots=True)
class Webcam:
    model: str
    node: Path
    port: Path  # the device in sysfs, which names the USB port; identical webcams often share a serial number
    is_unique_model: bool


def list_attached() -> list[Webcam]:
    """A webcam's second device node, whose index is 1, carries only metadata."""
    models = {
        entry: (entry / "name").read_text(errors="replace").strip()
        for entry in sorted(VIDEO4LINUX.glob("video*"), key=lambda entry: int(entry.name[5:]))
        if (entry / "index").read_text().strip() == "0" and _is_external(entry / "device")
    }
    model_counts = Counter(models.values())
    return [
        Webcam(model, DEVICES / entry.name, (entry / "device").resolve(), model_counts[model] == 1)
        for entry, model in models.items()
    ]


def _is_external(device: Path) -> bool:
    """Exclude a Pi's codecs and ISP, whose bus name depends on the kernel. A virtual camera has no device."""
    return not device.exists() or (device / "subsystem").resolve().name in ("usb", "pci")


def read_frames(webcam: Webcam, capture: Capture, on_mode: ModeCallback) -> Frames:
    """A replugged webcam may have a new node. It may also have a new port, if no other is of its model."""
    same_model = [device for device in list_attached() if device.model == webcam.model]
    matches = [device for device in same_model if device.port == webcam.port]
    if not matches and webcam.is_unique_model:
        matches = same_model
    if not matches:
        remedy = "" if webcam.is_unique_model else "; plug it into the same USB port"
        raise InputError(f"the camera {webcam.model} is unplugged{remedy}")
    if problem := diagnose_permissions([matches[0].node]):
        raise InputError(problem)
    yield from read_opencv_frames(str(matches[0].node), capture, on_mode)


def read_opencv_frames(device: str | int, capture: Capture, on_mode: ModeCallback) -> Frames:
    """`device` is a V4L2 node, or OpenCV's index on other systems."""
    from mien.opencv import cv2

    is_v4l2 = isinstance(device, str)
    camera = cv2.VideoCapture(device, cv2.CAP_V4L2 if is_v4l2 else cv2.CAP_ANY)
    try:
        width, height = capture.size or DEFAULT_SIZE
        if width * height > 640 * 480:  # more than USB 2 carries uncompressed at 30 fps
            camera.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
        camera.set(cv2.CAP_PROP_FRAME_WIDTH, width)
        camera.set(cv2.CAP_PROP_FRAME_HEIGHT, height)
        camera.set(cv2.CAP_PROP_FPS, capture.camera_fps)
        create_frame = _disable_colour_conversion(cv2, camera) if is_v4l2 else Frame
        if (frame := _read_valid_frame(cv2, camera, create_frame)) is None:
            raise InputError(
                f"camera {device} is busy, missing or not allowed; close the program that uses it, "
                "or let this terminal use the camera"
            )
        fps = camera.get(cv2.CAP_PROP_FPS)
        on_mode(Mode((frame.pixels.shape[1], frame.pixels.shape[0]), fps if fps > 0 else capture.camera_fps))
        while frame is not None:
            yield frame
            frame = _read_valid_frame(cv2, camera, create_frame)
        raise InputError(f"camera {device} stopped sending frames")
    finally:
        camera.release()


def _disable_colour_conversion(cv2: Any, camera: Any) -> FrameFactory:
    """For the two usual formats, read V4L2's own buffers: converting to BGR costs more than recognition."""
    fourcc = int(camera.get(cv2.CAP_PROP_FOURCC))
    size = int(camera.get(cv2.CAP_PROP_FRAME_WIDTH)), int(camera.get(cv2.CAP_PROP_FRAME_HEIGHT))
    factories: dict[int, FrameFactory] = {
        cv2.VideoWriter.fourcc(*"YUYV"): partial(_create_yuyv_frame, cv2, *size),
        cv2.VideoWriter.fourcc(*"MJPG"): partial(_create_jpeg_frame, cv2),
    }
    return factories[fourcc] if fourcc in factories and camera.set(cv2.CAP_PROP_CONVERT_RGB, 0) else Frame


def _create_yuyv_frame(cv2: Any, width: int, height: int, buffer: np.ndarray, time_s: float) -> Frame | None:
    if buffer.size < 2 * width * height or buffer.size % (2 * height):
        return None
    yuyv = buffer.reshape(height, -1, 2)[:, :width]  # OpenCV's versions differ in the shape that they return
    grey = copy_luma(cv2.extractChannel(yuyv, 0), width, height, width, is_full_range=False)
    return Frame(grey, time_s, partial(cv2.cvtColor, yuyv, cv2.COLOR_YUV2BGR_YUYV))


def _create_jpeg_frame(cv2: Any, buffer: np.ndarray, time_s: float) -> Frame | None:
    if (grey := cv2.imdecode(buffer, cv2.IMREAD_GRAYSCALE)) is None:
        return None
    jpeg = buffer.tobytes()
    convert_to_bgr = partial(cv2.imdecode, buffer, cv2.IMREAD_COLOR)
    return Frame(grey, time_s, convert_to_bgr, jpeg if has_huffman_tables(jpeg) else None)


def _read_valid_frame(cv2: Any, camera: Any, create_frame: FrameFactory) -> Frame | None:
    """Skip corrupt frames. OpenCV raises an error for an empty MJPG frame."""
    for _ in range(MAX_BAD_FRAMES):
        started_s = time.monotonic()
        try:
            is_delivered, buffer = camera.read()
            if is_delivered:
                # V4L2 timestamps each buffer on the monotonic clock; other systems give no usable time.
                now_s, timestamp_s = time.monotonic(), camera.get(cv2.CAP_PROP_POS_MSEC) / 1000
                if frame := create_frame(buffer, timestamp_s if 0 <= now_s - timestamp_s < 1 else now_s):
                    return frame
        except cv2.error:
            pass
        if time.monotonic() - started_s > TIMEOUT_S:
            break
    return None
