"""Aligning one face.

This reproduces `LandmarkFitter` and `kernels/align.c` bit for bit, because each pass amplifies the differences of
the previous one.
"""

import math
from typing import NamedTuple

import numpy as np

from mien._kernels import lib
from mien.features import DIRECTIONS, FeaturePool
from mien.landmarks import Aligner, AlignmentStep, BoxInitializer
from mien.landmarks.fitter import ALTERNATIVE_STARTS, CONFIDENT_LOGIT, CONVERGENCE_PX, MAX_ITERATIONS
from mien.results import Box
from mien_export.onnx.crop import ImageInput, compute_integrals, fit_transform, sum_boxes
from mien_export.onnx.features import extract_features
from mien_export.onnx.graph import Tensor, concatenate
from mien_export.onnx.layers import add_product, apply_dense, requantize

CELL_CORNERS = np.array([(-1, 0, -1, 0), (-1, -1, 0, 0)])  # relative to a landmark, in cells


class Alignment(NamedTuple):
    """Landmarks in the image and their logit, with the last crop's integral images and the landmarks in that crop."""

    landmarks: Tensor
    logit: Tensor
    integrals: Tensor
    shape: Tensor


class GraphFitter:
    """`LandmarkFitter` as graph nodes. A box is a float64 vector (x, y, w, h)."""

    def __init__(self, aligner: Aligner, image: ImageInput) -> None:
        self.aligner, self.image, self._graph = aligner, image, image.pixels.graph

    def align_from_box(self, box: Tensor, min_logit: float) -> Alignment:
        """Run every pass, but stop after one whose logit is below `min_logit`."""
        centre, size = box.slice(0, 2) + box.slice(2, 4) / 2, (box.take(2) * box.take(3)).sqrt()
        return self._run_passes(centre, size, min_logit)

    def align_multistart(self, box: Tensor) -> Alignment:
        """Align from a box that contains a face, however loosely. If the logit is low, try sub-boxes too."""
        starts = box.coerce([(0.5, 0.5, 1), *ALTERNATIVE_STARTS])

        def try_start(index: Tensor, _: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
            best, start = Alignment(*state), starts.take(index)
            centre = box.slice(0, 2) + box.slice(2, 4) * start.slice(0, 2)
            alignment = self._run_passes(centre, (box.take(2) * box.take(3)).sqrt() * start.take(2))
            is_better = alignment.logit > best.logit
            logit = is_better.where(alignment.logit, best.logit)
            landmarks = is_better.where(alignment.landmarks, best.landmarks)
            return logit < CONFIDENT_LOGIT, index, *alignment._replace(landmarks=landmarks, logit=logit)

        initial = self._create_alignment(self._graph.add_constant(self.aligner.mean_shape.T, np.float32))
        last_index, *best = self._graph.add_loop(
            1 + len(ALTERNATIVE_STARTS), True, try_start, self._graph.add_constant(0, np.int64), *initial
        )
        return self._repeat_pass(self.aligner.passes[-1], MAX_ITERATIONS, Alignment(*best), last_index > 0)

    def extract_features(self, pool: FeaturePool, alignment: Alignment) -> Tensor:
        """A pool shares the aligner's last crop if their geometry is equal."""
        size = pool.crop_size
        if size == self.aligner.crop_size and np.array_equal(pool.mean_shape, self.aligner.mean_shape):
            return extract_features(pool, alignment.integrals, alignment.shape)
        transform = fit_transform(pool.mean_shape, alignment.landmarks)
        integrals = compute_integrals(self.image.warp_crop(transform, size), size)
        return extract_features(pool, integrals, transform.to_crop(alignment.landmarks))

    def _create_alignment(self, landmarks: Tensor) -> Alignment:
        placeholder = landmarks.coerce([[0]])
        return Alignment(landmarks, landmarks.coerce(-np.inf), placeholder, placeholder)

    def _run_passes(self, centre: Tensor, size: Tensor, min_logit: float = -math.inf) -> Alignment:
        unit_shape = BoxInitializer(self.aligner.mean_shape)(Box(-0.5, -0.5, 1, 1)).T
        landmarks = size.astype(np.float32) * unit_shape + centre.astype(np.float32).unsqueeze(1)
        alignment = self._create_alignment(landmarks)
        is_plausible: Tensor | bool = True
        for steps in self.aligner.passes[:-1]:
            alignment = self._repeat_pass(steps, 1, alignment, is_plausible)
            is_plausible = alignment.logit >= min_logit
        return self._repeat_pass(self.aligner.passes[-1], MAX_ITERATIONS, alignment, is_plausible, min_logit)

    def _repeat_pass(
        self,
        steps: tuple[AlignmentStep, ...],
        max_count: int,
        start: Alignment,
        condition: Tensor | bool,
        min_logit: float = -math.inf,
    ) -> Alignment:
        """If `condition` holds, run a pass until the landmarks converge, at most `max_count` times."""

        def iterate(_: Tensor, landmarks: Tensor, *__: Tensor) -> tuple[Tensor, ...]:
            displacement, alignment = self._run_pass(steps, landmarks)
            return (displacement >= CONVERGENCE_PX) & (alignment.logit >= min_logit), *alignment

        return Alignment(*self._graph.add_loop(max_count, condition, iterate, *start))

    def _run_pass(self, steps: tuple[AlignmentStep, ...], start: Tensor) -> tuple[Tensor, Alignment]:
        """Return the landmarks' RMS displacement in crop pixels, and the new alignment."""
        mean_shape, size = self.aligner.mean_shape, self.aligner.crop_size
        start = start.reshape(
            2, len(mean_shape)
        )  # a subgraph's inputs have no static shape to plan memory by
        transform = fit_transform(mean_shape, start)
        integrals = compute_integrals(self.image.warp_crop(transform, size), size)
        shape, logit = transform.to_crop(start), None
        for step in steps:
            shape, step_logit = _run_step(self.aligner, step, integrals, shape)
            logit = logit * step.logit_decay + step_logit if logit and step.logit_decay else step_logit
        assert logit is not None
        landmarks = transform.to_image(shape.take(0), shape.take(1)).clip(-1e6, 1e6)
        shifts = landmarks - start
        squared_sum = (shifts * shifts).sum(0).sum_sequentially(0)
        displacement = (squared_sum / (transform.squared_scale.take(0) * len(mean_shape))).sqrt()
        return displacement, Alignment(landmarks, logit, integrals, shape)


def _run_step(
    aligner: Aligner, step: AlignmentStep, integrals: Tensor, shape: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the new shape and the step's logit."""
    size, cell_size, point_count = aligner.crop_size, step.cell_size, len(step.points)
    centres = (shape.take(step.points, axis=1) + 1).clip(cell_size, size - cell_size).floor()
    anchors = (centres - 0.5 - aligner.mean_shape[step.points].T).transpose()
    corners = (centres.astype(np.int32).unsqueeze(2) + cell_size * CELL_CORNERS[:, None]).reshape(2, -1)
    sums = sum_boxes(integrals, size, corners, np.full((2, 1), cell_size)).reshape(point_count, -1)
    gains = 65025 / (sums.sum(1) + 4 * cell_size**2)
    values = ((sums * gains.unsqueeze(1)).sqrt() + 0.5).floor()

    if filters := step.filters:
        point_weights = filters.weights.reshape(point_count, -1, 4 * DIRECTIONS).transpose(0, 2, 1)
        products = (values.unsqueeze(1) @ point_weights).reshape(-1)
        values = requantize(products * filters.scales + filters.bias, lib.MIEN_MAX_ACTIVATION)
    values = values.reshape(-1)
    if step.hidden:
        values = concatenate([values, requantize(apply_dense(step.hidden, values), lib.MIEN_MAX_ACTIVATION)])
    outputs = add_product(apply_dense(step.output, values), anchors, step.anchor_weights)
    mean_shape, modes = shape.coerce(aligner.mean_shape.ravel()), aligner.modes[: step.mode_count]
    shape = add_product(mean_shape, outputs.slice(0, step.mode_count), modes)
    return shape.reshape(-1, 2).transpose(), outputs.take(-1)
