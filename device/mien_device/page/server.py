"""The live page as a sink. The server runs on its own thread, so recognition never waits for a viewer."""

import asyncio
import math
import socket
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, Self
from urllib.parse import quote

from aiohttp import web

from mien import Event, InputError, Model
from mien.messages import escape_control_characters, report
from mien_device.calibration import CalibrationRequests
from mien_device.page.access import create_token
from mien_device.page.channel import Channel
from mien_device.page.routes import Routes
from mien_device.palette import build_palette
from mien_device.recognition import Result
from mien_device.sinks.sink import Category, Sink
from mien_device.sources.source import Source

MAX_NOTES = 8


class LivePage(Sink):
    """`mirror` flips the display only. `gestures` replaces `model.gestures` as the names that are listed."""

    needs_gestures = True

    def __init__(
        self,
        model: Model,
        host: str,
        port: int,
        min_face: int | None = None,
        *,
        mirror: bool = False,
        gestures: Sequence[str] | None = None,
        live_sources: Sequence[Source] = (),
    ) -> None:
        self.calibration = CalibrationRequests()
        self._host, self._port, self._token = host, port, create_token(host)
        self._output_signatures: dict[Path, object] = {}
        colours = build_palette(model.labels)
        source_names = [source.name for source in live_sources] if len(live_sources) > 1 else []
        description = {
            "labels": model.labels,
            "colours": list(colours.values()),
            "rest_label": model.rest_label,
            "actions": model.actions,
            "gestures": model.gestures if gestures is None else tuple(gestures),
            "sources": source_names,
            "mirror": mirror,
        }
        # A single live source, or a sequence of files, has one unnamed channel.
        self._channels = {name: Channel(description, min_face) for name in source_names or [""]}
        self._wakeup_times_s = dict.fromkeys(self._channels.values(), -math.inf)
        self._routes = Routes(self._channels, self._token, self.calibration, colours, mirror)

    def __enter__(self) -> Self:
        self._loop_runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._loop_runner.get_loop()
        self._app_runner = web.AppRunner(self._routes.create_application(), access_log=None)
        self._loop.run_until_complete(self._app_runner.setup())
        try:
            self._loop.run_until_complete(web.TCPSite(self._app_runner, self._host, self._port).start())
        except (OSError, UnicodeError) as error:
            self._close_server()
            raise InputError(
                f"cannot listen on {self._host}:{self._port} ({getattr(error, 'strerror', error)}); "
                "choose another --port or --host"
            ) from error
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        report(f"live page at {self.url}")
        return self

    def __exit__(self, _: object = None, error: object = None, *__: object) -> None:
        if isinstance(error, KeyboardInterrupt | BrokenPipeError):
            self.set_outcome("stopped", ["Stopped before the end."])
        elif isinstance(error, Exception):
            self.set_outcome("failed", [str(error) or type(error).__name__])
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._close_server()

    @property
    def url(self) -> str:
        host = f"[{self._host}]" if ":" in self._host else self._host
        if self._host in ("0.0.0.0", "::"):
            host = f"{socket.gethostname().partition('.')[0]}.local"
        query = f"?token={quote(self._token, safe='')}" if self._token else ""
        return f"http://{host}:{self._app_runner.addresses[0][1]}/{query}"

    def write_result(self, result: Result) -> None:
        channel, now_s = self._get_channel(result.source), time.monotonic()
        channel.pending_updates.append(partial(channel.publish_result, result, now_s))
        if now_s - self._wakeup_times_s[channel] >= channel.batch_interval_s:
            self._wakeup_times_s[channel] = now_s
            self._loop.call_soon_threadsafe(channel.apply_pending_updates)

    def write_event(self, source: Source, event: Event, category: Category) -> None:
        channel = self._get_channel(source)
        # No wake-up: the result of the same frame follows, or else a change of status.
        channel.pending_updates.append(partial(channel.publish_event, source, event, category))

    def mark_stalled(self, source: Source, reason: str | None) -> None:
        status = {"state": "stalled", "notes": [escape_control_characters(reason)] if reason else []}
        channel = self._get_channel(source)
        self._submit_update(channel, partial(channel.update_status, status))

    def show_prompt(self, text: str) -> None:
        """Show an instruction over the image."""
        self._update_status(prompt=escape_control_characters(text))

    def get_prompt_shown_s(self) -> float:
        """Return the monotonic time at which an open page last confirmed that it shows the prompt."""
        return self._routes.prompt_shown_s

    def watch_outputs(self, paths: Iterable[Path]) -> None:
        """Call before the run. `set_outcome` then lists those of `paths` that have changed."""
        self._output_signatures = {path.absolute(): _get_file_signature(path) for path in paths}

    def set_outcome(self, outcome: Literal["finished", "stopped", "failed"], notes: Sequence[str]) -> None:
        """Show how the run ended. Call after its outputs are complete."""
        written = [
            f"Wrote {path}"
            for path, signature in self._output_signatures.items()
            if _get_file_signature(path) != signature
        ]
        self._update_status(state=outcome, notes=_truncate_notes(notes) + _truncate_notes(written), prompt="")

    def _get_channel(self, source: Source) -> Channel:
        return self._channels.get(source.name) or self._channels[""]

    def _update_status(self, **changes: object) -> None:
        for channel in self._channels.values():
            self._submit_update(channel, partial(channel.update_status, changes))

    def _submit_update(self, channel: Channel, update: Callable[[], None]) -> None:
        channel.pending_updates.append(update)
        self._loop.call_soon_threadsafe(channel.apply_pending_updates)

    def _close_server(self) -> None:
        self._loop.run_until_complete(self._app_runner.cleanup())
        self._loop_runner.close()  # cancels the remaining requests


def _get_file_signature(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def _truncate_notes(notes: Sequence[str]) -> list[str]:
    excess_count = len(notes) - MAX_NOTES
    return [
        *map(escape_control_characters, notes[:MAX_NOTES]),
        *([f"and {excess_count:,} more"] if excess_count > 0 else []),
    ]
