"""The state of one source and its subscribers."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from mien import Event
from mien.tracking import FrameClock
from mien_device.hints import format_no_face_hint
from mien_device.page.history import History
from mien_device.page.jpeg import encode_preview
from mien_device.recognition import Result
from mien_device.serialization import Record, build_event_record, extend_json, format_frame, to_json
from mien_device.sinks.sink import Category
from mien_device.sources.find import DEMO_CLIP
from mien_device.sources.source import Source

MAX_QUEUED_FRAMES = 16
MAX_QUEUED_MESSAGES = 1000
HEARTBEAT_INTERVAL_S = 0.5
IDLE_BATCH_INTERVAL_S = 0.2
FPS_WINDOW_S = 2.0
STALL_MARGIN_S = 1.0  # added to the source's own timeout, so that its report, with a reason, comes first

Message = tuple[str, str]  # the kind, and its data as JSON


class Subscriber:
    """The message queue of one connection."""

    min_frame_interval_s = 0.0

    def __init__(self) -> None:
        self.messages: deque[Message] = deque(maxlen=MAX_QUEUED_MESSAGES)
        self.wakeup = asyncio.Event()
        self.idle_since_s = time.monotonic()

    def post_message(self, kind: str, data: str) -> None:
        self.messages.append((kind, data))
        self.wakeup.set()

    def post_history(self, history: History) -> None:
        self.post_message("history", history.to_json())

    async def wait_for_wakeup(self) -> None:
        self.idle_since_s = time.monotonic()
        self.wakeup.clear()
        await self.wakeup.wait()

    def notify_frame(self, channel: "Channel") -> None:
        """Handle a new `channel.latest_result`. A slow reader loses frames long before it loses events."""
        if len(self.messages) < MAX_QUEUED_FRAMES:
            self.post_message("frame", channel.get_frame_json())


class Channel:
    """One live source, or a sequence of files. `description` is the data of the `labels` message.

    Other threads only append to `pending_updates` and read `batch_interval_s`: the longest time for which results
    may accumulate there, since waking the server's thread costs a good part of recognising a frame.
    """

    def __init__(self, description: Record, min_face: int | None) -> None:
        self.pending_updates: deque[Callable[[], None]] = deque()
        self.batch_interval_s = IDLE_BATCH_INTERVAL_S
        self.subscribers: set[Subscriber] = set()
        self.latest_result: Result | None = None
        self.history = History()
        self.status: Record = {"state": "starting", "notes": [], "prompt": "", "synthetic": False}
        self._description, self._min_face = description, min_face
        self._source: Source | None = None
        self._frame_json: str | None = None
        self._previews: dict[int, bytes] = {}
        self._clock = FrameClock()
        self._arrival_times_s: deque[float] = deque()

    @property
    def latest_arrival_s(self) -> float:
        """The monotonic time at which `latest_result` was produced."""
        return self._arrival_times_s[-1]

    def apply_pending_updates(self) -> None:
        while self.pending_updates:
            self.pending_updates.popleft()()

    def publish_result(self, result: Result, arrival_s: float) -> None:
        self._switch_source(result.source)
        self.latest_result, self._frame_json, self._previews = result, None, {}
        self.history.add_result(result)
        self._record_arrival(arrival_s)
        if self.status["state"] != "running":
            self.update_status({"state": "running", "notes": []})
        for subscriber in self.subscribers:
            subscriber.notify_frame(self)

    def publish_event(self, source: Source, event: Event, category: Category) -> None:
        self._switch_source(source)
        record = build_event_record(source, event, category)
        if category == "gesture":
            self.history.add_gesture(record)
        self._broadcast_message(category, record)

    def update_status(self, changes: Mapping[str, object]) -> None:
        if (status := {**self.status, **changes}) != self.status:
            self.status = status
            self._broadcast_message("status", status)

    @contextmanager
    def subscribe(self, subscriber: Subscriber) -> Iterator[None]:
        self._detect_stall()
        subscriber.post_message("labels", to_json(self._description))
        subscriber.post_message("status", to_json(self.status))
        subscriber.post_history(self.history)
        if self.latest_result:
            subscriber.notify_frame(self)
        self.subscribers.add(subscriber)
        self._update_batch_interval()
        heartbeats = asyncio.create_task(self._post_heartbeats(subscriber))
        try:
            yield
        finally:
            heartbeats.cancel()
            self.subscribers.remove(subscriber)
            self._update_batch_interval()

    def get_frame_json(self) -> str:
        """Return the data of a `frame` message for `latest_result`, which is formatted once for all subscribers."""
        if self._frame_json is None:
            assert self.latest_result is not None
            self._frame_json = self._format_frame(self.latest_result)
        return self._frame_json

    def get_preview(self, reduction: int) -> bytes:
        """Return the JPEG of `latest_result`, which is encoded once for each `reduction`."""
        if reduction not in self._previews:
            assert self.latest_result is not None and self.latest_result.image is not None
            self._previews[reduction] = encode_preview(self.latest_result.image, reduction)
        return self._previews[reduction]

    async def _post_heartbeats(self, subscriber: Subscriber) -> None:
        """Queue the status after each interval of silence, by which either side detects a dead connection.

        This is a task of its own, since a timeout on every wait for a frame would cost more.
        """
        while True:
            while (remaining_s := subscriber.idle_since_s + HEARTBEAT_INTERVAL_S - time.monotonic()) > 0:
                await asyncio.sleep(remaining_s)
            subscriber.idle_since_s = time.monotonic()
            self.apply_pending_updates()
            self._detect_stall()
            if not subscriber.messages:
                subscriber.post_message("status", to_json(self.status))

    def _format_frame(self, result: Result) -> str:
        faces = [face.to_json() for face in result.faces]
        members: Record = {"fps": self._compute_fps(), "size": result.size}
        if result.source.kind != "image":
            faces = [
                extend_json(text, calibration=result.calibration.get(face.id))
                for face, text in zip(result.faces, faces, strict=True)
            ]
            if not faces:
                members["hint"] = format_no_face_hint(result, self._min_face)
        return extend_json(format_frame(result, faces), **members)

    def _compute_fps(self) -> float:
        window_s = self._arrival_times_s[-1] - self._arrival_times_s[0]
        return round((len(self._arrival_times_s) - 1) / window_s, 1) if window_s else 0.0

    def _update_batch_interval(self) -> None:
        intervals_s = [subscriber.min_frame_interval_s for subscriber in self.subscribers]
        self.batch_interval_s = min([IDLE_BATCH_INTERVAL_S, *intervals_s])

    def _record_arrival(self, now_s: float) -> None:
        times_s = self._arrival_times_s
        if self._clock.advance(now_s):
            times_s.clear()
        times_s.append(now_s)
        while len(times_s) > 2 and now_s - times_s[0] > FPS_WINDOW_S:
            times_s.popleft()

    def _detect_stall(self) -> None:
        """Recognition that is blocked, as on a full pipe, cannot report the stall itself."""
        idle_s = time.monotonic() - self._clock.time_s
        if self.status["state"] == "running" and idle_s > self._clock.gap_s + STALL_MARGIN_S:
            self.update_status({"state": "stalled"})

    def _switch_source(self, source: Source) -> None:
        """Times and face ids restart with each source, so the history does too."""
        if source is not self._source:
            self._source, self.history, self.latest_result = source, History(), None
            for subscriber in self.subscribers:
                subscriber.post_history(self.history)
            self.update_status({"synthetic": source.location == DEMO_CLIP})

    def _broadcast_message(self, kind: str, record: Record) -> None:
        for subscriber in self.subscribers:
            subscriber.post_message(kind, to_json(record))
