"""Raspberry Pi cameras, through picamera2. Only the Y plane is read: it is the grey image."""

import atexit
import logging
import os
import re
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from mien.errors import InputError
from mien.frame import Frame, copy_luma
from mien_device.sources.mode import DEFAULT_SIZE, Mode, ModeCallback
from mien_device.sources.permissions import diagnose_permissions
from mien_device.sources.source import Capture, Frames

APT_PACKAGE = Path("/usr/lib/python3/dist-packages/picamera2")
BOARD_MODEL = Path("/proc/device-tree/model")
DEVICES = Path("/dev")
TIMEOUT_S = 2.0
STARTUP_FRAME_COUNT = 20  # libcamera discards seven or more while the exposure converges

_Y_PLANE_FIRST = ("YUV420", "YVU420", "NV12", "NV21")
_FULL_SIZE_FPS = 10  # the most that some sensors deliver at their full size
_BINNED_MAX_FPS = 40  # above this, a sensor needs a cropped mode, which libcamera selects
_SENSORS_WITHOUT_FAST_MODE = ("imx500",)  # the AI Camera's binned_size mode, at up to 30 fps, is its fastest
_BUSY_PATTERN = re.compile(r"busy|in use|acquire", re.IGNORECASE)


def list_attached() -> dict[str, str]:
    """Return the model of each camera by its id. libcamera lists webcams too, but OpenCV decodes those."""
    try:
        cameras = _import_picamera2().Picamera2.global_camera_info()
    except (ImportError, ValueError):
        return {}
    return {
        camera["Id"]: camera.get("Model", "camera") for camera in cameras if "usb" not in camera["Id"].lower()
    }


def diagnose_installation() -> str | None:
    """Return why this Python cannot use a Pi camera, and the remedy. None if it can, or if this is not a Pi."""
    try:
        _import_picamera2()
    except (ImportError, ValueError) as error:
        if "numpy" in str(error):
            return (
                f"picamera2 was built for apt's numpy, and pip's {np.__version__} hides it; "
                f"run: {sys.executable} -m pip uninstall numpy opencv-python-headless"
            )
        if getattr(error, "name", None) not in ("picamera2", "libcamera"):
            return (
                f"picamera2 cannot be imported ({error}); run: sudo apt install --reinstall python3-picamera2"
            )
        if APT_PACKAGE.is_dir():
            return (
                "picamera2 is installed, but this virtual environment cannot see it; "
                f"run: /usr/bin/python3 -m venv --system-site-packages {sys.prefix}"
            )
        if BOARD_MODEL.exists() and b"Raspberry Pi" in BOARD_MODEL.read_bytes():
            return "a Pi camera needs picamera2; run: sudo apt install python3-picamera2"
        return None
    return _diagnose_device_permissions()


def _diagnose_device_permissions() -> str | None:
    """libcamera silently omits a camera whose device nodes it cannot open."""
    patterns = ("media*", "video*", "v4l-subdev*", "dma_heap/vidbuf_cached", "dma_heap/linux,cma")
    return diagnose_permissions(node for pattern in patterns for node in sorted(DEVICES.glob(pattern)))


def read_frames(camera_id: str, capture: Capture, on_mode: ModeCallback) -> Frames:
    """Yield full-range grey frames with the sensor's timestamps."""
    picamera2 = _import_picamera2()
    camera = _open_camera(picamera2.Picamera2, camera_id)
    try:
        camera.configure(_create_configuration(camera, capture))
        # libcamera may silently change any of these.
        configuration = camera.camera_configuration()
        stream, colour_space = configuration["main"], configuration["colour_space"]
        if stream["format"] not in _Y_PLANE_FIRST:
            raise InputError(f"the camera gives {stream['format']}, not YUV420; try another --size")
        (width, height), stride = stream["size"], stream["stride"]
        is_full_range = colour_space is None or colour_space.range.name != "Limited"
        camera.start()
        fps = min(capture.camera_fps, _FULL_SIZE_FPS)
        for index in count():
            request = camera.capture_request(wait=TIMEOUT_S + (2 if index else STARTUP_FRAME_COUNT) / fps)
            try:
                with picamera2.MappedArray(request, "main", reshape=False, write=False) as mapped:
                    grey = copy_luma(mapped.array, width, height, stride, is_full_range)
                metadata = request.get_metadata()
            finally:
                request.release()
            if index == 0:
                on_mode(_parse_mode((width, height), metadata, camera.sensor_resolution, capture))
            yield Frame(grey, metadata["SensorTimestamp"] / 1e9)
    except TimeoutError as error:
        raise InputError("the camera sends no frames (check its ribbon cable)") from error
    except (RuntimeError, OSError) as error:
        raise InputError(f"the camera failed: {error}; try another --size or --fps") from error
    finally:
        with suppress(RuntimeError, OSError):  # a camera that has gone cannot be stopped either
            camera.cancel_all_and_flush()  # or a capture that timed out would keep the next frame for ever
            camera.close()


def _import_picamera2() -> ModuleType:
    os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:FATAL")
    logging.getLogger("picamera2").addHandler(logging.NullHandler())
    import picamera2

    return picamera2


def _open_camera(camera_class: Any, camera_id: str) -> Any:
    try:
        camera = camera_class([info["Id"] for info in camera_class.global_camera_info()].index(camera_id))
    except (ValueError, IndexError) as error:
        raise InputError("the camera is unplugged") from error
    except (RuntimeError, OSError) as error:
        raise InputError(_diagnose_device_permissions() or _describe_open_error(error)) from error
    atexit.unregister(camera.close)  # we close it ourselves; at exit, a hung driver would hang the process
    if not hasattr(camera, "cancel_all_and_flush"):  # it came with timeouts; picamera2 has no __version__
        camera.close()
        raise InputError("picamera2 is older than 0.3.20; run: sudo apt update && sudo apt full-upgrade")
    return camera


def _describe_open_error(error: Exception) -> str:
    cause = error.__cause__ or error  # picamera2 wraps every failure in the same RuntimeError
    if _BUSY_PATTERN.search(str(cause)):
        return f"the camera is busy ({cause}); close the program that uses it, such as mien or an rpicam app"
    return f"the camera failed to start ({cause}); check it with: rpicam-hello"


def _create_configuration(camera: Any, capture: Capture) -> dict[str, Any]:
    import libcamera

    controls: dict[str, object] = {}
    if "AfMode" in camera.camera_controls:  # a lens starts in manual focus, at about a metre
        controls["AfMode"] = libcamera.controls.AfModeEnum.Continuous
    if "FrameDurationLimits" in camera.camera_controls:
        controls["FrameDurationLimits"] = (round(1e6 / capture.camera_fps),) * 2
    # libcamera crops the view to the aspect ratio, and by default serves a small size from a cropped mode.
    binned_size = tuple(side // 2 for side in camera.sensor_resolution)
    size = capture.size or (8 * round(DEFAULT_SIZE[1] * binned_size[0] / binned_size[1] / 8), DEFAULT_SIZE[1])
    has_fast_mode = camera.camera_properties.get("Model") not in _SENSORS_WITHOUT_FAST_MODE
    needs_fast_mode = has_fast_mode and capture.camera_fps > _BINNED_MAX_FPS
    use_binning = not needs_fast_mode and size[0] <= binned_size[0] and size[1] <= binned_size[1]
    return camera.create_video_configuration(
        main={"format": "YUV420", "size": size},
        raw=None,
        colour_space=libcamera.ColorSpace.Sycc(),  # full range, like the photos that models are trained on
        buffer_count=4,
        controls=controls,
        display=None,
        encode=None,
        sensor={"output_size": binned_size} if use_binning else {},
    )


def _parse_mode(
    size: tuple[int, int], metadata: dict[str, Any], sensor: tuple[int, int], capture: Capture
) -> Mode:
    duration_us = metadata.get("FrameDuration")
    *_, width, height = metadata.get("ScalerCrop", sensor)
    fps = 1e6 / duration_us if duration_us else capture.camera_fps
    return Mode(size, fps, (width / sensor[0], height / sensor[1]))
