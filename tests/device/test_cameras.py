import itertools
import os
import shutil
import sys
from contextlib import closing, nullcontext
from pathlib import Path
from types import MappingProxyType, SimpleNamespace

import numpy as np
import pytest

from device.fakes import wait_until
from mien import InputError
from mien.frame import Frame
from mien.opencv import cv2
from mien_device.sources import camera, live, picamera, reader, webcam
from mien_device.sources.camera import camera_frames, list_cameras
from mien_device.sources.mode import Mode
from mien_device.sources.source import Capture, SourceStatus

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cameras are listed on Linux only")

IMAGE = np.random.default_rng(0).integers(0, 256, (66, 100), np.uint8)
STRIDE = 128


@pytest.fixture(autouse=True)
def isolate_machine(monkeypatch, tmp_path):
    """A machine with no camera, no picamera2 and short timeouts."""
    monkeypatch.setitem(sys.modules, "picamera2", None)
    monkeypatch.setattr(webcam, "VIDEO4LINUX", tmp_path / "sys")
    monkeypatch.setattr(webcam, "DEVICES", tmp_path)
    monkeypatch.setattr(picamera, "DEVICES", tmp_path)
    monkeypatch.setattr(picamera, "APT_PACKAGE", tmp_path / "apt")
    monkeypatch.setattr(picamera, "BOARD_MODEL", tmp_path / "model")
    monkeypatch.setattr(reader, "RECONNECT_DELAY_S", 0.03)
    monkeypatch.setattr(live, "POLL_INTERVAL_S", 0.01)


@pytest.fixture
def pi(monkeypatch):
    """A fake picamera2 with a simulated clock. It logs its calls, and raises `faults` in place of frames.

    Like libcamera, it discards its first frames, and crops the view to the aspect ratio of the frame.
    """
    pi = SimpleNamespace(calls=[], faults={}, range="Full", format="YUV420", luma=IMAGE, unreleased_count=0)
    pi.open_error, pi.max_fps = None, 1000
    clock = itertools.count()

    class Picamera2:
        sensor_resolution = (3280, 2464)
        camera_properties = MappingProxyType({"Model": "imx219"})
        camera_controls = ("FrameDurationLimits",)
        create_video_configuration = dict
        cancel_all_and_flush = staticmethod(lambda: pi.calls.append("cancel_all_and_flush"))
        close = staticmethod(lambda: pi.calls.append("close"))

        def __init__(self, number):
            if pi.open_error:
                raise pi.open_error
            pi.calls.append(f"open {number}")

        @staticmethod
        def global_camera_info():
            return [
                {"Id": "/base/i2c/imx219@10", "Model": "imx219"},
                {"Id": "/base/usb@0-1", "Model": "C270"},
            ]

        def configure(self, requested):
            pi.requested = requested
            self.duration_us = max(requested["controls"]["FrameDurationLimits"][0], 1e6 / pi.max_fps)
            scale = min(np.divide(self.sensor_resolution, requested["main"]["size"]))
            self.crop = (0, 0, *(int(scale * side) for side in requested["main"]["size"]))

        def start(self):
            pi.calls.append("start")
            self.discard_count = 9

        def camera_configuration(self):
            stream = {"format": pi.format, "size": (100, 66), "stride": STRIDE}
            return {"main": stream, "colour_space": SimpleNamespace(range=SimpleNamespace(name=pi.range))}

        def capture_request(self, wait):
            if (tick := next(clock)) in pi.faults:
                raise pi.faults[tick]
            if (self.discard_count + 1) * self.duration_us / 1e6 > wait:
                raise TimeoutError
            self.discard_count = 0
            planes = np.full((99, STRIDE), 7, np.uint8)
            planes[:66, :100] = pi.luma
            pi.unreleased_count += 1

            def release():
                planes[:] = 0
                pi.unreleased_count -= 1

            metadata = {"SensorTimestamp": 5_000_000_000 + 1000 * self.duration_us * tick}
            metadata |= {"FrameDuration": self.duration_us, "ScalerCrop": self.crop}
            return SimpleNamespace(array=planes.ravel(), release=release, get_metadata=lambda: metadata)

    module = SimpleNamespace(Picamera2=Picamera2, MappedArray=lambda request, *_, **__: nullcontext(request))
    controls = SimpleNamespace(AfModeEnum=SimpleNamespace(Continuous=2))
    libcamera = SimpleNamespace(ColorSpace=SimpleNamespace(Sycc=str), controls=controls)
    monkeypatch.setitem(sys.modules, "picamera2", module)
    monkeypatch.setitem(sys.modules, "libcamera", libcamera)
    pi.camera = Picamera2
    return pi


@pytest.fixture
def every_frame(monkeypatch):
    """Bypass the reader thread, since the fakes do not run in real time."""
    monkeypatch.setattr(camera, "consume_frames", lambda reader: reader._connect())


def plug_in(root: Path, number: int, model: str, index=0, bus="usb", port=None) -> None:
    entry, device = root / f"sys/video{number}", root / f"ports/{number if port is None else port}"
    entry.mkdir(parents=True)
    if not device.exists():
        device.mkdir(parents=True)
        (device / "subsystem").symlink_to(root / bus)
    (entry / "device").symlink_to(device)
    (entry / "name").write_text(model + "\n")
    (entry / "index").write_text(f"{index}\n")
    (root / entry.name).touch()


def unplug(root: Path, number: int) -> None:
    shutil.rmtree(root / f"sys/video{number}")
    (root / f"video{number}").unlink()


def read_first_frame(number: int = 0, **capture):
    with closing(camera_frames(number, Capture(**capture))) as frames:
        return next(filter(None, frames))


def test_the_y_plane_is_read_without_its_padding(pi):
    with closing(picamera.read_frames("/base/i2c/imx219@10", Capture((100, 66), 25), print)) as frames:
        first, second = next(frames), next(frames)
    assert np.array_equal(first.pixels, IMAGE)
    assert (first.time_s, second.time_s, pi.unreleased_count, pi.calls[-1]) == (5.0, 5.04, 0, "close")
    assert pi.requested["controls"] == {"FrameDurationLimits": (40_000, 40_000)}
    assert pi.requested["sensor"] == {"output_size": (1640, 1232)}


def test_limited_range_is_stretched(pi):
    pi.range, pi.luma = "Limited", np.rint(16 + IMAGE / 255 * 219)
    assert np.abs(read_first_frame()[0].astype(int) - IMAGE).max() <= 1


@pytest.mark.parametrize("fault", [TimeoutError(), RuntimeError("gone")])
def test_a_camera_that_stalls_is_reopened(pi, fault, capfd):
    pi.faults = dict.fromkeys((3, 4), fault)
    with closing(camera_frames(0, Capture())) as frames:
        received = list(itertools.takewhile(lambda frame: frame is None or frame[1] < 0.15, frames))
    assert None in received
    assert pi.calls == ["open 0", "start", "cancel_all_and_flush", "close"] * 3
    assert [line.split()[-1] for line in capfd.readouterr().err.splitlines()] == ["fps", "back", "back"]


@pytest.mark.parametrize(
    ("setting", "value", "problem"),
    [
        ("open_error", RuntimeError("in use"), r"busy \(in use\); close"),
        ("open_error", RuntimeError("no IPA module"), r"failed to start \(no IPA module\)"),
        ("format", "XRGB8888", "not YUV420"),
        ("faults", {0: TimeoutError()}, "cable"),
    ],
)
def test_a_camera_that_never_worked_is_an_error(pi, setting, value, problem):
    setattr(pi, setting, value)
    with pytest.raises(InputError, match=problem):
        read_first_frame()


def test_pi_cameras_come_first_and_only_real_webcams_follow(pi, tmp_path):
    plug_in(tmp_path, 0, "unicam", bus="platform")
    plug_in(tmp_path, 2, "C270")
    plug_in(tmp_path, 3, "C270", index=1)
    plug_in(tmp_path, 10, "bcm2835-codec-decode", bus="vchiq-bus")
    plug_in(tmp_path, 20, "Other")
    plug_in(tmp_path, 21, "Loopback")
    (tmp_path / "sys/video21/device").rename(tmp_path / "gone")
    assert [listed.description.split()[0] for listed in list_cameras()] == [
        "imx219",
        "C270",
        "Other",
        "Loopback",
    ]
    with pytest.raises(InputError, match="no camera:4; camera:0 is imx219"):
        read_first_frame(4)


def test_a_lens_that_can_focus_does(pi):
    pi.camera.camera_controls += ("AfMode",)
    read_first_frame()
    assert pi.requested["controls"]["AfMode"] == 2


@pytest.mark.usefixtures("every_frame")
@pytest.mark.parametrize("fps", [0.2, 1, 3, 4.9, 25])
def test_a_slow_camera_starts_and_keeps_its_rate(pi, fps, capfd):
    times_s = [time_s for _, time_s in itertools.islice(camera_frames(0, Capture(fps=fps)), 4)]
    assert np.diff(times_s) == pytest.approx(1 / fps, rel=1e-4)
    assert capfd.readouterr().err == f"mien: camera:0 gives 100x66 at {fps} fps\n"


def test_a_wide_sensor_keeps_its_view_or_the_crop_is_named(pi, capfd):
    pi.camera.sensor_resolution, pi.max_fps = (4608, 2592), 14
    read_first_frame()
    assert (pi.requested["main"]["size"], pi.requested["sensor"]) == (
        (856, 480),
        {"output_size": (2304, 1296)},
    )
    assert capfd.readouterr().err.count("at 14 fps, not the 30") == 1
    read_first_frame(size=(640, 480))
    assert "cropped to 75% of its width," in capfd.readouterr().err


def test_an_old_picamera2_is_told_to_upgrade(pi):
    del pi.camera.cancel_all_and_flush
    with pytest.raises(InputError, match=r"older than 0\.3\.20.*upgrade"):
        read_first_frame()
    assert pi.calls == ["open 0", "close"]


@pytest.mark.parametrize(
    ("name", "is_listed"),
    [("media0", False), ("dma_heap/linux,cma", False), ("dma_heap/vidbuf_cached", True)],
)
def test_a_node_that_is_denied_names_its_group(pi, tmp_path, monkeypatch, name, is_listed):
    node = tmp_path / name
    node.parent.mkdir(exist_ok=True)
    node.touch()
    node.chmod(0o660)
    os.chown(node, -1, os.getgid() or 44)
    monkeypatch.setattr(os, "access", lambda path, _: path != node)  # root is denied nothing
    pi.open_error = PermissionError(13, "Permission denied")
    if not is_listed:
        pi.camera.global_camera_info = list
    with pytest.raises(InputError, match=f"{name}; run: sudo usermod -aG {node.group()} "):
        read_first_frame()
    node.chmod(0o600)
    with pytest.raises(InputError, match="udev rule"):
        read_first_frame()


def test_doctor_on_a_pi_4_without_picamera2_names_the_remedy(command, tmp_path):
    (tmp_path / "model").write_bytes(b"Raspberry Pi 4 Model B\0")
    plug_in(tmp_path, 10, "bcm2835-codec-decode", bus="vchiq-bus")
    assert "note camera  no camera found; a Pi camera needs picamera2" in command("doctor").out


@pytest.mark.usefixtures("every_frame")
def test_a_webcam_skips_bad_frames_and_reports_its_mode(tmp_path, monkeypatch, capfd):
    script = iter("e.g" + "eg" * 3)

    def read():
        if (letter := next(script, ".")) == "e":
            cv2.imdecode(np.empty(0, np.uint8), cv2.IMREAD_COLOR)  # as V4L2's reader does
        return (True, IMAGE) if letter == "g" else (False, None)

    def get(name):
        return 15.0 * (name == cv2.CAP_PROP_FPS)

    fake = SimpleNamespace(read=read, set=lambda *_: True, get=get, release=lambda: None)
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: fake)
    plug_in(tmp_path, 0, "C270")
    received = []
    with pytest.raises(InputError, match="stopped sending"):
        received.extend(camera_frames(0, Capture((1280, 720))))
    assert len(received) == 4
    assert "camera:0 gives 100x66 at 15 fps, not the 30 fps requested" in capfd.readouterr().err


def test_each_reason_for_no_camera_has_its_remedy(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="plug in a USB webcam"):
        read_first_frame()
    (tmp_path / "model").write_bytes(b"Raspberry Pi 4 Model B\0")
    with pytest.raises(InputError, match="apt install python3-picamera2"):
        read_first_frame()
    (tmp_path / "apt").mkdir()
    with pytest.raises(InputError, match="--system-site-packages"):
        read_first_frame()
    monkeypatch.delitem(sys.modules, "picamera2")
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "picamera2.py").write_text("raise ValueError('numpy.dtype size changed')")
    with pytest.raises(InputError, match="pip uninstall numpy"):
        read_first_frame()


def open_numbered_webcam(node, _api):
    """A fake VideoCapture, whose one pixel is the number of its device node."""

    def read():
        return Path(node).exists(), np.full((1, 1), int(node[-1]))

    return SimpleNamespace(read=read, set=lambda *_: True, get=lambda _: 0.0, release=lambda: None)


def test_a_replugged_webcam_is_found_under_its_new_node_and_port(tmp_path, monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", open_numbered_webcam)
    plug_in(tmp_path, 0, "C270")
    plug_in(tmp_path, 2, "Other")
    driver = camera.select_driver(0)
    assert next(driver(Capture(), print)).pixels.item() == 0
    unplug(tmp_path, 0)
    plug_in(tmp_path, 4, "C270")
    assert next(driver(Capture(), print)).pixels.item() == 4


def test_a_busy_webcam_is_named_as_such(tmp_path):
    plug_in(tmp_path, 0, "C270")  # its node is a plain file, which OpenCV fails to open
    with pytest.raises(InputError, match="busy"):
        read_first_frame()


def test_only_the_selected_one_of_two_identical_webcams_is_reopened(tmp_path, monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", open_numbered_webcam)
    plug_in(tmp_path, 0, "C270")
    plug_in(tmp_path, 2, "C270")
    driver = camera.select_driver(0)
    unplug(tmp_path, 0)
    with pytest.raises(InputError, match="C270 is unplugged; plug it into the same USB port"):
        next(driver(Capture(), print))
    plug_in(tmp_path, 4, "C270", port=0)
    assert next(driver(Capture(), print)).pixels.item() == 4


def test_a_camera_that_is_absent_at_the_start_is_awaited_on_request(tmp_path, monkeypatch):
    monkeypatch.setattr(cv2, "VideoCapture", open_numbered_webcam)
    status = SourceStatus()
    with closing(camera.read_camera(0, Capture(retry_at_start=True), status)) as frames:
        wait_until(lambda: next(frames) is None and status.error)
        assert "no camera found" in status.error
        plug_in(tmp_path / "staging", 3, "C270")
        (tmp_path / "video3").touch()
        (tmp_path / "staging/sys").rename(tmp_path / "sys")
        assert next(filter(None, frames)).pixels.item() == 3
    assert status.error is None


@pytest.mark.usefixtures("every_frame")
def test_the_measured_rate_is_reported_when_it_leaves_the_nominal_one(monkeypatch, capfd):
    def read_frames(_capture, on_mode):
        on_mode(Mode((640, 480), 30))
        steps_s = [1 / 29] * 175 + [1 / 10] * 120
        yield from (Frame(IMAGE, time_s) for time_s in itertools.accumulate(steps_s))

    monkeypatch.setattr(camera, "select_driver", lambda _: read_frames)
    assert len(list(camera_frames())) == 295
    assert capfd.readouterr().err.splitlines() == [
        "mien: camera:0 gives 640x480 at 30 fps",
        "mien: camera:0 gives 640x480 at 10 fps (measured), not the 30 fps requested; "
        "below 20 fps, quick blinks are missed, so add light",
    ]


@pytest.mark.parametrize(("model", "sensor"), [("imx500", {"output_size": (1640, 1232)}), ("imx219", {})])
def test_a_high_rate_leaves_the_binned_mode_only_if_the_sensor_has_a_faster_one(pi, model, sensor, capfd):
    pi.camera.camera_properties, pi.max_fps = {"Model": model}, 30
    read_first_frame(fps=60)
    assert pi.requested["sensor"] == sensor
    assert "at 30 fps, not the 60 fps requested" in capfd.readouterr().err


@pytest.mark.parametrize(("fourcc", "shape"), [("YUYV", (66, 100, 2)), ("YUYV", (1, -1)), ("MJPG", (1, -1))])
def test_a_webcam_is_read_as_grey_with_colour_on_demand(monkeypatch, fourcc, shape):
    bgr = cv2.resize(np.random.default_rng(0).integers(60, 200, (2, 2, 3), np.uint8), (100, 66))
    y, u, v = (cv2.cvtColor(bgr, cv2.COLOR_BGR2YCrCb)[..., channel] for channel in (0, 2, 1))
    yuyv = np.dstack([16 + y / 255 * 219, np.where(np.arange(100) % 2, v, u)]).round().astype(np.uint8)
    buffer = (yuyv if fourcc == "YUYV" else cv2.imencode(".jpg", bgr)[1]).reshape(shape)
    reads = iter([(True, buffer.ravel()[None, :99]), (True, buffer)])  # the first is truncated
    properties = {cv2.CAP_PROP_FOURCC: cv2.VideoWriter.fourcc(*fourcc)}
    properties |= {cv2.CAP_PROP_FRAME_WIDTH: 100, cv2.CAP_PROP_FRAME_HEIGHT: 66}
    fake = SimpleNamespace(read=reads.__next__, set=lambda *_: True, release=lambda: None)
    fake.get = lambda name: float(properties.get(name, 0))
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: fake)
    frame = next(webcam.read_opencv_frames("/dev/video0", Capture(), print))
    assert np.abs(frame.pixels.astype(int) - y).max() <= 2
    assert np.abs(frame.to_bgr().astype(int) - bgr).mean() < 4
    assert frame.jpeg == (buffer.tobytes() if fourcc == "MJPG" else None)
