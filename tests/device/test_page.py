import socket
import subprocess
import sys
from contextlib import closing
from itertools import islice, takewhile
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest

from device.fakes import FakeModel, frame, wait_until, write_video
from device.viewers import build_result, find_message, open_socket, read_events, read_page_url, send_request
from mien import Event, InputError
from mien.imagefile import read_image
from mien_device.page import channel, routes, viewer
from mien_device.page.access import create_token
from mien_device.page.server import LivePage
from mien_device.recognition import Result
from mien_device.sources.source import Source

TOKEN = "a token for the test"
CAMERA = Source("camera", "live", list)


@pytest.fixture
def page(request, monkeypatch):
    monkeypatch.setenv("MIEN_TOKEN", getattr(request, "param", ""))
    with LivePage(FakeModel(), "127.0.0.1", 0) as page:
        yield page


def create_result(index: int = 0, source: Source = CAMERA, letter: str = "h") -> Result:
    return build_result(source, index, index / 10, FakeModel().analyze(frame(letter)), frame(letter))


def test_the_stream_carries_frames_events_and_stalls(page):
    with closing(read_events(page.url)) as stream:
        assert find_message(stream, "labels")["labels"] == list(FakeModel().labels)
        find_message(stream, "status", state="starting")
        page.write_event(CAMERA, Event(0, "happiness", "began", 0.0, 0.0), "expression")
        page.write_event(CAMERA, Event(0, "nod", "began", 0.0, 0.0), "gesture")
        page.write_result(create_result())
        page.mark_stalled(CAMERA, None)
        assert [find_message(stream, kind)["label"] for kind in ("expression", "gesture")] == [
            "happiness",
            "nod",
        ]
        find_message(stream, "status", state="running")
        assert find_message(stream, "frame")["faces"][0]["label"] == "happiness"
        assert find_message(stream, "status")["state"] == "stalled"


def test_blocked_recognition_is_reported_as_stalled(page):
    with closing(read_events(page.url)) as stream:
        for index in range(5):
            page.write_result(create_result(index))
        find_message(stream, "frame")
        assert any(data.get("state") == "stalled" for _, data in islice(stream, 60))


def test_a_new_subscriber_gets_the_history_of_the_current_source(page):
    def fetch_history() -> dict:
        with closing(read_events(page.url)) as stream:
            return find_message(stream, "history")

    events = [("speaking", "began", 0), ("blink", "began", 1), ("blink", "ended", 2), ("nod", "began", 20)]
    for label, kind, time_s in [*events, ("nod", "ended", 21)]:
        page.write_event(CAMERA, Event(0, label, kind, time_s, 0.0), "gesture")
    for index in range(301):
        page.write_result(create_result(index))
    history = fetch_history()
    assert [frame["time_s"] for frame in history["frames"]] == [index / 10 for index in range(150, 301)]
    assert [event["label"] for event in history["gestures"]] == ["nod", "speaking"]
    page.write_result(create_result(0, Source("next.mp4", "video", list)))
    assert [len(part) for part in fetch_history().values()] == [1, 0]


def test_frames_are_encoded_only_on_request_and_once(page, monkeypatch):
    encoded, encode_annotated = [], routes.encode_annotated
    monkeypatch.setattr(
        routes, "encode_annotated", lambda *args: encoded.append(1) or encode_annotated(*args)
    )
    monkeypatch.setattr(channel, "encode_preview", lambda *args: encoded.append(1))
    assert send_request(page.url, "/frame.jpg")[0] == 503
    for index in range(20):
        page.write_result(create_result(index))
    assert (send_request(page.url, "/")[0], encoded) == (200, [])
    images = [send_request(page.url, path)[1] for path in ("/frame.jpg", "/frame.jpg?labels=0") * 2]
    assert (read_image(images[0]).shape, len(encoded), len(set(images))) == ((480, 640, 3), 2, 2)


@pytest.mark.parametrize(
    ("shape", "width_px", "expected_shape"),
    [
        ((480, 640, 3), 600, (480, 640)),
        ((480, 640, 3), 300, (240, 320)),
        ((480, 640), 300, (240, 320)),
        ((1080, 1920, 3), 4000, (540, 960)),
    ],
)
def test_a_socket_frame_holds_its_result_landmarks_and_an_unannotated_image(
    page, shape, width_px, expected_shape
):
    pixels = np.full(shape, 128, np.uint8)
    [face] = FakeModel().analyze(pixels)
    page.write_result(build_result(CAMERA, 7, 0.0, [face], pixels))
    with open_socket(page.url) as client:
        client.send_message(width_px=width_px)
        payload = find_message(client, "frame", frame=7)["payload"]
    assert payload[: face.landmarks.nbytes] == face.landmarks.tobytes()
    image = read_image(payload[face.landmarks.nbytes :])
    assert (image.shape[:2], image.min(), image.max()) == (expected_shape, 128, 128)


def test_a_cameras_own_jpeg_is_sent_as_it_is(page):
    result = create_result()
    result.image.jpeg = b"the camera's JPEG"
    page.write_result(result)
    with open_socket(page.url) as client:
        client.send_message(width_px=10)
        assert find_message(client, "frame")["payload"][68 * 8 :] == result.image.jpeg


def test_grey_frames_are_served_without_loading_opencv():
    program = (
        "import sys, numpy, mien.frame, mien_device.page.server, mien_device.page.jpeg as jpeg\n"
        "jpeg.encode_preview(mien.frame.Frame(numpy.zeros((8, 8), 'u1'), 0.0), 2)\n"
        "sys.exit('cv2' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_slow_viewer_gets_the_newest_frame_and_a_complete_timeline(page):
    page.write_result(create_result(0))
    with open_socket(page.url) as client:
        client.send_message(width_px=96)
        find_message(client, "frame", frame=0)
        for index in range(1, 10):
            page.write_result(create_result(index))
        page.show_prompt("marker")
        assert "frame" not in dict(takewhile(lambda message: message[1].get("prompt") != "marker", client))
        client.send_message(width_px=96)
        newest = find_message(client, "frame")
    assert (newest["frame"], len(newest["skipped"])) == (9, 8)


def test_the_timeline_has_no_gap_between_the_history_and_the_first_frame(page):
    page.write_result(create_result(0))
    with open_socket(page.url) as client:
        find_message(client, "history")
        for index in range(1, 6):
            page.write_result(create_result(index))
        page.show_prompt("marker")
        find_message(client, "status", prompt="marker")
        client.send_message(width_px=96)
        assert [sample["time_s"] for sample in find_message(client, "frame")["skipped"]] == [
            0.1,
            0.2,
            0.3,
            0.4,
        ]


def test_frames_shrink_on_a_slow_link_but_not_after_one_delay_and_then_recover(monkeypatch):
    monkeypatch.setattr(viewer, "time", SimpleNamespace(monotonic=lambda: now_s))
    source_channel, subscriber, now_s, widths = channel.Channel({}, None), viewer.Viewer(15), 0.0, []
    for index, round_trip_s in enumerate([1.0, 0.2] + [1.0] * 3 + [0.2] * 21):
        subscriber.acknowledge_frame(96)
        source_channel.publish_result(create_result(index), now_s)
        message = subscriber.build_frame_message(source_channel)
        widths.append(read_image(message[message.index(b"\xff\xd8\xff") :]).shape[1])
        now_s += round_trip_s
    assert widths == [96] * 5 + [48] * 20 + [96]


@pytest.mark.parametrize(
    ("source_fps", "max_fps", "expected_count"), [(30, 15, 15), (30, 30, 30), (10, 15, 10)]
)
def test_the_frame_rate_of_a_viewer_is_limited(monkeypatch, source_fps, max_fps, expected_count):
    clock = SimpleNamespace(monotonic=lambda: index / source_fps + 0.002 * (index % 3))
    monkeypatch.setattr(viewer, "time", clock)
    source_channel, subscriber, sent_count = channel.Channel({}, None), viewer.Viewer(max_fps), 0
    for index in range(source_fps):
        subscriber.acknowledge_frame(96)
        source_channel.publish_result(create_result(index), clock.monotonic())
        if subscriber.is_frame_due(source_channel):
            sent_count += bool(subscriber.build_frame_message(source_channel))
    assert sent_count == expected_count


@pytest.mark.parametrize(("round_trip_s", "expected_count"), [(0.01, 4), (0.2, 1)])
def test_only_a_fast_viewer_gets_several_frames_for_one_acknowledgement(
    monkeypatch, round_trip_s, expected_count
):
    monkeypatch.setattr(viewer, "time", SimpleNamespace(monotonic=lambda: now_s))
    source_channel, subscriber, now_s, requests = channel.Channel({}, None), viewer.Viewer(15), 0.0, []
    subscriber.acknowledge_frame(96)
    for index in range(10):
        source_channel.publish_result(create_result(index), now_s := float(index))
        if subscriber.is_frame_due(source_channel):
            requests.append(b",true]" in subscriber.build_frame_message(source_channel))
        if index == 0:
            now_s += round_trip_s
            subscriber.acknowledge_frame(96)
    assert requests == [True, *[False] * (expected_count - 1), True]


def test_a_malformed_message_closes_only_its_own_socket(page):
    with open_socket(page.url) as client:
        client.send_message(width_px=0)
        assert "frame" not in dict(client)
    assert send_request(page.url, "/")[0] == 200


@pytest.mark.parametrize(("method", "path"), [("GET", "/socket?fps=nan"), ("POST", "/calibrate?id=x")])
def test_an_invalid_parameter_is_named(page, method, path):
    status, body = send_request(page.url, path, method)
    assert (status, b"expected a number" in body) == (400, True)


def test_each_live_source_has_its_own_frames_and_status(monkeypatch):
    monkeypatch.delenv("MIEN_TOKEN", raising=False)
    door = Source("door", "live", list)
    with LivePage(FakeModel(), "127.0.0.1", 0, live_sources=[CAMERA, door]) as page:
        page.write_result(create_result(0, CAMERA, "h"))
        page.write_result(create_result(0, door, "s"))
        page.mark_stalled(door, "door is unplugged")
        for query, label, notes in (
            ("", "happiness", []),
            ("?source=door", "surprise", ["door is unplugged"]),
        ):
            with closing(read_events(page.url + query)) as stream:
                assert find_message(stream, "status")["notes"] == notes
                assert find_message(stream, "frame")["faces"][0]["label"] == label
        assert send_request(page.url, "/frame.jpg?source=hall") == (
            404,
            b"source is 'hall'; expected one of: camera, door",
        )


def test_a_viewer_that_stops_reading_blocks_no_other_request():
    source = Source("x" * 200_000, "live", list)
    with socket.socket() as blocked_client, LivePage(FakeModel(), "127.0.0.1", 0) as page:
        blocked_client.connect(("127.0.0.1", urlsplit(page.url).port))
        blocked_client.sendall(b"GET /events HTTP/1.1\r\nHost: localhost\r\n\r\n")
        [subscriber] = wait_until(lambda: page._channels[""].subscribers)
        for index in range(100):  # far more than the sockets can hold
            page.write_result(create_result(index, source))
            assert send_request(page.url, "/page.css")[0] == 200
        assert len(subscriber.messages) == channel.MAX_QUEUED_FRAMES


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
    ],
)
def test_without_a_token_only_loopback_and_same_origin_are_allowed(page, headers, status):
    assert send_request(page.url, "/", **headers)[0] == status


@pytest.mark.parametrize("page", [TOKEN], indirect=True)
def test_with_a_token_every_private_route_needs_it(page):
    for method, path in (
        ("GET", "/"),
        ("GET", "/socket"),
        ("GET", "/events"),
        ("GET", "/frame.jpg"),
        ("POST", "/calibrate"),
    ):
        assert [
            send_request(page.url, path + query, method)[0] for query in ("", "?token=", "?token=%C3%A9")
        ] == [403] * 3
    assert send_request(page.url, f"/?{urlsplit(page.url).query}", Host="pi.local")[0] == 200
    assert send_request(page.url, "/", Authorization=f"Bearer {TOKEN}")[0] == 200


def test_any_address_but_loopback_gets_a_fresh_token(monkeypatch):
    monkeypatch.delenv("MIEN_TOKEN", raising=False)
    assert [create_token(host) for host in ("127.0.0.1", "::1", "localhost")] == [None] * 3
    assert len({create_token(host) for host in ("0.0.0.0", "::", "pi.local")} - {None}) == 3
    monkeypatch.setenv("MIEN_TOKEN", "1234")
    with pytest.raises(InputError, match="MIEN_TOKEN"):
        create_token("0.0.0.0")


def test_a_port_in_use_gets_one_line(page, command, fake_model):
    status, _, err = command("run", "demo", "--serve", "--port", urlsplit(page.url).port)
    assert (status, err.count("\n"), "--port" in err) == (1, 1, True)


def test_a_public_address_prints_and_requires_a_token(spawn, monkeypatch):
    monkeypatch.delenv("MIEN_TOKEN", raising=False)
    url = read_page_url(spawn("run", "camera", "--serve", "--host", "0.0.0.0", "--port", 0))
    assert urlsplit(url).hostname.endswith(".local")
    with closing(read_events(url)) as stream:
        assert find_message(stream, "frame")["source"] == "camera"
    for path in ("/", "/frame.jpg"):
        queries = ("", "token=another", urlsplit(url).query)
        assert [send_request(url, f"{path}?{query}", Host="pi.local")[0] for query in queries] == [
            403,
            403,
            200,
        ]


def test_the_server_stays_up_after_a_file_and_lists_the_outputs(spawn, tmp_path):
    process = spawn("run", write_video(tmp_path / "x.avi", "nh."), "--serve", "--port", 0, "--out", "x.csv")
    url = read_page_url(process)
    assert "until Ctrl-C" in process.stderr.readline()
    with closing(read_events(url)) as stream:
        assert find_message(stream, "status", state="finished")["notes"] == [
            "Finished.",
            f"Wrote {tmp_path / 'x.csv'}",
        ]
        assert "--min-face" not in find_message(stream, "frame")["hint"]  # it is at its minimum already
    assert send_request(url, "/frame.jpg")[0] == 200
    process.terminate()
    assert process.wait(20) == 0


def test_a_file_that_cannot_be_read_is_a_failure(spawn, tmp_path):
    (tmp_path / "bad.avi").write_text("not a video")
    process = spawn("run", write_video(tmp_path / "x.avi", "n"), "bad.avi", "--serve", "--port", 0)
    with closing(read_events(read_page_url(process))) as stream:
        assert "bad.avi" in find_message(stream, "status", state="failed")["notes"][0]


def test_subscribers_get_the_final_status_before_shutdown(spawn):
    process = spawn("run", "camera", "--serve", "--port", 0)
    with closing(read_events(read_page_url(process))) as stream:
        find_message(stream, "frame")
        process.terminate()
        assert list(stream)[-1][1]["state"] == "stopped"


def test_an_exception_is_reported_and_unchanged_outputs_are_not_listed(tmp_path):
    (tmp_path / "old.png").touch()
    with pytest.raises(OSError), LivePage(FakeModel(), "127.0.0.1", 0) as page:
        page.watch_outputs([tmp_path / "old.png", tmp_path / "never.csv"])
        find_message(stream := read_events(page.url), "status")
        raise OSError("the disk is full")
    assert find_message(stream, "status", state="failed")["notes"] == ["the disk is full"]
    stream.close()
