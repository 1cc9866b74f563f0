"""Recognition of each source's frames, with several files in parallel."""

from collections import deque
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from mien import Face, Model
from mien.cores import count_usable_cores
from mien.frame import Frame
from mien_device.calibration import CalibrationRequests, CalibrationState, Calibrator
from mien_device.prefetch import Prefetcher, prefetch_items
from mien_device.sources.source import Source

FRAME_QUEUE_SIZE = 3
RESULT_QUEUE_SIZE = 20_000  # without images: about 40 MB, or ten minutes of video
CAMERA_WARMUP_S = 1.0  # before calibration: for the exposure, and for the person who just pressed Enter


@dataclass(slots=True)  # not frozen, which would cost several microseconds a frame
class Result:
    source: Source
    frame: int  # the index of the frame, or of the image's page
    time_s: float
    faces: Sequence[Face]
    image: Frame | None = None
    size: tuple[int, int] = (0, 0)  # the frame's width and height
    calibration: Mapping[int, CalibrationState] = field(default_factory=dict)  # by face id


Results = Iterable[Result | None]  # None marks one second without a frame


@dataclass(frozen=True, slots=True)
class Recognizer:
    """With `keep_images`, each result refers to its frame, for the sinks that display it."""

    model: Model
    min_face: int | None = None
    keep_images: bool = False
    calibrate_at_start: bool = False
    calibration: CalibrationRequests | None = None

    def recognize_sources(
        self, sources: Sequence[Source], in_parallel: bool
    ) -> Generator[tuple[Source, Results], None, None]:
        """Yield each source with its results, in order. `in_parallel` starts the following ones meanwhile."""
        if not in_parallel or len(sources) == 1:
            for source in sources:
                with closing(self.recognize_source(source)) as results:
                    yield source, results
            return
        queue_size = FRAME_QUEUE_SIZE if self.keep_images else RESULT_QUEUE_SIZE
        executor = ThreadPoolExecutor(count_usable_cores())
        jobs = (
            (source, Prefetcher(self.recognize_source(source), queue_size, executor)) for source in sources
        )
        running = deque(islice(jobs, 2 * count_usable_cores()))  # so that no core waits for the slowest file
        try:
            while running:
                yield running[0]
                running.popleft()[1].close()
                running.extend(islice(jobs, 1))
        finally:
            for _, job in reversed(running):
                job.close()
            executor.shutdown()

    def recognize_source(self, source: Source) -> Generator[Result | None, None, None]:
        if source.kind == "image":
            return self._analyze_pages(source)
        return self._track_faces(source)

    def _analyze_pages(self, source: Source) -> Generator[Result | None, None, None]:
        for page_index, frame in enumerate(filter(None, source.frames())):
            faces = self.model.analyze(frame.pixels, min_face=self.min_face)
            image, size = frame if self.keep_images else None, (frame.pixels.shape[1], frame.pixels.shape[0])
            yield Result(source, page_index, frame.time_s, faces, image, size)

    def _track_faces(self, source: Source) -> Generator[Result | None, None, None]:
        is_live = source.kind == "live"
        stream = self.model.stream(min_face=self.min_face)
        calibrator = None
        if self.calibrate_at_start or self.calibration:
            warmup_s = (CAMERA_WARMUP_S if is_live else 0.0) if self.calibrate_at_start else None
            calibrator = Calibrator(stream, self.calibration, warmup_s, source.name)
        _raise_malloc_trim_threshold()
        frame_index = 0
        with closing(
            source.frames() if is_live else prefetch_items(source.frames(), FRAME_QUEUE_SIZE)
        ) as frames:
            for frame in frames:
                if frame is None:
                    yield None
                    continue
                pixels, time_s = frame.pixels, frame.time_s
                faces = stream.update(pixels, time_s)
                states = calibrator.update(faces, time_s) if calibrator else {}
                image, size = frame if self.keep_images else None, (pixels.shape[1], pixels.shape[0])
                yield Result(source, frame_index, time_s, faces, image, size, states)
                frame_index += 1


def find_largest_face(faces: Iterable[Face]) -> Face | None:
    """Return the face, usually the nearest, that represents a frame in outputs with room for only one."""
    return max(faces, key=lambda face: face.box.w * face.box.h, default=None)


def _raise_malloc_trim_threshold() -> None:
    """Stop glibc from returning a batch of freed frames to the kernel, only to fault them in again.

    It retains twice the largest block that it has freed, up to 32 MB (mallopt(3)), so free one of that size.
    """
    np.empty(30_000_000, np.uint8)
