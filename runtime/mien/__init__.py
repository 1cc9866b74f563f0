"""Facial expression recognition in live video.

model = mien.load()
for face in model.analyze(image):
    print(face.label, face.probabilities)
"""

from mien.errors import InputError, MienError, ModelError
from mien.gestures import Gestures
from mien.image import simd_name
from mien.model import Model
from mien.results import Box, Detection, Face
from mien.storage import load
from mien.tracking import Event, Events, Stream

__all__ = [
    "Box",
    "Detection",
    "Event",
    "Events",
    "Face",
    "Gestures",
    "InputError",
    "MienError",
    "Model",
    "ModelError",
    "Stream",
    "load",
    "simd_name",
]
