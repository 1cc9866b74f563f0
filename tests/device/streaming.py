"""Loopback servers for testing network sources: HTTP, RTSP through mediamtx, and a relay that impairs them."""

import itertools
import random
import re
import select
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av

from device.fakes import wait_until

LOOPBACK = "127.0.0.1"


@contextmanager
def serve_http(handle_request):
    """Yield the server's port. `handle_request(handler)` answers each GET."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                handle_request(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def send_headers(handler, **headers):
    handler.send_response(200)
    for name, value in headers.items():
        handler.send_header(name.replace("_", "-"), value)
    handler.end_headers()


def send_mjpeg(handler, jpegs, fps):
    send_headers(handler, Content_Type="multipart/x-mixed-replace; boundary=frame")
    start_s = time.monotonic()
    for index, jpeg in enumerate(jpegs):
        time.sleep(max(start_s + index / fps - time.monotonic(), 0))
        header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
        handler.wfile.write(header + jpeg + b"\r\n")


def find_free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def find_free_rtp_port():
    """RTP takes an even UDP port, and RTCP the next one."""
    for port in (find_free_port() & ~1 for _ in range(100)):
        with (
            suppress(OSError),
            socket.socket(type=socket.SOCK_DGRAM) as rtp,
            socket.socket(type=socket.SOCK_DGRAM) as rtcp,
        ):
            rtp.bind((LOOPBACK, port))
            rtcp.bind((LOOPBACK, port + 1))
            return port
    raise AssertionError("no free pair of UDP ports")


@contextmanager
def serve_rtsp(directory):
    """Run mediamtx with RTSP only, over UDP and TCP. Yield its port and a function that returns its log."""
    port, rtp_port = find_free_port(), find_free_rtp_port()
    settings = [f"{protocol}: no" for protocol in ("rtmp", "hls", "webrtc", "srt")]
    settings += [f"rtspAddress: {LOOPBACK}:{port}", "rtspTransports: [udp, tcp]", "paths: {all_others: {}}"]
    settings += [f"rtpAddress: {LOOPBACK}:{rtp_port}", f"rtcpAddress: {LOOPBACK}:{rtp_port + 1}"]
    configuration, log = directory / "mediamtx.yml", directory / "mediamtx.log"
    configuration.write_text("\n".join(settings))
    with (
        log.open("w") as output,
        subprocess.Popen(["mediamtx", configuration], cwd=directory, stdout=output) as server,
    ):
        try:
            wait_until(lambda: "[RTSP]" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield port, log.read_text
        finally:
            server.kill()


def publish_rtsp(clip, url, wait_for_reader=lambda: None, on_packet=lambda time_s: None):
    """Send the clip's video packets in real time, once `wait_for_reader` has returned."""
    with av.open(str(clip)) as source, av.open(url, "w", "rtsp", options={"rtsp_transport": "tcp"}) as output:
        video = source.streams.video[0]
        if hasattr(output, "add_stream_from_template"):
            stream = output.add_stream_from_template(video)
        else:
            stream = output.add_stream(template=video)
        output.start_encoding()
        wait_for_reader()
        start_s = time.monotonic()
        for packet in source.demux(video):
            if packet.size:
                time_s = float(packet.dts * packet.time_base)
                time.sleep(max(start_s + time_s - time.monotonic(), 0))
                on_packet(time_s)
                packet.stream = stream
                output.mux(packet)
        time.sleep(0.5)  # the server discards what it has not yet sent when the publisher leaves


class Relay:
    """A lossy link to a loopback port, which delivers data every `burst_s` seconds.

    A lost TCP segment delays what follows by a retransmission timeout. A lost RTP datagram is dropped.
    """

    RETRANSMISSION_TIMEOUT_S = 0.2
    SEGMENT_BYTES = 1460

    def __init__(self, server_port, burst_s=0.0, loss_rate=0.0):
        self._server_port, self._burst_s, self._loss_rate = server_port, burst_s, loss_rate
        self._listener = socket.create_server((LOOPBACK, 0))
        self._is_closed = threading.Event()
        self.port, self.lost_count = self._listener.getsockname()[1], 0

    def __enter__(self):
        self._thread = threading.Thread(target=self._accept_connections, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_closed.set()
        self._thread.join()
        self._listener.close()

    def _accept_connections(self):
        for seed in itertools.count():
            while not select.select([self._listener], [], [], 0.05)[0]:
                if self._is_closed.is_set():
                    return
            arguments = (self._listener.accept()[0], random.Random(seed))
            threading.Thread(target=self._relay_connection, args=arguments, daemon=True).start()

    def _relay_connection(self, client, rng):
        with suppress(OSError), client, ExitStack() as sockets:
            server = sockets.enter_context(socket.create_connection((LOOPBACK, self._server_port)))
            rtp_destinations, pending, deadline_s = {}, [], 0.0
            is_server_open = True
            while (is_server_open or pending) and not self._is_closed.is_set():
                inputs = [client, *[server] * is_server_open, *rtp_destinations]
                for ready in select.select(inputs, [], [], 0.005)[0]:
                    data = ready.recv(self.SEGMENT_BYTES if ready is server else 65536)
                    if ready is client:
                        if not data:
                            return
                        server.sendall(_redirect_rtp(data, rtp_destinations, sockets))
                    elif not data:
                        is_server_open = False
                    elif data.startswith(b"RTSP/"):  # only the media is impaired
                        client.sendall(data) if not pending else pending.append((ready, data))
                    else:
                        is_lost = rng.random() < self._loss_rate
                        self.lost_count += is_lost
                        if is_lost and ready is server:
                            deadline_s = max(deadline_s, time.monotonic() + self.RETRANSMISSION_TIMEOUT_S)
                        if ready is server or not is_lost:
                            pending.append((ready, data))
                if pending and time.monotonic() >= deadline_s:
                    for origin, data in pending:
                        client.sendall(data) if origin is server else origin.sendto(
                            data, rtp_destinations[origin]
                        )
                    pending, deadline_s = [], time.monotonic() + self._burst_s


def _redirect_rtp(request, rtp_destinations, sockets):
    """Rewrite a SETUP request for UDP, so that the server sends its RTP through the relay."""
    if not (match := re.search(rb"client_port=(\d+)-\d+", request)):
        return request
    port = find_free_rtp_port()
    receiver = sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM))
    receiver.bind((LOOPBACK, port))
    rtp_destinations[receiver] = (LOOPBACK, int(match[1]))
    return request.replace(match[0], b"client_port=%d-%d" % (port, port + 1))
