"""Act on each smile in a video: python examples/smile.py clip.mp4"""

import sys

import mien
from mien.videofile import read_video

stream, events = mien.load().stream(), mien.Events()
for frame, time_s in read_video(sys.argv[1]):
    for event in events.update(stream.update(frame, time_s), time_s):
        if (event.label, event.kind) == ("happiness", "began"):
            print(f"face {event.id} smiled at {event.time_s:.1f} s")
