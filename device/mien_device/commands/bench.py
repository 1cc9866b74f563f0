"""Measure speed and memory on this machine.

Times the recognition of each frame on one core, without decoding and capture. The caches are evicted before
each frame, as they may be while waiting for a camera; the best case leaves them warm. The empty and the crowded
scene always come from the built-in clip, which is synthetic. It then times the whole process of
`mien run SOURCE --events --gestures` at the source's frame rate.

examples:
  mien bench
  mien bench camera --json
  mien bench clip.mp4 --trees 500 1000 2000 6000
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

import mien
from mien.messages import escape_control_characters
from mien_device import board, options
from mien_device.benchmark import (
    create_crowded_scene,
    create_empty_scene,
    measure_process,
    measure_recognition,
)
from mien_device.serialization import Record
from mien_device.sources.find import find_video_source
from mien_device.sources.source import Capture

PAPER_TREE_COUNTS = (500, 1000, 2000, 6000)

_SPEED_HEADINGS = f"{'fps':>9}{'p50 ms':>9}{'p99 ms':>9}{'slowest 1% ms':>15}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        nargs="?",
        default="demo",
        metavar="SOURCE",
        help="a video, a URL or camera (default: the built-in clip)",
    )
    parser.add_argument(
        "--frames",
        type=options.parse_bounded(2, 1_000_000),
        default=200,
        metavar="N",
        help="frames to time in each scene, at most (default: 200)",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object instead of the tables")
    group = options.add_model_options(parser)
    group.add_argument(
        "--trees",
        type=options.parse_bounded(1, 1_000_000),
        nargs="*",
        metavar="N",
        help="also time these numbers of trees (alone: 500 1000 2000 6000)",
    )
    options.add_capture_options(parser)


def run(args: argparse.Namespace) -> int:
    model = options.load_model(args)
    source = find_video_source(args.source, options.build_capture(args))
    variants = [
        model.with_trees(trees) for trees in ([] if args.trees is None else args.trees or PAPER_TREE_COUNTS)
    ]
    measure = partial(measure_recognition, frame_count=args.frames, min_face=args.min_face)
    best_case = asdict(measure(model, source, evicts_caches=False))
    process = asdict(measure_process(model, source, args.frames, args.min_face))
    peak_mb = board.read_peak_memory_mb()  # before the eviction buffer adds to it
    result = {"source": source.name} | asdict(measure(model, source))
    result |= {"best_case": best_case, "process": process, "memory_mb": peak_mb and round(peak_mb, 1)}
    result["stages_ms"] = measure(model, source, times_stages=True).stages_ms
    demo = find_video_source("demo", Capture())
    result["scenes"] = {
        name: asdict(measure(model, demo, transform=transform))
        for name, transform in (("empty", create_empty_scene), ("crowded", create_crowded_scene))
    }
    result["sweep"] = [
        {"trees": variant.trees} | asdict(measure(variant, source, times_stages=True)) for variant in variants
    ]
    result |= {
        "trees": model.trees,
        "board": board.read_name(),
        "simd": mien.simd_name(),
        "temperature_c": board.read_temperature_c(),
        "throttling": board.read_throttling_flags(),
    }
    print(
        json.dumps(result, indent=2)
        if args.json
        else "\n".join(map(escape_control_characters, _format_report(result)))
    )
    return 0


def _format_report(result: Record) -> Iterator[str]:
    width, height = result["size"]
    synthetic = " (synthetic)" * (result["source"] == "demo")
    temperature, throttling = result["temperature_c"], result["throttling"]
    yield f"Board       {result['board']}, {result['simd']}"
    yield f"Temperature {'unknown' if temperature is None else f'{temperature:.0f} C'}"
    yield f"Throttling  {'unknown' if throttling is None else ', '.join(throttling) or 'none'}"
    yield f"Model       {result['trees']:,} trees a frame"
    yield f"Source      {result['source']}{synthetic}, {width}x{height} at {result['source_fps']:g} fps"
    if result["memory_mb"]:
        yield f"Memory      {result['memory_mb']:.0f} MB at peak, with the decoder or the camera"
    yield ""
    yield f"{'Scene':<12}{'faces':>6}{_SPEED_HEADINGS}{'core at 30 fps':>16}"
    for name, timing in {"source": result, **result["scenes"], "best case": result["best_case"]}.items():
        face_count, cpu_share = timing["faces_per_frame"], timing["cpu_share_at_30_fps"]
        yield f"{name:<12}{face_count:>6.1f}{_format_speeds(timing)}{cpu_share:>16.1%}"
    yield "Frames start with cold caches, as at a camera. The best case is the source with warm caches."
    yield ""
    yield (
        f"Whole process, with decoding or capture, events and gestures: {result['process']['cpu_ms']:.3f} ms "
        f"of CPU a frame, {result['process']['cpu_share_at_30_fps']:.1%} of a core at 30 fps"
    )
    yield ""
    yield f"{'Stage':<12}{'ms':>6}"
    for stage, time_ms in result["stages_ms"].items():
        yield f"{stage:<12}{time_ms:>6.3f}"
    if result["sweep"]:
        yield ""
        yield f"{'Trees':<8}{'forests ms':>10}{_SPEED_HEADINGS}"
        for timing in result["sweep"]:
            yield f"{timing['trees']:<8,}{timing['stages_ms']['forests']:>10.3f}{_format_speeds(timing)}"


def _format_speeds(timing: Record) -> str:
    return (
        f"{timing['fps']:>9,.0f}{timing['p50_ms']:>9.3f}{timing['p99_ms']:>9.3f}"
        f"{timing['slowest_percent_ms']:>15.3f}"
    )
