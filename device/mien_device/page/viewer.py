"""Flow control and framing for the page's WebSocket.

A frame is one binary message, so the browser cannot show a result over another frame's image:

    uint32      size of the header, little-endian like the landmarks
    header      JSON of [a `frame` event, the timeline samples skipped before it, whether to acknowledge it]
    float32     faces × 68 × 2 landmarks
    JPEG        the frame, unannotated

Sending pauses until the browser acknowledges a frame, so a slow link gets fewer frames instead of older ones.
Receiving an acknowledgement is expensive, so a browser that keeps up is asked for one only every few frames.
"""

import math
import struct
import time

from mien_device.page.channel import Channel, Subscriber
from mien_device.page.history import History
from mien_device.page.jpeg import MAX_SIDE_PX
from mien_device.recognition import Result
from mien_device.serialization import to_bytes

DEFAULT_MAX_FPS = 15.0  # JPEG encoding costs more than recognition
INTERVAL_TOLERANCE = 0.85  # with jitter, a source at twice the rate must still give every second frame
FRAMES_PER_ACKNOWLEDGEMENT = 4
MAX_TIMELINE_STEP_S = 0.2
FAST_ROUND_TRIP_S = 0.05
# Frames shrink by one step after consecutive slow round trips, and grow by one after consecutive fast ones.
SLOW_ROUND_TRIP_S = 0.4
SLOW_COUNT_TO_SHRINK, FAST_COUNT_TO_GROW = 3, 20
MAX_EXTRA_REDUCTION = 3


class Viewer(Subscriber):
    """One open page. It receives at most `max_fps` frames a second."""

    def __init__(self, max_fps: float) -> None:
        super().__init__()
        self.min_frame_interval_s = INTERVAL_TOLERANCE / max_fps
        self._width_px = 1.0
        self._frame_credit = 0  # how many frames may be sent before the next acknowledgement
        self._extra_reduction = self._slow_count = self._fast_count = 0
        self._sent_result: Result | None = None
        self._sent_s = self._sent_arrival_s = -math.inf
        self._timeline_end_s = -math.inf  # the source time up to which the browser has timeline samples

    def post_history(self, history: History) -> None:
        self._timeline_end_s = history.end_s
        super().post_history(history)

    def notify_frame(self, channel: Channel) -> None:
        if self.is_frame_due(channel):
            self.wakeup.set()

    def acknowledge_frame(self, width_px: float) -> None:
        """Allow the next frames. `width_px` is the displayed width of the image, in device pixels."""
        round_trip_s = time.monotonic() - self._sent_s
        if self._sent_result:
            self._adapt_reduction(round_trip_s >= SLOW_ROUND_TRIP_S)
        self._width_px = width_px
        self._frame_credit = FRAMES_PER_ACKNOWLEDGEMENT if round_trip_s < FAST_ROUND_TRIP_S else 1

    def is_frame_due(self, channel: Channel) -> bool:
        return (
            self._frame_credit > 0
            and channel.latest_result is not None
            and channel.latest_result is not self._sent_result
            and time.monotonic() - self._sent_arrival_s >= self.min_frame_interval_s
        )

    def build_frame_message(self, channel: Channel) -> bytes:
        """Return the message for `channel.latest_result`. Requires `is_frame_due`."""
        result = channel.latest_result
        assert result is not None
        is_behind = result.time_s - self._timeline_end_s > MAX_TIMELINE_STEP_S
        skipped = channel.history.format_samples(self._timeline_end_s, result.time_s) if is_behind else "[]"
        self._sent_result, self._timeline_end_s = result, result.time_s
        self._frame_credit -= 1
        self._sent_s, self._sent_arrival_s = time.monotonic(), channel.latest_arrival_s
        is_last = "false" if self._frame_credit else "true"
        header = to_bytes(f"[{channel.get_frame_json()},{skipped},{is_last}]")
        landmarks = [face.landmarks.astype("<f4").tobytes() for face in result.faces]
        if result.image and result.image.jpeg and not self._extra_reduction:
            image = result.image.jpeg  # the camera's own, which costs nothing
        else:
            reduction = max(math.ceil(max(result.size) / MAX_SIDE_PX), int(result.size[0] / self._width_px))
            image = channel.get_preview(reduction + self._extra_reduction)
        return b"".join([struct.pack("<I", len(header)), header, *landmarks, image])

    def _adapt_reduction(self, is_slow: bool) -> None:
        self._slow_count = self._slow_count + 1 if is_slow else 0
        self._fast_count = 0 if is_slow else self._fast_count + 1
        if step := (self._slow_count >= SLOW_COUNT_TO_SHRINK) - (self._fast_count >= FAST_COUNT_TO_GROW):
            self._extra_reduction = min(max(self._extra_reduction + step, 0), MAX_EXTRA_REDUCTION)
            self._slow_count = self._fast_count = 0
