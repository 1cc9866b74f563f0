"""Clients of the live page's server that need no browser, and results to serve to them."""

import asyncio
import http.client
import json
import struct
from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import aiohttp
import numpy as np

from mien.frame import Frame
from mien_device.recognition import Result


def build_result(source, index: int, time_s: float, faces, pixels: np.ndarray, **fields) -> Result:
    return Result(source, index, time_s, faces, Frame(pixels, time_s), pixels.shape[1::-1], **fields)


def open_connection(url: str) -> http.client.HTTPConnection:
    return http.client.HTTPConnection("127.0.0.1", urlsplit(url).port, timeout=60)


def send_request(url: str, path: str, method: str = "GET", **headers) -> tuple[int, bytes]:
    with closing(open_connection(url)) as connection:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def read_events(url: str) -> Iterator[tuple[str, dict]]:
    """Yield the kind and data of each server-sent event. The query of `url` is passed on."""
    with closing(open_connection(url)) as connection:
        connection.request("GET", f"/events?{urlsplit(url).query}")
        with connection.getresponse() as response:
            for line in response:
                field, _, value = line.decode().strip().partition(": ")
                if field == "event":
                    kind = value
                elif field == "data":
                    yield kind, json.loads(value)


def find_message(messages, kind: str, **fields) -> dict:
    """Return the data of the next message of that `kind` that has those `fields`."""
    return next(data for name, data in messages if name == kind and fields.items() <= data.items())


def read_page_url(process) -> str:
    return next(line for line in process.stderr if "live page at" in line).split()[-1]


class SocketClient:
    """The page's side of the WebSocket. Iteration yields (kind, data); a frame's data gains `skipped` and `payload`."""

    def __init__(self, runner: asyncio.Runner, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._runner, self._socket = runner, socket

    def send_message(self, **message) -> None:
        self._runner.run(self._socket.send_json(message))

    def __iter__(self) -> Iterator[tuple[str, dict]]:
        while True:
            message = self._runner.run(self._socket.receive(60))
            if message.type == aiohttp.WSMsgType.TEXT:
                yield tuple(message.json())
            elif message.type == aiohttp.WSMsgType.BINARY:
                end = 4 + struct.unpack_from("<I", message.data)[0]
                frame, skipped, _ = json.loads(message.data[4:end])
                yield "frame", frame | {"skipped": skipped, "payload": message.data[end:]}
            else:
                return


@contextmanager
def open_socket(url: str) -> Iterator[SocketClient]:
    async def create_session() -> aiohttp.ClientSession:
        return aiohttp.ClientSession()

    async def connect() -> aiohttp.ClientWebSocketResponse:
        return await session.ws_connect(f"http://127.0.0.1:{urlsplit(url).port}/socket?{urlsplit(url).query}")

    with asyncio.Runner() as runner:
        session = runner.run(create_session())
        try:
            yield SocketClient(runner, runner.run(connect()))
        finally:
            runner.run(session.close())
