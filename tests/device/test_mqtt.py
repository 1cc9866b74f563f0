import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from device.fakes import FakeModel, frame, wait_until, write_video
from device.outputs import create_live_source, parse_records, patch_sources
from mien import Event, InputError, MienError
from mien.frame import Frame
from mien_device import dispatch
from mien_device.recognition import Result
from mien_device.sinks.mqtt import publisher
from mien_device.sinks.mqtt import sink as mqtt
from mien_device.sinks.mqtt.broker import Broker
from mien_device.sinks.mqtt.sink import MqttSink
from mien_device.sources.source import Source

paho = pytest.importorskip("paho.mqtt.client")

MOSQUITTO = shutil.which("mosquitto", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
CAMERA = Source("camera", "live", list)


class Mosquitto:
    """A broker process on loopback."""

    def __init__(self, directory: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}/hall"
        self._config_path, self._process = directory / "mosquitto.conf", None

    def start(self, anonymous: str = "true", extra_config: str = "") -> None:
        self._config_path.write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\nallow_anonymous {anonymous}\n{extra_config}"
        )
        self._process = subprocess.Popen(
            [MOSQUITTO, "-c", self._config_path], stderr=subprocess.PIPE, text=True
        )
        assert any("running" in line for line in self._process.stderr)

    def send_signal(self, number: int) -> None:
        self._process.send_signal(number)

    def stop(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()

    @contextmanager
    def subscribe(self):
        """Yield the payloads received so far, by topic."""
        received, subscribed = {}, []
        client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.on_message = lambda _client, _data, message: received.setdefault(message.topic, []).append(
            message.payload.decode()
        )
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.connect("127.0.0.1", self.port)
        client.subscribe("#")
        client.loop_start()
        wait_until(lambda: subscribed)
        yield received
        client.disconnect()
        client.loop_stop()


@pytest.fixture
def broker(tmp_path, monkeypatch):
    monkeypatch.setattr(mqtt, "DISCOVERY_DELAY_S", 0.0)
    monkeypatch.setattr(publisher, "RECONNECT_INTERVAL_S", 0.05)
    monkeypatch.setattr(publisher, "MAX_EVENT_DELAY_S", 600.0)  # load must not make an event late
    if not MOSQUITTO:
        pytest.skip("needs mosquitto")
    broker = Mosquitto(tmp_path)
    yield broker
    broker.stop()


def create_sink(broker: Mosquitto) -> MqttSink:
    return MqttSink(Broker.parse_url(broker.url), [CAMERA], FakeModel())


def write_smiles(sink: MqttSink, smile_count: int) -> None:
    for _ in range(smile_count):
        sink.write_event(CAMERA, Event(0, "happiness", "began", 0.0, 0.0), "expression")
        sink.write_event(CAMERA, Event(0, "happiness", "ended", 1.0, 1.0), "expression")


def wait_for_availability(received: dict, *expected: str) -> None:
    wait_until(lambda: tuple(received.get("hall/availability", ())[-len(expected) :]) == expected)


def test_a_run_publishes_events_state_and_discovery(broker, command, fake_model):
    label = "a/+/#{{ 1 }}"
    fake_model.labels = ("neutral", label, "surprise")
    broker.start()
    with broker.subscribe() as received:
        clip = write_video(Path("x.avi"), "nnsnhhhh.hhnnnn" + "." * 12)
        assert command("run", clip, "--mqtt", broker.url).status == 0
        wait_for_availability(received, "online", "offline")
    payloads = {
        topic: list(map(json.loads, texts))
        for topic, texts in received.items()
        if "availability" not in topic
    }
    events = payloads.pop("hall/event")
    assert [(event["label"], event["kind"]) for event in events] == [(label, "began"), (label, "ended")]
    states = [(state["label"], state["faces"]) for state in payloads.pop("hall/state")]
    assert states == [(None, 0), ("neutral", 1), (label, 1), ("neutral", 1), (None, 0)]
    assert payloads.pop("hall/gaze") == [{"gaze_yaw_deg": None, "gaze_pitch_deg": None}]
    state_topics = {entity["state_topic"] for [entity] in payloads.values()}
    assert state_topics == {"hall/state", "hall/gaze", "hall/event", "hall/late_event"}
    [entity] = payloads["homeassistant/event/hall/change/config"]
    assert {event["event_type"] for event in events} < set(entity["event_types"])


def test_gestures_are_events_and_leave_the_state_alone(broker):
    model = FakeModel()
    model.gestures = ("blink",)
    broker.start()
    with broker.subscribe() as received:
        with MqttSink(Broker.parse_url(broker.url), [CAMERA], model, ["blink"]) as sink:
            sink.write_event(CAMERA, Event(0, "blink", "began", 0.0, 0.0), "gesture")
            sink.write_result(Result(CAMERA, 0, 0.0, model.analyze(frame("n"))))
        wait_for_availability(received, "online", "offline")
    assert json.loads(received["hall/event"][0])["event_type"] == "blink_began"
    assert [json.loads(text)["label"] for text in received["hall/state"]] == [None, "neutral", None]
    assert "blink_began" in received["homeassistant/event/hall/change/config"][0]


def test_state_and_discovery_are_published_again_after_a_restart(broker):
    broker.start()
    with create_sink(broker) as sink:
        sink.write_result(Result(CAMERA, 0, 0.0, FakeModel().analyze(frame("n"))))
        broker.stop()
        broker.start()
        with broker.subscribe() as received:
            wait_for_availability(received, "online")
            wait_until(lambda: {"hall/state", "homeassistant/sensor/hall/expression/config"} <= set(received))
            sink.mark_stalled(CAMERA, None)
            wait_for_availability(received, "offline")
        broker.stop()  # with no event queued, the sink closes without a broker


def test_a_stall_cannot_make_home_assistant_restore_an_event(broker):
    broker.start()
    with broker.subscribe() as received:
        with create_sink(broker):
            pass
        wait_for_availability(received, "offline")
    configs = [json.loads(texts[0]) for topic, texts in received.items() if topic.endswith("/config")]
    assert {config["state_topic"] for config in configs if "availability_topic" not in config} == {
        "hall/event",
        "hall/late_event",
    }


def test_only_a_first_run_waits_for_home_assistant_to_subscribe(broker, monkeypatch):
    delays = []
    monkeypatch.setattr(mqtt, "time", SimpleNamespace(sleep=delays.append, monotonic=time.monotonic))
    broker.start()
    for _ in range(2):
        with create_sink(broker):
            assert len(delays) == 1


@pytest.mark.parametrize("outage", ["restart", "freeze"])
def test_events_from_an_outage_are_recorded_on_the_late_topic_only(broker, monkeypatch, outage):
    """A frozen broker keeps its TCP connections, as one behind a broken Wi-Fi link appears to."""
    clock = SimpleNamespace(monotonic=lambda: clock.time_s, sleep=time.sleep, time_s=time.monotonic())
    monkeypatch.setattr(publisher, "time", clock)
    monkeypatch.setattr(publisher, "MAX_EVENT_DELAY_S", 2.0)
    can_connect, connect = threading.Event(), publisher.Connection
    monkeypatch.setattr(
        publisher, "Connection", lambda *arguments: can_connect.wait() and connect(*arguments)
    )
    can_connect.set()
    broker.start()
    with ExitStack() as stack, create_sink(broker) as sink:
        received = stack.enter_context(broker.subscribe())
        sink.write_result(Result(CAMERA, 0, 0.0, []))
        wait_for_availability(received, "online")
        can_connect.clear()
        broker.stop() if outage == "restart" else broker.send_signal(signal.SIGSTOP)
        write_smiles(sink, 39)
        clock.time_s += 5
        if outage == "restart":
            broker.start()
            received = stack.enter_context(broker.subscribe())
        broker.send_signal(signal.SIGCONT)
        can_connect.set()
        write_smiles(sink, 1)
        wait_until(lambda: len(received.get("hall/event", ())) == 2)
    late_events = [json.loads(text) for text in received["hall/late_event"]]
    assert [(event["kind"], event["delay_s"]) for event in late_events] == [("began", 5), ("ended", 5)] * 39


def test_events_in_the_burst_after_a_network_outage_trigger_nothing(broker, command, fake_model, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: clock.time_s, sleep=time.sleep, time_s=0.0)
    monkeypatch.setattr(dispatch, "time", clock)
    monkeypatch.setattr(publisher, "time", clock)
    monkeypatch.setattr(publisher, "MAX_EVENT_DELAY_S", 2.0)

    def generate_frames():
        """The frames from 0.1 to 6 s arrive together at 6 s. Smiles begin at 1 s and at 5.5 s."""
        for index, code in enumerate("n" * 10 + "h" * 5 + "n" * 40 + "h" * 5):
            yield Frame(frame(code), index / 10)
            for _ in range(6 * (index == 0)):
                clock.time_s += 1
                yield None

    patch_sources(monkeypatch, Source("camera", "live", generate_frames))
    triggers = "--on", "happiness", "echo $MIEN_TIME_S >> log", "--on-end", "happiness", "echo end >> log"
    broker.start()
    with broker.subscribe() as received:
        status, out, err = command("run", "camera", "--events", "--mqtt", broker.url, *triggers)
        wait_until(lambda: len(received.get("hall/event", ())) == 2)
    assert (status, "more than 2 s late" in err) == (0, True)
    assert [event["time_s"] for event in parse_records(out)] == [1, 1.5, 5.5, 5.9]
    assert sorted(Path("log").read_text().split()) == ["5.5", "end"]
    assert [json.loads(text)["time_s"] for text in received["hall/late_event"]] == [1, 1.5]
    assert "".join(received["hall/state"]).count("happiness") == 1


def test_closing_waits_for_a_broker_that_restarts(broker):
    broker.start()
    with create_sink(broker) as sink:  # raises MienError if an event is not acknowledged
        broker.stop()
        write_smiles(sink, 3)
        restart = threading.Timer(0.2, broker.start)
        restart.start()
    restart.join()
    with broker.subscribe() as received:
        wait_for_availability(received, "offline")


def test_gaze_is_published_when_it_changes(broker):
    [face] = FakeModel().analyze(frame("n"))
    broker.start()
    with broker.subscribe() as received:
        with create_sink(broker) as sink:
            for index, (time_s, yaw_deg) in enumerate([(0.0, 10.0), (0.1, 30.0), (0.3, 11.0), (0.6, -20.0)]):
                faces = [replace(face, gaze_yaw_deg=yaw_deg, gaze_pitch_deg=5.0)]
                sink.write_result(Result(CAMERA, index, time_s, faces))
        wait_for_availability(received, "online", "offline")
    gazes = [tuple(json.loads(text).values()) for text in received["hall/gaze"]]
    assert gazes == [(None, None), (10, 5), (-20, 5), (None, None)]


def test_each_live_source_has_its_own_topics(broker, command, fake_model, monkeypatch):
    scripts = {"camera:1": "hhhh", "rtsp://door/...": "ssss", "http://door/...": "nnnn"}
    patch_sources(monkeypatch, *(create_live_source(name, script) for name, script in scripts.items()))
    topics = ["hall/camera_1", "hall/door", "hall/door_3"]
    broker.start()
    with broker.subscribe() as received:
        assert command("run", *scripts, "--mqtt", broker.url).status == 0
        expected = ["offline", "online", "offline"]
        wait_until(lambda: all(received.get(f"{topic}/availability") == expected for topic in topics))
    labels = [[json.loads(text)["label"] for text in received.get(f"{topic}/event", ())] for topic in topics]
    assert labels == [["happiness"] * 2, ["surprise"] * 2, []]
    assert "homeassistant/event/hall_camera_1/change/config" in received


def test_events_that_are_never_delivered_fail_the_run_but_not_its_files(
    broker, command, fake_model, monkeypatch
):
    monkeypatch.setattr(mqtt, "FLUSH_TIMEOUT_S", 0.1)
    broker.start()
    stream = fake_model.stream()
    fake_model.stream = lambda **_: broker.stop() or stream
    clip = write_video(Path("x.avi"), "hhhhnnnn" * 3)
    status, _, err = command("run", clip, "--mqtt", broker.url, "--events", "--out", "x.jsonl")
    assert (status, "6 events did not reach" in err) == (1, True)
    assert Path("x.jsonl").read_text().count("\n") == 6


def test_events_past_the_queue_count_as_lost(broker, monkeypatch):
    monkeypatch.setattr(publisher, "MAX_QUEUED_EVENTS", 4)
    broker.start()
    with pytest.raises(MienError, match=r"^6 events"), create_sink(broker) as sink:
        broker.stop()
        write_smiles(sink, 5)
        broker.start()


def test_the_will_of_a_dead_connection_cannot_follow_a_reboot(broker, spawn):
    broker.start()
    with broker.subscribe() as received:
        before = spawn("run", "camera", "--mqtt", broker.url)
        wait_for_availability(received, "online")
        before.send_signal(signal.SIGSTOP)  # like a power cut, this leaves the broker unaware
        received["hall/availability"].clear()
        with create_sink(broker) as after:
            after.write_result(Result(CAMERA, 0, 0.0, []))
            wait_for_availability(received, "offline", "online")
            before.kill()
            before.wait()
            for sent_count in (1, 2):  # by the second round trip, the broker has seen the old socket close
                write_smiles(after, 1)
                wait_until(
                    lambda sent_count=sent_count: (
                        "".join(received.get("hall/event", ())).count("_ended") == sent_count
                    )
                )
            assert received["hall/availability"][-1] == "online"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_needs_a_certificate_that_is_trusted_for_that_host(broker, command, fake_model, monkeypatch):
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{request} {names}".split(), check=True, capture_output=True)
    broker.start(extra_config="certfile cert\nkeyfile key\n")
    arguments = "run", write_video(Path("x.avi"), "hhhh"), "--mqtt"
    url = broker.url.replace("mqtt", "mqtts")
    assert "SSL_CERT_FILE" in command(*arguments, url).err
    assert "mqtts://" in command(*arguments, broker.url).err
    monkeypatch.setenv("SSL_CERT_FILE", "cert")
    assert "not trusted" in command(*arguments, url.replace("127.0.0.1", "localhost")).err
    assert command(*arguments, url)[::2] == (0, "")  # so both events were confirmed


def test_the_broker_publishes_offline_for_a_killed_run(broker, spawn):
    broker.start()
    with broker.subscribe() as received:
        process = spawn("run", "camera", "--mqtt", broker.url)
        wait_for_availability(received, "online")
        process.kill()
        wait_for_availability(received, "offline")


def test_a_refusal_gives_one_line_without_the_password(broker, command, fake_model):
    broker.start(anonymous="false")
    status, _, err = command("run", "demo", "--mqtt", broker.url.replace("//", "//ada:secret@"))
    assert (status, err.count("\n"), "password" in err, "secret" in err) == (1, 1, True, False)


def test_a_broker_that_is_down_gives_one_line(command, fake_model):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        status, _, err = command("run", "demo", "--mqtt", f"mqtt://127.0.0.1:{silent.getsockname()[1]}")
    assert (status, err.count("\n"), "cannot be reached" in err) == (1, 1, True)


def test_parse_url(monkeypatch):
    monkeypatch.setenv("MIEN_MQTT_PASSWORD", "secret")
    assert Broker.parse_url("mqtts://ada:p%40ss@hub/a/b/") == Broker("hub", 8883, True, "ada", "p@ss", "a/b")
    assert Broker.parse_url("mqtt://ada@hub:1/a") == Broker("hub", 1, False, "ada", "secret", "a")
    for url in (
        "hub",
        "http://hub",
        "mqtt://",
        "mqtt://hub:x",
        "mqtt://hub/a/#",
        "mqtt://hub/%2B",
        "mqtt://hub/$SYS",
        "mqtt://ada:12/34@hub",
    ):
        with pytest.raises(InputError):
            Broker.parse_url(url)
