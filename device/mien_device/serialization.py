"""Results and events as JSON, shared by files, the live page and MQTT."""

import json
from collections.abc import Iterable
from typing import Any

from mien import Event
from mien_device.recognition import Result
from mien_device.sinks.sink import Category
from mien_device.sources.source import Source

Record = dict[str, Any]

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def to_bytes(text: str) -> bytes:
    """Encode as UTF-8. The lone surrogates of a non-UTF-8 file name become escapes, which are valid JSON."""
    return text.encode(errors="backslashreplace")


def format_frame(result: Result, faces: Iterable[str]) -> str:
    """Return the JSON of a frame, from that of its `faces`."""
    return (
        f'{{"source":{to_json(result.source.name)},"frame":{result.frame},'
        f'"time_s":{result.time_s:.6f},"faces":[{",".join(faces)}]}}'
    )


def extend_json(text: str, **members: object) -> str:
    """Append `members` to the JSON object `text`. Neither may be empty."""
    return f"{text[:-1]},{to_json(members)[1:]}"


def build_event_record(source: Source, event: Event, category: Category) -> Record:
    return {
        "source": source.name,
        "id": event.id,
        "label": event.label,
        "kind": event.kind,
        "time_s": round(event.time_s, 6),
        "duration_s": round(event.duration_s, 6),
        "category": category,
    }
