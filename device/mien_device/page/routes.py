"""The HTTP and WebSocket handlers of the live page."""

import asyncio
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from aiohttp import WSCloseCode, web
from aiohttp.typedefs import Handler

from mien_device.calibration import CalibrationRequests
from mien_device.page.access import get_rejection_reason
from mien_device.page.channel import Channel, Subscriber
from mien_device.page.jpeg import encode_annotated
from mien_device.page.viewer import DEFAULT_MAX_FPS, Viewer
from mien_device.recognition import Result
from mien_device.serialization import to_bytes

MAX_VIEWERS = 32
MAX_VIEWER_MESSAGE_BYTES = 4096
CALIBRATION_TIMEOUT_S = 6.0  # longer than a frame at the lowest rate
SHUTDOWN_TIMEOUT_S = 0.5

_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_STATIC_FILES = {
    "/" + path.name.removeprefix("index.html"): path
    for path in Path(__file__).parent.iterdir()
    if path.suffix in _CONTENT_TYPES
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

Number = TypeVar("Number", int, float)


class Routes:
    """`channels` is keyed by source name; the first is the default.

    `prompt_shown_s` is the monotonic time at which an open page last confirmed that it shows the prompt.
    """

    def __init__(
        self,
        channels: Mapping[str, Channel],
        token: str | None,
        calibration: CalibrationRequests,
        colours: Mapping[str, str],
        mirror: bool,
    ) -> None:
        self._channels, self._token, self._calibration = channels, token, calibration
        self._colours, self._mirror = colours, mirror
        self.prompt_shown_s = -math.inf
        self._transports: dict[Subscriber, asyncio.Transport] = {}
        self._annotation_lock = asyncio.Lock()
        self._annotated: dict[tuple[Channel, bool], tuple[Result, bytes]] = {}
        self._is_closing = False

    def create_application(self) -> web.Application:
        application = web.Application(middlewares=[self._check_access])
        application.add_routes([web.get(path, self._serve_file) for path in _STATIC_FILES])
        application.router.add_get("/socket", self._serve_socket, allow_head=False)
        application.router.add_get("/events", self._serve_events, allow_head=False)
        application.router.add_get("/frame.jpg", self._serve_annotated_frame)
        application.router.add_post("/calibrate", self._start_calibration)
        application.on_response_prepare.append(self._add_headers)
        application.on_shutdown.append(self._close_connections)
        return application

    @web.middleware
    async def _check_access(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Static files are public, so that the page can display the reason for a rejection."""
        reason = get_rejection_reason(self._token, request.query.get("token"), request.headers)
        if reason and request.path not in _STATIC_FILES:
            raise web.HTTPForbidden(text=reason)
        response = await handler(request)
        if reason and request.path == "/":
            response.set_status(web.HTTPForbidden.status_code)
        return response

    async def _add_headers(self, _: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    async def _serve_file(self, request: web.Request) -> web.Response:
        path = _STATIC_FILES[request.path]
        return web.Response(body=path.read_bytes(), content_type=_CONTENT_TYPES[path.suffix], charset="utf-8")

    async def _serve_events(self, request: web.Request) -> web.StreamResponse:
        channel, subscriber = self._get_channel(request), Subscriber()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with self._register_connection(request, channel, subscriber):
            await response.prepare(request)
            while subscriber.messages or not self._is_closing:
                if subscriber.messages:
                    kind, data = subscriber.messages.popleft()
                    await response.write(to_bytes(f"event: {kind}\ndata: {data}\n\n"))
                else:
                    await subscriber.wait_for_wakeup()
        return response

    async def _serve_socket(self, request: web.Request) -> web.StreamResponse:
        channel = self._get_channel(request)
        viewer = Viewer(_parse_query_number(request, "fps", float, 0.1) or DEFAULT_MAX_FPS)
        socket = web.WebSocketResponse(compress=False, max_msg_size=MAX_VIEWER_MESSAGE_BYTES)
        with self._register_connection(request, channel, viewer):
            await socket.prepare(request)
            sender = asyncio.create_task(self._send_messages(socket, channel, viewer))
            try:
                await self._receive_messages(socket, channel, viewer)
            finally:
                sender.cancel()
        return socket

    async def _send_messages(self, socket: web.WebSocketResponse, channel: Channel, viewer: Viewer) -> None:
        with suppress(ConnectionError):
            while viewer.messages or not self._is_closing:
                if viewer.messages:
                    kind, data = viewer.messages.popleft()
                    await socket.send_str(to_bytes(f'["{kind}",{data}]').decode())
                elif viewer.is_frame_due(channel):
                    await socket.send_bytes(viewer.build_frame_message(channel))
                else:
                    await viewer.wait_for_wakeup()
            await socket.close()

    async def _receive_messages(
        self, socket: web.WebSocketResponse, channel: Channel, viewer: Viewer
    ) -> None:
        async for message in socket:
            content = None
            with suppress(TypeError, ValueError):
                content = json.loads(message.data)
            match content:
                case {"width_px": int(width_px)} if width_px > 0:
                    viewer.acknowledge_frame(width_px)
                    viewer.notify_frame(channel)
                case {"prompt": str(prompt)}:
                    if prompt == channel.status["prompt"]:
                        self.prompt_shown_s = time.monotonic()
                case _:
                    await socket.close(code=WSCloseCode.UNSUPPORTED_DATA)

    async def _serve_annotated_frame(self, request: web.Request) -> web.Response:
        """Frames are annotated on request, one at a time, and once for all clients."""
        channel, labelled = key = self._get_channel(request), request.query.get("labels") != "0"
        async with self._annotation_lock:
            if (result := channel.latest_result) is None:
                raise web.HTTPServiceUnavailable(text="There is no frame yet.")
            if key not in self._annotated or self._annotated[key][0] is not result:
                image = await asyncio.to_thread(
                    encode_annotated, result, self._colours, labelled, self._mirror
                )
                self._annotated[key] = result, image
        return web.Response(body=self._annotated[key][1], content_type="image/jpeg")

    async def _start_calibration(self, request: web.Request) -> web.Response:
        channel, face_id = self._get_channel(request), _parse_query_number(request, "id", int, 0)
        face_count = 0
        if channel.status["state"] == "running" and channel.latest_result:
            future = self._calibration.submit(channel.latest_result.source.name, face_id)
            with suppress(TimeoutError):
                face_count = await asyncio.wait_for(asyncio.wrap_future(future), CALIBRATION_TIMEOUT_S)
        return web.json_response({"faces": face_count})

    async def _close_connections(self, _: web.Application) -> None:
        """Let subscribers read the final status, then abort those that have stopped reading."""
        self._is_closing = True
        for subscriber in self._transports:
            subscriber.wakeup.set()
        deadline_s = time.monotonic() + SHUTDOWN_TIMEOUT_S
        while self._transports and time.monotonic() < deadline_s:
            await asyncio.sleep(0.01)
        for transport in self._transports.values():
            transport.abort()

    def _get_channel(self, request: web.Request) -> Channel:
        name = "" if "" in self._channels else request.query.get("source", next(iter(self._channels)))
        if name not in self._channels:
            raise web.HTTPNotFound(text=f"source is {name!r}; expected one of: {', '.join(self._channels)}")
        self._channels[name].apply_pending_updates()
        return self._channels[name]

    @contextmanager
    def _register_connection(
        self, request: web.Request, channel: Channel, subscriber: Subscriber
    ) -> Iterator[None]:
        if len(self._transports) >= MAX_VIEWERS:
            raise web.HTTPServiceUnavailable(
                text=f"This page already has {MAX_VIEWERS} viewers, its limit. It will open when one leaves."
            )
        if request.transport is None:
            raise web.HTTPBadRequest(text="The connection is closed.")
        self._transports[subscriber] = request.transport
        try:
            with channel.subscribe(subscriber), suppress(ConnectionError):
                yield
        finally:
            del self._transports[subscriber]
            if not any(isinstance(other, Viewer) for other in self._transports):
                self.prompt_shown_s = -math.inf


def _parse_query_number(
    request: web.Request, name: str, parse: Callable[[str], Number], minimum: Number
) -> Number | None:
    if (text := request.query.get(name)) is None:
        return None
    with suppress(ValueError):
        if (value := parse(text)) >= minimum:
            return value
    raise web.HTTPBadRequest(text=f"{name} is {text!r}; expected a number of {minimum} or more")
