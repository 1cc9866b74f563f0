"""Light an LED on GPIO 17 for as long as a gesture or an expression lasts: python examples/pin.py mouth_open

It needs gpiozero: sudo apt install python3-gpiozero
"""

import sys
from contextlib import closing, suppress

from gpiozero import LED

import mien
from mien_device.capture import read_source

model, name = mien.load(), sys.argv[1] if sys.argv[1:] else "smile"
if name not in (*model.gestures, *model.labels):
    sys.exit(f"choose from {', '.join((*model.gestures, *model.labels))}")
stream, active_face_ids = model.stream(), set()
events = mien.Gestures() if name in model.gestures else mien.Events(rest_label=None)
with suppress(KeyboardInterrupt), LED(17) as led, closing(read_source("camera")) as frames:
    for frame in frames:
        # None marks one second without a frame: end every event, so that the LED goes off.
        for event in events.update(stream.update(*frame), frame[1]) if frame else events.finish():
            if event.label == name:
                (active_face_ids.add if event.kind == "began" else active_face_ids.discard)(event.id)
        led.value = bool(active_face_ids)
