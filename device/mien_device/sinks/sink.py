"""The interface of every output of `mien run`."""

from typing import Literal, Self

from mien import Event
from mien_device.recognition import Result
from mien_device.sources.source import Source

Category = Literal["expression", "gesture"]  # a custom expression may have the name of a gesture

MAX_EVENT_DELAY_S = 2.0  # an older event is recorded, but triggers nothing


class Sink:
    """A context manager whose output is complete on exit, also after an exception.

    Calls never overlap, but those for different live sources interleave and come from different threads.
    Files are processed one after another. State is therefore keyed by `source.name`.
    """

    needs_gestures = False  # whether `write_event` receives gesture events

    def write_event(self, source: Source, event: Event, category: Category) -> None:
        """Handle the start or end of an expression or gesture. A frame's events precede its result."""

    def write_late_event(self, source: Source, event: Event, category: Category, delay_s: float) -> None:
        """Handle an event whose frame the network delayed by `delay_s`, more than MAX_EVENT_DELAY_S."""
        self.write_event(source, event, category)

    def write_result(self, result: Result) -> None:
        """Handle one frame."""

    def mark_stalled(self, source: Source, reason: str | None) -> None:
        """Handle a timeout of a live source. `reason` is its last error. Repeats every second."""

    def finish_source(self, source: Source) -> None:
        """Handle the end or failure of `source`."""

    def close(self) -> None:
        """Complete the output."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
