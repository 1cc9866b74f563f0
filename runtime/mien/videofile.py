"""Reading video files and URLs as timed frames, on the device and in the trainer."""

from collections.abc import Callable, Generator, Iterator
from itertools import chain, pairwise
from typing import Any, TypeVar

import numpy as np

from mien.errors import InputError
from mien.frame import Frame
from mien.imagefile import decode_image_frames, is_animated, read_frames
from mien.video.container import VideoHeader, open_video_stream, parse_header
from mien.video.conversion import FrameConverter
from mien.video.decoding import CheckedDecoder
from mien.video.locations import VIDEO_SUFFIXES, Location, is_url, redact_location
from mien.video.timestamps import TimestampCorrector

__all__ = ["VIDEO_SUFFIXES", "decode_video", "is_url", "read_header", "read_video", "redact_location"]

T = TypeVar("T")

_FORMATS_WITH_CLOCK_JUMPS = ("mpegts", "mpeg", "hls", "ogg", "rtsp")


def read_video(
    source: Location, fps: float | None = None, grey: bool = False
) -> Generator[tuple[np.ndarray, float], None, None]:
    """Yield each frame of a file or URL as a player displays it, with its strictly increasing time in seconds.

    Frames are BGR or, which is faster, `grey`. `fps` is the frame rate of a raw H.264, HEVC or MJPEG stream,
    which has no timestamps. A truncated or damaged video yields its readable frames, then raises InputError.
    """
    if _is_animated_image(source):
        yield from read_frames(source, grey)
        return
    convert = FrameConverter.to_grey if grey else FrameConverter.to_bgr
    yield from _decode(source, fps, lambda converter, decoded, time_s: (convert(converter, decoded), time_s))


def decode_video(source: Location, fps: float | None = None) -> Generator[Frame, None, None]:
    """Like `read_video` with `grey=True`, but each frame converts its colour on demand."""
    if _is_animated_image(source):
        yield from decode_image_frames(source)
    else:
        yield from _decode(source, fps, FrameConverter.create_frame)


def read_header(source: Location, fps: float | None = None) -> VideoHeader:
    """`fps` is the frame rate of a raw stream, as in `read_video`."""
    if _is_animated_image(source):
        times_s = [time_s for _, time_s in read_frames(source, grey=True)]  # each frame has its own delay
        return VideoHeader((len(times_s) - 1) / times_s[-1], len(times_s), times_s[-1])
    with open_video_stream(source) as stream:
        return parse_header(stream, source, fps)


def _is_animated_image(source: Location) -> bool:
    return not is_url(source) and is_animated(source)


def _decode(
    source: Location, fps: float | None, convert: Callable[[FrameConverter, Any, float], T]
) -> Generator[T, None, None]:
    with open_video_stream(source) as stream:
        header = parse_header(stream, source, fps)
        if not (header.has_timestamps or fps or header.is_live):
            raise InputError(
                f"{redact_location(source)} is a raw stream with no timestamps; give its frame rate, as in --fps 30"
            )
        decoder, converter = CheckedDecoder(stream, header, source), FrameConverter(stream)
        for decoded, time_s in _assign_times(decoder.decode_frames(), stream, header):
            yield convert(converter, decoded, time_s)
        decoder.raise_if_incomplete()


def _assign_times(frames: Iterator[Any], stream: Any, header: VideoHeader) -> Iterator[tuple[Any, float]]:
    """As in FFmpeg, time 0 is the start of the earliest track, which may be the audio."""
    container = stream.container
    numerator, denominator = stream.time_base.numerator, stream.time_base.denominator
    is_avi = container.format.name == "avi"  # AVI stores decoding timestamps only

    def get_timestamp_s(decoded: Any) -> float | None:
        timestamp = None if not header.has_timestamps else decoded.dts if is_avi else decoded.pts
        return None if timestamp is None else timestamp * numerator / denominator

    origin_s = None
    if not is_avi and None not in (container.start_time, stream.start_time):
        # The container's start is rounded to microseconds, so subtract from the track's exact one.
        track_start_s = stream.start_time * numerator / denominator
        origin_s = track_start_s - round(track_start_s - container.start_time / 1e6, 5)
    corrector = TimestampCorrector(
        1 / header.fps, origin_s, container.format.name in _FORMATS_WITH_CLOCK_JUMPS
    )
    stamped = chain(((decoded, get_timestamp_s(decoded)) for decoded in frames), [(None, None)])
    for (decoded, timestamp_s), (_, next_timestamp_s) in pairwise(stamped):
        yield decoded, corrector.correct_timestamp(timestamp_s, next_timestamp_s)
