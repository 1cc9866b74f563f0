"""`--on` and `--on-end`: shell commands that run when an expression or a gesture begins or ends."""

import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self, TextIO

from mien import Event
from mien.messages import report
from mien_device.interrupts import Interrupts
from mien_device.serialization import build_event_record, to_bytes, to_json
from mien_device.sinks.sink import MAX_EVENT_DELAY_S, Category, Sink
from mien_device.sources.source import Source

MAX_PROCESSES = 8  # of each command
CLOSE_TIMEOUT_S = 3.0
ORDERING_TIMEOUT_S = 0.25
POLL_INTERVAL_S = 0.1

EventKind = Literal["began", "ended"]


@dataclass(slots=True)
class _Command:
    kind: EventKind
    text: str
    process_slots: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(MAX_PROCESSES))
    finished: threading.Event | None = None  # of the process started last
    started_s: float = 0.0


class Trigger(Sink):
    """Runs the commands for one label. They get the event through the environment, so no data is executed.

    Commands start in the order of their events, on a separate thread. With MAX_PROCESSES running, a file's
    events wait, and a live source's are skipped, since a switch must not act late.
    """

    def __init__(
        self,
        label: str,
        category: Category,
        commands: Sequence[tuple[EventKind, str]],
        output: TextIO,
        interrupts: Interrupts,
    ) -> None:
        self.needs_gestures = category == "gesture"
        self._label, self._category, self._output, self._interrupts = label, category, output, interrupts
        self._commands = [_Command(kind, text) for kind, text in commands]
        self._queue: queue.SimpleQueue[tuple[Source, Event] | None] = queue.SimpleQueue()
        self._launcher = threading.Thread(target=self._launch_commands, daemon=True)
        self._active_faces: set[tuple[str, int]] = (
            set()
        )  # source name and face id, between "began" and "ended"
        self._reported: set[str] = set()

    def __enter__(self) -> Self:
        self._launcher.start()
        return self

    def write_event(self, source: Source, event: Event, category: Category) -> None:
        if event.label == self._label and category == self._category:
            self._queue.put((source, event))

    def write_late_event(self, source: Source, event: Event, category: Category, delay_s: float) -> None:
        if event.kind == "ended":  # runs only if its "began" was on time
            self.write_event(source, event, category)
        elif event.label == self._label and category == self._category:
            problem = f"is skipped for events that arrive more than {MAX_EVENT_DELAY_S:g} s late"
            self._report_once(self._commands[0], problem)

    def close(self) -> None:
        self._queue.put(None)
        self._launcher.join()
        deadline_s = time.monotonic() + CLOSE_TIMEOUT_S
        for command in self._commands:
            timeouts_s = (max(deadline_s - time.monotonic(), 0) for _ in range(MAX_PROCESSES))
            if not all(command.process_slots.acquire(timeout=timeout_s) for timeout_s in timeouts_s):
                self._report_once(command, "has not finished, and is left running")

    def _launch_commands(self) -> None:
        """After an interrupt, only the "ended" commands of events that had begun start, to undo their effect."""
        for source, event in iter(self._queue.get, None):
            face_key = source.name, event.id
            if event.kind == "began" and not self._interrupts.received:
                self._active_faces.add(face_key)
            if face_key not in self._active_faces:
                continue
            if event.kind == "ended":
                self._active_faces.remove(face_key)
            for command in self._commands:
                if command.kind == event.kind and self._acquire_slot(command, source):
                    self._wait_for_opposite_commands(command.kind)
                    self._start_process(command, _build_environment(source, event, self._category))

    def _acquire_slot(self, command: _Command, source: Source) -> bool:
        while source.kind != "live" and not self._interrupts.received:
            if command.process_slots.acquire(timeout=POLL_INTERVAL_S):
                return True
        if self._interrupts.received and command.kind == "began":
            return False
        if not (is_acquired := command.process_slots.acquire(blocking=False)):
            self._report_once(command, f"is skipped while {MAX_PROCESSES} instances of it are running")
        return is_acquired

    def _wait_for_opposite_commands(self, kind: EventKind) -> None:
        """Keep "press" before "release" when both events come in one frame, as a blink's do.

        The wait is bounded, since an "ended" command may be what stops the "began" command.
        """
        for command in self._commands:
            if command.kind != kind and command.finished:
                command.finished.wait(command.started_s + ORDERING_TIMEOUT_S - time.monotonic())

    def _start_process(self, command: _Command, environment: dict[str, str]) -> None:
        try:
            process = subprocess.Popen(
                command.text, shell=True, env=environment, stdin=subprocess.DEVNULL, stdout=self._output
            )
        except (OSError, ValueError) as error:
            self._report_once(command, f"cannot be started: {error}")
            command.process_slots.release()
        else:
            command.finished, command.started_s = threading.Event(), time.monotonic()
            arguments = command, process, command.finished
            threading.Thread(target=self._wait_for_exit, args=arguments, daemon=True).start()

    def _wait_for_exit(
        self, command: _Command, process: subprocess.Popen[bytes], finished: threading.Event
    ) -> None:
        exit_code = process.wait()
        finished.set()
        if exit_code > 0:
            self._report_once(command, f"failed with exit code {exit_code}")
        elif exit_code < 0:
            time.sleep(POLL_INTERVAL_S)  # Ctrl-C reaches the whole process group, and may reach this one last
            if -exit_code != self._interrupts.received:
                self._report_once(
                    command, f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
                )
        command.process_slots.release()

    def _report_once(self, command: _Command, problem: str) -> None:
        """The command's text is omitted, since it may contain a secret."""
        message = (
            f"the command of {'--on' if command.kind == 'began' else '--on-end'} {self._label} {problem}"
        )
        if message not in self._reported:
            self._reported.add(message)
            report(message)


def _build_environment(source: Source, event: Event, category: Category) -> dict[str, str]:
    record = build_event_record(source, event, category)
    variables = {f"MIEN_{key.upper()}": str(value) for key, value in record.items()}
    return os.environ | variables | {"MIEN_EVENT": to_bytes(to_json(record)).decode()}
