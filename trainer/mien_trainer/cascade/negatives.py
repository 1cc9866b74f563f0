"""Bootstrapping: the windows that a cascade wrongly accepts, found by the runtime's own scanner."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mien.detection import STRIDE, Cascade, Grid, Scanner, build_pyramid
from mien.image import Image
from mien.opencv import cv2
from mien_trainer.augmentation import create_linear_transform, simulate_camera
from mien_trainer.cascade.window import AnnotatedImage, ScanWindow

VIEW_SIDE = 512
MIN_VIEWS = 400  # per batch: limits the windows taken from one view, for diversity
MAX_VIEWS, MAX_REUSED_VIEWS = 10**6, 8000  # per batch
MAX_VIEWS_PER_IMAGE = 200  # per batch; more would be near-duplicates
MIN_EXPECTED_COUNT = 300  # false windows expected at the target rate, before the estimate is trusted


class MiningResult(NamedTuple):
    windows: np.ndarray
    false_rate: float  # the fraction of scanned windows that were accepted, counting at least one


class NegativeMiner:
    """Scans random views of `images`. In an image of the object, windows on its parts are negatives too.

    Making a view costs more than scanning it. With `reuse_views`, each is scanned in all eight flips and
    transposes, and a batch has fewer views.
    """

    def __init__(
        self,
        images: Sequence[AnnotatedImage],
        window: ScanWindow,
        rng: np.random.Generator,
        reuse_views: bool = False,
    ) -> None:
        self._window, self._rng, self._reuse_views = window, rng, reuse_views
        self._max_views = min(
            MAX_VIEWS_PER_IMAGE * len(images), MAX_REUSED_VIEWS if reuse_views else MAX_VIEWS
        )
        self._views = self._generate_views(images)

    def mine_negatives(self, cascade: Cascade, count: int, target_false_rate: float) -> MiningResult:
        """Return `count` false windows; fewer if the views run out or `target_false_rate` is met."""
        scanner, quota = Scanner(cascade), max(8, 2 * count // min(2 * MIN_VIEWS, self._max_views))
        all_windows = sliding_window_view(scanner.grey, (cascade.height, cascade.width))[::STRIDE, ::STRIDE]
        batches = [np.empty((0, cascade.height, cascade.width), np.uint8)]
        collected_count = accepted_count = scanned_count = 0
        for view in islice(self._views, self._max_views):
            image = Image(view.pixels)
            min_size = cascade.box_size[0] * self._rng.uniform(1.2, 1.6)
            levels = build_pyramid(cascade, image.width, image.height, min_size)
            windows = [batches[0]]
            for tile in (tile for level in levels for tile in level.split()):
                scanned_count += tile.columns * tile.rows
                hits = scanner.scan_tile(image, tile)
                if len(hits) and view.outline is not None:
                    hits = hits[~self._is_on_object(hits, tile, view.outline)]
                if len(hits):
                    accepted_count += len(hits)
                    column, row, _ = self._subsample_rows(hits, quota).T
                    windows.append(all_windows[row, column])
            batches.append(self._subsample_rows(np.concatenate(windows), quota))
            collected_count += len(batches[-1])
            if collected_count >= count or scanned_count * target_false_rate >= max(
                accepted_count, MIN_EXPECTED_COUNT
            ):
                break
        return MiningResult(np.concatenate(batches)[:count], max(accepted_count, 1) / max(scanned_count, 1))

    def _subsample_rows(self, items: np.ndarray, count: int) -> np.ndarray:
        return items if len(items) <= count else items[self._rng.choice(len(items), count, replace=False)]

    def _is_on_object(self, hits: np.ndarray, tile: Grid, outline: np.ndarray) -> np.ndarray:
        """Return which `hits` are too near the object's position and size to be negatives."""
        centre, zoom = self._window.locate_outline(outline)
        size = np.array((self._window.width, self._window.height))
        centres = (tile.x, tile.y) + tile.zoom * (STRIDE * hits[:, :2] + size / 2)
        return (abs(centres - centre) < 0.3 * size * zoom).all(axis=1) & (0.6 < tile.zoom / zoom < 1.7)

    def _generate_views(self, images: Sequence[AnnotatedImage]) -> Iterator[AnnotatedImage]:
        while True:
            for index in self._rng.permutation(len(images)).tolist():
                view = self._warp_randomly(images[index])
                degraded = simulate_camera(view.pixels, 1.2, self._rng)
                yield AnnotatedImage(degraded, view.outline)
                if self._reuse_views and view.outline is None:
                    transposed = cv2.transpose(degraded)
                    yield AnnotatedImage(transposed)
                    yield from (
                        AnnotatedImage(cv2.flip(pixels, axis))
                        for pixels in (degraded, transposed)
                        for axis in (1, 0, -1)
                    )

    def _warp_randomly(self, annotated: AnnotatedImage) -> AnnotatedImage:
        rng = self._rng
        extent = np.array(annotated.pixels.shape[::-1])
        # Most views stay near upright, as their straight edges will be in use.
        angle_deg = rng.normal(0, 6) + rng.choice((0, 0, 90, 180, rng.uniform(0, 360)))
        if annotated.outline is not None:
            angle_deg = rng.normal(0, 12)
        # Squared, so that most views are small and cheap, and coarse structure is as common as fine.
        scale = min(1, 2 * VIEW_SIDE / extent.max()) * (0.25 + 0.75 * rng.random() ** 2)
        scale = max(scale, min(1, 128 / extent.min()))
        linear = create_linear_transform(angle_deg, scale, 1.15 ** rng.uniform(-1, 1), rng.random() < 0.5)
        size = np.clip(1.15 * scale * extent, 2 * max(self._window.width, self._window.height), VIEW_SIDE)
        offset = size / 2 - linear @ extent / 2
        # A reflection would copy the object.
        reflect = annotated.outline is None and rng.random() < 0.6
        pixels = cv2.warpAffine(
            annotated.pixels,
            np.column_stack((linear, offset)),
            size.astype(int).tolist(),
            borderMode=cv2.BORDER_REFLECT if reflect else cv2.BORDER_REPLICATE,
        )
        return AnnotatedImage(
            pixels, None if annotated.outline is None else annotated.outline @ linear.T + offset
        )
