"""Running a generator on another thread. Decoders and kernels release the GIL, so this uses another core."""

import queue
import time
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from typing import Generic, TypeVar

T = TypeVar("T")

MAX_BATCH_DELAY_S, MAX_BATCH_SIZE = 0.004, 16


class Prefetcher(Generic[T]):
    """Queues at most `queue_size` items. An error is raised at its position in the sequence. Call `close`."""

    def __init__(self, items: Generator[T, None, None], queue_size: int, executor: Executor) -> None:
        self._queue: queue.Queue[tuple[T] | Exception | None] = queue.Queue(queue_size)
        self._is_closed = False
        self._future = executor.submit(self._produce_items, items)

    def __iter__(self) -> Iterator[T]:
        while (entry := self._queue.get()) is not None:
            if isinstance(entry, Exception):
                raise entry
            yield entry[0]

    def close(self) -> None:
        self._is_closed = True
        self._future.cancel()
        while not self._future.done():
            with suppress(queue.Empty):
                self._queue.get_nowait()  # unblocks the producer
            wait([self._future], 0.005)

    def _produce_items(self, items: Generator[T, None, None]) -> None:
        try:
            with closing(items):
                for item in items:
                    self._queue.put((item,))
                    if self._is_closed:
                        return
        except Exception as error:
            self._queue.put(error)
        else:
            self._queue.put(None)


def prefetch_items(items: Generator[T, None, None], queue_size: int) -> Generator[T, None, None]:
    """Yield the same items, produced on another thread, which queues up to `queue_size` batches."""
    with (
        ThreadPoolExecutor(1) as executor,
        closing(Prefetcher(_batch_items(items), queue_size, executor)) as batches,
    ):
        for batch in batches:
            yield from batch


def _batch_items(items: Generator[T, None, None]) -> Generator[list[T], None, None]:
    """Batch items that are produced quickly, since waking a thread for each is expensive."""
    batch: list[T] = []
    deadline_s = 0.0
    try:
        with closing(items):
            for item in items:
                batch.append(item)
                if len(batch) == MAX_BATCH_SIZE or time.perf_counter() >= deadline_s:
                    yield batch
                    batch, deadline_s = [], time.perf_counter() + MAX_BATCH_DELAY_S
    except Exception:
        yield batch  # the items before the error
        raise
    yield batch
