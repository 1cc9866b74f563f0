"""Home Assistant's MQTT discovery: the retained messages from which it creates a device and its entities."""

from collections.abc import Sequence

from mien_device.serialization import Record
from mien_device.sinks.mqtt.broker import slugify


def build_discovery_configs(
    topic: str, labels: Sequence[str], event_labels: Sequence[str]
) -> dict[str, Record]:
    """Return each entity's configuration by its discovery topic, for the device at the base `topic`."""

    def build_sensor(name: str, subtopic: str, key: str, **options: object) -> Record:
        return {
            "name": name,
            "state_topic": f"{topic}/{subtopic}",
            "value_template": f"{{{{ value_json.{key} }}}}",
            **options,
        }

    availability = {"availability_topic": f"{topic}/availability"}
    gaze_options = {"unit_of_measurement": "°", "enabled_by_default": False, **availability}
    entities = {
        ("sensor", "expression"): build_sensor(
            "Facial expression", "state", "label", device_class="enum", options=list(labels), **availability
        ),
        ("sensor", "faces"): build_sensor(
            "Faces", "state", "faces", state_class="measurement", **availability
        ),
        ("sensor", "gaze_yaw"): build_sensor("Gaze yaw", "gaze", "gaze_yaw_deg", **gaze_options),
        ("sensor", "gaze_pitch"): build_sensor("Gaze pitch", "gaze", "gaze_pitch_deg", **gaze_options),
        # The next two have no availability topic. An entity that becomes available again restores its last
        # state, which would fire the automations of the last event a second time.
        ("event", "change"): {
            "name": "Expression change",
            "state_topic": f"{topic}/event",
            "event_types": [f"{label}_{kind}" for label in event_labels for kind in ("began", "ended")],
        },
        ("sensor", "late_event"): build_sensor(
            "Late event",
            "late_event",
            "event_type",
            json_attributes_topic=f"{topic}/late_event",
            entity_category="diagnostic",
            force_update=True,
        ),
    }
    node_id = slugify(topic)
    device = {"identifiers": [node_id], "name": topic.replace("/", " "), "model": "Mien"}
    return {
        f"homeassistant/{component}/{node_id}/{name}/config": entity
        | {"device": device, "unique_id": f"{node_id}_{name}"}
        for (component, name), entity in entities.items()
    }
