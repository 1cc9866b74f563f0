import io
import math
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count, islice
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from clips import encode_video
from device import streaming
from device.fakes import wait_until
from mien import InputError, pyav
from mien.videofile import read_video
from mien_device.sources import live, network, reader
from mien_device.sources.find import find_sources
from mien_device.sources.source import Capture

HLS_PLAYLIST = "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:2.4,\n0.ts\n"
LOW_LATENCY_H264 = {"qp": "10", "bf": "0", "g": "25"}


@pytest.fixture(autouse=True)
def ignore_machine_load(monkeypatch):
    """A busy test machine must not count as a lagging consumer."""
    monkeypatch.setattr(live, "MAX_NETWORK_LAG_S", math.inf)
    monkeypatch.setattr(reader, "RECONNECT_DELAY_S", 0.01)


def open_url(url, **capture):
    [source] = find_sources([url], Capture(**capture))
    return source


def read_some_frames(source, max_count=None):
    with closing(source.frames()) as frames:
        return list(islice(filter(None, frames), max_count))


def assert_same_frames(frames, clip):
    expected = list(read_video(clip, grey=True))
    errors_s = [frame.time_s - time_s for frame, (_, time_s) in zip(frames, expected, strict=True)]
    assert np.ptp(errors_s[1:]) < 1e-3  # FFmpeg gives the first RTP packet no timestamp
    assert all(
        np.array_equal(frame.pixels, pixels) for frame, (pixels, _) in zip(frames, expected, strict=True)
    )


@pytest.mark.skipif(not shutil.which("mediamtx"), reason="mediamtx is not on the PATH; conda-forge has it")
@pytest.mark.parametrize("codec_options", [LOW_LATENCY_H264, {"qp": "10", "g": "25"}], ids=["P", "B"])
def test_rtsp_with_bursts_and_loss_gives_the_frames_and_times_of_the_file(tmp_path, codec_options):
    clip = encode_video(tmp_path / "x.mp4", codec_options=codec_options)
    with (
        ThreadPoolExecutor(1) as executor,
        streaming.serve_rtsp(tmp_path) as (port, read_log),
        streaming.Relay(port, burst_s=0.4, loss_rate=0.05) as relay,
    ):
        source, frames = open_url(f"rtsp://127.0.0.1:{relay.port}/x", retry_at_start=True), []
        publisher = executor.submit(
            streaming.publish_rtsp,
            clip,
            f"rtsp://127.0.0.1:{port}/x",
            lambda: wait_until(lambda: "is reading from" in read_log()),
        )
        with closing(source.frames()) as arriving:
            for frame in arriving:
                frames += filter(None, [frame])
                if len(frames) == 60 or (frame is None and publisher.done() and source.status.error):
                    break
        publisher.result()
    assert relay.lost_count > 0
    assert_same_frames(frames, clip)


def test_mjpeg_in_bursts_gives_every_frame_with_its_own_bytes():
    jpegs = []
    for level in range(50):
        Image.new("RGB", (96, 64), (5 * level,) * 3).save(buffer := io.BytesIO(), "JPEG")
        jpegs.append(buffer.getvalue())
    with (
        streaming.serve_http(lambda handler: streaming.send_mjpeg(handler, jpegs, fps=25)) as port,
        streaming.Relay(port, burst_s=0.4) as relay,
    ):
        frames = read_some_frames(open_url(f"http://127.0.0.1:{relay.port}/"), len(jpegs))
    assert [frame.jpeg for frame in frames] == jpegs
    assert np.median(np.diff([frame.time_s for frame in frames])) > 0.015  # arrivals are under 1 ms apart


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize(("name", "options"), [("x.ts", {}), ("x.mp4", {"movflags": "faststart"})])
def test_an_http_file_without_a_length_is_read_once_and_whole(
    tmp_path, monkeypatch, name, options, is_chunked
):
    monkeypatch.setattr(network, "PROBE_DURATION_S", 20)
    data = (clip := encode_video(tmp_path / name, options=options)).read_bytes()

    def handle_request(handler):
        streaming.send_headers(handler, **({"Transfer_Encoding": "chunked"} if is_chunked else {}))
        handler.wfile.write(b"%x\r\n%b\r\n0\r\n\r\n" % (len(data), data) if is_chunked else data)

    with streaming.serve_http(handle_request) as port:
        source = open_url(f"http://127.0.0.1:{port}/{name}")
        assert source.kind == "video"
        assert_same_frames(read_some_frames(source), clip)


def test_a_truncated_http_mp4_without_a_length_is_reported(tmp_path):
    data = encode_video(tmp_path / "x.mp4", options={"movflags": "faststart"}).read_bytes()

    def handle_request(handler):
        streaming.send_headers(handler)
        handler.wfile.write(data[: len(data) // 2])

    with streaming.serve_http(handle_request) as port, pytest.raises(InputError, match="cut short"):
        read_some_frames(open_url(f"http://127.0.0.1:{port}/x.mp4"))


def test_a_file_that_downloads_as_slowly_as_a_live_stream_is_not_replayed(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(network, "PROBE_DURATION_S", -1)
    clip = encode_video(tmp_path / "x.ts")

    def handle_request(handler):
        streaming.send_headers(handler)
        handler.wfile.write(clip.read_bytes())

    with streaming.serve_http(handle_request) as port:
        source = open_url(f"http://127.0.0.1:{port}/x.ts")
        assert source.kind == "live"
        assert_same_frames(read_some_frames(source, 100), clip)
    assert "has ended: it is a file" in capfd.readouterr().err


def test_a_connection_ends_when_its_video_stops_while_its_audio_continues(monkeypatch):
    clock = SimpleNamespace(now_s=0)

    def demux():
        for clock.now_s in range(100):
            yield SimpleNamespace(stream_index=int(clock.now_s > 3), size=1)

    monkeypatch.setattr(network, "time", SimpleNamespace(monotonic=lambda: clock.now_s))
    stream = SimpleNamespace(index=0, container=SimpleNamespace(demux=demux))
    assert [arrival_s for _, arrival_s in network._demux_video(stream)] == [0, 1, 2, 3]
    assert clock.now_s == 3 + pyav.TIMEOUT_S + 1


def test_decoding_resumes_cleanly_at_a_keyframe_after_the_connection_has_closed(tmp_path):
    clip = encode_video(
        tmp_path / "x.ts", codec_options={"qp": "10", "g": "20", "bf": "2", "sc_threshold": "0"}
    )
    packets = []
    with pytest.raises(InputError, match="stopped sending video"):
        packets.extend(network.NetworkStream(clip.as_uri(), "x").read_packets())
    frames = [frame for packet in packets[:10] + packets[40:] for frame in packet.decode()]
    indices = [round(25 * (frame.time_s - frames[0].time_s)) for frame in frames]
    assert indices == [*range(len(frames) - 20), *range(40, 60)]
    assert len(frames) < 30  # the frames that were being reordered are stale
    assert np.array_equal(frames[-20].pixels, list(read_video(clip, grey=True))[40][0])


@pytest.mark.parametrize(("ending", "kind"), [("", "live"), ("#EXT-X-ENDLIST\n", "video")])
def test_an_hls_playlist_is_live_until_it_has_ended(tmp_path, ending, kind):
    segment = encode_video(tmp_path / "0.ts").read_bytes()

    def handle_request(handler):
        body = segment if handler.path.endswith(".ts") else (HLS_PLAYLIST + ending).encode()
        streaming.send_headers(handler, Content_Length=len(body))
        handler.wfile.write(body)

    with streaming.serve_http(handle_request) as port:
        source = open_url(f"http://127.0.0.1:{port}/x.m3u8")
        times_s = [frame.time_s for frame in read_some_frames(source, 3)]
    assert (source.kind, times_s) == (kind, pytest.approx([0, 0.04, 0.08]))


def test_the_error_of_an_offline_stream_has_its_unique_name():
    with streaming.serve_http(lambda handler: handler.send_error(503)) as port:
        urls = [f"http://127.0.0.1:{port}/{path}" for path in "ab"]
        _, second = find_sources(urls, Capture(retry_at_start=True))
        with closing(second.frames()) as frames:
            wait_until(lambda: next(frames) is None and second.status.error)
    assert second.status.error.startswith(f"http://127.0.0.1:{port}/... (2) gives no video")


@pytest.mark.parametrize("has_ended", [False, True], ids=["live", "file"])
@pytest.mark.parametrize("stalled_request", [1, 4])
def test_ctrl_c_does_not_wait_for_a_stalled_hls_server(tmp_path, spawn, has_ended, stalled_request):
    segment = encode_video(tmp_path / "0.ts").read_bytes()
    playlist = HLS_PLAYLIST + "#EXT-X-ENDLIST\n" * has_ended
    request_indices, is_stalled, is_finished = count(), threading.Event(), threading.Event()

    def handle_request(handler):
        if next(request_indices) >= stalled_request - has_ended:
            is_stalled.set()
            is_finished.wait()
        body = segment if handler.path.endswith(".ts") else playlist.encode()
        streaming.send_headers(handler, Content_Length=len(body))
        handler.wfile.write(body)

    with streaming.serve_http(handle_request) as port:
        try:
            process = spawn("run", f"http://127.0.0.1:{port}/x.m3u8", "--events")
            assert is_stalled.wait(60)
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=pyav.TIMEOUT_S / 2)
        finally:
            is_finished.set()
    assert (process.returncode in (0, 130), "Traceback" in errors) == (True, False)
