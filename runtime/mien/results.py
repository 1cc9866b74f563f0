"""What a model returns."""

import json
import math
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

_STRING_OR_NON_FINITE = re.compile(r'("(?:[^"\\]|\\.)*")|nan|-?inf')


class Box(NamedTuple):
    """A rectangle in pixels. It may reach past the edge of the image."""

    x: float
    y: float
    w: float
    h: float

    @classmethod
    def from_points(cls, points: np.ndarray) -> "Box":
        """Return the bounding box of points × (x, y)."""
        return cls(*points.min(axis=0).tolist(), *np.ptp(points, axis=0).tolist())

    def overlap(self, other: "Box") -> float:
        """Return the intersection area as a fraction of the smaller box."""
        width = min(self.x + self.w, other.x + other.w) - max(self.x, other.x)
        height = min(self.y + self.h, other.y + other.h) - max(self.y, other.y)
        if width <= 0 or height <= 0:
            return 0.0
        return width * height / min(self.w * self.h, other.w * other.h)


@dataclass(frozen=True, slots=True)
class Detection:
    box: Box
    score: float


@dataclass(eq=False)  # not frozen, which would add a twentieth to the time of a frame
class Face:
    """One face in one image.

    `box` bounds the landmarks, whose pixel centres lie at integers, and `score` is the probability of a face.
    Yaw is positive with the nose toward the image's right, pitch with the nose up, roll clockwise. Gaze is head plus
    eyes, with the same signs, and 0 along the camera's axis. An unknown angle is NaN.
    """

    id: int
    box: Box
    score: float
    landmarks: np.ndarray
    yaw_deg: float
    pitch_deg: float
    roll_deg: float
    label: str
    probabilities: dict[str, float]
    actions: dict[str, float] = field(default_factory=dict)
    covered: tuple[str, ...] = ()
    gaze_yaw_deg: float = math.nan
    gaze_pitch_deg: float = math.nan
    eye_visibility: tuple[float, float] = (1.0, 1.0)  # of the person's left and right eye
    # What `Gestures` reads of a tracked face: left and right eye closure, brows, jaw, smile and speech.
    gesture_scores: tuple[float, ...] = ()
    is_label_confirmed: bool = True  # false while a stream has too little evidence for `Events` to report it

    def to_dict(self, *, landmarks: bool = False, actions: bool = True) -> dict[str, Any]:
        """Return rounded values that strict JSON accepts, as in a line of `mien run`. An unknown value is None."""
        return json.loads(self.to_json(landmarks=landmarks, actions=actions))

    def to_json(self, *, landmarks: bool = False, actions: bool = True) -> str:
        """Return `to_dict` as JSON text. One `%` operation is several times faster than rounding and `json.dumps`."""
        numbers = (
            self.id,
            *self.box,
            self.score,
            self.yaw_deg,
            self.pitch_deg,
            self.roll_deg,
            self.gaze_yaw_deg,
            self.gaze_pitch_deg,
            *self.probabilities.values(),
            *(self.actions.values() if actions else ()),
            *(self.landmarks.ravel().tolist() if landmarks else ()),
        )
        template = _build_json_template(
            self.label,
            tuple(self.probabilities),
            tuple(self.covered),
            tuple(self.actions) if actions else None,
            len(self.landmarks) if landmarks else None,
        )
        if math.isfinite(sum(numbers)):
            return template % numbers
        return _STRING_OR_NON_FINITE.sub(lambda match: match[1] or "null", template % numbers)


@lru_cache(maxsize=256)
def _build_json_template(
    label: str,
    labels: tuple[str, ...],
    covered: tuple[str, ...],
    actions: tuple[str, ...] | None,
    landmark_count: int | None,
) -> str:
    """Return a face's JSON with a conversion specifier in place of each number."""

    def format_literal(value: object) -> str:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("%", "%%")

    def format_object(members: dict[str, str]) -> str:
        return "{" + ",".join(f"{format_literal(key)}:{value}" for key, value in members.items()) + "}"

    members = {
        "id": "%d",
        "box": "[%.1f,%.1f,%.1f,%.1f]",
        "score": "%.3f",
        **dict.fromkeys(("yaw_deg", "pitch_deg", "roll_deg", "gaze_yaw_deg", "gaze_pitch_deg"), "%.1f"),
        "label": format_literal(label),
        "probabilities": format_object(dict.fromkeys(labels, "%.5f")),
        "covered": format_literal(covered),
    }
    if actions is not None:
        members["actions"] = format_object(dict.fromkeys(actions, "%.3f"))
    if landmark_count is not None:
        members["landmarks"] = f"[{','.join(['[%.2f,%.2f]'] * landmark_count)}]"
    return format_object(members)
