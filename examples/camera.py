"""Print expression events from a camera or a URL, until Ctrl-C: python examples/camera.py [SOURCE]"""

import sys
from contextlib import closing, suppress

import mien
from mien_device.capture import read_source

stream, events = mien.load().stream(), mien.Events()
with suppress(KeyboardInterrupt), closing(read_source(sys.argv[1] if sys.argv[1:] else "camera")) as frames:
    for frame, time_s in filter(None, frames):  # None stands for a second without a frame
        for event in events.update(stream.update(frame, time_s), time_s):
            print(f"{event.time_s:6.1f} s  face {event.id}: {event.label} {event.kind}", flush=True)
