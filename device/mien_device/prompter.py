"""Prompting a person through each take. Timing follows frame times, so a video can replace the camera."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mien import Face
from mien_device.recognition import Result, find_largest_face
from mien_device.recording import SAMPLES_PER_S, LabelledImage, crop_head

REACTION_TIME_S = 1.5  # frames are discarded for this long after each prompt
REST_DURATION_S = 1.0
RETRY_MESSAGE_DURATION_S = 2.5
PROMPT_TIMEOUT_S = 1.5  # a page that has not confirmed the prompt for this long is closed or hidden
MIN_ACTION_CHANGE = 0.1  # from the rest phase to the held phase; a take below this is weak
WAITING_PROMPT = "Recording waits until the page is open and in view"

_EXPRESSION_INSTRUCTIONS = {
    "neutral": "stay relaxed, and talk a little",
    "anger": "pull your brows down and press your lips",
    "disgust": "wrinkle your nose and raise your upper lip",
    "fear": "open your eyes wide and stretch your lips",
    "happiness": "smile",
    "sadness": "raise your inner brows and turn your mouth down",
    "surprise": "raise your brows and drop your jaw",
}
_DEFAULT_INSTRUCTION = "hold it, and turn your head a little"


@dataclass(frozen=True, slots=True)
class TakeRequest:
    name: str
    label: str
    prompt: str
    duration_s: float

    @classmethod
    def from_label(cls, label: str, duration_s: float) -> "TakeRequest":
        instruction = _EXPRESSION_INSTRUCTIONS.get(label, _DEFAULT_INSTRUCTION)
        return cls(label, label, f"Show {label}: {instruction}", duration_s)


# Negative examples for a gesture. They have no label, since these smiles must not be learnt as a neutral face.
NEGATIVE_TAKE = TakeRequest("other", "", "Talk, smile, blink and look about", duration_s=6.0)


class RecordedTake(NamedTuple):
    images: list[LabelledImage]
    is_weak: bool  # the face hardly changed from rest


class SourceEndedError(Exception):
    """The source has no more frames, or the user pressed Ctrl-C."""


class _TakeFailedError(Exception):
    """The take must be repeated, for the reason in the message."""


class _Sample(NamedTuple):
    face: Face
    image: np.ndarray


def is_prompt_visible(shown_s: float) -> bool:
    return time.monotonic() - shown_s < PROMPT_TIMEOUT_S


def measure_action_change(rest_faces: Sequence[Face], held_faces: Sequence[Face]) -> float:
    """Return the largest change in the median of an action or, for a model without actions, of a probability.

    Look direction is ignored, since the eyes move whenever the head turns or a prompt is read.
    """

    def compute_medians(faces: Sequence[Face]) -> np.ndarray:
        scores = [face.actions or face.probabilities for face in faces]
        names = [name for name in scores[0] if not name.startswith("eyeLook")]
        return np.median([[score[name] for name in names] for score in scores], axis=0)

    return float(np.abs(compute_medians(held_faces) - compute_medians(rest_faces)).max(initial=0.0))


@dataclass(slots=True)
class Prompter:
    """`get_prompt_shown_s` returns the monotonic time at which the prompt was last known to be visible.

    For a camera, each phase is timed from its prompt. A video (`is_video`) cannot react to prompts, so each phase
    starts at the scheduled end of the previous one, and a weak take is not repeated.
    """

    results: Iterator[Result]
    show_prompt: Callable[[str], None]
    rest_label: str | None
    get_prompt_shown_s: Callable[[], float] = time.monotonic
    is_video: bool = False
    _next_phase_s: float | None = field(default=None, init=False)

    def record_take(self, request: TakeRequest, heading: str) -> RecordedTake:
        """Record a neutral face and then the requested one. A weak take is repeated once."""
        take = self._record_complete_take(request, heading, None)
        if take.is_weak and not self.is_video:
            reason = f"Your face hardly changed: make {request.name} stronger"
            return self._record_complete_take(request, heading, reason)
        return take

    def _record_complete_take(self, request: TakeRequest, heading: str, reason: str | None) -> RecordedTake:
        while True:
            self._wait_for_page()
            try:
                if reason:
                    self._show_retry_message(f"{reason}. That take starts again")
                return self._attempt_take(request, heading)
            except _TakeFailedError as error:
                reason = str(error)

    def _attempt_take(self, request: TakeRequest, heading: str) -> RecordedTake:
        face_id = self._wait_for_face()
        rest = self._record_phase(
            f"{heading} Relax your face. Next: {request.name}", REST_DURATION_S, face_id
        )
        held = self._record_phase(f"{heading} {request.prompt}", request.duration_s, face_id)
        ended_s = time.monotonic()
        while self.get_prompt_shown_s() < ended_s:  # the page must have been visible to the end
            self._read_result()
        images = [] if self.rest_label is None else [(self.rest_label, sample.image) for sample in rest]
        images += [(request.label, sample.image) for sample in held]
        change = measure_action_change([sample.face for sample in rest], [sample.face for sample in held])
        return RecordedTake(images, request.label not in ("", self.rest_label) and change < MIN_ACTION_CHANGE)

    def _wait_for_page(self) -> None:
        if not is_prompt_visible(self.get_prompt_shown_s()):
            self.show_prompt(WAITING_PROMPT)
            if not any(is_prompt_visible(self.get_prompt_shown_s()) for _ in self.results):
                raise SourceEndedError

    def _show_retry_message(self, text: str) -> None:
        self.show_prompt(text)
        self._next_phase_s = None
        end_s = self._read_result().time_s + RETRY_MESSAGE_DURATION_S
        while self._read_result().time_s < end_s:
            pass

    def _wait_for_face(self) -> int:
        """Return the id of the largest face in the first frame that has one."""
        if not (result := self._read_result()).faces:
            self.show_prompt("Look at the camera")
            self._next_phase_s = None
        while not (face := find_largest_face(result.faces)):
            result = self._read_result()
        if self.is_video and self._next_phase_s is None:
            self._next_phase_s = result.time_s
        return face.id

    def _record_phase(self, prompt: str, duration_s: float, face_id: int) -> list[_Sample]:
        """Return samples of `face_id` alone, one for each slot of 1 / SAMPLES_PER_S seconds in which it is seen."""
        self.show_prompt(prompt)
        prompt_s = self._read_result().time_s if self._next_phase_s is None else self._next_phase_s
        start_s = prompt_s + REACTION_TIME_S
        self._next_phase_s = start_s + duration_s if self.is_video else None
        slot_count = math.ceil(duration_s * SAMPLES_PER_S)
        slots_with_frame: set[int] = set()
        samples: dict[int, _Sample] = {}
        while (
            slot := math.floor(((result := self._read_result()).time_s - start_s) * SAMPLES_PER_S)
        ) < slot_count:
            if slot >= 0 and slot not in samples:
                slots_with_frame.add(slot)
                if face := next((face for face in result.faces if face.id == face_id), None):
                    assert result.image is not None
                    samples[slot] = _Sample(face, crop_head(result.image.to_bgr(), face.box))
        if 2 * len(slots_with_frame) < slot_count:
            raise _TakeFailedError(f"Under {SAMPLES_PER_S // 2} frames a second arrived")
        if 2 * len(samples) < slot_count:
            raise _TakeFailedError("The face was lost")
        return list(samples.values())

    def _read_result(self) -> Result:
        if (result := next(self.results, None)) is None:
            raise SourceEndedError
        if not is_prompt_visible(self.get_prompt_shown_s()):
            raise _TakeFailedError("The page was closed or hidden")
        return result
