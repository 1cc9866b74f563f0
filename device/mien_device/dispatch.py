"""The loop of `mien run`: detects events in each source's results, and passes both to the sinks."""

import math
import queue
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial

from mien import Event, Events, Gestures, MienError, Model
from mien.messages import report
from mien.tracking import EventDetector
from mien_device.interrupts import Interrupts
from mien_device.recognition import Recognizer, Results
from mien_device.sinks.sink import MAX_EVENT_DELAY_S, Category, Sink
from mien_device.sources.source import POLL_INTERVAL_S, Source

DetectorFactories = dict[Category, Callable[[], EventDetector]]


def build_detector_factories(
    model: Model, hold_s: float | None = None, thresholds: Mapping[str, float] | None = None
) -> DetectorFactories:
    """Return the constructor of each category's event detector. Invalid `thresholds` raise InputError here."""
    hold = {} if hold_s is None else {"hold_s": hold_s}
    factories: DetectorFactories = {"expression": partial(Events, rest_label=model.rest_label, **hold)}
    if model.gestures or thresholds:
        factories["gesture"] = partial(Gestures, hold_s, thresholds=thresholds)
        factories["gesture"]()
    return factories


class Dispatcher:
    """A source that fails is reported and added to `failures`, and the other sources continue."""

    def __init__(
        self,
        sinks: Sequence[Sink],
        detector_factories: DetectorFactories,
        interrupts: Interrupts,
    ) -> None:
        self.failures: list[str] = []
        self._sinks, self._detector_factories, self._interrupts = sinks, detector_factories, interrupts
        self._subscribers = {"expression": sinks, "gesture": [sink for sink in sinks if sink.needs_gestures]}
        self._sink_lock = threading.Lock()
        self._is_aborted = False

    def dispatch_in_order(self, jobs: Iterable[tuple[Source, Results]]) -> None:
        """Dispatch each source to its end before the next one, on the calling thread."""
        for source, results in jobs:
            self._dispatch_source(source, results)
            if self._interrupts.received:
                break

    def dispatch_concurrently(self, recognizer: Recognizer, sources: Sequence[Source]) -> None:
        """Recognize and dispatch each live source on its own thread. An error in a sink stops all of them."""
        outcomes: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()

        def run_source(source: Source) -> None:
            try:
                with closing(recognizer.recognize_source(source)) as results:
                    self._dispatch_source(source, results)
            except Exception as error:
                self._is_aborted = True
                outcomes.put(error)
            else:
                outcomes.put(None)

        # Daemon threads, unlike an executor's, let a second Ctrl-C exit while one blocks on a full pipe.
        for source in sources:
            threading.Thread(target=run_source, args=(source,), name=source.name, daemon=True).start()
        try:
            errors = [error for _ in sources if (error := outcomes.get())]
        finally:
            self._is_aborted = True
        if errors:
            raise errors[0]

    def _dispatch_source(self, source: Source, results: Results) -> None:
        try:
            self._dispatch_results(source, results)
        except MienError as error:
            report(str(error))
            self.failures.append(str(error))
            if source.kind == "live":
                self._mark_stalled(source, str(error))
        with self._sink_lock:
            for sink in self._sinks:
                sink.finish_source(source)

    def _dispatch_results(self, source: Source, results: Results) -> None:
        detectors = [
            (category, create_detector())
            for category, create_detector in self._detector_factories.items()
            if self._subscribers[category]
        ]

        def end_active_events() -> None:
            for category, detector in detectors:
                self._write_events(source, detector.finish(), category)

        is_live, idle_s, outage = source.kind == "live", 0, _Outage()
        clock = detectors[0][1].clock  # all detectors see the same times
        try:
            for result in results:
                if result is not None:
                    idle_s = 0
                    for category, detector in detectors:
                        if events := detector.update(result.faces, result.time_s):
                            self._write_events(source, events, category, outage.compute_delay(result.time_s))
                    with self._sink_lock:
                        for sink in self._sinks:
                            sink.write_result(result)
                elif is_live:
                    idle_s += 1
                    outage.extend(clock.time_s, idle_s)
                    if idle_s >= clock.gap_s:
                        end_active_events()
                        self._mark_stalled(source, source.status.error)
                if self._interrupts.received or self._is_aborted:
                    break
        finally:
            end_active_events()

    def _write_events(
        self, source: Source, events: Iterable[Event], category: Category, delay_s: float = 0.0
    ) -> None:
        with self._sink_lock:
            for event in events:
                for sink in self._subscribers[category]:
                    if delay_s > MAX_EVENT_DELAY_S:
                        sink.write_late_event(source, event, category, delay_s)
                    else:
                        sink.write_event(source, event, category)

    def _mark_stalled(self, source: Source, reason: str | None) -> None:
        with self._sink_lock:
            for sink in self._sinks:
                sink.mark_stalled(source, reason)


class _Outage:
    """The latest interval without frames. A TCP stream then delivers the frames of that interval in a burst.

    Delays are measured only just after it, so clock drift or a lasting change of latency makes no event late.
    """

    def __init__(self) -> None:
        self._clock_offset_s, self._burst_deadline_s = 0.0, -math.inf

    def extend(self, last_frame_time_s: float, idle_s: float) -> None:
        """Record that no frame has arrived for `idle_s` since the one at `last_frame_time_s`."""
        now_s = time.monotonic()
        self._clock_offset_s = now_s - idle_s - last_frame_time_s
        self._burst_deadline_s = now_s + POLL_INTERVAL_S + MAX_EVENT_DELAY_S

    def compute_delay(self, frame_time_s: float) -> float:
        """Return how much later than before the outage the frame at `frame_time_s` has arrived."""
        now_s = time.monotonic()
        return now_s - self._clock_offset_s - frame_time_s if now_s < self._burst_deadline_s else 0.0
