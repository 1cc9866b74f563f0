"""OpenCV's own Haar detector. Version 5 dropped it, so the peers' Python runs this file."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

FRONTAL_FACE = "haarcascade_frontalface_default.xml"


def find_cascade_directory(python: Path) -> Path:
    command = [python, "-c", "import cv2; print(cv2.data.haarcascades)"]
    return Path(subprocess.check_output(command, text=True).strip())


def detect_objects(
    python: Path, cascade: Path, images: Sequence[np.ndarray], **options: object
) -> list[list[list[int]]]:
    """Return the boxes of `detectMultiScale` for each image."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "images.npy")
        np.save(path, images)
        return json.loads(subprocess.check_output([python, __file__, cascade, path, json.dumps(options)]))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    classifier, settings = cv2.CascadeClassifier(sys.argv[1]), json.loads(sys.argv[3])
    detections = (classifier.detectMultiScale(image, **settings) for image in np.load(sys.argv[2]))
    print(json.dumps([np.reshape(boxes, (-1, 4)).tolist() for boxes in detections]))
