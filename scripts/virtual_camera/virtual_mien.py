"""The `mien` command, with what picamera2 needs in order to drive a camera that is not a Pi's."""

import os
import sys
from types import SimpleNamespace

os.environ.setdefault("LIBCAMERA_LOG_LEVELS", "*:FATAL")
# For a display, which Mien never opens.
_FORMATS = dict.fromkeys(["RGB888", "BGR888", "XRGB8888", "XBGR8888", "YUV420", "YVU420", "NV12"])
sys.modules["pykms"] = SimpleNamespace(PixelFormat=SimpleNamespace(**_FORMATS))

from picamera2 import Picamera2  # noqa: E402
from picamera2.allocators import LibcameraAllocator  # noqa: E402

from mien_device.cli import main  # noqa: E402

_configure, _make_requests = Picamera2.configure, Picamera2._make_requests


def configure(camera: Picamera2, configuration: dict) -> None:
    """The virtual camera fills only buffers that it made itself."""
    camera.allocator = LibcameraAllocator(camera.camera)
    _configure(camera, configuration)


def make_requests(camera: Picamera2) -> list:
    """Its first frames are ready before `start` returns, and picamera2 would never reuse their buffers."""
    camera.started = True
    return _make_requests(camera)


Picamera2.configure, Picamera2._make_requests = configure, make_requests
Picamera2._get_raw_modes = lambda _: [{"format": "SRGGB10", "size": (640, 480)}]  # it has no raw stream

if __name__ == "__main__":
    sys.exit(main())
