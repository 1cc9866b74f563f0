"""Consuming a live source's queue. Frames are dropped only while the consumer lags."""

import math
import queue
import time
from collections.abc import Iterable
from functools import cache
from typing import Protocol

from mien.frame import Frame
from mien.messages import report
from mien_device.sources.reader import Reader
from mien_device.sources.source import POLL_INTERVAL_S, FramesOrStalls

MAX_QUEUED_FRAMES, MAX_QUEUED_PACKETS = 16, 1000
CAMERA_CLOSE_TIMEOUT_S, NETWORK_CLOSE_TIMEOUT_S = 3.0, 0.5
MAX_CAMERA_LAG_S, MAX_NETWORK_LAG_S = 0.1, 0.2
# While frames are dropped, decoding alone must reduce the lag: neither add this much, nor take this long.
MAX_LAG_GROWTH_S, MAX_CATCH_UP_S = 0.1, 1.0


class Packet(Protocol):
    """Compressed video. After packets were dropped, decoding can resume at a keyframe."""

    is_keyframe: bool
    keyframe_count: int  # of the source so far, this packet included

    def decode(self) -> Iterable[Frame]: ...


def consume_frames(reader: Reader) -> FramesOrStalls:
    """Yield a camera's frames, timed from the first, or None after a second without one."""
    reader.start_reading(MAX_QUEUED_FRAMES)
    get_frame, origin_s = reader.items.get, None
    try:
        while True:
            try:
                frame = get_frame(True, POLL_INTERVAL_S)
            except queue.Empty:
                reader.check_watchdog()
                yield None
                continue
            if frame is None:
                break
            if frame is reader.latest_item or reader.latest_item.time_s - frame.time_s <= MAX_CAMERA_LAG_S:
                if origin_s is None:
                    origin_s = frame.time_s
                frame.time_s -= origin_s
                yield frame
    finally:
        reader.stop_reading(CAMERA_CLOSE_TIMEOUT_S)
    if reader.error:
        raise reader.error


def consume_packets(reader: Reader) -> FramesOrStalls:
    """Like `consume_frames`, for a network stream, whose packets are decoded on the caller's thread."""
    reader.start_reading(MAX_QUEUED_PACKETS)
    lag, report_once = _LagController(), cache(report)
    origin_s, previous_s, yielded_s = math.nan, -math.inf, time.monotonic()
    try:
        while True:
            if reader.items.empty():
                lag.mark_caught_up()
            try:
                packet = reader.items.get(True, POLL_INTERVAL_S)
            except queue.Empty:
                reader.check_watchdog()
                yield None
                continue
            if packet is None:
                break
            if not lag.accept_packet(packet, reader.latest_item):
                if time.monotonic() - yielded_s >= POLL_INTERVAL_S:
                    yielded_s = time.monotonic()
                    yield None
                continue
            for frame in packet.decode():
                now_s = time.monotonic()
                if not frame.time_s - origin_s > previous_s:  # the first frame, or a new connection's clock
                    origin_s = frame.time_s - max(previous_s + now_s - yielded_s, 0.0)
                frame.time_s = previous_s = frame.time_s - origin_s
                if lag.accept_frame(previous_s, now_s, is_newest=reader.items.empty()):
                    yielded_s = now_s
                    yield frame
            if lag.needs_keyframe:
                report_once(
                    f"{reader.name} cannot be decoded in real time, so frames are dropped up to the next "
                    "keyframe; use a stream with a smaller frame size or a lower frame rate"
                )
    finally:
        reader.stop_reading(NETWORK_CLOSE_TIMEOUT_S)
    if reader.error:
        raise reader.error


class _LagController:
    """Decides what to drop. Lag is the delay behind real-time playback that starts when the queue is empty.

    A burst that is processed faster than it would play therefore loses no frame, however late it arrives.
    """

    def __init__(self) -> None:
        self.needs_keyframe = False
        self._catch_up_deadline_s = math.inf
        self.mark_caught_up()

    def mark_caught_up(self) -> None:
        self._base_delay_s = self._max_catch_up_lag_s = math.inf
        self._is_lagging = False

    def accept_packet(self, packet: Packet, newest_packet: Packet) -> bool:
        """While lagging, skip to the newest keyframe in the queue, which needs no decoding."""
        if packet.is_keyframe:
            self.needs_keyframe, self._max_catch_up_lag_s = False, math.inf
        is_superseded = self._is_lagging and packet.keyframe_count < newest_packet.keyframe_count
        return not (self.needs_keyframe or is_superseded)

    def accept_frame(self, time_s: float, now_s: float, is_newest: bool) -> bool:
        delay_s = now_s - time_s
        if self._base_delay_s == math.inf or self._is_lagging:
            self._base_delay_s = min(self._base_delay_s, delay_s)
        lag_s = delay_s - self._base_delay_s
        if lag_s <= MAX_NETWORK_LAG_S or is_newest:
            self._max_catch_up_lag_s = math.inf
            return True
        if self._max_catch_up_lag_s == math.inf:
            self._is_lagging = True
            self._max_catch_up_lag_s, self._catch_up_deadline_s = (
                lag_s + MAX_LAG_GROWTH_S,
                now_s + MAX_CATCH_UP_S,
            )
        elif lag_s > self._max_catch_up_lag_s or now_s > self._catch_up_deadline_s:
            self.needs_keyframe = True
        return False
