"""Headless Chromium, driven through the DevTools protocol. It can reach only loopback."""

import asyncio
import itertools
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import aiohttp

from device.fakes import wait_until

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DESKTOP, PHONE_PORTRAIT, PHONE_LANDSCAPE = (1280, 760), (360, 640), (740, 330)
TIMEOUT_S = 60


class Tab:
    def __init__(self, runner: asyncio.Runner, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._runner, self._socket, self._request_ids = runner, socket, itertools.count()

    def call_method(self, method: str, **parameters) -> dict:
        request_id = next(self._request_ids)
        self._runner.run(self._socket.send_json({"id": request_id, "method": method, "params": parameters}))
        while (message := self._runner.run(self._socket.receive_json(timeout=TIMEOUT_S))).get(
            "id"
        ) != request_id:
            pass
        return message.get("result", {})

    def set_viewport(self, size: tuple[int, int], scale: float = 1) -> None:
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": scale, "mobile": min(size) < 600}
        self.call_method("Emulation.setDeviceMetricsOverride", **metrics)

    def open_url(self, url: str, size: tuple[int, int] = PHONE_PORTRAIT) -> None:
        self.set_viewport(size)
        self.evaluate("window.isPreviousDocument = true")
        self.call_method("Page.navigate", url=url)
        self.wait_until("!window.isPreviousDocument && document.readyState === 'complete'")

    def set_hidden(self, hidden: bool) -> None:
        self.evaluate(
            f"Object.defineProperty(document, 'hidden', {{value: !!{hidden:d}, configurable: true}});"
            "document.dispatchEvent(new Event('visibilitychange'))"
        )

    def press_enter(self) -> None:
        for event_type in ("keyDown", "keyUp"):
            self.call_method("Input.dispatchKeyEvent", type=event_type, key="Enter", text="\r")

    def evaluate(self, expression: str):
        """Return the value of a JavaScript `expression`, or None if it throws."""
        response = self.call_method("Runtime.evaluate", expression=expression, returnByValue=True)
        return None if "exceptionDetails" in response else response.get("result", {}).get("value")

    def get_text(self, selector: str) -> str:
        return self.evaluate(f"document.querySelector({selector!r}).innerText")

    def get_rectangles(self, selector: str) -> list[dict]:
        elements = f"[...document.querySelectorAll({selector!r})]"
        return self.evaluate(f"{elements}.map((element) => element.getBoundingClientRect().toJSON())")

    def wait_until(self, expression: str) -> None:
        deadline_s = time.monotonic() + TIMEOUT_S
        while not self.evaluate(expression):
            assert time.monotonic() < deadline_s, (
                f"timeout waiting for: {expression}\n{self.get_text('body')}"
            )
            time.sleep(0.05)

    def wait_for_text(self, selector: str, expected: str) -> None:
        self.wait_until(f"document.querySelector({selector!r}).innerText.includes({expected!r})")


@contextmanager
def open_tab(profile_directory: Path) -> Iterator[Tab]:
    flags = ["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-proxy-server", "--no-first-run"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += ["--remote-debugging-port=0", f"--user-data-dir={profile_directory}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium refuses to start its sandbox as root
        flags.append("--no-sandbox")

    async def attach_to_new_tab(port: str):
        session = aiohttp.ClientSession()
        target = await (await session.put(f"http://127.0.0.1:{port}/json/new")).json()
        return session, await session.ws_connect(target["webSocketDebuggerUrl"], max_msg_size=0)

    no_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([CHROMIUM, *flags, "about:blank"], **no_output) as process,
        asyncio.Runner() as runner,
    ):
        try:
            port_file = profile_directory / "DevToolsActivePort"
            port = wait_until(lambda: port_file.exists() and port_file.read_text().split(), 2 * TIMEOUT_S)[0]
            session, socket = runner.run(attach_to_new_tab(port))
            try:
                yield Tab(runner, socket)
            finally:
                runner.run(session.close())
        finally:
            process.terminate()
