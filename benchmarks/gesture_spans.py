"""What the benchmarks of eyes and gestures share: their options, and gestures as time spans."""

import argparse
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import mien

EYE_LABELS = json.loads(Path(__file__).with_name("shut_eyes.json").read_text())
FIRST_HEAD_SEED = 910_000  # no model was trained or tuned on these heads

Frames = Iterable[tuple[np.ndarray, float]]
TrackHistory = list[tuple[float, list[mien.Face]]]


class Span(NamedTuple):
    label: str
    began_s: float
    ended_s: float
    reported_s: float


def create_parser(description: str | None, sections: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    inputs = parser.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--data", type=Path, help="the directory that docs/model-card.md describes")
    inputs.add_argument("--smoke", action="store_true", help="run on the demo clip")
    parser.add_argument("--model", type=Path, help="default: the bundled model")
    parser.add_argument("--only", nargs="+", choices=list(sections), default=list(sections))
    return parser


def track_faces(model: mien.Model, frames: Frames) -> TrackHistory:
    stream = model.stream()
    return [(time_s, stream.update(image, time_s)) for image, time_s in frames]


def detect_spans(trace: TrackHistory) -> list[Span]:
    gestures = mien.Gestures()
    events = [(event, time_s) for time_s, faces in trace for event in gestures.update(faces, time_s)]
    events += [(event, np.inf) for event in gestures.finish()]
    reported_s, spans = {}, []
    for event, time_s in events:
        key = event.id, event.label
        if event.kind == "began":
            reported_s[key] = time_s
        else:
            spans.append(Span(event.label, event.time_s - event.duration_s, event.time_s, reported_s[key]))
    return spans


def detect_labels(trace: TrackHistory) -> set[str]:
    return {span.label for span in detect_spans(trace)}


def has_face(trace: TrackHistory) -> bool:
    return sum(bool(faces) for _, faces in trace) > len(trace) / 2


def print_fraction(title: str, outcomes: Sequence[bool]) -> None:
    print(
        f"{title}: {sum(outcomes)} of {len(outcomes)} ({sum(outcomes) / max(len(outcomes), 1):.1%})",
        flush=True,
    )
