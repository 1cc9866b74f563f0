"""Scanning a stream one slice at a time, and only where the image has changed."""

import math
from collections import deque
from collections.abc import Iterator

from mien.detection.cascade import Cascade
from mien.detection.change import ChangeDetector
from mien.detection.scan import STRIDE, Candidate, Grid, Scanner, build_pyramid
from mien.image import Image
from mien.results import Box

SMALL_FACE_PX = 80
# The time in which every window is scanned once: while no face is tracked, and while one is.
LARGE_FACE_PERIODS_S, SMALL_FACE_PERIODS_S = (0.21, 0.46), (1.35, 1.42)
# Nearly every face passes the cascade at two neighbouring sizes, so while a face is tracked, every second size is
# scanned this many times less often.
INTERMEDIATE_SIZE_PERIOD_FACTOR = 3
SLICE_PIXELS = 64_000  # smaller slices would spend more on the rows that they share, and on cold caches
# A face's best window scores far higher, and each false candidate costs an alignment.
MIN_SCORE_IN_MARGINS = 2
MAX_RESTRICTED_FRACTION = 0.8  # of the frame: nearly every window intersects a larger change
RESCAN_PERIOD_S = 8.0  # for regions in which no change is detected


class ScanSchedule:
    """Decides which windows to scan in each frame of one size, and scans them. The first frame is scanned whole."""

    def __init__(self, scanner: Scanner, width: int, height: int, min_size: float) -> None:
        self._scanner, cascade = scanner, scanner.cascade
        levels = list(build_pyramid(cascade, width, height, min_size))
        largest_px = math.sqrt(cascade.scale_step) * cascade.box_size[0]  # that a zoom of 1 detects
        small_count = sum(level.zoom * largest_px < SMALL_FACE_PX for level in levels)
        groups = []
        for grids, (idle_s, tracking_s) in (
            (levels[small_count:], LARGE_FACE_PERIODS_S),
            (levels[:small_count], SMALL_FACE_PERIODS_S),
        ):
            groups.append((grids[::2], (idle_s, tracking_s)))
            groups.append((grids[1::2], (idle_s, tracking_s * INTERMEDIATE_SIZE_PERIOD_FACTOR)))
        self._queues = [
            _RoundRobinQueue(
                [_Slice(cascade, tiles, width, height) for tiles in _group_into_slices(cascade, grids)],
                periods_s,
            )
            for grids, periods_s in groups
            if grids
        ]
        self._elapsed_s = 0.0  # since the last scan
        self.request_full_scan()

    def request_full_scan(self) -> None:
        """Scan all of the next frame."""
        self.reset_change_detection()
        for index, queue in enumerate(self._queues):
            phase = index / len(self._queues)  # so that the queues' later turns fall in different frames
            queue.pending_slice_count = len(queue.slices) + phase
        self._due_after_s = [0.0, 0.0]  # while no face is tracked, and while one is

    def reset_change_detection(self) -> None:
        """Scan each slice at its next turn, changed or not."""
        self._rescan_in_s = RESCAN_PERIOD_S
        for queue in self._queues:
            for scan_slice in queue.slices:
                scan_slice.change_detector.reset_reference()

    def advance_time(self, elapsed_s: float, is_tracking: bool) -> bool:
        """Return whether a scan is due after `elapsed_s` more seconds."""
        self._elapsed_s += elapsed_s
        return self._elapsed_s >= self._due_after_s[is_tracking]

    def scan_pending(self, image: Image, tracked_boxes: list[Box]) -> list[Candidate]:
        """Return the candidates in the slices that are due, outside `tracked_boxes`."""
        elapsed_s, self._elapsed_s, queues = self._elapsed_s, 0.0, self._queues
        self._rescan_in_s -= elapsed_s
        if self._rescan_in_s <= 0:
            self.reset_change_detection()
        slices = [
            scan_slice for queue in queues for scan_slice in queue.pop_pending(elapsed_s, bool(tracked_boxes))
        ]
        self._due_after_s = [
            min([queue.compute_wait(is_tracking) for queue in queues], default=math.inf)
            for is_tracking in (False, True)
        ]
        # A slice's first scan after a reset has full sensitivity, so a face that fails the margin is only delayed.
        has_margin = tracked_boxes and all(scan_slice.change_detector.has_reference for scan_slice in slices)
        min_margin = self._scanner.cascade.tracking_margin if has_margin else 0.0
        tiles = [
            tile for scan_slice in slices for tile in scan_slice.find_changed_tiles(image, tracked_boxes)
        ]
        candidates = self._scanner.scan_tiles(image, tiles, tracked_boxes, min_margin)
        return [candidate for candidate in candidates if candidate.score >= MIN_SCORE_IN_MARGINS * min_margin]


class _Slice:
    """Tiles that are scanned in the same frame, the finest first."""

    def __init__(self, cascade: Cascade, tiles: list[Grid], width: int, height: int) -> None:
        self._cascade, self._tiles = cascade, tiles
        self._max_restricted_area = MAX_RESTRICTED_FRACTION * width * height
        self.change_detector = ChangeDetector(width, height, tiles[0].zoom * min(cascade.box_size))

    def find_changed_tiles(self, image: Image, tracked_boxes: list[Box]) -> list[Grid]:
        box = self.change_detector.find_changed_region(image, tracked_boxes)
        if not box:
            return []
        if box.w * box.h >= self._max_restricted_area:
            return self._tiles
        return [grid for tile in self._tiles if (grid := tile.restrict_to(box, self._cascade))]


class _RoundRobinQueue:
    def __init__(self, slices: list[_Slice], periods_s: tuple[float, float]) -> None:
        self.slices, self.pending_slice_count = deque(slices), 0.0
        self.slices_per_s = [len(slices) / period_s for period_s in periods_s]

    def compute_wait(self, is_tracking: bool) -> float:
        """Return the seconds until the next slice is due."""
        return (1 - self.pending_slice_count) / self.slices_per_s[is_tracking]

    def pop_pending(self, elapsed_s: float, is_tracking: bool) -> Iterator[_Slice]:
        count, self.pending_slice_count = divmod(
            self.pending_slice_count + elapsed_s * self.slices_per_s[is_tracking], 1
        )
        for _ in range(min(int(count), len(self.slices))):
            self.slices.rotate(-1)
            yield self.slices[-1]


def _group_into_slices(cascade: Cascade, levels: list[Grid]) -> list[list[Grid]]:
    def count_pixels(grid: Grid) -> int:
        return (STRIDE * grid.columns + cascade.width) * (STRIDE * grid.rows + cascade.height)

    slices: list[list[Grid]] = []
    for tile in (tile for level in levels for tile in level.split()):
        for band in tile.split(rows=math.ceil(tile.rows / math.ceil(count_pixels(tile) / SLICE_PIXELS))):
            if not slices or sum(map(count_pixels, [*slices[-1], band])) > SLICE_PIXELS:
                slices.append([])
            slices[-1].append(band)
    return slices
