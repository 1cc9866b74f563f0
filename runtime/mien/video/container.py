"""Opening a container, selecting its video track and parsing its header."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mien.cores import count_usable_cores
from mien.errors import InputError
from mien.video.locations import Location, is_url, redact_location

MAX_FRAME_PIXELS = 8192 * 4608
DEFAULT_FPS = 30.0

# FFmpeg detects the format from the content: rpicam-vid writes a raw stream under any name, even x.mp4.
_FORMATS_WITHOUT_TIMESTAMPS = ("h264", "hevc", "mjpeg", "jpeg_pipe", "mpjpeg")
_SMALL_FRAME_PIXELS = 640 * 480
_MAX_DECODER_THREADS = 16


@dataclass(frozen=True, slots=True)
class VideoHeader:
    """What a container declares. `fps` is an average; the lengths are approximate, and 0 if unknown."""

    fps: float
    frames: int = 0
    length_s: float = 0.0
    is_live: bool = False
    has_timestamps: bool = True
    is_segmented: bool = False  # HLS, which delivers seconds of video at a time


@contextmanager
def open_video_stream(source: Location, low_latency: bool = False, name: str | None = None) -> Iterator[Any]:
    """Yield PyAV's stream for the default video track. FFmpeg's errors quote the URL, so none propagates."""
    from mien.pyav import av, open_input, select_video_stream

    name = name or redact_location(source)
    problem = "is cut short, damaged or not a video; copy it again, or convert it to MP4"
    if is_url(source):
        problem = "gives no video; check the address, the network and the password, in which / is written %2F"
    try:
        if not is_url(source) and not Path(source).stat().st_size:
            raise InputError(f"{name} is empty; copy it again")
        # An absolute path cannot be mistaken for one of FFmpeg's protocols.
        with open_input(str(source if is_url(source) else Path(source).absolute()), low_latency) as container:
            if not container.streams.video or container.format.name == "tty":  # FFmpeg renders text files
                raise InputError(f"{name} {problem}")
            stream = select_video_stream(container)
            if (decoder := stream.codec_context) is None:
                raise InputError(f"{name} has a codec that PyAV {av.__version__} lacks; convert it to H.264")
            check_frame_size(name, decoder.width, decoder.height)
            _configure_threads(decoder, low_latency)
            yield stream
    except (av.FFmpegError, OSError) as error:
        if isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError) and not is_url(source):
            problem = f"cannot be read: {error.strerror}"
        raise InputError(f"{name} {problem}") from None


def check_frame_size(name: str, width: int, height: int) -> None:
    if width * height > MAX_FRAME_PIXELS:
        raise InputError(f"{name} has {width}×{height} frames, past the limit of 8192×4608; scale it down")


def parse_header(stream: Any, source: Location, raw_fps: float | None = None) -> VideoHeader:
    """`raw_fps` is the frame rate of a stream without timestamps."""
    container = stream.container
    is_segmented = container.format.name == "hls"  # its size is that of the playlist
    is_live = is_url(source) and not container.duration and (is_segmented or not has_known_size(container))
    if container.format.name in _FORMATS_WITHOUT_TIMESTAMPS:
        return VideoHeader(raw_fps or DEFAULT_FPS, is_live=is_live, has_timestamps=False)
    is_avi = container.format.name == "avi"  # AVI counts ticks, whether or not they hold a frame
    rates = (None if is_avi else stream.average_rate, stream.guessed_rate)
    fps = next((float(rate) for rate in rates if rate and rate <= 1000), DEFAULT_FPS)
    length_s = float(stream.frames * stream.time_base) if is_avi else (container.duration or 0) / 1e6
    frame_count = round(length_s * fps) if is_avi or not stream.frames else stream.frames
    return VideoHeader(fps, frame_count, length_s, is_live, is_segmented=is_segmented)


def has_known_size(container: Any) -> bool:
    return (container.size or 0) > 0


def _configure_threads(decoder: Any, low_latency: bool) -> None:
    # Frame threading delays the output by one frame per thread; slice threading does not.
    decoder.thread_type = "SLICE" if low_latency else "AUTO"
    # Small frames take about as long to recognise as to decode, so their decoder leaves one core free.
    extra_threads = -1 if decoder.width * decoder.height <= _SMALL_FRAME_PIXELS else 1
    decoder.thread_count = min(max(count_usable_cores() + extra_threads, 1), _MAX_DECODER_THREADS)
