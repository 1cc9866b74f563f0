"""Classify each frame of a video with `mien.onnx` and onnxruntime. Mien is not imported.

    mien export --format onnx --out exported
    python onnx_video.py exported/mien.onnx clip.mp4 --box 230 120 180 180

Each frame gets the results of `model.analyze(frame, boxes)`. `mien run` can give other labels, because it also:

- detects faces, and drops a track when its face leaves. Here, `--box` is the first box and the landmarks give the next;
- pairs each frame with the person's neutral baseline, and so recognises weaker expressions;
- filters the scores over time, and accounts for speech.
"""

import argparse
import json

import cv2
import numpy as np
import onnxruntime

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("graph")
parser.add_argument("video")
parser.add_argument("--box", nargs=4, type=float, required=True, metavar=("X", "Y", "W", "H"))
args = parser.parse_args()

session, video = onnxruntime.InferenceSession(args.graph), cv2.VideoCapture(args.video)
if not video.isOpened():
    parser.error(f"cannot read the video {args.video}")
names = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
boxes = np.array([args.box], np.float32)

while (frame := video.read()[1]) is not None:
    grey = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
    landmarks, probabilities, actions = session.run(None, {"image": grey, "boxes": boxes})
    boxes = np.hstack([landmarks.min(axis=1), np.ptp(landmarks, axis=1)])
    intensities = {
        name: round(value, 3) for name, value in zip(names["actions"], actions[0].tolist(), strict=True)
    }
    print(json.dumps({"label": names["labels"][probabilities[0].argmax()], "actions": intensities}))
