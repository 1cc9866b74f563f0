import threading
from contextlib import closing

import pytest

from mien_device import prefetch


@pytest.mark.parametrize("count", [0, 1, 2, 17, 100])
def test_every_item_comes_in_order_and_before_the_error(count):
    def produce_items():
        yield from range(count)
        raise KeyError

    received = []
    with pytest.raises(KeyError):
        received.extend(prefetch.prefetch_items(produce_items(), 2))
    assert received == list(range(count))
    assert list(prefetch.prefetch_items((item for item in received), 2)) == received


def test_a_slow_item_does_not_wait_for_the_next():
    consumed = threading.Semaphore(0)

    def produce_items():
        for item in range(3):
            threading.Event().wait(2 * prefetch.MAX_BATCH_DELAY_S)
            yield item
            assert consumed.acquire(timeout=20)

    with closing(prefetch.prefetch_items(produce_items(), 2)) as items:
        assert [(item, consumed.release())[0] for item in items] == [0, 1, 2]
