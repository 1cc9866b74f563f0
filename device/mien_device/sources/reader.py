"""The thread that owns a live source's connection, and reconnects it."""

import queue
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any

from mien.errors import MienError
from mien.messages import report
from mien_device.sources.source import SourceStatus

RECONNECT_DELAY_S = 1.0
DRIVER_TIMEOUT_S = 60.0  # longer than any driver's own timeout

# Opens a connection. It raises MienError when that fails, and returns only if the source has ended for good.
Connect = Callable[[], Generator[Any, None, None]]


class Reader(threading.Thread):
    """Queues the items of `connect()`. It is a daemon, since a camera with a loose cable can hang it.

    A source that has delivered an item is reconnected indefinitely. One that has not fails, unless
    `retry_at_start` is set. The last entry of `items` is None, and then `error` holds any failure.
    """

    def __init__(
        self, name: str, connect: Connect, status: SourceStatus | None = None, retry_at_start: bool = False
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.items: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.latest_item: Any = None
        self.error: Exception | None = None
        self._connect, self._status, self._retries = connect, status or SourceStatus(), retry_at_start
        self._max_queued, self._is_stopping = 0, False
        self._connection_count = 0
        self._watchdog_progress: tuple[int, Any] = (0, None)
        self._watchdog_deadline_s = time.monotonic() + DRIVER_TIMEOUT_S

    def start_reading(self, max_queued: int) -> None:
        self._max_queued = max_queued
        self.start()

    def stop_reading(self, timeout_s: float) -> None:
        self._is_stopping = True
        self.join(timeout_s)

    def check_watchdog(self) -> None:
        """Call this while `items` is empty. It raises MienError if the thread has long made no progress."""
        count, item = self._watchdog_progress
        if count != self._connection_count or item is not self.latest_item:
            self._watchdog_progress = self._connection_count, self.latest_item
            self._watchdog_deadline_s = time.monotonic() + DRIVER_TIMEOUT_S
        elif time.monotonic() > self._watchdog_deadline_s:
            raise MienError(
                f"the driver of {self.name} hangs: no response for {DRIVER_TIMEOUT_S:g} s; "
                "check the cable, and reboot"
            ) from None

    def run(self) -> None:
        while not self._is_stopping:
            self._connection_count += 1
            try:
                self._read_connection()
                break
            except Exception as error:
                if not (isinstance(error, MienError) and (self._retries or self.latest_item is not None)):
                    self.error = error
                    break
                if not (self._status.error or self._is_stopping):
                    report(f"{error}; trying again until it is back")
                self._status.error = str(error)
            time.sleep(RECONNECT_DELAY_S)
        self.items.put(None)

    def _read_connection(self) -> None:
        items, status, max_queued = self.items, self._status, self._max_queued
        with closing(self._connect()) as connection:
            for item in connection:
                if status.error:
                    status.error = None
                    report(f"{self.name} is back")
                while items.qsize() >= max_queued and not self._is_stopping:
                    time.sleep(0.01)
                if self._is_stopping:
                    return
                self.latest_item = item
                items.put(item)  # last, so that the consumer does not wake only to wait for the GIL
