"""Each face's probabilities over time, in bounded memory however long a run lasts."""

from dataclasses import dataclass, field

import numpy as np

from mien_device.recognition import Result

MAX_POINTS = 2048
MAX_TRACKS = 64


@dataclass(slots=True)
class TrackHistory:
    """Each point sums the frames of `step_s` seconds, as (frame count, time, probabilities...)."""

    source: str
    id: int
    frame_count: int = 0
    step_s: float = 1 / 64
    points: dict[int, np.ndarray] = field(default_factory=dict)

    def add_sample(self, time_s: float, probabilities: list[float]) -> None:
        self.frame_count += 1
        self._accumulate_point(int(time_s / self.step_s), np.array([1.0, time_s, *probabilities]))
        while len(self.points) > MAX_POINTS:
            points, self.points, self.step_s = self.points, {}, self.step_s * 2
            for index, point in points.items():
                self._accumulate_point(index // 2, point)

    def compute_series(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the times, and the mean probabilities at each."""
        sums = np.array(list(self.points.values()))
        return sums[:, 1] / sums[:, 0], sums[:, 2:] / sums[:, :1]

    def _accumulate_point(self, index: int, point: np.ndarray) -> None:
        self.points[index] = self.points[index] + point if index in self.points else point


class Timeline:
    """Retains the MAX_TRACKS tracks with the most frames."""

    def __init__(self) -> None:
        self.track_count = 0
        self.end_s = 0.0
        self._tracks: dict[tuple[str, int], TrackHistory] = {}

    def add(self, result: Result) -> None:
        self.end_s = max(self.end_s, result.time_s)
        visible_faces = {(result.source.name, face.id): face for face in result.faces}
        for key, face in visible_faces.items():
            if key not in self._tracks:
                self._tracks[key] = TrackHistory(*key)
                self.track_count += 1
            self._tracks[key].add_sample(result.time_s, list(face.probabilities.values()))
        while len(self._tracks) > MAX_TRACKS + len(visible_faces):
            del self._tracks[
                min(self._tracks.keys() - visible_faces, key=lambda key: self._tracks[key].frame_count)
            ]

    def select_longest_tracks(self, count: int) -> list[TrackHistory]:
        """Return the `count` tracks with the most frames, in order of appearance."""
        selected_keys = sorted(self._tracks, key=lambda key: -self._tracks[key].frame_count)[:count]
        return [track for key, track in self._tracks.items() if key in selected_keys]
