"""Starting the calibration of a stream's faces, and tracking its progress."""

import queue
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Literal, NamedTuple

from mien import Face, Stream

CalibrationState = Literal["gathering", "complete"]


class CalibrationRequest(NamedTuple):
    face_id: int | None  # None: every face in view
    face_count: Future[int]  # the number of faces whose calibration started


class CalibrationRequests:
    """A queue for each source. Any thread submits; the thread that owns the source's stream executes."""

    def __init__(self) -> None:
        self._queues: dict[str, queue.SimpleQueue[CalibrationRequest]] = {}

    def submit(self, source_name: str, face_id: int | None = None) -> Future[int]:
        """Request calibration at the source's next frame. Cancelling the future withdraws the request."""
        request = CalibrationRequest(face_id, Future())
        self._queues.setdefault(source_name, queue.SimpleQueue()).put(request)
        return request.face_count

    def pop_pending(self, source_name: str) -> CalibrationRequest | None:
        pending = self._queues.get(source_name)
        while pending and not pending.empty():
            if (request := pending.get()).face_count.set_running_or_notify_cancel():
                return request
        return None


class Calibrator:
    """Calibrates one stream on request and, unless `delay_s` is None, after a face is in view for that long."""

    def __init__(
        self,
        stream: Stream,
        requests: CalibrationRequests | None,
        delay_s: float | None,
        source_name: str = "",
    ) -> None:
        self._stream, self._requests, self._delay_s, self._source_name = (
            stream,
            requests,
            delay_s,
            source_name,
        )
        self._visible_since_s: float | None = None
        self._has_started = False
        self._collecting_ids: set[int] = set()

    def update(self, faces: Sequence[Face], time_s: float) -> dict[int, CalibrationState]:
        """Call after each `stream.update`. Returns the state of each face whose calibration has started."""
        if self._delay_s is not None:
            self._start_automatically(faces, time_s, self._delay_s)
        while self._requests and (request := self._requests.pop_pending(self._source_name)):
            request.face_count.set_result(self._start_calibration(faces, request.face_id))
        if not self._has_started:
            return {}
        complete_ids = self._stream.calibrated
        self._collecting_ids -= complete_ids
        return {
            face.id: "complete" if face.id in complete_ids else "gathering"
            for face in faces
            if face.id in complete_ids or face.id in self._collecting_ids
        }

    def _start_automatically(self, faces: Sequence[Face], time_s: float, delay_s: float) -> None:
        """New faces are included until one calibration completes, since the first track may be short-lived."""
        if self._stream.calibrated:
            self._delay_s = None
        elif not faces:
            self._visible_since_s = None
        else:
            if self._visible_since_s is None:
                self._visible_since_s = time_s
            has_new_face = any(face.id not in self._collecting_ids for face in faces)
            if has_new_face and time_s - self._visible_since_s >= delay_s:
                self._start_calibration(faces, None)

    def _start_calibration(self, faces: Sequence[Face], face_id: int | None) -> int:
        face_count = self._stream.calibrate() if face_id is None else self._stream.calibrate(face_id)
        if face_count:
            self._has_started = True
            self._collecting_ids.update(face.id for face in faces if face_id in (None, face.id))
        return face_count
