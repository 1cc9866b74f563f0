import queue
import threading
from contextlib import closing
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from mien import InputError, MienError
from mien.frame import Frame
from mien_device.sources import live, reader
from mien_device.sources.background import iterate_in_background

IMAGE = np.zeros((1, 1), np.uint8)
FPS, FRAME_COUNT = 25, 500


@pytest.fixture(autouse=True)
def shorten_timeouts(monkeypatch):
    monkeypatch.setattr(reader, "RECONNECT_DELAY_S", 0.001)
    monkeypatch.setattr(live, "CAMERA_CLOSE_TIMEOUT_S", 0.01)


class SimulatedReader:
    """A reader thread, its queue and the clock. Frame N is captured at N / FPS, and arrives in a burst.

    Without a `keyframe_interval` it is a camera, which queues frames in place of packets.
    """

    name, error = "camera", None
    start_reading = stop_reading = check_watchdog = lambda *_: None

    def __init__(self, burst_s, decode_s, keyframe_interval):
        self.items, self.now_s, self._next_index = self, 0.0, 0
        self._decode_s, self._keyframe_interval = decode_s, keyframe_interval
        captured_s = np.arange(FRAME_COUNT) / FPS
        self._arrivals_s = (captured_s // burst_s + 1) * burst_s if burst_s else captured_s
        self.decoded_indices = []

    @property
    def latest_item(self):
        return self._create_item(int((self._arrivals_s <= self.now_s).sum()) - 1)

    def monotonic(self):
        return self.now_s

    def empty(self):
        return self._next_index == FRAME_COUNT or self._arrivals_s[self._next_index] > self.now_s

    def get(self, _block, timeout_s):
        if (index := self._next_index) == FRAME_COUNT:
            return None
        if self._arrivals_s[index] > self.now_s + timeout_s:
            self.now_s += timeout_s
            raise queue.Empty
        self.now_s, self._next_index = max(self.now_s, self._arrivals_s[index]), index + 1
        return self._create_item(index)

    def _create_item(self, index):
        if not self._keyframe_interval:
            return Frame(IMAGE, index / FPS)
        keyframe_count, phase = divmod(index, self._keyframe_interval)
        return SimpleNamespace(
            is_keyframe=not phase, keyframe_count=keyframe_count, decode=lambda: self._decode(index)
        )

    def _decode(self, index):
        assert index % self._keyframe_interval == 0 or self.decoded_indices[-1] == index - 1
        self.decoded_indices.append(index)
        self.now_s += self._decode_s
        return [Frame(IMAGE, index / FPS)]


@pytest.fixture
def simulate(monkeypatch):
    """Return the time and the lag of each frame delivered. `process_s(time_s)` is the consumer's cost."""

    def run(process_s, burst_s=0.0, decode_s=0.002, keyframe_interval=50):
        simulation, times_s, lags_s = SimulatedReader(burst_s, decode_s, keyframe_interval), [], []
        monkeypatch.setattr(live, "time", simulation)
        for frame in filter(
            None, (live.consume_packets if keyframe_interval else live.consume_frames)(simulation)
        ):
            times_s.append(frame.time_s)
            lags_s.append(simulation.now_s - frame.time_s)
            simulation.now_s += process_s(frame.time_s)
        return np.array(times_s), np.array(lags_s)

    return run


@pytest.mark.parametrize(("burst_s", "keyframe_interval"), [(0, None), *product([0, 0.4, 6], [1, 50])])
def test_a_consumer_faster_than_real_time_gets_every_frame(simulate, burst_s, keyframe_interval):
    times_s, _ = simulate(lambda _: 0.03, burst_s, keyframe_interval=keyframe_interval)
    assert times_s == pytest.approx(np.arange(FRAME_COUNT) / FPS)


@pytest.mark.parametrize("keyframe_interval", [None, 1, 50])
@pytest.mark.parametrize("process_s", [0.05, 0.3])
def test_a_slow_consumer_gets_recent_frames_at_its_own_rate(simulate, process_s, keyframe_interval, capfd):
    times_s, lags_s = simulate(lambda _: process_s, keyframe_interval=keyframe_interval)
    assert lags_s[:-2].max() < 0.25  # at the end, no newer frame arrives
    assert len(times_s) > 0.9 * FRAME_COUNT / FPS / process_s
    assert not capfd.readouterr().err


def test_a_pause_of_the_consumer_loses_only_the_frames_of_the_pause(simulate, capfd):
    times_s, lags_s = simulate(lambda time_s: 3.0 if time_s == 2 else 0.001, keyframe_interval=250)
    assert (lags_s.max() < 0.25, np.diff(times_s).max() < 3.2) == (True, True)
    assert not capfd.readouterr().err


@pytest.mark.parametrize("decode_s", [0.041, 0.06, 0.2])
def test_a_slow_decoder_skips_to_keyframes_and_says_so_once(simulate, decode_s, capfd):
    times_s, lags_s = simulate(lambda _: 0.002, decode_s=decode_s)
    assert lags_s.max() < 0.5
    assert np.diff(times_s).max() <= 2
    assert capfd.readouterr().err.count("cannot be decoded in real time") == 1


def test_time_increases_across_connections_whose_clocks_restart(capfd):
    connections = iter([True, True, False])

    def connect():
        for time_s in (7.0, 7.5):
            yield SimpleNamespace(is_keyframe=True, keyframe_count=0, decode=[Frame(IMAGE, time_s)].copy)
        if next(connections):
            raise InputError("unplugged")

    times_s = [frame.time_s for frame in live.consume_packets(reader.Reader("x", connect)) if frame]
    assert (times_s[0], len(times_s), (np.diff(times_s) > 0).all()) == (0, 6, True)
    assert capfd.readouterr().err.count("x is back") == 2


def test_the_queue_is_bounded_while_the_consumer_is_blocked(monkeypatch):
    monkeypatch.setattr(live, "MAX_CAMERA_LAG_S", np.inf)
    produced, is_full = [], threading.Event()

    def connect():
        for index in range(1000):
            produced.append(index)
            if index > live.MAX_QUEUED_FRAMES:
                is_full.set()
            yield Frame(IMAGE, index / FPS)

    with closing(live.consume_frames(reader.Reader("x", connect))) as frames:
        next(filter(None, frames))
        assert is_full.wait(20)
        threading.Event().wait(0.05)
        assert len(produced) <= live.MAX_QUEUED_FRAMES + 2


def test_a_hung_driver_ends_the_run(monkeypatch):
    monkeypatch.setattr(reader, "DRIVER_TIMEOUT_S", 0.03)
    monkeypatch.setattr(live, "POLL_INTERVAL_S", 0.01)
    is_released = threading.Event()

    def connect():
        yield Frame(IMAGE, 0.0)
        is_released.wait()

    with pytest.raises(MienError, match="hangs"):
        list(live.consume_frames(reader.Reader("x", connect)))
    is_released.set()


def test_a_blocked_background_read_is_polled_and_abandoned(monkeypatch):
    monkeypatch.setattr("mien_device.sources.background.POLL_INTERVAL_S", 0.01)
    is_released, is_closed = threading.Event(), threading.Event()

    def read_items():
        try:
            yield "first"
            is_released.wait()
            yield from "abcdef"
        finally:
            is_closed.set()

    with closing(iterate_in_background(read_items())) as items:
        assert (next(filter(None, items)), next(items)) == ("first", None)
    is_released.set()
    assert is_closed.wait(20)
