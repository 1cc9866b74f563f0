"""Check that another Python, such as an emulated ARM one, gives the same faces and events as this one.

python scripts/compare_platforms.py scripts/arm trixie aarch64 python
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import mien

FPS = 30
COLOUR_FRAME_COUNT = 30
TOLERANCE = 1e-4  # C libraries differ in the last bits of exp and atan2; landmarks use neither


def recognise_frames(frames: np.ndarray) -> dict[str, Any]:
    """Return the results of a single image, a stream in grey and a short stream in colour."""
    model = mien.load()
    faces, events = model.analyze(frames[0]), []
    for clip in (frames[..., 1], frames[:COLOUR_FRAME_COUNT]):
        stream, detectors = model.stream(), (mien.Events(), mien.Gestures())
        for index, frame in enumerate(clip):
            faces += (frame_faces := stream.update(frame, index / FPS))
            events += [event for detector in detectors for event in detector.update(frame_faces, index / FPS)]
    return {
        "kernels": f"{mien.simd_name()} with numpy {np.__version__}",
        "labels": [[face.id, face.label] for face in faces],
        "events": [[event.id, event.label, event.kind, event.time_s] for event in events],
        "landmarks": [face.landmarks.tolist() for face in faces],
        "angles": [
            [face.yaw_deg, face.pitch_deg, face.roll_deg, face.gaze_yaw_deg, face.gaze_pitch_deg]
            for face in faces
        ],
        "scores": [[face.score, *face.probabilities.values(), *face.actions.values()] for face in faces],
    }


def compare_results(other_python: list[str]) -> None:
    from mien.videofile import read_video
    from mien_device.sources.find import DEMO_CLIP

    frames = np.array([frame for frame, _ in read_video(DEMO_CLIP)])
    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory, "frames.npy"), frames)
        actual = json.loads(subprocess.check_output([*other_python, __file__, "--frames", path]))
    expected = recognise_frames(frames)

    assert len(expected["labels"]) > len(frames) and expected["events"], "too few results to compare"
    assert actual["kernels"].startswith("neon"), f"the other kernels are {actual['kernels']}, expected neon"
    for name in ("labels", "events", "landmarks"):
        assert actual[name] == expected[name], f"the {name} differ"
    for name in ("angles", "scores"):
        np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=TOLERANCE, err_msg=name)
    difference = np.abs(np.subtract(actual["scores"], expected["scores"])).max()
    print(
        f"{actual['kernels']} and {expected['kernels']} agree on {len(expected['labels'])} faces and "
        f"{len(expected['events'])} events: the same landmarks, and scores within {difference:.1g}"
    )


if __name__ == "__main__":
    if sys.argv[1] == "--frames":
        json.dump(recognise_frames(np.load(sys.argv[2])), sys.stdout)
    else:
        compare_results(sys.argv[1:])
