"""Network streams. The reader thread only demuxes, so a backlog is visible to the consumer, which decodes."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from mien.errors import InputError
from mien.frame import Frame, has_huffman_tables
from mien.messages import report
from mien.video.container import VideoHeader, check_frame_size, open_video_stream, parse_header
from mien.video.conversion import FrameConverter
from mien.video.timestamps import CLOCK_JUMP_S, TimestampCorrector
from mien_device.sources.arrival import CaptureTimeEstimator

PROBE_DURATION_S = 0.5
MAX_LIVE_BUFFER_S = 30.0  # more video than a live server sends at once on connecting
MAX_UNDECODABLE_PACKETS = 600  # more than a camera's keyframe interval

_LIVE_ONLY_FORMATS = ("mpjpeg", "hls")  # an HLS playlist that has ended declares its duration
_MICROSECONDS = 1_000_000


def probe_url(url: str, fps: float | None) -> VideoHeader:
    """Read the header of an HTTP URL. Without a declared length, only its delivery shows if it is a file."""
    from mien.pyav import av

    with open_video_stream(url, low_latency=True) as stream:
        header = parse_header(stream, url, fps)
        if not header.is_live or stream.container.format.name in _LIVE_ONLY_FORMATS:
            return header
        deadline_s = time.monotonic() + PROBE_DURATION_S
        try:
            for packet_count, _ in enumerate(stream.container.demux(stream)):
                if packet_count > MAX_LIVE_BUFFER_S * header.fps:
                    break
                if time.monotonic() > deadline_s:
                    return header
        except av.FFmpegError:  # the end of a response without a length, or else a timeout
            if time.monotonic() > deadline_s:
                return header
        return replace(header, is_live=False)


def report_unused_fps(name: str, fps: float) -> None:
    report(f"--fps {fps:g} is not applied to {name}, which has its own timestamps")


class NetworkStream:
    """The successive connections to one URL. `fps` is the nominal rate of a stream without timestamps."""

    def __init__(self, url: str, name: str, fps: float | None = None) -> None:
        self._url, self._fps, self._name = url, fps, name
        self._first_packet: tuple[int | None, bytes] | None = None
        self._keyframe_count = 0

    def read_packets(self) -> Generator["VideoPacket", None, None]:
        """Connect, and raise InputError when the connection ends. Return if the URL is a finite file."""
        with open_video_stream(self._url, low_latency=True, name=self._name) as stream:
            header = parse_header(stream, self._url, self._fps)
            if self._fps and header.has_timestamps and self._first_packet is None:
                report_unused_fps(self._name, self._fps)
            estimator = None if header.has_timestamps else CaptureTimeEstimator(1 / header.fps)
            decoder = _PacketDecoder(self._name, stream, header)
            index = -1
            for index, (packet, arrival_s) in enumerate(_demux_video(stream)):
                if estimator:
                    packet.pts = packet.dts = round(estimator.estimate_time(arrival_s) * _MICROSECONDS)
                elif index == 0 and self._is_replay(packet):
                    report(f"{self._name} has ended: it is a file, which starts again with each connection")
                    return
                is_keyframe = packet.is_keyframe or decoder.is_jpeg
                self._keyframe_count += is_keyframe
                yield VideoPacket(decoder, packet, index, arrival_s, is_keyframe, self._keyframe_count)
            if index >= 0:
                yield VideoPacket(decoder, None, index + 1, time.monotonic(), False, self._keyframe_count)
        raise InputError(f"{self._name} stopped sending video")

    def _is_replay(self, first_packet: Any) -> bool:
        previous, self._first_packet = self._first_packet, (first_packet.pts, bytes(first_packet))
        return self._url.lower().startswith("http") and previous == self._first_packet


def _demux_video(stream: Any) -> Iterator[tuple[Any, float]]:
    """Yield video packets with their arrival times, until an error, the end of the stream or a timeout."""
    from mien.pyav import TIMEOUT_S, av

    video_index, last_video_s = stream.index, time.monotonic()
    with suppress(av.FFmpegError, IndexError):
        # Every track is demuxed, since FFmpeg's own timeout does not expire while audio keeps arriving.
        for packet in stream.container.demux():
            now_s = time.monotonic()
            if packet.stream_index == video_index and packet.size:
                yield packet, now_s
                last_video_s = time.monotonic()
            elif now_s - last_video_s > TIMEOUT_S:
                return


@dataclass(slots=True)
class VideoPacket:
    decoder: "_PacketDecoder"
    data: Any  # PyAV's packet, or None to flush the decoder
    index: int
    arrival_s: float
    is_keyframe: bool
    keyframe_count: int

    def decode(self) -> list[Frame]:
        return self.decoder.decode_packet(self)


class _PacketDecoder:
    """Decodes the packets of one connection, which may have been closed since."""

    def __init__(self, name: str, stream: Any, header: VideoHeader) -> None:
        self._name, self._codec, self._converter = name, stream.codec_context, FrameConverter(stream)
        self.is_jpeg = self._codec.name == "mjpeg"
        self._time_base_s = float(stream.time_base) if header.has_timestamps else 1 / _MICROSECONDS
        self._corrector = TimestampCorrector(1 / header.fps, origin_s=None, has_clock_jumps=True)
        self._start_s = self._previous_arrival_s = time.monotonic()
        self._next_index, self._undecodable_count = 0, 0
        self._min_pts = -math.inf

    def decode_packet(self, packet: VideoPacket) -> list[Frame]:
        from mien.pyav import av

        if packet.index != self._next_index and packet.data is not None and packet.data.pts is not None:
            self._min_pts = (
                packet.data.pts
            )  # the decoder still buffers frames from before the dropped packets
        self._next_index = packet.index + 1
        try:
            decoded_frames = self._codec.decode(packet.data)
        except av.FFmpegError:  # the connection may begin between keyframes
            decoded_frames = []
        self._undecodable_count = 0 if decoded_frames else self._undecodable_count + 1
        if self._undecodable_count > MAX_UNDECODABLE_PACKETS:
            raise InputError(
                f"{self._name} has no frame that can be decoded; set the camera to H.264 or MJPEG"
            )
        frames = [
            self._create_frame(decoded, packet)
            for decoded in decoded_frames
            if decoded.pts is None or decoded.pts >= self._min_pts
        ]
        if frames or (packet.is_keyframe and packet.data.pts != self._min_pts):  # the clock may jump back
            self._min_pts = -math.inf
        return frames

    def _create_frame(self, decoded: Any, packet: VideoPacket) -> Frame:
        check_frame_size(self._name, decoded.width, decoded.height)
        timestamp_s = None if decoded.pts is None else decoded.pts * self._time_base_s
        max_step_s = CLOCK_JUMP_S + packet.arrival_s - self._previous_arrival_s
        self._previous_arrival_s = packet.arrival_s
        time_s = self._start_s + self._corrector.correct_timestamp(timestamp_s, max_step_s=max_step_s)
        frame = self._converter.create_frame(decoded, time_s)
        if self.is_jpeg and packet.data is not None and self._converter.preserves_geometry:
            jpeg = bytes(packet.data)
            frame.jpeg = jpeg if has_huffman_tables(jpeg) else None
        return frame
