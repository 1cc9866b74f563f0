"""Running blocking network reads on a daemon thread, so that a stalled server cannot delay Ctrl-C."""

import queue
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from typing import TypeVar

from mien_device.sources.source import POLL_INTERVAL_S

T = TypeVar("T")


def iterate_in_background(items: Generator[T, None, None]) -> Generator[T | None, None, None]:
    """Yield every item, and None for each second without one. Closing does not wait for a blocked read."""
    handed_over: queue.Queue[tuple[T] | Exception | None] = queue.Queue(2)
    is_closed = threading.Event()

    def produce_items() -> None:
        try:
            with closing(items):
                for item in items:
                    handed_over.put((item,))
                    if is_closed.is_set():
                        return
            handed_over.put(None)
        except Exception as error:
            handed_over.put(error)

    threading.Thread(target=produce_items, daemon=True).start()
    try:
        while True:
            try:
                entry = handed_over.get(timeout=POLL_INTERVAL_S)
            except queue.Empty:
                yield None
                continue
            if entry is None:
                return
            if isinstance(entry, Exception):
                raise entry
            yield entry[0]
    finally:
        is_closed.set()
        with suppress(queue.Empty):
            handed_over.get_nowait()  # unblocks the producer's last `put`


def call_in_background(function: Callable[[], T]) -> T:
    """Return `function()`, which must not be None. The caller can be interrupted while it waits."""
    with closing(iterate_in_background(call() for call in [function])) as results:
        return next(result for result in results if result is not None)
