"""Decoding every frame of a video, and detecting truncation and damage."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mien.errors import InputError
from mien.video.container import VideoHeader, has_known_size
from mien.video.locations import Location, is_url, redact_location
from mien.video.timestamps import CLOCK_JUMP_S

_FORMATS_WITH_DECLARED_LENGTH = ("mov", "matroska", "avi", "flv", "mxf")
_MATROSKA_ELEMENT_IDS = (b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67")  # the header and the segment (RFC 9559)


class CheckedDecoder:
    """Decodes as much as it can. Call `raise_if_incomplete` after the last frame."""

    def __init__(self, stream: Any, header: VideoHeader, source: Location) -> None:
        self._stream, self._header, self._name = stream, header, redact_location(source)
        self._frame_count = 0
        self._is_damaged = False
        self._is_truncated = (
            stream.container.format.name.startswith("matroska")
            and not is_url(source)
            and _is_matroska_truncated(Path(source))
        )

    def decode_frames(self) -> Iterator[Any]:
        from mien.pyav import av

        for packet in self._demux_packets():
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                self._is_damaged |= self._frame_count > 0  # a recording may begin between keyframes
            else:
                self._frame_count += len(frames)
                yield from frames

    def raise_if_incomplete(self) -> None:
        name, count = self._name, self._frame_count
        if self._is_truncated and not self._header.is_live:
            raise InputError(f"{name} is cut short: it ends after {count} frames; copy it again")
        if not count:
            raise InputError(
                f"{name} has no frame that can be decoded; copy it again, or convert it to H.264"
            )
        if self._is_damaged and not self._header.is_live:
            raise InputError(f"{name} is damaged: only {count} of its frames could be read; copy it again")

    def _demux_packets(self) -> Iterator[Any]:
        """Yield the video packets, and then None, which flushes the decoder."""
        from mien.pyav import av

        stream, header, container = self._stream, self._header, self._stream.container
        continuity = _ContinuityChecker(1 / header.fps) if container.format.name == "mpegts" else None
        packet_count, end_s, is_last_packet_partial = 0, 0.0, False
        try:
            for packet in container.demux():  # of every stream, since the audio may outlast the video
                if packet.size and packet.stream.type != "data":  # one timecode packet spans the whole file
                    end = (packet.pts or packet.dts or 0) + (packet.duration or 0)
                    end_s, is_last_packet_partial = (
                        max(end_s, end * float(packet.time_base)),
                        packet.is_corrupt,
                    )
                    if packet.stream_index == stream.index:
                        packet_count += 1
                        if continuity and continuity.detect_loss(packet):
                            self._is_damaged = True
                        yield packet
        except av.FFmpegError as error:
            # FFmpeg reports EIO when an HTTP response without a length ends, even if it is complete.
            self._is_truncated |= error.errno != errno.EIO or has_known_size(container)
        except IndexError:  # old PyAV raises this at the end, if a stream such as subtitles began late
            pass
        if container.format.name.startswith(_FORMATS_WITH_DECLARED_LENGTH):
            ends_early = (
                end_s < header.length_s - 0.1 - 2 / header.fps and not 0 < stream.frames <= packet_count
            )
            self._is_truncated |= is_last_packet_partial or ends_early
        yield None


class _ContinuityChecker:
    """Tells lost data in an MPEG transport stream from a splice, which also breaks the continuity counter.

    At a splice a keyframe follows, either at the next frame time or after a clock jump.
    """

    _PARSER_DELAY_PACKETS = 2  # FFmpeg flags a packet up to this far ahead of the break

    def __init__(self, frame_period_s: float) -> None:
        self._frame_period_s = frame_period_s
        self._previous_dts: int | None = None
        self._packets_to_splice = 0

    def detect_loss(self, packet: Any) -> bool:
        previous_dts, self._previous_dts = self._previous_dts, packet.dts
        if not self._packets_to_splice:
            self._packets_to_splice = self._PARSER_DELAY_PACKETS if packet.is_corrupt else 0
            return False
        if packet.is_keyframe:
            self._packets_to_splice = 0
            step = 0 if None in (previous_dts, packet.dts) else packet.dts - previous_dts
            step_s = step * float(packet.time_base)
            return 4 * self._frame_period_s < step_s <= CLOCK_JUMP_S
        self._packets_to_splice -= 1
        return not self._packets_to_splice


def _is_matroska_truncated(path: Path) -> bool:
    """Matroska declares its duration only approximately, but the size of its segment element exactly."""
    if not path.is_file():  # reading a pipe would consume the demuxer's bytes
        return False
    with path.open("rb") as file:
        for element_id in _MATROSKA_ELEMENT_IDS:
            if file.read(4) != element_id or not (first_byte := file.read(1)):
                return False
            byte_count = 9 - first_byte[0].bit_length()  # a variable-length integer
            unknown_size = (1 << 7 * byte_count) - 1  # written by live recorders
            size = int.from_bytes(first_byte + file.read(byte_count - 1)) & unknown_size
            if size == unknown_size:
                return False
            if file.tell() + size > path.stat().st_size:
                return True
            file.seek(size, os.SEEK_CUR)
    return False
