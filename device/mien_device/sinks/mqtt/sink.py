"""The MQTT sink: events, the current expression, gaze and availability, under one topic per live source."""

import math
import re
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Self

from mien import Event, Face, MienError, Model
from mien.messages import report
from mien.tracking import FrameClock
from mien_device.console import format_count
from mien_device.recognition import Result, find_largest_face
from mien_device.serialization import build_event_record, to_json
from mien_device.sinks.mqtt.broker import Broker, slugify
from mien_device.sinks.mqtt.discovery import build_discovery_configs
from mien_device.sinks.mqtt.publisher import Publisher
from mien_device.sinks.sink import Category, Sink
from mien_device.sources.source import Source

FLUSH_TIMEOUT_S = 20.0  # long enough for a broker to restart
DISCOVERY_DELAY_S = 3.0  # for Home Assistant to create new entities and subscribe to their topics
MIN_GAZE_INTERVAL_S = 0.2
MIN_GAZE_CHANGE_DEG = 2.0


class MqttSink(Sink):
    """Labels and file names appear only in JSON payloads. `gestures` names the gestures to publish."""

    def __init__(
        self, broker: Broker, sources: Sequence[Source], model: Model, gestures: Sequence[str] = ()
    ) -> None:
        self.needs_gestures = bool(gestures)
        self._broker, self._model = broker, model
        expressions = [label for label in model.labels if label != model.rest_label]
        self._event_labels = list(dict.fromkeys([*expressions, *gestures]))
        self._topics = assign_topics(broker.topic, sources)
        self._devices: dict[str, _Device] = {}  # by topic

    def __enter__(self) -> Self:
        is_discovered = True
        with ExitStack() as stack:
            for source_name, topic in self._topics.items():
                if topic not in self._devices:
                    publisher = stack.enter_context(closing(Publisher(self._broker, topic, source_name)))
                    is_discovered &= self._publish_discovery(publisher)
                    self._devices[topic] = _Device(publisher, self._model.rest_label)
                    if topic != self._broker.topic:
                        report(f"{source_name} publishes to {topic}")
            if not is_discovered:
                time.sleep(DISCOVERY_DELAY_S)
            self._publishers = stack.pop_all()
        return self

    def write_event(self, source: Source, event: Event, category: Category) -> None:
        self._get_device(source).publish_event(source, event, category, 0.0)

    def write_late_event(self, source: Source, event: Event, category: Category, delay_s: float) -> None:
        self._get_device(source).publish_event(source, event, category, delay_s)

    def write_result(self, result: Result) -> None:
        self._get_device(result.source).publish_result(result)

    def mark_stalled(self, source: Source, reason: str | None) -> None:
        self._get_device(source).set_online(False)

    def finish_source(self, source: Source) -> None:
        if source.kind == "live":
            self._get_device(source).reset()

    def __exit__(self, error_type: object = None, *_: object) -> None:
        devices, start_s = self._devices.values(), time.monotonic()
        with self._publishers:
            for device in devices:
                device.reset()
            try:
                for device in devices:
                    device.publisher.flush(start_s, FLUSH_TIMEOUT_S)
            except KeyboardInterrupt:
                report(f"stopped waiting for {self._broker}")
        if lost_count := sum(device.publisher.undelivered_event_count for device in devices):
            problem = (
                f"{format_count(lost_count, 'event')} did not reach {self._broker}; "
                "--events --out FILE keeps a copy"
            )
            if error_type is None:
                raise MienError(problem)
            report(problem)

    def _get_device(self, source: Source) -> "_Device":
        return self._devices[self._topics[source.name]]

    def _publish_discovery(self, publisher: Publisher) -> bool:
        """Publish the discovery configurations, and return whether the broker already had all of them."""
        configs = build_discovery_configs(publisher.topic, self._model.labels, self._event_labels)
        texts = {topic: to_json(config) for topic, config in configs.items()}
        is_discovered = all(publisher.is_retained(topic, text) for topic, text in texts.items())
        for topic, text in texts.items():
            publisher.publish_retained(topic, text)
        return is_discovered


def assign_topics(base_topic: str, sources: Sequence[Source]) -> dict[str, str]:
    """Return each source's topic by its name: a subtopic for each of several live sources, else `base_topic`."""
    if len(sources) == 1 or sources[0].kind != "live":
        return dict.fromkeys((source.name for source in sources), base_topic)
    topics: dict[str, str] = {}
    for number, source in enumerate(sources, 1):
        subtopic = re.sub("_+", "_", slugify(source.name.split("://")[-1])).strip("_")
        while f"{base_topic}/{subtopic}" in topics.values():
            subtopic += f"_{number}"
        topics[source.name] = f"{base_topic}/{subtopic}"
    return topics


class _Device:
    """The state behind one base topic, which Home Assistant shows as one device."""

    def __init__(self, publisher: Publisher, neutral_label: str | None) -> None:
        self.publisher, self._neutral_label = publisher, neutral_label
        self._expressions: dict[int, str] = {}  # the active one of each face id
        self._clock, self._state_time_s, self._gaze_time_s = FrameClock(), 0.0, -math.inf
        self._is_online: bool | None = None
        self._label: str | None = None
        self._face_count = -1
        self._gaze_deg: tuple[float, float] | None = None
        self.reset()

    def reset(self) -> None:
        """Publish that no face is in view and that no frames arrive."""
        self._set_state(None, 0)
        self._set_gaze(None)
        self.set_online(False)

    def set_online(self, is_online: bool) -> None:
        if is_online != self._is_online:
            self._is_online = is_online
            self._publish_value("availability", "online" if is_online else "offline")

    def publish_event(self, source: Source, event: Event, category: Category, delay_s: float) -> None:
        """A delayed expression stays out of the state, which can trigger automations too."""
        if category == "expression" and event.kind == "began" and not delay_s:
            self._expressions[event.id] = event.label
        elif category == "expression":
            self._expressions.pop(event.id, None)
        record = build_event_record(source, event, category)
        self.publisher.publish_event(record | {"event_type": f"{event.label}_{event.kind}"}, delay_s)

    def publish_result(self, result: Result) -> None:
        self.set_online(True)
        self._clock.advance(result.time_s)
        if (
            len(result.faces) < self._face_count
            and 0 < result.time_s - self._state_time_s <= self._clock.gap_s
        ):
            return  # a face that is missed briefly has not left
        self._state_time_s = result.time_s
        face, is_image = find_largest_face(result.faces), result.source.kind == "image"
        label = None
        if face:
            label = face.label if is_image else self._expressions.get(face.id, self._neutral_label)
        self._set_state(label, len(result.faces))
        if is_image or not 0 <= result.time_s - self._gaze_time_s < MIN_GAZE_INTERVAL_S:
            self._gaze_time_s = result.time_s
            self._update_gaze(face)

    def _update_gaze(self, face: Face | None) -> None:
        if face is None or math.isnan(face.gaze_yaw_deg + face.gaze_pitch_deg):
            self._set_gaze(None)
            return
        gaze_deg = round(face.gaze_yaw_deg, 1), round(face.gaze_pitch_deg, 1)
        if self._gaze_deg is None or math.dist(gaze_deg, self._gaze_deg) >= MIN_GAZE_CHANGE_DEG:
            self._set_gaze(gaze_deg)

    def _set_gaze(self, gaze_deg: tuple[float, float] | None) -> None:
        self._gaze_deg = gaze_deg
        yaw_deg, pitch_deg = gaze_deg or (None, None)
        self._publish_value("gaze", to_json({"gaze_yaw_deg": yaw_deg, "gaze_pitch_deg": pitch_deg}))

    def _set_state(self, label: str | None, face_count: int) -> None:
        if (label, face_count) != (self._label, self._face_count):
            self._label, self._face_count = label, face_count
            self._publish_value("state", to_json({"label": label, "faces": face_count}))

    def _publish_value(self, subtopic: str, text: str) -> None:
        self.publisher.publish_retained(f"{self.publisher.topic}/{subtopic}", text)
