"""Ordered delivery to one base topic across outages, without presenting an old event as a new one."""

import hashlib
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

from mien import InputError
from mien.messages import report
from mien_device.serialization import Record, to_bytes, to_json
from mien_device.sinks.mqtt.broker import Broker
from mien_device.sinks.mqtt.connection import POLL_INTERVAL_S, Connection, Message
from mien_device.sinks.sink import MAX_EVENT_DELAY_S

MAX_QUEUED_EVENTS = 20_000
BATCH_SIZE = 20  # paho's limit on unacknowledged messages
RECONNECT_INTERVAL_S = 1.0


@dataclass(frozen=True, slots=True)
class _QueueEntry:
    content: Record | Message  # an event, or a retained message
    created_s: float


class Publisher:
    """Queues events and retained values, and sends them on its own thread, which also reconnects.

    Each batch follows a ping, so that no message waits in a TCP buffer, where its age cannot be checked.
    """

    def __init__(self, broker: Broker, topic: str, source_name: str) -> None:
        self.topic = topic
        self._broker = broker
        self._queue: deque[_QueueEntry] = deque()
        self._retained: dict[str, Message] = {}  # the latest of each topic
        self._lock = threading.Lock()  # guards the two above and the event counts
        self._queued_event_count = self._dropped_event_count = 0
        self._acknowledged_s = 0.0
        self._wakeup, self._closed = threading.Event(), threading.Event()
        # With the same id after a reboot, the broker drops the dead connection at once. Otherwise it would
        # publish that connection's will up to a minute later, over "online". All brokers allow 23 characters.
        digest = hashlib.sha256(to_bytes(f"{socket.gethostname()} {topic} {source_name}")).hexdigest()
        will = Message(f"{topic}/availability", b"offline", is_retained=True)
        self._connect = partial(Connection, broker, f"mien{digest[:19]}", will, self._wakeup.set)
        self._connection = self._connect()
        threading.Thread(target=self._run, name=f"mqtt {topic}", daemon=True).start()

    @property
    def undelivered_event_count(self) -> int:
        return self._queued_event_count + self._dropped_event_count

    def is_retained(self, topic: str, text: str) -> bool:
        """Return whether the broker already retains `text` on `topic`. Call this before publishing."""
        return self._connection.fetch_retained(topic) == to_bytes(text)

    def publish_retained(self, topic: str, text: str) -> None:
        """Publish `text` if it differs from the latest value. It is published again after each reconnection."""
        message = Message(topic, to_bytes(text), is_retained=True)
        with self._lock:
            if message != self._retained.get(topic):
                self._retained[topic] = message
                if self._connection.is_open:
                    self._enqueue(message)

    def publish_event(self, record: Record, delay_s: float) -> None:
        """Queue an event that is already `delay_s` old. Beyond MAX_EVENT_DELAY_S, it goes to TOPIC/late_event."""
        with self._lock:
            if self._queued_event_count < MAX_QUEUED_EVENTS:
                self._queued_event_count += 1
                self._enqueue(record, delay_s)
                return
            self._dropped_event_count += 1
        if self._dropped_event_count == 1:
            report(f"{MAX_QUEUED_EVENTS:,} events are queued for {self._broker}, so newer ones are dropped")

    def flush(self, start_s: float, timeout_s: float) -> None:
        """Wait until the queue is sent, or `timeout_s` after `start_s` and the last acknowledgement."""
        if self._queued_event_count and not self._connection.is_open:
            report(f"waiting up to {timeout_s:g} s for {self._broker}")
        while self._queued_event_count or (self._queue and self._connection.is_open):
            if time.monotonic() > max(start_s, self._acknowledged_s) + timeout_s:
                return
            time.sleep(POLL_INTERVAL_S / 10)

    def close(self) -> None:
        self._closed.set()
        self._connection.close()

    def _enqueue(self, content: Record | Message, delay_s: float = 0.0) -> None:
        self._queue.append(_QueueEntry(content, time.monotonic() - delay_s))
        self._wakeup.set()

    def _run(self) -> None:
        while not self._closed.is_set():
            if not self._connection.is_open:
                self._reconnect()
            elif not self._queue:
                self._wakeup.wait()
                self._wakeup.clear()
            elif self._connection.ping():
                self._send_batch()

    def _send_batch(self) -> None:
        with self._lock:
            batch = list(islice(self._queue, BATCH_SIZE))
        messages = [self._build_message(entry) for entry in batch]
        acknowledgements: Iterator[None] = self._connection.publish_messages(filter(None, messages))
        with suppress(StopIteration):  # the connection closed, and the rest of the batch stays queued
            for entry, message in zip(batch, messages, strict=True):
                if message:
                    next(acknowledgements)
                with self._lock:
                    self._queue.popleft()
                    self._queued_event_count -= not isinstance(entry.content, Message)
                self._acknowledged_s = time.monotonic()

    def _build_message(self, entry: _QueueEntry) -> Message | None:
        """Return the message to send for `entry`, or None for a late value that has been superseded."""
        content, delay_s = entry.content, time.monotonic() - entry.created_s
        if isinstance(content, Message):
            return (
                content if delay_s <= MAX_EVENT_DELAY_S or content is self._retained[content.topic] else None
            )
        if delay_s <= MAX_EVENT_DELAY_S:
            return Message(f"{self.topic}/event", to_bytes(to_json(content)), is_retained=False)
        late_record = content | {"delay_s": round(delay_s, 3)}
        return Message(f"{self.topic}/late_event", to_bytes(to_json(late_record)), is_retained=False)

    def _reconnect(self) -> None:
        report(f"lost the connection to {self._broker} for {self.topic}; reconnecting")
        self._connection.close()
        while not self._closed.wait(RECONNECT_INTERVAL_S):
            try:
                connection = self._connect()
            except InputError:
                continue
            with self._lock:
                events = [entry for entry in self._queue if not isinstance(entry.content, Message)]
                values = [_QueueEntry(message, time.monotonic()) for message in self._retained.values()]
                self._queue, self._connection = deque(values + events), connection
            if self._closed.is_set():
                connection.close()
            else:
                report(f"reconnected to {self._broker}; delayed events go to {self.topic}/late_event")
            return
