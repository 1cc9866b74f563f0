"""Debouncing per-frame labels into "began" and "ended" events."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from mien.errors import InputError
from mien.results import Face
from mien.tracking.clock import FrameClock

TIME_TOLERANCE_S = 1e-6  # a rounding error in a frame time must not delay an event by one frame

_UNSTABLE = object()


@dataclass(frozen=True, slots=True)
class Event:
    """`time_s` is when the change happened, before it was confirmed. `duration_s` is 0 for "began"."""

    id: int
    label: str
    kind: Literal["began", "ended"]
    time_s: float
    duration_s: float


def validate_hold_time(hold_s: float) -> float:
    if not 0 <= hold_s < math.inf:
        raise InputError(f"hold_s is {hold_s}, expected 0 or more seconds")
    return hold_s


class Debouncer:
    """Debounces one face's mutually exclusive labels; None is no label.

    `active` has begun and not yet ended. `latest` is the label of the latest frame.
    """

    __slots__ = ("_began_s", "_id", "_left_s", "_since_s", "active", "latest")

    def __init__(self, face_id: int) -> None:
        self._id = face_id
        self.active: str | None = None
        self.latest: str | None = None
        self._began_s = self._since_s = 0.0  # the onsets of `active` and of `latest`
        self._left_s: float | None = None  # since when `latest` has differed from `active`

    def update(self, label: str | None, time_s: float, hold_s: float, release_s: float) -> list[Event]:
        """A label begins once it has lasted `hold_s`, and ends once it has been absent for `release_s`."""
        if label != self.latest:
            self.latest, self._since_s = label, time_s
        if label == self.active:
            self._left_s = None
            return []
        events = []
        if self.active is not None:
            if self._left_s is None:
                self._left_s = time_s
            if time_s - self._left_s >= release_s - TIME_TOLERANCE_S:
                events += self.end(time_s)
        if self.active is None and label is not None and time_s - self._since_s >= hold_s - TIME_TOLERANCE_S:
            events += self.begin(label, self._since_s)
        return events

    def interrupt(self) -> None:
        """Restart the hold time."""
        self.latest = None

    def begin(self, label: str, time_s: float) -> list[Event]:
        self.active, self._began_s = label, time_s
        return [Event(self._id, label, "began", time_s, 0.0)]

    def end(self, time_s: float) -> list[Event]:
        """End the active label at the time when it was first absent, or else at `time_s`."""
        label, end_s = self.active, time_s if self._left_s is None else self._left_s
        self.active = self._left_s = None
        return [] if label is None else [Event(self._id, label, "ended", end_s, end_s - self._began_s)]


class FaceEventState(ABC):
    """The state of one face between frames."""

    seen_s = -math.inf  # the time of the latest frame that contained the face

    @abstractmethod
    def update(self, face: Face, time_s: float) -> Sequence[Event]: ...

    @abstractmethod
    def interrupt(self) -> None:
        """Restart every hold time, since the face was absent from a frame."""

    @abstractmethod
    def end(self) -> list[Event]: ...


class EventDetector(ABC):
    """Keeps each face's state until it has been absent for the clock's `gap_s`."""

    def __init__(self) -> None:
        self._states: dict[int, FaceEventState] = {}
        self.clock = FrameClock()
        self._has_absent_faces = False

    @abstractmethod
    def _create_face_state(self, face: Face) -> FaceEventState: ...

    def update(self, faces: Iterable[Face], time_s: float) -> list[Event]:
        """Process the faces of the next frame, and return the events that it confirms."""
        states = self._states
        events = self.finish() if self.clock.advance(time_s) else []
        if self._has_absent_faces:
            events += self._expire_absent_faces(time_s)
        face_count = 0
        for face in faces:
            try:
                state = states[face.id]
            except KeyError:
                state = states[face.id] = self._create_face_state(face)
            events += state.update(face, time_s)
            state.seen_s = time_s
            face_count += 1
        self._has_absent_faces = face_count != len(states)
        return events

    def finish(self) -> list[Event]:
        """End every active event, as at the end of a video."""
        events = [event for state in self._states.values() for event in state.end()]
        self._states.clear()
        return events

    def _expire_absent_faces(self, time_s: float) -> list[Event]:
        """Interrupt the faces that were absent from the previous frame, and end those absent for too long."""
        events, gap_s = [], self.clock.gap_s
        previous_s = time_s - self.clock.step_s - TIME_TOLERANCE_S
        for face_id, state in list(self._states.items()):
            if state.seen_s < previous_s:
                state.interrupt()
                if time_s - state.seen_s > gap_s:
                    events += self._states.pop(face_id).end()
        return events


class Events(EventDetector):
    """Debounce labels: an expression begins once it has lasted `hold_s`, and ends once absent for as long.

    Unless `hold_s` is 0, an expression also waits for `Face.is_label_confirmed`, so a doubtful one must last longer.
    For each face, "began" and "ended" alternate. `rest_label` is the absence of an expression and gives no
    events; with `rest_label=None` every label does.
    """

    def __init__(self, hold_s: float = 0.2, rest_label: str | None = "neutral") -> None:
        super().__init__()
        self._hold_s, self._neutral_label = validate_hold_time(hold_s), rest_label

    def _create_face_state(self, face: Face) -> FaceEventState:
        return _ExpressionState(face.id, self._hold_s, self._neutral_label)


class _ExpressionState(FaceEventState):
    def __init__(self, face_id: int, hold_s: float, neutral_label: str | None) -> None:
        self._debouncer, self._hold_s, self._neutral_label = Debouncer(face_id), hold_s, neutral_label
        self._stable_label: object = _UNSTABLE  # another frame with this label cannot change the debouncer

    def update(self, face: Face, time_s: float) -> Sequence[Event]:
        if face.label == self._stable_label:
            return ()
        label = None if face.label == self._neutral_label else face.label
        # Any object with an `id` and a `label` serves as a face. A hold time of 0 asks for every label.
        is_ready = getattr(face, "is_label_confirmed", True) or not self._hold_s
        events = self._debouncer.update(label, time_s, self._hold_s if is_ready else math.inf, self._hold_s)
        self._stable_label = face.label if label == self._debouncer.active else _UNSTABLE
        return events

    def interrupt(self) -> None:
        self._debouncer.interrupt()
        self._stable_label = _UNSTABLE

    def end(self) -> list[Event]:
        return self._debouncer.end(self.seen_s)
