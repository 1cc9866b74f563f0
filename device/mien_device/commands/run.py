"""Recognise expressions and gestures in videos, images, directories, streams or cameras.

With no output option, it shows progress and then a summary. Each image is analysed independently.

examples:
  mien run demo
  mien run clip.mp4 --actions --out clip.csv --video annotated.mp4 --plot timeline.png
  mien run interviews/ --summary summary.csv
  mien run camera --serve --mirror
  mien run camera:0 camera:1 --events --gestures --mqtt mqtt://broker.local
  mien run camera --on wink_left 'playerctl next'
  mien run camera --threshold smile=0.3 --on smile 'echo on' --on-end smile 'echo off'
"""

import argparse
from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from mien import InputError, Model
from mien.messages import report
from mien_device import options
from mien_device.dispatch import Dispatcher, build_detector_factories
from mien_device.interrupts import Interrupts
from mien_device.recognition import Recognizer
from mien_device.sinks.factory import create_sinks, validate_output_paths
from mien_device.sources.find import find_sources
from mien_device.sources.playback import play_in_real_time
from mien_device.sources.source import Source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        metavar="SOURCE",
        help="a video, an image, a directory, a URL, camera, camera:N or demo",
    )
    add = parser.add_argument_group("outputs").add_argument
    add("--out", metavar="FILE", help="results as .jsonl or .csv; - is JSON Lines on standard output")
    add("--actions", action="store_true", help="write each face's facial actions too, from 0 to 1")
    add("--landmarks", action="store_true", help="write each face's 68 landmarks too")
    add("--summary", type=Path, metavar="FILE", help="a .csv with a row for each source and face")
    add("--plot", type=Path, metavar="FILE", help="a timeline of the probabilities, as .png")
    add(
        "--video",
        type=Path,
        metavar="PATH",
        help="an annotated copy: .mp4, .webm or .avi; .jpg or .png of an image; a directory for several sources",
    )
    add = parser.add_argument_group("events").add_argument
    add("--events", action="store_true", help="write when expressions begin and end, instead of every frame")
    add("--gestures", action="store_true", help="report blinks, winks, nods, speaking and other gestures too")
    add(
        "--hold",
        type=options.parse_bounded(0.0, 3600.0),
        metavar="SECONDS",
        help="the minimum duration of an expression or a held gesture (default: about 0.2)",
    )
    add(
        "--threshold",
        type=_parse_threshold,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a gesture's threshold, from 0 to 1 (degrees for nod and shake); an action named here is a gesture",
    )
    add_command = partial(add, nargs=2, action="append", default=[], metavar=("NAME", "COMMAND"))
    add_command(
        "--on",
        help="run a shell command when that expression or gesture begins, with the event in $MIEN_EVENT",
    )
    add_command("--on-end", help="run a shell command when it ends")
    add("--mqtt", metavar="URL", help="publish events to mqtt://[USER@]HOST[:PORT][/TOPIC]")
    add = options.add_model_options(parser).add_argument
    add(
        "--trees",
        type=options.parse_bounded(1, 1_000_000),
        metavar="N",
        help="trees sampled per frame: fewer are faster and noisier",
    )
    add("--calibrate", action="store_true", help="use the first faces in view as the neutral baseline")
    options.add_capture_options(parser)
    options.add_page_options(parser)


def run(args: argparse.Namespace) -> int:
    capture = replace(options.build_capture(args), retry_at_start=len(args.sources) > 1)
    sources = find_sources(args.sources, capture)
    _validate_options(args, sources)
    model = options.load_model(args)
    model = model.with_trees(args.trees) if args.trees else model
    _validate_model(args, model)
    output_paths = validate_output_paths(args, sources, model)
    gestures = _list_gestures(args, model)
    detector_factories = build_detector_factories(model, args.hold, dict(args.threshold))
    is_live = sources[0].kind == "live"
    is_endless = is_live or (args.serve and args.sources == ["demo"])
    if args.serve and not is_live:
        sources = [
            replace(source, frames=partial(play_in_real_time, source, repeat=is_endless))
            for source in sources
        ]
    page = options.create_page(args, model, sources, gestures)
    interrupts = Interrupts()
    sinks = list(create_sinks(args, sources, model, gestures, output_paths, is_endless, interrupts))
    dispatcher = Dispatcher([page, *sinks] if page else sinks, detector_factories, interrupts)
    recognizer = Recognizer(
        model,
        args.min_face,
        keep_images=bool(page or args.video),
        calibrate_at_start=args.calibrate,
        calibration=page.calibration if page else None,
    )
    if page:
        page.watch_outputs(output_paths)

    with interrupts, page or nullcontext():
        with ExitStack() as stack:
            for sink in sinks:
                stack.enter_context(sink)
            if is_live and len(sources) > 1:
                dispatcher.dispatch_concurrently(recognizer, sources)
            else:
                with closing(recognizer.recognize_sources(sources, in_parallel=not page)) as jobs:
                    dispatcher.dispatch_in_order(jobs)
        failures = dispatcher.failures
        if page and interrupts.received:
            page.set_outcome("stopped", ["Stopped." if is_endless else "Stopped before the end.", *failures])
        elif page:
            page.set_outcome("failed" if failures else "finished", failures or ["Finished."])
        if interrupts.received and not is_endless:
            report("stopped before the end; the outputs contain the results so far")
            return 128 + interrupts.received
        if page and not interrupts.received and len(failures) < len(sources):
            report("finished; the page stays up until Ctrl-C")
            interrupts.wait()
    if failures and len(sources) > 1:
        noun = "sources failed" if is_live else "files could not be read in full"
        report(f"{len(failures):,} of {len(sources):,} {noun}")
    return 1 if failures else 0


def _parse_threshold(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        if name.strip():
            return name.strip(), float(value)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"got {text}, expected NAME=VALUE, such as smile=0.3")


def _validate_options(args: argparse.Namespace, sources: Sequence[Source]) -> None:
    if all(source.kind == "image" for source in sources):
        for option in ("events", "gestures", "on", "on-end", "threshold", "hold", "plot", "calibrate"):
            if getattr(args, option.replace("-", "_")):
                raise InputError(f"--{option} needs a video or a camera, but every source is an image")
    if args.landmarks and (args.events or not args.out):
        raise InputError("--landmarks adds to each frame's record; give --out FILE, without --events")
    if args.mirror and not (args.serve or args.video):
        raise InputError("--mirror flips only what is displayed; add --serve or --video, or use --flip")
    if args.threshold and not (args.gestures or args.on or args.on_end or args.summary or args.serve):
        raise InputError("--threshold applies to gestures, which no output reports; add --gestures")
    if args.actions and args.events:
        report("--actions adds to each frame's record, and --events writes none")


def _validate_model(args: argparse.Namespace, model: Model) -> None:
    for option in ("actions", "gestures", "threshold"):
        if getattr(args, option) and not model.actions:
            raise InputError(f"--{option} needs a model with facial actions, such as the bundled one")
    if args.calibrate and model.rest_label is None:
        raise InputError("--calibrate needs a model with a rest_label, such as neutral")
    for name, _ in args.threshold:
        if name not in (valid_names := dict.fromkeys((*model.gestures, *model.actions))):
            raise InputError(
                f"--threshold {name} is no gesture or action; choose from {', '.join(valid_names)}"
            )
    labels = (*(label for label in model.labels if label != model.rest_label), *_list_gestures(args, model))
    for option, commands in (("--on", args.on), ("--on-end", args.on_end)):
        for name, _ in commands:
            if name not in labels:
                remedy = f"choose from {', '.join(labels)}"
                if name in model.actions:
                    remedy = f"make this action a gesture with --threshold {name}=0.5"
                raise InputError(f"{option} {name} would never run; {remedy}")


def _list_gestures(args: argparse.Namespace, model: Model) -> tuple[str, ...]:
    """Return the model's gestures, followed by the actions that `--threshold` turns into gestures."""
    return tuple(dict.fromkeys((*model.gestures, *dict(args.threshold))))
