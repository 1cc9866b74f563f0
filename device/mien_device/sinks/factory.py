"""Validates the output options of `mien run`, and creates their sinks."""

import argparse
import os
import sys
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TextIO

from mien import InputError, Model
from mien.files import check_outputs
from mien_device import options
from mien_device.interrupts import Interrupts
from mien_device.sinks.archive import OutputArchiver
from mien_device.sinks.columns import is_output_table
from mien_device.sinks.sink import Category, Sink
from mien_device.sinks.summary import SummaryTable
from mien_device.sinks.tables import TABLE_SUFFIXES, EventTable, FrameTable
from mien_device.sinks.terminal import TerminalSummary
from mien_device.sinks.video_paths import IMAGE_SUFFIXES, assign_video_paths
from mien_device.sources.source import Source


def validate_output_paths(args: argparse.Namespace, sources: Sequence[Source], model: Model) -> list[Path]:
    """Return the files that the run will write. Raise InputError if one would replace an input or foreign table."""
    tables = {"--out": _get_out_path(args), "--summary": args.summary}
    _validate_suffix("--out", tables["--out"], TABLE_SUFFIXES)
    _validate_suffix("--summary", args.summary, [".csv"])
    _validate_suffix("--plot", args.plot, IMAGE_SUFFIXES)
    output_paths = [path for path in (*tables.values(), args.plot) if path]
    output_paths += assign_video_paths(args.video, sources) if args.video else []
    input_paths = [source.location for source in sources if isinstance(source.location, Path)]
    check_outputs(output_paths, [*filter(os.path.isdir, args.sources), *input_paths, args.model])
    for option, path in tables.items():
        if path and path.is_file() and path.stat().st_size and not is_output_table(path, model.actions):
            raise InputError(
                f"{option} {path} exists, and is not an unedited output of mien run; "
                "give another name, or delete the file"
            )
    return output_paths


def create_sinks(
    args: argparse.Namespace,
    sources: Sequence[Source],
    model: Model,
    gestures: Sequence[str],
    output_paths: Sequence[Path],
    is_endless: bool,
    interrupts: Interrupts,
) -> Iterator[Sink]:
    """Yield the sinks in the order of opening. Imports are deferred, so that only the options given cost memory."""
    if args.mqtt:  # opened first and so closed last: no file waits for the broker
        from mien_device.sinks.mqtt.broker import Broker
        from mien_device.sinks.mqtt.sink import MqttSink

        yield MqttSink(Broker.parse_url(args.mqtt), sources, model, gestures if args.gestures else ())
    if sources[0].kind == "live" and output_paths:
        yield OutputArchiver(output_paths)
    out_path, has_table = _get_out_path(args), bool(args.out or args.events)
    is_table_on_stdout = has_table and out_path is None
    console = sys.stderr if is_table_on_stdout else sys.stdout
    if sys.stderr.isatty() and not (is_table_on_stdout and sys.stdout.isatty()):
        from mien_device.sinks.progress import ProgressBar

        yield ProgressBar(sources, is_endless, args.gestures)
    yield TerminalSummary(
        console, not (has_table or args.summary), args.min_face, args.actions, args.gestures
    )
    if args.events:
        yield EventTable(out_path, args.gestures)
    elif args.out:
        yield FrameTable(out_path, model, args.landmarks, args.actions, args.gestures)
    if args.summary:
        yield SummaryTable(args.summary, model, dict(args.threshold))
    if args.video:
        from mien_device.sinks.video import AnnotatedVideos

        paths, camera_fps = assign_video_paths(args.video, sources), options.build_capture(args).camera_fps
        yield AnnotatedVideos(zip(sources, paths, strict=True), model.labels, camera_fps, args.mirror)
    if args.plot:
        from mien_device.sinks.plot import Plot

        yield Plot(args.plot, model.labels, model.rest_label)
    if args.on or args.on_end:
        yield from _create_triggers(args, model, console, interrupts)


def _create_triggers(
    args: argparse.Namespace, model: Model, console: TextIO, interrupts: Interrupts
) -> Iterator[Sink]:
    from mien_device.sinks.triggers import EventKind, Trigger

    commands: dict[str, list[tuple[EventKind, str]]] = {}
    for label, command in args.on:
        commands.setdefault(label, []).append(("began", command))
    for label, command in args.on_end:
        commands.setdefault(label, []).append(("ended", command))
    for label, label_commands in commands.items():
        category: Category = "expression" if label in model.labels else "gesture"
        yield Trigger(label, category, label_commands, console, interrupts)


def _get_out_path(args: argparse.Namespace) -> Path | None:
    return None if args.out in (None, "", "-") else Path(args.out)


def _validate_suffix(option: str, path: Path | None, suffixes: Collection[str]) -> None:
    if path and path.suffix.lower() not in suffixes:
        raise InputError(f"{option} {path} must end in {' or '.join(suffixes)}")
