"""Stopping between two frames, so that Ctrl-C and SIGTERM leave every output complete."""

import signal
import time
from typing import Self


class Interrupts:
    """While entered, the first signal is only recorded in `received`; a second one raises KeyboardInterrupt."""

    def __init__(self) -> None:
        self.received = 0

    def __enter__(self) -> Self:
        numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
        self._previous_handlers = {
            number: signal.signal(number, self._handle_signal)
            for number in numbers
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN  # as nohup sets it
        }
        self._received_s = 0.0
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def wait(self) -> None:
        while not self.received:
            time.sleep(0.1)

    def _handle_signal(self, number: int, _: object) -> None:
        if not self.received:
            self.received, self._received_s = number, time.monotonic()
        elif time.monotonic() - self._received_s > 0.5:  # `timeout` and `make` forward one signal twice
            raise KeyboardInterrupt
