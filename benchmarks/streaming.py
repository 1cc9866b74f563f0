"""Running a new stream over frames, as `mien run --events` does."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

import mien


class StreamResult(NamedTuple):
    """`faces` has the largest face of each frame, or None. `events` are those that began."""

    labels: tuple[str, ...]
    faces: list[mien.Face | None]
    events: list[mien.Event]

    @property
    def event_labels(self) -> set[str]:
        return {event.label for event in self.events}

    @property
    def frame_labels(self) -> list[str | None]:
        return [face.label if face else None for face in self.faces]

    @property
    def probabilities(self) -> np.ndarray:
        """Frames × labels, with zeros for a frame without a face."""
        return np.array(
            [[face.probabilities[label] if face else 0 for label in self.labels] for face in self.faces]
        )


def run_stream(model: mien.Model, frames: Iterable[tuple[np.ndarray, float]]) -> StreamResult:
    stream, detector, result = model.stream(), mien.Events(), StreamResult(model.labels, [], [])
    for frame, time_s in frames:
        faces = stream.update(frame, time_s)
        result.faces.append(max(faces, key=lambda face: face.box.w, default=None))
        result.events.extend(event for event in detector.update(faces, time_s) if event.kind == "began")
    return result


def add_timestamps(frames: Iterable[np.ndarray], fps: float) -> Iterator[tuple[np.ndarray, float]]:
    return ((frame, index / fps) for index, frame in enumerate(frames))
