"""Scanning an image with a cascade, following `Scanner.scan`.

All pyramid levels are stacked in one set of planes. Each stage then tests the surviving windows of every level at
once, so the number of operator calls does not grow with the product of levels and stages.
"""

from typing import Any, NamedTuple

import numpy as np

from mien.detection import Cascade
from mien.detection.scan import MAX_CANDIDATES, MIN_MERGE_OVERLAP, OVERHANG, STRIDE
from mien.pipeline import MIN_FACE_PX
from mien_export.onnx.cascade_features import CASCADE_FEATURES, CascadeFeature
from mien_export.onnx.crop import ImageInput
from mien_export.onnx.graph import Tensor, arange, concatenate, stack

PLANE_COUNT = 4
MAX_LEVELS = 256  # more than the largest image has at the smallest scale step


class Pyramid(NamedTuple):
    """A row for each level, the finest first. Pairs are (x, y)."""

    zooms: Tensor
    origins: Tensor
    window_counts: Tensor
    cell_counts: Tensor  # enough for the last window, on each axis
    first_rows: Tensor  # in the stacked planes


def find_candidates(cascade: Cascade, image: ImageInput) -> Tensor:
    """Return float64 rows of (x, y, w, h, score, neighbours), the best first."""
    feature, pyramid = CASCADE_FEATURES[cascade.feature](cascade), _build_pyramid(cascade, image)
    planes, cells, contrasts = _stack_levels(feature, pyramid, image)
    cells, margins = _run_stages(feature, planes, cells, contrasts)
    corners = _locate_windows(cascade, pyramid, cells, planes.get_length(3))
    candidates = _merge_windows(corners, margins.astype(np.float64) * cascade.vote_unit)
    return candidates.take((candidates.take(5, axis=1) >= cascade.min_neighbours).flatnonzero())


def _build_pyramid(cascade: Cascade, image: ImageInput) -> Pyramid:
    """Follows `build_pyramid`, with the default minimum face size of `scan_image`."""
    box_size, window_size = np.array(cascade.box_size), np.array([cascade.width, cascade.height])
    image_size = image.size.reshape(2).astype(np.float64)
    min_size = (image_size.min(0) / 40).maximum(MIN_FACE_PX)

    def compute_slack(zoom: Tensor) -> Tensor:
        """Return how far a window can move along each axis, in its own pixels."""
        return image_size / zoom - box_size * (1 - 2 * OVERHANG)

    def add_level(_: Tensor, zoom: Tensor) -> tuple[Tensor, ...]:
        next_zoom = zoom * cascade.scale_step
        return compute_slack(next_zoom).min(0) >= 0, next_zoom, zoom.reshape(1)

    zoom = (min_size * cascade.scale_step**0.25 / box_size[0]).maximum(1)
    has_level, stacked = compute_slack(zoom).min(0) >= 0, [(np.float64, (1,))]
    _, zooms = zoom.graph.add_loop(MAX_LEVELS, has_level, add_level, zoom, stacked=stacked)
    last_windows = (compute_slack(zooms) / STRIDE).astype(np.int64)
    origins = (image_size - zooms * (last_windows * STRIDE + window_size).astype(np.float64)) / 2
    cell_counts = last_windows + (window_size // 2 + 1)
    first_rows = cell_counts.take(1, axis=1).cumsum(0, exclusive=True)
    return Pyramid(zooms, origins, last_windows + 1, cell_counts, first_rows)


def _stack_levels(feature: CascadeFeature, pyramid: Pyramid, image: ImageInput) -> list[Tensor]:
    """Return the planes of all levels, padded to one width and stacked vertically, then two vectors with an
    element for each window: the index of its first cell in a plane, and its contrast.
    """
    graph, level_count = image.pixels.graph, pyramid.zooms.get_length()
    pitch = concatenate([pyramid.cell_counts.take(0, axis=1), level_count.coerce([1])]).take(0)
    starts, steps = (
        (value * 65536).apply("Round") / 65536
        for value in (pyramid.origins + pyramid.zooms / 4, pyramid.zooms / 2)
    )
    tables = starts, steps, pyramid.window_counts, pyramid.cell_counts, pyramid.first_rows

    def prepend_level(index: Tensor, planes: Tensor, cells: Tensor, contrasts: Tensor) -> tuple[Any, ...]:
        level = level_count - index - 1  # the coarsest comes first, so that the concatenations copy little
        start, step, window_counts, cell_counts, first_row = (rows.take(level) for rows in tables)
        level_planes, level_contrasts = feature.compute_planes(
            _downsample_image(image, start, step, cell_counts * 2)
        )
        columns, rows = (arange(window_counts.take(axis)) for axis in (0, 1))
        level_cells = ((rows + first_row) * pitch).unsqueeze(1) + columns
        return (
            True,
            concatenate([_pad_to_size(level_planes, stack([cell_counts.take(1), pitch])), planes], 2),
            concatenate([level_cells.astype(np.int32).reshape(-1), cells]),
            concatenate([level_contrasts.slice([0, 0], window_counts, [3, 2]).reshape(-1), contrasts]),
        )

    empty_shape = concatenate([pitch.coerce([1, PLANE_COUNT, 0]), pitch.unsqueeze(0)])
    no_planes = graph.add_node("ConstantOfShape", np.float32, empty_shape).astype(feature.plane_dtype)
    no_windows = graph.add_constant([], np.int32), graph.add_constant([], np.float32)
    return graph.add_loop(level_count, True, prepend_level, no_planes, *no_windows)


def _downsample_image(image: ImageInput, start: Tensor, step: Tensor, size: Tensor) -> Tensor:
    """Return 1 × 1 × height × width pixels, each the mean of 2 × 2 samples, as `downsample_image` does."""

    def locate_samples(axis: int) -> list[Tensor]:
        even = arange(size.take(axis)).astype(np.float64) * (step * 2) + start.take(axis)
        return [image.clamp_to_indices(coordinates, axis) for coordinates in (even, even + step)]

    # Gathering rows is a block copy, and much faster than gathering columns; hence the transpositions.
    transposed_rows = [image.pixels.take(rows).transpose() for rows in locate_samples(1)]
    first, *others = (rows.take(x).astype(np.float32) for x in locate_samples(0) for rows in transposed_rows)
    return (sum(others, first) * 0.25 + 0.5).astype(np.uint8).transpose().astype(np.float32).unsqueeze(0, 1)


def _pad_to_size(planes: Tensor, size: Tensor) -> Tensor:
    """Extend the last two axes of `planes` to `size`."""
    return planes.apply("Pad", concatenate([size.coerce([0] * 6), size - planes.get_shape().slice(2, 4)]))


def _run_stages(
    feature: CascadeFeature, planes: Tensor, cells: Tensor, contrasts: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the `cells` of the windows that pass every stage, and their margins in the last one."""
    cascade, graph = feature.cascade, planes.graph
    depth, (shared_counts, own_counts, thresholds) = cascade.thresholds.shape[1], cascade.stages.T
    stage_bounds = graph.add_constant(np.cumsum([0, *shared_counts + own_counts])[:, None], np.int64)
    is_shared = np.tile([1, 0], len(thresholds)).repeat(cascade.stages[:, :2].ravel())

    height, pitch = (planes.get_length(axis).astype(np.int32) for axis in (2, 3))
    x, y, plane = map(pitch.coerce, feature.taps.transpose(3, 2, 1, 0))
    tap_offsets = ((plane * height + y) * pitch + x).unsqueeze(3)  # taps × depth × learners × 1
    values = planes.reshape(-1)

    def add_constant(array: Any) -> Tensor:
        return graph.add_constant(array, feature.dtype)

    def run_stage(
        index: Tensor, cells: Tensor, contrasts: Tensor, shared_sums: Tensor, _: Tensor
    ) -> tuple[Tensor, ...]:
        start, stop = stage_bounds.take(index), stage_bounds.take(index + 1)
        offsets = tap_offsets.slice(start, stop, axis=2)

        def sample(tap: int) -> Tensor:
            indices = offsets.take(tap) + cells
            samples = values.take_along_axis(indices.reshape(-1)).apply("Reshape", indices.get_shape())
            return samples.astype(feature.dtype)

        def select(parameters: np.ndarray) -> Tensor:
            return add_constant(parameters.T[..., None]).slice(start, stop, axis=1)

        bits = feature.evaluate_tests(sample, select, contrasts)
        codes = 2 ** np.arange(depth)[None, ::-1] @ bits.astype(np.float32).reshape(depth, -1)
        codes = codes.astype(np.int32).apply("Reshape", bits.get_shape().slice(1, 3))
        votes = add_constant(cascade.votes).slice(start, stop).take_along_axis(codes, axis=1)
        sums = add_constant([is_shared, np.ones_like(is_shared)]).slice(start, stop, axis=1) @ votes
        sums += shared_sums
        margins = sums.take(1) - add_constant(thresholds).take(index)
        survivors = (margins >= 0).flatnonzero()
        state = (vector.take_along_axis(survivors) for vector in (cells, contrasts, sums.take(0), margins))
        return survivors.get_length() > 0, *state

    if feature.min_contrast is not None:
        survivors = (contrasts > feature.min_contrast).flatnonzero()
        cells, contrasts = cells.take_along_axis(survivors), contrasts.take_along_axis(survivors)
    zeros = graph.add_node("ConstantOfShape", np.float32, cells.get_shape()).astype(feature.dtype)
    cells, *_, margins = graph.add_loop(
        len(thresholds), cells.get_length() > 0, run_stage, cells, contrasts, zeros, zeros
    )
    return cells.astype(np.int64), margins


def _locate_windows(cascade: Cascade, pyramid: Pyramid, cells: Tensor, pitch: Tensor) -> Tensor:
    """Return windows × (left, top, right, bottom), where the image's pixel centres lie at integers."""
    rows, first_rows = cells / pitch, pyramid.first_rows
    levels = (rows.unsqueeze(1) >= first_rows).astype(np.int64).sum(1) - 1
    positions = stack([cells - rows * pitch, rows - first_rows.take(levels)]).transpose().astype(np.float64)
    zooms = pyramid.zooms.take(levels)
    # The operations are in the scanner's order, since rounding decides an overlap of exactly `MIN_MERGE_OVERLAP`.
    top_left, offsets = (
        pyramid.origins.take(levels) + zooms * cascade.margin - 0.5,
        positions * (zooms * STRIDE),
    )
    return concatenate([offsets + top_left, offsets + (top_left + zooms * cascade.box_size)], axis=1)


def _merge_windows(corners: Tensor, scores: Tensor) -> Tensor:
    """Non-maximum suppression with weighted averaging, following `kernels/suppression.c`."""

    def merge_best_group(_: Tensor, corners: Tensor, scores: Tensor) -> tuple[Tensor, ...]:
        best = scores.astype(np.float32).argmax()
        areas, overlaps = (
            compute_intersections(corners, corners),
            compute_intersections(corners, corners.take(best)),
        )
        is_member = overlaps >= (areas + areas.take(best) - overlaps) * MIN_MERGE_OVERLAP
        weights = is_member.astype(np.float64) * (scores + 1)
        mean = (corners * weights.unsqueeze(1)).sum(0) / weights.sum(0)
        statistics = stack([scores.take(best), is_member.astype(np.float64).sum(0)])
        candidate = concatenate([mean.slice(0, 2), mean.slice(2, 4) - mean.slice(0, 2), statistics])
        remaining = (~is_member).flatnonzero()
        return (
            remaining.get_length() > 0,
            corners.take(remaining),
            scores.take(remaining),
            candidate.reshape(6),
        )

    has_windows, stacked = scores.get_length() > 0, [(np.float64, (6,))]
    return scores.graph.add_loop(
        MAX_CANDIDATES, has_windows, merge_best_group, corners, scores, stacked=stacked
    )[-1]


def compute_intersections(first: Tensor, second: Tensor) -> Tensor:
    """Return intersection areas. The last axis is (left, top, right, bottom), and the others broadcast."""
    top_left = first.slice(0, 2, axis=-1).maximum(second.slice(0, 2, axis=-1))
    sides = (first.slice(2, 4, axis=-1).minimum(second.slice(2, 4, axis=-1)) - top_left).maximum(0)
    return sides.take(0, axis=-1) * sides.take(1, axis=-1)
