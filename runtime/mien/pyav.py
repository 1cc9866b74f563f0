"""PyAV, with the same behaviour from version 10 on. It is slow to import, so import it only to open a video."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_int, c_void_p
from typing import Any

from mien.errors import MienError

try:
    import av
except ImportError as error:
    raise MienError(
        f"PyAV cannot be imported by {sys.executable} ({error}); on Raspberry Pi OS, run: sudo apt install "
        "python3-av; elsewhere, run: pip install av"
    ) from error

__all__ = ["av", "open_input", "read_track_geometry", "select_video_stream"]

TIMEOUT_S = 20  # longer than an HLS segment, or a frame at 0.2 fps

_RESUME_DOWNLOAD_OPTIONS = {"reconnect": "1", "reconnect_delay_max": "2"}
_SHORT_PROBE_OPTIONS = {"analyzeduration": "300000", "fpsprobesize": "0"}  # the default probe takes up to 5 s
_TCP_OPTIONS = {"rtsp_flags": "prefer_tcp"}  # the default, UDP, loses packets and is often blocked
_AVMEDIA_TYPE_VIDEO, _AV_PKT_DATA_DISPLAYMATRIX = 0, 5
_AV_DISPOSITION_DEFAULT, _AV_DISPOSITION_ATTACHED_PIC = 0x1, 0x400

# Raspberry Pi OS Bookworm has PyAV 10, which does not expose track metadata. It is read from FFmpeg directly.
_IS_OLD_PYAV = int(av.__version__.partition(".")[0]) < 13
if _IS_OLD_PYAV:
    _ffmpeg = ctypes.CDLL(av.container.core.__file__)
    _ffmpeg.av_log_set_callback(None)  # PyAV's callback takes the GIL in decoder threads, and can deadlock


def open_input(location: str, low_latency: bool = False) -> Any:
    options = dict(_SHORT_PROBE_OPTIONS) if low_latency else {}
    if location.startswith("rtsp"):
        options |= _TCP_OPTIONS
    elif location.startswith("http") and not low_latency:
        options |= _RESUME_DOWNLOAD_OPTIONS
    arguments: dict[str, Any] = {"container_options": options}
    if hasattr(av.container.Container, "metadata_errors"):  # old versions require metadata to be UTF-8
        arguments["metadata_errors"] = "ignore"
    return av.open(location, timeout=TIMEOUT_S, **arguments)


def select_video_stream(container: Any) -> Any:
    """Select a track as ffmpeg does: the default one, or else the largest, and cover art last."""
    streams = container.streams.video
    if _IS_OLD_PYAV and len(streams) > 1 and _has_track_metadata(container):
        with _open_format_context(container.name) as context:
            index = _ffmpeg.av_find_best_stream(context, _AVMEDIA_TYPE_VIDEO, -1, -1, None, 0)
        if index >= 0:
            return container.streams[index]

    def rank_stream(stream: Any) -> tuple[bool, bool, int]:
        disposition, decoder = getattr(stream, "disposition", None) or 0, stream.codec_context
        flags = getattr(disposition, "value", disposition)
        pixel_count = decoder.width * decoder.height if decoder else 0
        return not flags & _AV_DISPOSITION_ATTACHED_PIC, bool(flags & _AV_DISPOSITION_DEFAULT), pixel_count

    return max(streams, key=rank_stream)


def read_track_geometry(stream: Any) -> tuple[list[int], float]:
    """Return the display matrix, which is empty unless frames lack it, and the sample aspect ratio."""
    aspect_ratio = float(stream.sample_aspect_ratio or 1)
    if not (_IS_OLD_PYAV and _has_track_metadata(stream.container)):
        return [], aspect_ratio
    _ffmpeg.av_stream_get_side_data.restype = POINTER(c_int)
    _ffmpeg.av_guess_sample_aspect_ratio.restype = _AVRational
    with _open_format_context(stream.container.name) as context:
        track = c_void_p(context.contents.streams[stream.index])
        matrix = _ffmpeg.av_stream_get_side_data(track, _AV_PKT_DATA_DISPLAYMATRIX, None)
        ratio = _ffmpeg.av_guess_sample_aspect_ratio(context, track, None)
        return matrix[:9] if matrix else [], ratio.numerator / ratio.denominator or aspect_ratio


class _AVRational(ctypes.Structure):
    _fields_ = (("numerator", c_int), ("denominator", c_int))


class _AVFormatContext(ctypes.Structure):
    _fields_ = (("pointers", c_void_p * 5), ("counts", c_int * 2), ("streams", POINTER(c_void_p)))


def _has_track_metadata(container: Any) -> bool:
    return container.format.name.startswith(("mov", "matroska", "avi"))


@contextmanager
def _open_format_context(location: str) -> Iterator[Any]:
    context, options = POINTER(_AVFormatContext)(), c_void_p()
    _ffmpeg.av_dict_set(byref(options), b"rw_timeout", b"%d" % (TIMEOUT_S * 10**6), 0)
    try:
        status = _ffmpeg.avformat_open_input(byref(context), os.fsencode(location), None, byref(options))
        av.error.err_check(status)
        yield context
    finally:
        _ffmpeg.av_dict_free(byref(options))
        _ffmpeg.avformat_close_input(byref(context))
