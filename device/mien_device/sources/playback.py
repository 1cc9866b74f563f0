"""Playing a source in real time: a file for a viewer, or the segments of an HLS stream."""

import time
from contextlib import closing

from mien_device.sources.source import POLL_INTERVAL_S, FramesOrStalls, Source

IMAGE_DISPLAY_S = 1.0
LOOP_PAUSE_S = 1 / 30


def play_in_real_time(source: Source, repeat: bool = False) -> FramesOrStalls:
    """Yield every frame when it is due, and None for each second of waiting, so that signals are handled."""
    offset_s, previous_s, deadline_s = 0.0, 0.0, time.monotonic()
    while True:
        with closing(source.frames()) as frames:
            for frame in frames:
                if frame is not None:
                    frame.time_s += offset_s
                    deadline_s = max(
                        deadline_s + frame.time_s - previous_s, time.monotonic() - POLL_INTERVAL_S
                    )
                    while (remaining_s := deadline_s - time.monotonic()) > POLL_INTERVAL_S:
                        time.sleep(POLL_INTERVAL_S)
                        yield None
                    time.sleep(max(remaining_s, 0))
                    previous_s = frame.time_s
                yield frame
        if source.kind == "image":
            time.sleep(IMAGE_DISPLAY_S)
        if not repeat:
            return
        offset_s = previous_s + LOOP_PAUSE_S
