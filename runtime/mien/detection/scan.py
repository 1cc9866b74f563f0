"""Sliding a cascade's window over an image, at every size."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mien._kernels import ffi, lib
from mien.component import get_pointer
from mien.detection.cascade import Cascade
from mien.image import Image
from mien.results import Box

STRIDE = 2  # between windows, in the window's own pixels
OVERHANG = 0.12  # the fraction of an object that may lie past each edge of the image
MAX_HITS, MAX_CANDIDATES = (
    200_000,
    8_000,
)  # the best are kept, so that a permissive cascade takes bounded time
MIN_MERGE_OVERLAP = 0.4  # intersection over union


class Candidate(NamedTuple):
    """A group of overlapping windows that passed the cascade, with the best one's score."""

    box: Box
    score: float
    neighbours: int


class Grid(NamedTuple):
    """Windows of one size: the first has its corner at (x, y), and their pixels are `zoom` wide."""

    x: float
    y: float
    zoom: float
    columns: int
    rows: int

    def split(self, columns: int = lib.MIEN_TILE_COLUMNS, rows: int = lib.MIEN_TILE_ROWS) -> Iterator["Grid"]:
        """Split the grid into grids of at most this size; by default, into tiles that the kernels can take."""
        step = STRIDE * self.zoom
        for row in range(0, self.rows, rows):
            for column in range(0, self.columns, columns):
                size = min(columns, self.columns - column), min(rows, self.rows - row)
                yield Grid(self.x + column * step, self.y + row * step, self.zoom, *size)

    def restrict_to(self, box: Box, cascade: Cascade) -> "Grid | None":
        """Return the windows whose middle two thirds, in each direction, intersect `box`."""
        x, y, zoom, columns, rows = self
        step, width, height = STRIDE * zoom, cascade.width * zoom, cascade.height * zoom
        left = max(0, math.ceil((box.x - x - width * 5 / 6) / step))
        top = max(0, math.ceil((box.y - y - height * 5 / 6) / step))
        columns = min(columns, math.ceil((box.x + box.w - x - width / 6) / step)) - left
        rows = min(rows, math.ceil((box.y + box.h - y - height / 6) / step)) - top
        return Grid(x + left * step, y + top * step, zoom, columns, rows) if columns > 0 < rows else None


def build_pyramid(cascade: Cascade, width: int, height: int, min_size: float) -> Iterator[Grid]:
    """Yield a centred grid for each size of object from `min_size` wide up. The image is never enlarged."""
    box_width, box_height = cascade.box_size
    # A level serves half a step either way; a quarter is a margin for objects right at the limit.
    zoom = max(1.0, min_size * cascade.scale_step**0.25 / box_width)
    while True:
        columns = (width / zoom - box_width * (1 - 2 * OVERHANG)) // STRIDE + 1
        rows = (height / zoom - box_height * (1 - 2 * OVERHANG)) // STRIDE + 1
        if columns < 1 or rows < 1:
            return
        x = (width - zoom * (STRIDE * (columns - 1) + cascade.width)) / 2
        y = (height - zoom * (STRIDE * (rows - 1) + cascade.height)) / 2
        yield Grid(x, y, zoom, int(columns), int(rows))
        zoom *= cascade.scale_step


def downsample_image(image: Image, x: float, y: float, zoom: float, width: int, height: int) -> np.ndarray:
    """Return the pixels that a scanner sees from the corner (x, y). Trainers extract their windows with this."""
    if width > lib.MIEN_TILE_PITCH:
        raise ValueError(f"width is {width}, expected at most {lib.MIEN_TILE_PITCH}")
    grey = np.empty((height, width), np.uint8)
    lib.mien_downsample_image(image.c, *compute_sampling(x, y, zoom), width, height, width, get_pointer(grey))
    return grey


def compute_sampling(x: float, y: float, zoom: float) -> tuple[int, int, int]:
    """Return the first sample and the step between samples, two to a pixel, in 16.16 fixed point."""
    return round((x + zoom / 4) * 65536), round((y + zoom / 4) * 65536), round(zoom * 32768)


class Scanner:
    """A cascade with the scratch memory to run it. Each thread needs its own."""

    def __init__(self, cascade: Cascade) -> None:
        self.cascade = cascade
        shape = STRIDE * lib.MIEN_TILE_ROWS + cascade.height, lib.MIEN_TILE_PITCH
        self.grey = np.zeros(shape, np.uint8)  # the last tile's pixels
        self._hits = np.empty((lib.MIEN_TILE_COLUMNS * lib.MIEN_TILE_ROWS, 3), np.int32)
        if cascade.feature == "haar":
            self._kernel, self._planes = lib.mien_scan_haar, np.zeros((2, *shape), np.int32)
        else:
            self._kernel = lib.mien_scan_channels if cascade.feature == "channel" else lib.mien_scan_pixels
            self._planes = np.zeros((1, *shape), np.int8)
        self._c_grey = get_pointer(self.grey)
        self._c_outputs = *map(get_pointer, self._planes), get_pointer(self._hits)

    def scan(self, image: Image, min_size: float) -> list[Candidate]:
        """Return every object from `min_size` pixels wide up, best first."""
        levels = build_pyramid(self.cascade, image.width, image.height, min_size)
        return self.scan_tiles(image, (tile for level in levels for tile in level.split()))

    def scan_tiles(
        self, image: Image, tiles: Iterable[Grid], known_boxes: Sequence[Box] = (), min_margin: float = 0.0
    ) -> list[Candidate]:
        windows = None
        for tile in tiles:
            hits = self.scan_tile(image, tile, known_boxes, min_margin)
            if len(hits):
                located = self._convert_hits_to_windows(hits, tile)
                windows = located if windows is None else np.concatenate((windows, located))
                if len(windows) > MAX_HITS:
                    windows = windows[np.argsort(-windows[:, 4], kind="stable")[:MAX_HITS]]
        return [] if windows is None else self._merge_windows(windows)

    def scan_tile(
        self, image: Image, tile: Grid, known_boxes: Sequence[Box] = (), min_margin: float = 0.0
    ) -> np.ndarray:
        """Return the `(column, row, margin)` of each window that passes every stage; valid until the next call.

        Objects in `known_boxes` are masked out, since their windows are the most expensive to scan. `min_margin` is
        the score by which a window must pass each stage.
        """
        x, y, zoom, columns, rows = tile
        if not (0 < columns <= lib.MIEN_TILE_COLUMNS and 0 < rows <= lib.MIEN_TILE_ROWS):
            raise ValueError(f"tile is {tile}, expected a grid that `Grid.split` returns")
        cascade = self.cascade
        width, height = STRIDE * (columns - 1) + cascade.width, STRIDE * (rows - 1) + cascade.height
        lib.mien_downsample_image(
            image.c, *compute_sampling(x, y, zoom), width, height, lib.MIEN_TILE_PITCH, self._c_grey
        )
        if known_boxes:
            lib.mien_mask_boxes(self._c_grey, width, height, x, y, zoom, known_boxes, len(known_boxes))
        min_votes = int(min_margin / cascade.vote_unit)
        return self._hits[: self._kernel(cascade.c, self._c_grey, columns, rows, min_votes, *self._c_outputs)]

    def _convert_hits_to_windows(self, hits: np.ndarray, tile: Grid) -> np.ndarray:
        """Return rows of `(left, top, right, bottom, score)`, where the image's pixel centres lie at integers."""
        cascade, step = self.cascade, STRIDE * tile.zoom
        left, top = tile.x + cascade.margin * tile.zoom - 0.5, tile.y + cascade.margin * tile.zoom - 0.5
        width, height = cascade.box_size
        first = left, top, left + width * tile.zoom, top + height * tile.zoom, 0
        return hits.take((0, 1, 0, 1, 2), axis=1) * (step, step, step, step, cascade.vote_unit) + first

    def _merge_windows(self, windows: np.ndarray) -> list[Candidate]:
        candidates: list[Candidate] = []
        c_windows, count, group = get_pointer(windows), len(windows), ffi.new("mien_window *")
        for _ in range(MAX_CANDIDATES):
            merged_count = count - lib.mien_merge_overlapping_windows(
                c_windows, count, MIN_MERGE_OVERLAP, group
            )
            if merged_count >= self.cascade.min_neighbours:
                box = Box(group.left, group.top, group.right - group.left, group.bottom - group.top)
                candidates.append(Candidate(box, group.score, merged_count))
            if not (count := count - merged_count):
                break
        return candidates
