"""The recent results of one source, from which a new viewer fills its timeline. No image is retained."""

import math
from collections import deque
from collections.abc import Sequence

from mien import Face
from mien_device.recognition import Result
from mien_device.serialization import Record, to_json

HISTORY_DURATION_S = 15.0  # the width of the timeline
MIN_SAMPLE_INTERVAL_S = 1 / 20


class History:
    def __init__(self) -> None:
        self._samples: deque[tuple[float, Sequence[Face]]] = deque()
        self._ended_gestures: deque[Record] = deque()
        self._active_gestures: dict[tuple[int, str], Record] = {}

    def add_result(self, result: Result) -> None:
        if self._samples and result.time_s - self._samples[-1][0] < MIN_SAMPLE_INTERVAL_S:
            return
        self._samples.append((result.time_s, result.faces))
        start_s = result.time_s - HISTORY_DURATION_S
        while self._samples[0][0] < start_s:
            self._samples.popleft()
        while self._ended_gestures and self._ended_gestures[0]["time_s"] < start_s:
            self._ended_gestures.popleft()

    def add_gesture(self, event: Record) -> None:
        key = event["id"], event["label"]
        if event["kind"] == "began":
            self._active_gestures[key] = event
        else:
            self._active_gestures.pop(key, None)
            self._ended_gestures.append(event)

    @property
    def end_s(self) -> float:
        """The source time of the latest sample."""
        return self._samples[-1][0] if self._samples else -math.inf

    def to_json(self) -> str:
        gestures = to_json([*self._ended_gestures, *self._active_gestures.values()])
        return f'{{"frames":{self.format_samples(-math.inf, math.inf)},"gestures":{gestures}}}'

    def format_samples(self, after_s: float, before_s: float) -> str:
        samples = (
            f'{{"time_s":{time_s:.6f},"faces":[{",".join(face.to_json(actions=False) for face in faces)}]}}'
            for time_s, faces in self._samples
            if after_s < time_s < before_s
        )
        return f"[{','.join(samples)}]"
