"""The measurements of `mien bench`: `stream.update` on one thread, and the whole process of `mien run`."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np

from mien import InputError, Model
from mien_device.dispatch import Dispatcher, build_detector_factories
from mien_device.interrupts import Interrupts
from mien_device.recognition import Recognizer, Results
from mien_device.sinks.tables import EventTable
from mien_device.sources.playback import play_in_real_time
from mien_device.sources.source import Source

WARMUP_FRAME_COUNT = 5  # the first frame gets a full scan, which happens only once
SOURCE_TIMEOUT_S = 10
EVICTION_BYTES = 64 << 20  # more than a desktop's caches

SceneTransform = Callable[[np.ndarray], np.ndarray]
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class RecognitionTiming:
    """`fps` is the number of frames that one core could recognise per second, without decoding and capture."""

    fps: float
    p50_ms: float
    p99_ms: float
    slowest_percent_ms: float  # the mean of the slowest 1% of frames
    cpu_share_at_30_fps: float
    faces_per_frame: float
    frames: int
    size: tuple[int, int]
    source_fps: float
    stages_ms: dict[str, float]


@dataclass(frozen=True, slots=True)
class ProcessTiming:
    """The CPU time of all threads, as `top` reports it."""

    cpu_ms: float  # per frame
    cpu_share_at_30_fps: float
    frames: int


def copy_scene(pixels: np.ndarray) -> np.ndarray:
    return pixels.copy()  # like the other transforms and a decoder, this leaves the frame in the cache


def create_empty_scene(pixels: np.ndarray) -> np.ndarray:
    """Flip a portrait vertically and swap its halves, which keeps its clutter and removes its face."""
    return np.roll(pixels[::-1], pixels.shape[1] // 2, axis=1)


def create_crowded_scene(pixels: np.ndarray) -> np.ndarray:
    """Tile four copies at half size."""
    from mien.opencv import cv2

    return cv2.repeat(cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 2, 2)


def measure_recognition(
    model: Model,
    source: Source,
    frame_count: int,
    min_face: int | None = None,
    transform: SceneTransform = copy_scene,
    times_stages: bool = False,
    evicts_caches: bool = True,
) -> RecognitionTiming:
    """Time `stream.update`. `evicts_caches` does to the model what the idle time between camera frames does.

    `times_stages` adds a few microseconds per frame, so take totals from a run without it.
    """
    eviction_buffer = np.zeros(EVICTION_BYTES // 8 * evicts_caches, np.int64)
    stage_totals_s: dict[str, float] = {}
    stream = model.stream(min_face=min_face, timings=stage_totals_s if times_stages else None)
    rows = []
    with closing(source.frames()) as frames:
        for index, frame in enumerate(islice(_skip_stalls(frames), WARMUP_FRAME_COUNT + frame_count)):
            eviction_buffer += 1
            pixels = transform(frame.pixels)
            cpu_start_s, start_s = time.thread_time(), time.perf_counter()
            faces = stream.update(pixels, frame.time_s)
            wall_s, cpu_s = time.perf_counter() - start_s, time.thread_time() - cpu_start_s
            if index < WARMUP_FRAME_COUNT:
                stage_totals_s.update(dict.fromkeys(stage_totals_s, 0.0))
            else:
                rows.append((wall_s, cpu_s, len(faces), frame.time_s))
    _validate_frame_count(source, len(rows))
    wall_times_s, cpu_times_s, face_counts, frame_times_s = np.array(rows).T
    return RecognitionTiming(
        fps=round(1 / wall_times_s.mean(), 1),
        p50_ms=round(1000 * np.median(wall_times_s), 3),
        p99_ms=round(1000 * np.percentile(wall_times_s, 99), 3),
        slowest_percent_ms=round(1000 * np.sort(wall_times_s)[-math.ceil(len(rows) / 100) :].mean(), 3),
        cpu_share_at_30_fps=round(30 * cpu_times_s.mean(), 4),
        faces_per_frame=round(face_counts.mean(), 2),
        frames=len(rows),
        size=(pixels.shape[1], pixels.shape[0]),
        source_fps=round((len(rows) - 1) / np.ptp(frame_times_s), 1),
        stages_ms={stage: round(1000 * total_s / len(rows), 4) for stage, total_s in stage_totals_s.items()},
    )


def measure_process(
    model: Model, source: Source, frame_count: int, min_face: int | None = None
) -> ProcessTiming:
    """Time `mien run SOURCE --events --gestures` after its start-up. A file plays at its own frame rate."""
    if source.kind != "live":
        source = replace(source, kind="live", frames=partial(play_in_real_time, source))
    cpu_times_s: list[float] = []

    def record_cpu_times(results: Results) -> Results:
        for result in islice(_skip_stalls(results), WARMUP_FRAME_COUNT + frame_count):
            yield result
            cpu_times_s.append(time.process_time())

    with (
        EventTable(Path(os.devnull), gestures=True) as sink,
        closing(Recognizer(model, min_face).recognize_source(source)) as results,
    ):
        dispatcher = Dispatcher([sink], build_detector_factories(model), Interrupts())
        dispatcher.dispatch_in_order([(source, record_cpu_times(results))])
    timed_count = len(cpu_times_s) - WARMUP_FRAME_COUNT
    _validate_frame_count(source, timed_count)
    cpu_s = (cpu_times_s[-1] - cpu_times_s[WARMUP_FRAME_COUNT - 1]) / timed_count
    return ProcessTiming(round(1000 * cpu_s, 3), round(30 * cpu_s, 4), timed_count)


def _validate_frame_count(source: Source, timed_count: int) -> None:
    if timed_count < 2:
        raise InputError(
            f"{source.name} is too short to time; expected {WARMUP_FRAME_COUNT + 2} frames or more"
        )


def _skip_stalls(items: Iterable[T | None]) -> Iterator[T]:
    idle_s = 0
    for item in items:
        if item is not None:
            idle_s = 0
            yield item
        elif (idle_s := idle_s + 1) > SOURCE_TIMEOUT_S:
            raise InputError(f"no frame arrived in {SOURCE_TIMEOUT_S} s; check the camera with: mien doctor")
