"""List the faces in a photo: python examples/photo.py group.jpg"""

import sys

import mien
from mien.imagefile import read_image

for face in mien.load().analyze(read_image(sys.argv[1])):
    x, y, width, _ = face.box
    print(f"{face.label} {face.probabilities[face.label]:.0%}: {width:.0f} px wide at ({x:.0f}, {y:.0f})")
