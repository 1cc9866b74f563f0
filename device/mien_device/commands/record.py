"""Record a person's expressions or gestures as a data set for `mien train`.

Prompts for a resting face and then each expression in turn, checks each take, and saves images of the head
with an index.csv. Recording into the same directory again adds to it. Ctrl-C keeps every finished take.

examples:
  mien record faces --subject ada --serve
  mien record faces --subject ada --labels brow --takes 3
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from mien import Model
from mien.files import check_outputs
from mien.labels import is_gesture_label, normalize_label
from mien.messages import escape_control_characters, report
from mien_device import options
from mien_device.console import format_count
from mien_device.interrupts import Interrupts
from mien_device.next_steps import format_record_command, format_training_steps
from mien_device.prompter import (
    NEGATIVE_TAKE,
    WAITING_PROMPT,
    Prompter,
    SourceEndedError,
    TakeRequest,
    is_prompt_visible,
)
from mien_device.recognition import Recognizer, Result, Results
from mien_device.recording import Recording, check_name
from mien_device.sinks.sink import Sink
from mien_device.sources.find import find_video_source
from mien_device.sources.playback import play_in_real_time
from mien_device.sources.source import Source

if TYPE_CHECKING:
    from mien_device.page.server import LivePage

MAX_NEGATIVE_TAKES = 2


@dataclass(slots=True)
class _Progress:
    completed_count: int = 0
    saved_count: int = 0
    image_count: int = 0
    weak_takes: list[tuple[str, str | None]] = field(default_factory=list)  # the label, and the clip if saved


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="where the data set goes")
    parser.add_argument(
        "--subject",
        default="me",
        metavar="NAME",
        help="who is recorded; give each person their own name (default: me)",
    )
    parser.add_argument(
        "--labels",
        metavar="A,B,...",
        help="what to ask for; a new name is a gesture (default: the model's expressions)",
    )
    parser.add_argument(
        "--takes",
        type=options.parse_bounded(1, 100),
        default=2,
        metavar="N",
        help="of each expression (default: 2)",
    )
    parser.add_argument(
        "--seconds",
        type=options.parse_bounded(0.5, 30.0),
        default=2.0,
        metavar="S",
        help="how long each is held (default: 2)",
    )
    parser.add_argument(
        "--source",
        default="camera",
        help="camera, camera:N, a URL, or a video that stands in for one (default: camera)",
    )
    options.add_model_options(parser)
    options.add_capture_options(parser)
    options.add_page_options(parser)


def run(args: argparse.Namespace) -> int:
    model = options.load_model(args)
    check_name("--subject", args.subject)
    labels = model.labels if args.labels is None else _parse_labels(args.labels, model)
    gestures = [label for label in labels if is_gesture_label(label, model)]
    required = [TakeRequest.from_label(label, args.seconds) for label in labels] * args.takes
    plan = required + [NEGATIVE_TAKE] * (min(args.takes, MAX_NEGATIVE_TAKES) if gestures else 0)
    source = find_video_source(args.source, options.build_capture(args))
    page = options.create_page(args, model, [source])
    if page and source.kind != "live":
        source = replace(source, frames=partial(play_in_real_time, source))
    check_outputs([args.directory / "index.csv"])
    recording = Recording(args.directory)
    recognizer = Recognizer(
        model, args.min_face, keep_images=True, calibration=page.calibration if page else None
    )

    with Interrupts() as interrupts, page or Sink():
        with closing(recognizer.recognize_source(source)) as results:
            prompter = _create_prompter(results, source, page, model, interrupts)
            progress = _record_takes(prompter, plan, gestures, recording, args.subject)
        notes = list(_summarize_recording(progress, args, source, recording, model))
        for note in notes:
            print(escape_control_characters(note))

        position = f"after {progress.completed_count} of {len(plan)} takes"
        if progress.completed_count < len(plan) and interrupts.received:
            report(f"stopped {position}")
            if page:
                page.set_outcome("stopped", [f"Stopped {position}", *notes])
            return 128 + interrupts.received
        failure = None
        if progress.completed_count < len(required):
            failure = (
                f"{source.name} ended {position}; "
                "give a longer video with a face in it, or fewer --labels or --takes"
            )
        elif not progress.saved_count:
            failure = "no take was saved, since the face hardly changed in any"
        elif progress.completed_count < len(plan):
            report(f"{source.name} ended {position}; the rest would have shown what the gesture is not")
        if failure:
            report(failure)
        if page:
            page.set_outcome("failed" if failure else "finished", [failure, *notes] if failure else notes)
    return 1 if failure else 0


def _parse_labels(text: str, model: Model) -> Sequence[str]:
    labels = [
        name if name in model.labels else normalize_label(name) for name in map(str.strip, text.split(","))
    ]
    for label in labels:
        check_name("--labels", label)
    return list(dict.fromkeys(labels))


def _record_takes(
    prompter: Prompter,
    plan: Sequence[TakeRequest],
    gestures: Sequence[str],
    recording: Recording,
    subject: str,
) -> _Progress:
    """A weak take of an expression is discarded. One of a gesture is saved, since the model's actions may not
    cover that gesture, and `mien train` checks it again on the features."""
    progress = _Progress()
    with suppress(SourceEndedError):
        for request in plan:
            take = prompter.record_take(request, f"[{progress.completed_count + 1}/{len(plan)}]")
            progress.completed_count += 1
            clip = None
            if not take.is_weak or request.label in gestures:
                clip = recording.add_take(subject, request.name, take.images)
                progress.saved_count += 1
                progress.image_count += len(take.images)
            if take.is_weak:
                progress.weak_takes.append((request.label, clip))
    return progress


def _summarize_recording(
    progress: _Progress, args: argparse.Namespace, source: Source, recording: Recording, model: Model
) -> Iterator[str]:
    if progress.saved_count:
        takes, images = (
            format_count(progress.saved_count, "take"),
            format_count(progress.image_count, "picture"),
        )
        yield f"Saved {takes} ({images}) in {args.directory}"
    if discarded := [label for label, clip in progress.weak_takes if clip is None]:
        names = ", ".join(dict.fromkeys(discarded))
        yield f"Left out {format_count(len(discarded), 'take')} of {names}, in which the face hardly changed."
    if weak_clips := [clip for _, clip in progress.weak_takes if clip]:
        yield f"The face hardly changed in {', '.join(weak_clips)}; training leaves out what it cannot learn from."
    if progress.weak_takes:
        weak_labels = dict.fromkeys(label for label, _ in progress.weak_takes)
        yield f"To record again, more strongly: {format_record_command(args, source, weak_labels)}"
    if not progress.saved_count:
        return
    if recorded_labels := recording.read_labels() - {model.rest_label}:
        has_gesture = not recorded_labels <= set(model.labels)
        yield from format_training_steps(args.directory, args.model, has_gesture)
    else:
        yield f"Training needs more than {model.rest_label}. Next: {format_record_command(args, source, ())}"


def _create_prompter(
    results: Results, source: Source, page: "LivePage | None", model: Model, interrupts: Interrupts
) -> Prompter:
    def show_prompt(prompt: str) -> None:
        print(escape_control_characters(prompt), flush=True)
        if page:
            page.show_prompt(prompt)

    if page and source.kind != "live":
        results = _pause_while_hidden(results, page, interrupts)
    prompter = Prompter(
        _forward_results(results, source, page or Sink(), interrupts), show_prompt, model.rest_label
    )
    if source.kind != "live":
        return replace(prompter, is_video=True)
    return replace(prompter, get_prompt_shown_s=page.get_prompt_shown_s) if page else prompter


def _pause_while_hidden(results: Results, page: "LivePage", interrupts: Interrupts) -> Results:
    """Pause a video while no page shows the prompt. Unlike a camera, it can resume in the middle of a take."""
    page.show_prompt(WAITING_PROMPT)
    for result in results:
        if not is_prompt_visible(page.get_prompt_shown_s()):
            print(WAITING_PROMPT, flush=True)
        while not (is_prompt_visible(page.get_prompt_shown_s()) or interrupts.received):
            time.sleep(0.05)
        yield result


def _forward_results(
    results: Results, source: Source, sink: Sink, interrupts: Interrupts
) -> Iterator[Result]:
    """Write each result to `sink` and yield it, until an interrupt."""
    for result in results:
        if interrupts.received:
            return
        if result is not None:
            sink.write_result(result)
            yield result
        elif source.kind == "live":
            sink.mark_stalled(source, source.status.error)
