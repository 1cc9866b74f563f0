"""Warping one face to its canonical crop. Points are 2 × n: a row of x, and a row of y.

This follows `kernels/crop.c` operation by operation: sampling is nearest-neighbour, so a rounding difference can
select another pixel. Pixels and their sums are integers held in floats, which runtimes multiply fastest.
"""

from typing import NamedTuple

import numpy as np

from mien.features import DIRECTIONS, POINTS, FeaturePool
from mien_export.onnx.graph import Graph, Tensor

FILTER_HALVES = ((0, 2, 6), (0, 3, 5), (0, 4, 4), (1, 2, 5), (1, 3, 4))  # each symmetric filter sums to 16
NORMALS = np.array([(1, 0, -1, -1, -1, 0, 1, 1), (1, 1, 1, 0, -1, -1, -1, 0)]).T


class SimilarityTransform(NamedTuple):
    """The crop's origin and its unit x vector, in image coordinates. Each is 2 × 1."""

    origin: Tensor
    x_axis: Tensor

    @property
    def squared_scale(self) -> Tensor:
        return (self.x_axis * self.x_axis).sum(0)

    def to_image(self, u: Tensor | float, v: Tensor | np.ndarray) -> Tensor:
        return self.origin + self.x_axis * u + rotate_90(self.x_axis) * v

    def to_crop(self, points: Tensor) -> Tensor:
        offsets, inverse = points - self.origin, self.x_axis / self.squared_scale
        return offsets * inverse.take(0) - rotate_90(offsets) * inverse.take(1)


class ImageInput:
    """The graph's grey image. `size` is its width and height, 2 × 1."""

    def __init__(self, graph: Graph) -> None:
        self.pixels = graph.add_input("image", np.uint8, "height", "width")
        size = self.pixels.get_shape().take([[1], [0]])
        self.size, self._width = size.astype(np.float32), size.take(0).astype(np.int32)
        self._flat_pixels = self.pixels.reshape(-1)
        self._max_indices = [(size - 1).reshape(2).take(axis).astype(np.float64) for axis in (0, 1)]

    def clamp_to_indices(self, coordinates: Tensor, axis: int) -> Tensor:
        """Return the pixel index of each float64 x (`axis` 0) or y (1). Outside the image, the border repeats."""
        return coordinates.apply("Clip", 0, self._max_indices[axis]).astype(np.int32)

    def sample_lines(self, starts: Tensor, step: Tensor, count: int) -> Tensor:
        """Return lines × `count` nearest pixels, `step` apart from each of `starts`."""
        fixed_starts, offsets = (
            _round_to_fixed_point(starts + 0.5),
            _round_to_fixed_point(step) * np.arange(count),
        )
        columns, rows = (
            self.clamp_to_indices(fixed_starts.take(axis).unsqueeze(1) + offsets.take(axis), axis)
            for axis in (0, 1)
        )
        samples = self._flat_pixels.take_along_axis((rows * self._width + columns).reshape(-1))
        return samples.reshape(-1, count).astype(np.float32)

    def warp_crop(self, transform: SimilarityTransform, size: int) -> Tensor:
        """Return `size` × `size` pixels, filtered down from four samples each."""
        sample_count = 2 * size + 4
        starts = transform.to_image(-1.25, 0.5 * np.arange(sample_count) - 1.25)
        samples = self.sample_lines(starts, transform.x_axis / 2, sample_count)
        filter_index = (samples.coerce(4.5) - 3 / transform.squared_scale).clip(0, 4).astype(np.int32).take(0)
        band_matrices = [
            [np.pad(half + half[::-1], (2 * row, sample_count - 6 - 2 * row)) for row in range(size)]
            for half in FILTER_HALVES
        ]
        band_matrix = samples.coerce(band_matrices).take(filter_index)
        return (band_matrix @ samples).apply("Gemm", band_matrix, 0.5, alpha=1 / 256, transB=1).floor()


def build_crop_graph(pool: FeaturePool, opset: int) -> Graph:
    graph, size = Graph("crop", opset), pool.crop_size
    image, landmarks = ImageInput(graph), graph.add_input("landmarks", np.float32, "faces", POINTS, 2)

    def warp_face(face_landmarks: Tensor) -> tuple[Tensor, Tensor]:
        transform = fit_transform(pool.mean_shape, points := face_landmarks.transpose())
        return image.warp_crop(transform, size).astype(np.uint8), transform.to_crop(points).transpose()

    crops, shapes = graph.map_rows(
        warp_face, [(np.uint8, (size, size)), (np.float32, (POINTS, 2))], landmarks
    )
    graph.add_output("crop", crops, "faces", size, size)
    graph.add_output("shape", shapes, "faces", POINTS, 2)
    return graph


def fit_transform(mean_shape: np.ndarray, points: Tensor) -> SimilarityTransform:
    """Return the least-squares transform from `mean_shape` to `points`."""
    u0, v0 = mean_centroid = mean_shape.cumsum(axis=0)[-1] / np.float32(len(mean_shape))
    u, v = (mean_shape - mean_centroid).T
    centroid = points.sum_sequentially(1).unsqueeze(1) / len(mean_shape)
    offsets, norm = points - centroid, (u * u + v * v).cumsum()[-1]
    x_axis = (offsets * u - rotate_90(offsets) * v).sum_sequentially(1).unsqueeze(1) / norm
    # The transform must be invertible even if the points coincide.
    x_axis = (SimilarityTransform(centroid, x_axis).squared_scale > 1e-6).where(x_axis, [[1e-3], [0]])
    return SimilarityTransform(SimilarityTransform(centroid, x_axis).to_image(-u0, -v0), x_axis)


def compute_integrals(pixels: Tensor, size: int) -> Tensor:
    """Return (`size` + 1)² × directions: the integral image of each gradient direction."""
    # The matrices omit the outermost pixels, and shift the others by one for the integral's leading zeros.
    centre, before, after = (np.pad(np.eye(size - 2, size, k), ((2, 1), (0, 0))) for k in (1, 0, 2))
    gradients = (np.array([centre, after - before]) @ pixels @ [(after - before).T, centre.T]).reshape(2, -1)
    ahead, behind = (np.roll(NORMALS, shift, axis=0) @ gradients for shift in (0, 2))
    components = ahead.minimum(behind).apply("Relu").transpose().reshape(size + 1, size + 1, DIRECTIONS)
    return components.cumsum(0).cumsum(1).reshape(-1, DIRECTIONS)


def sum_boxes(integrals: Tensor, size: int, corners: Tensor, box_sizes: np.ndarray) -> Tensor:
    """Return boxes × directions. The top left `corners` and the `box_sizes` are 2 × boxes."""
    right, down = box_sizes[0], box_sizes[1] * (size + 1)
    starts = corners.take(1) * (size + 1) + corners.take(0)
    corner_values = integrals.take(starts + np.array([0 * down, right, down, down + right])).reshape(4, -1)
    return (np.array([[1, -1, -1, 1]]) @ corner_values).reshape(-1, DIRECTIONS)


def rotate_90(vectors: Tensor) -> Tensor:
    return vectors.take([1, 0]) * [[-1], [1]]


def _round_to_fixed_point(pixels: Tensor) -> Tensor:
    """Truncate to 16.16 fixed point. The result is float64, in which sums of such values are exact."""
    return (pixels.clip(-32000, 32000) * 65536).astype(np.int32).astype(np.float64) / 65536
