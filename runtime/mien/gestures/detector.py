"""Gesture events from the actions, pose and gesture scores of each face."""

import math
from collections.abc import Collection, Mapping

from mien.actions import ARKIT_NAMES
from mien.errors import InputError
from mien.gesture_model import BROW_ACTIONS, JAW_ACTION
from mien.gestures.eyes import EYE_GESTURES, EyeGestureDetector
from mien.gestures.head import HeadGestureDetector
from mien.gestures.held import HysteresisDetector
from mien.gestures.speech import LipReversalScorer, SpeechDetector
from mien.gestures.thresholds import (
    BASELINE_INTERVAL_S,
    CUSTOM_GESTURE_THRESHOLD,
    DEFAULT_HOLD_S,
    DEFAULT_THRESHOLDS,
    MAX_BASELINES,
    MAX_CUSTOM_BASELINE,
    MOUTH_HOLD_IN_SPEECH_S,
    merge_thresholds,
)
from mien.results import Face
from mien.tracking import Debouncer, Event, EventDetector, FaceEventState, validate_hold_time

_EYE_ACTIONS = "eyeBlinkLeft", "eyeBlinkRight"
_SMILE_ACTIONS = "mouthSmileLeft", "mouthSmileRight"
_REQUIRED_ACTIONS = {
    **dict.fromkeys(EYE_GESTURES, _EYE_ACTIONS),
    "brows_raised": BROW_ACTIONS,
    "mouth_open": (JAW_ACTION,),
    "smile": _SMILE_ACTIONS,
    "nod": (),
    "shake": (),
    "speaking": (JAW_ACTION,),
}


def list_gestures(actions: Collection[str]) -> tuple[str, ...]:
    """Return the gestures that `actions` support. An action whose name is not ARKit's is a custom gesture."""
    built_in = [
        name
        for name, required in _REQUIRED_ACTIONS.items()
        if name not in actions and set(required) <= set(actions)
    ]
    return (*built_in, *(name for name in actions if name not in ARKIT_NAMES))


class Gestures(EventDetector):
    """Detects the gestures of `model.gestures` as events. Several may be in progress at once.

    `hold_s` is how long a held gesture must last; it does not affect blinks, nods, shakes or speech.
    `thresholds` overrides entries of DEFAULT_THRESHOLDS. A key that names an action makes that action a gesture,
    which begins when the action exceeds the value.
    """

    def __init__(self, hold_s: float | None = None, thresholds: Mapping[str, float] | None = None) -> None:
        super().__init__()
        self._hold_s = DEFAULT_HOLD_S if hold_s is None else validate_hold_time(hold_s)
        self._thresholds, self._overrides = merge_thresholds(thresholds), dict(thresholds or {})

    def _create_face_state(self, face: Face) -> FaceEventState:
        for name in self._overrides:
            if name not in DEFAULT_THRESHOLDS and name not in face.actions:
                raise InputError(
                    f"thresholds has the key {name!r}, expected one of the model's gestures or actions: "
                    + ", ".join(dict.fromkeys((*list_gestures(face.actions), *face.actions)))
                )
        return _FaceGestureState(face, self._hold_s, self._thresholds, self._overrides)


def _find_action_regions(name: str) -> frozenset[str]:
    """Return the regions that must be visible to read the action `name`. A custom action needs both."""
    if name not in ARKIT_NAMES or name.startswith(("nose", "cheekSquint")):
        return frozenset(("eyes", "mouth"))
    return frozenset(("eyes",) if name.startswith(("eye", "brow")) else ("mouth",))


class _FaceGestureState(FaceEventState):
    """The detectors of one face. `update` runs on every frame, so it calls only those that are not idle."""

    def __init__(
        self, face: Face, hold_s: float, thresholds: Mapping[str, float], overrides: Collection[str]
    ) -> None:
        self._hold_s, self._next_baseline_s = hold_s, -math.inf
        self._occluded: tuple[str, ...] | None = None
        self._shows_eyes = self._shows_mouth = True
        self._built_in = {name for name in list_gestures(face.actions) if name not in face.actions}
        self._lip_scorer = LipReversalScorer()
        self._eyes = EyeGestureDetector(face.id, thresholds, hold_s)
        self._head = HeadGestureDetector(face.id, thresholds)
        self._speech = SpeechDetector(face.id, thresholds["speaking"])
        max_baselines = MAX_BASELINES | ({"smile": 0.0} if face.gesture_scores else {})
        self._brows, self._jaw, self._smile = (
            HysteresisDetector(face.id, label, thresholds[label], max_baselines[label])
            for label in ("brows_raised", "mouth_open", "smile")
        )
        self._action_detectors = []
        for name in face.actions:
            if name in overrides or name not in ARKIT_NAMES:
                threshold = thresholds[name] if name in overrides else CUSTOM_GESTURE_THRESHOLD
                max_baseline = 0.0 if name in ARKIT_NAMES else MAX_CUSTOM_BASELINE
                detector = HysteresisDetector(face.id, name, threshold, max_baseline)
                self._action_detectors.append((name, _find_action_regions(name), detector))

    def update(self, face: Face, time_s: float) -> list[Event]:
        left, right, brows, jaw, smile, speech = face.gesture_scores or self._derive_scores(face, time_s)
        ended = () if face.covered == self._occluded else self._change_occlusion(face.covered, time_s)
        if time_s >= self._next_baseline_s:
            self._update_baselines(face, brows, jaw, smile, time_s)

        events: list[Event] = []
        if self._shows_eyes:
            eyes = self._eyes
            if left > eyes.idle_limit or right > eyes.idle_limit:
                events += eyes.detect(face, left, right, time_s)
            else:
                eyes.last_open = left, right, time_s, face.box
            if brows > self._brows.idle_limit:
                events += self._brows.detect(brows, time_s, self._hold_s)
        if self._shows_mouth:
            if speech > self._speech.idle_limit:
                events += self._speech.detect(speech, time_s)
            if jaw > self._jaw.idle_limit:
                events += self._jaw.detect(jaw, time_s, self._get_mouth_hold())
            if smile > self._smile.idle_limit:
                events += self._smile.detect(smile, time_s, self._get_mouth_hold())
        head = self._head
        if abs(face.yaw_deg - head.yaw_deg) + abs(face.pitch_deg - head.pitch_deg) >= head.deadband_deg:
            events += head.detect(face.yaw_deg, face.pitch_deg, time_s)
        if events or ended:
            events = [*ended, *self._select_supported(events)]

        for name, regions, detector in self._action_detectors:
            if face.actions[name] > detector.idle_limit and regions.isdisjoint(face.covered):
                events += detector.detect(face.actions[name], time_s, self._hold_s)
        return events

    def interrupt(self) -> None:
        for detector in self._eyes, self._brows, self._speech, self._jaw, self._smile, self._head:
            detector.interrupt()
        for _, _, detector in self._action_detectors:
            detector.interrupt()

    def end(self) -> list[Event]:
        return self._end_gestures(("eyes", "mouth")) + self._select_supported(self._head.end(self.seen_s))

    def _derive_scores(self, face: Face, time_s: float) -> tuple[float, ...]:
        """Return the equivalent of `gesture_scores` for a model without fitted detectors."""
        left, right, jaw = (face.actions.get(name, 0.0) for name in (*_EYE_ACTIONS, JAW_ACTION))
        brows, smile = (
            sum(face.actions.get(name, 0.0) for name in names) / len(names)
            for names in (BROW_ACTIONS, _SMILE_ACTIONS)
        )
        speech = self._lip_scorer.compute_score(face, time_s) if "speaking" in self._built_in else 0.0
        return left, right, brows, jaw, smile, speech

    def _get_mouth_hold(self) -> float:
        is_speaking = self._speech.active or self._speech.latest
        return max(self._hold_s, MOUTH_HOLD_IN_SPEECH_S) if is_speaking else self._hold_s

    def _update_baselines(self, face: Face, brows: float, jaw: float, smile: float, time_s: float) -> None:
        self._next_baseline_s = time_s + BASELINE_INTERVAL_S
        if self._shows_eyes:
            self._brows.update_baseline(brows)
        if self._shows_mouth:
            self._jaw.update_baseline(jaw)
            if not face.gesture_scores:
                self._smile.update_baseline(smile)
        for name, regions, detector in self._action_detectors:
            if regions.isdisjoint(face.covered):
                detector.update_baseline(face.actions[name])

    def _change_occlusion(self, occluded: tuple[str, ...], time_s: float) -> list[Event]:
        """A change of occlusion moves every landmark, so pending gestures restart."""
        self._occluded, self._next_baseline_s = occluded, -math.inf
        self._shows_eyes, self._shows_mouth = "eyes" not in occluded, "mouth" not in occluded
        self.interrupt()
        self._speech.restart(time_s)
        return self._end_gestures(occluded)

    def _end_gestures(self, occluded: tuple[str, ...]) -> list[Event]:
        """End the gestures that need one of the `occluded` regions."""
        detectors: list[Debouncer] = []
        if "eyes" in occluded:
            detectors += self._eyes, self._brows
        if "mouth" in occluded:
            detectors += self._speech, self._jaw, self._smile
        events = self._select_supported(
            [event for detector in detectors for event in detector.end(self.seen_s)]
        )
        for _, regions, detector in self._action_detectors:
            if not regions.isdisjoint(occluded):
                events += detector.end(self.seen_s)
        return events

    def _select_supported(self, events: list[Event]) -> list[Event]:
        """Drop the events of built-in gestures that the model lacks or that a custom gesture replaces."""
        return [event for event in events if event.label in self._built_in]
