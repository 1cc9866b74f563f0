"""`--video`: an annotated copy of each source."""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from mien.files import replace_atomically
from mien.opencv import cv2
from mien.pyav import av
from mien.videofile import read_header
from mien_device.drawing import annotate_image, write_image
from mien_device.palette import build_palette
from mien_device.recognition import Result
from mien_device.sinks.sink import Sink
from mien_device.sources.source import Source

# The encoder, its pixel format and its options. Browsers play only 4:2:0.
_H264 = "libx264", "yuv420p", {"preset": "superfast", "crf": "22"}
_ENCODINGS = {
    ".mp4": _H264,
    ".mov": _H264,
    ".mkv": _H264,
    ".webm": ("libvpx", "yuv420p", {"deadline": "realtime", "cpu-used": "8", "crf": "10", "b": "8M"}),
    ".avi": ("mjpeg", "yuvj420p", {"qmin": "3", "qmax": "3"}),
}
_TIME_BASE_S = Fraction(1, 90_000)


class AnnotatedVideos(Sink):
    """Writes each source of `outputs` to its path. `mirror` flips the images, but not the text on them."""

    def __init__(
        self, outputs: Iterable[tuple[Source, Path]], labels: Sequence[str], camera_fps: float, mirror: bool
    ) -> None:
        self._paths = {id(source): path for source, path in outputs}  # a file may be given twice
        self._colours, self._camera_fps, self._mirror = build_palette(labels), camera_fps, mirror
        self._writers: dict[str, _VideoWriter] = {}  # by source name

    def write_result(self, result: Result) -> None:
        source, (width, height) = result.source, result.size
        path = self._paths[id(source)]
        if source.kind == "image":
            page_path = path.with_stem(f"{path.stem}.page{result.frame + 1}") if result.frame else path
            write_image(page_path, self._annotate_result(result, 1.0))
            return
        if source.name not in self._writers:
            location = source.location if source.kind == "video" else None
            fps = read_header(location, self._camera_fps).fps if location else self._camera_fps
            self._writers[source.name] = _VideoWriter(path, result.size, fps)
        writer = self._writers[source.name]
        scale = min(writer.size[0] / width, writer.size[1] / height)  # the first frame sets the size
        writer.write_frame(_pad_to_size(self._annotate_result(result, scale), writer.size), result.time_s)

    def finish_source(self, source: Source) -> None:
        if writer := self._writers.pop(source.name, None):
            writer.close()

    def close(self) -> None:
        with ExitStack() as stack:  # closes every writer, also if one fails
            while self._writers:
                stack.callback(self._writers.popitem()[1].close)

    def _annotate_result(self, result: Result, scale: float) -> np.ndarray:
        assert result.image is not None
        return annotate_image(result.image.to_bgr(), result.faces, self._colours, scale, mirror=self._mirror)


class _VideoWriter:
    """Writes every frame with its own timestamp, so that indices and times match the records."""

    def __init__(self, path: Path, size: tuple[int, int], fps: float) -> None:
        self.size = max(size[0] // 2 * 2, 2), max(size[1] // 2 * 2, 2)  # 4:2:0 needs even sides
        self._path, self._replacement, self._last_pts = path, ExitStack(), -1
        self._has_failed = False
        suffix, rate = path.suffix.lower(), Fraction(fps).limit_denominator(1001)
        self._time_base_s = 1 / rate if suffix == ".avi" else _TIME_BASE_S  # AVI has a fixed rate
        encoder, pixel_format, options = _ENCODINGS[suffix]
        if encoder not in av.codecs_available:
            raise OSError(errno.EINVAL, f"this PyAV has no {encoder}; try .avi", str(path))
        # With its index at the front, a browser plays it while it loads.
        container_options = {"movflags": "+faststart"} if suffix in (".mp4", ".mov") else {}
        temporary_path = self._replacement.enter_context(replace_atomically(path))
        self._file = av.open(str(temporary_path), "w", container_options=container_options)
        # The conversion from BGR is BT.601's, and players would guess BT.709 for a large image.
        self._stream: Any = self._file.add_stream(
            encoder, rate, options=options | {"colorspace": "smpte170m"}
        )
        codec: Any = self._stream.codec_context
        (codec.width, codec.height), codec.pix_fmt = self.size, pixel_format
        self._stream.time_base = codec.time_base = self._time_base_s

    def write_frame(self, image: np.ndarray, time_s: float) -> None:
        frame = av.VideoFrame.from_ndarray(image, "bgr24")
        frame.pts = self._last_pts = max(round(time_s / self._time_base_s), self._last_pts + 1)
        frame.time_base = self._time_base_s
        with self._discard_on_failure():
            self._file.mux(self._stream.encode(frame))

    def close(self) -> None:
        if not self._has_failed:
            with self._discard_on_failure():
                self._file.mux(self._stream.encode(None))
                self._file.close()
            self._replacement.close()

    @contextmanager
    def _discard_on_failure(self) -> Iterator[None]:
        try:
            yield
        except av.error.FFmpegError as error:
            self._has_failed = True
            with self._replacement:
                with suppress(av.error.FFmpegError):
                    self._file.close()
                raise OSError(error.errno, error.strerror, str(self._path)) from error


def _pad_to_size(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    extra_width, extra_height = size[0] - image.shape[1], size[1] - image.shape[0]
    if not extra_width and not extra_height:
        return image
    borders = (
        extra_height // 2,
        extra_height - extra_height // 2,
        extra_width // 2,
        extra_width - extra_width // 2,
    )
    return cv2.copyMakeBorder(image, *borders, cv2.BORDER_CONSTANT)
