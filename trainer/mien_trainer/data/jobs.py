"""The unit of feature extraction that a worker runs and the cache stores: a batch of sequences."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from mien import Box, InputError, Model
from mien.features import FeaturePool
from mien.imagefile import read_image
from mien.videofile import read_video
from mien_trainer.data.dataset import Dataset, FrameSequence
from mien_trainer.data.faces import FaceFeatureExtractor, FaceSample, FaceTracker
from mien_trainer.data.files import Files, FileStamp
from mien_trainer.data.rows import is_video

_JOB_BYTES, _JOB_IMAGES, _JOB_VIDEOS = 10**7, 200, 4


class FrameRequest(NamedTuple):
    """The fields of a row that extraction reads. The label is omitted, so that relabelling keeps the cache."""

    path: str
    frame: int | None
    time_s: float
    interval_s: tuple[float, float]
    box: Box | None
    source: FileStamp | bytes  # the stamp of the file, or else the encoded image


type SequenceRequest = list[FrameRequest]


@dataclass(frozen=True, eq=False)
class SequenceResult:
    """`indices` are each sample's row in the sequence, or its frame in the video."""

    indices: list[int] = field(default_factory=list)
    times_s: list[float] = field(default_factory=list)
    samples: list[FaceSample] = field(default_factory=list)
    mirrored_samples: list[FaceSample] = field(default_factory=list)
    no_face_paths: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def create_jobs(dataset: Dataset, sequences: Sequence[FrameSequence]) -> Iterator[list[SequenceRequest]]:
    """Yield batches of similar cost. Consecutive intervals of a video share one, so that it is decoded once."""
    job: list[SequenceRequest] = []
    cost = 0.0
    for sequence in sequences:
        if cost >= 1 and sequence[0].path != job[-1][0].path:
            yield job
            job, cost = [], 0
        job.append(requests := _create_requests(dataset, sequence))
        size = sum(request.source.size for request in requests if isinstance(request.source, FileStamp))
        cost += size / _JOB_BYTES + len(sequence) / _JOB_IMAGES + is_video(sequence[0].path) / _JOB_VIDEOS
    if job:
        yield job


def run_job(
    files: Files, model: Model, pool: FeaturePool, fps: float, mirror: bool, job: Sequence[SequenceRequest]
) -> list[SequenceResult]:
    extractor, results = FaceFeatureExtractor(model, pool), []
    for path, group in groupby(job, key=lambda requests: requests[0].path):
        collectors = [_SequenceCollector(extractor, requests, mirror) for requests in group]
        if is_video(path):
            _extract_video(files, path, fps, collectors)
        else:
            for collector in collectors:
                _extract_images(files, collector)
        results += [collector.result for collector in collectors]
    return results


def _create_requests(dataset: Dataset, sequence: FrameSequence) -> SequenceRequest:
    is_numbered = all(row.frame is not None for row in sequence)
    return [
        FrameRequest(
            row.path,
            row.frame,
            ((row.frame or 0) if is_numbered else index) / dataset.fps if row.time_s is None else row.time_s,
            row.interval_s or (-math.inf, math.inf),
            row.box,
            row.content or dataset.files.get_stamp(row.path),
        )
        for index, row in enumerate(sequence)
    ]


class _SequenceCollector:
    """Accumulates the result of one sequence."""

    def __init__(self, extractor: FaceFeatureExtractor, requests: SequenceRequest, mirror: bool) -> None:
        self.requests, self.result = requests, SequenceResult()
        self.start_s, self.end_s = requests[0].interval_s
        self.boxes_by_frame = {request.frame: request.box for request in requests}
        self._extractor, self._mirror = extractor, mirror
        self._tracker = FaceTracker(extractor) if len(requests) > 1 or is_video(requests[0].path) else None

    def add_frame(self, index: int, name: str, pixels: np.ndarray, time_s: float, box: Box | None) -> None:
        extractor, tracker, result = self._extractor, self._tracker, self.result
        sample = tracker.extract_face(pixels, box, time_s) if tracker else extractor.extract_face(pixels, box)
        if sample is None:
            result.no_face_paths.append(name)
            return
        result.indices.append(index)
        result.times_s.append(time_s)
        result.samples.append(sample)
        if self._mirror:
            result.mirrored_samples.append(extractor.extract_mirrored_face(pixels, sample.box))


def _extract_images(files: Files, collector: _SequenceCollector) -> None:
    for index, (path, _, time_s, _, box, source) in enumerate(collector.requests):
        try:
            pixels = read_image(source) if isinstance(source, bytes) else files.read_image(path)
        except InputError as error:
            collector.result.errors.append(str(error))
        else:
            collector.add_frame(index, path, pixels, time_s, box)


def _extract_video(files: Files, path: str, fps: float, collectors: list[_SequenceCollector]) -> None:
    """Decode the video once, and pass each frame to the collectors whose interval contains it."""
    pending = deque(sorted(collectors, key=lambda collector: collector.start_s))
    active: list[_SequenceCollector] = []
    frame, time_s = -1, 0.0
    try:
        with files.open_on_disk(path) as video_path, closing(read_video(video_path, fps, grey=True)) as video:
            for frame, (pixels, time_s) in enumerate(video):
                while pending and pending[0].start_s <= time_s:
                    active.append(pending.popleft())
                active = [collector for collector in active if time_s < collector.end_s]
                if not (active or pending):
                    break
                for collector in active:
                    box = collector.boxes_by_frame.get(frame, collector.boxes_by_frame.get(None))
                    collector.add_frame(frame, f"{path}, frame {frame}", pixels, time_s, box)
    except InputError as error:
        collectors[0].result.errors.append(str(error))
        return
    for collector in collectors:
        result, last_frame = collector.result, max(request.frame or 0 for request in collector.requests)
        if last_frame > frame:
            result.errors.append(f"{path} has no frame {last_frame}; its frames are numbered 0 to {frame}")
        elif not (result.samples or result.no_face_paths):
            length = f"; its last frame is at {time_s:g} s" if collector.start_s > time_s else ""
            result.errors.append(
                f"{path} has no frame from start_s {collector.start_s:g} to end_s {collector.end_s:g}{length}"
            )
