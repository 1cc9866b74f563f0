"""What the kernels compute, as plain NumPy reference implementations. Points are complex numbers, x + iy."""

from collections import deque

import numpy as np

from mien.expression.forest import LEFT_IS_LEAF, RIGHT_IS_LEAF, Forest
from mien.features.pool import FeaturePool
from mien.landmarks.aligner import Aligner, AlignmentStep
from mien.layers import DenseLayer

FILTERS = [(0, 2, 6), (0, 3, 5), (0, 4, 4), (1, 2, 5), (1, 3, 4)]
DIRECTIONS = [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)]


def as_complex(points: np.ndarray) -> np.ndarray:
    return points.reshape(-1, 2).astype(float) @ [1, 1j]


def as_points(numbers: np.ndarray) -> np.ndarray:
    return np.stack([numbers.real, numbers.imag], axis=-1)


def sample_line(grey: np.ndarray, x: int, y: int, dx: int, dy: int, count: int) -> np.ndarray:
    steps = np.arange(count, dtype=np.int64)
    rows, columns = (y + steps * dy) >> 16, (x + steps * dx) >> 16
    return grey[rows.clip(0, grey.shape[0] - 1), columns.clip(0, grey.shape[1] - 1)]


def fit_transform(mean_shape: np.ndarray, landmarks: np.ndarray) -> tuple[complex, complex]:
    """The rotation and the shift for which rotation × mean_shape + shift is nearest to the landmarks."""
    source = as_complex(mean_shape)
    rotation, shift = np.linalg.lstsq(np.c_[source, np.ones(len(source))], as_complex(landmarks), rcond=None)[
        0
    ]
    return rotation, shift


def warp(grey: np.ndarray, size: int, rotation: complex, shift: complex) -> np.ndarray:
    """Rows start where float32 puts them, so that each sample falls in the same pixel as the kernel's."""
    a, b, x, y, half = np.float32([rotation.real, rotation.imag, shift.real, shift.imag, 0.5])
    side, u = 2 * size + 4, np.float32(-1.25)
    lines = [
        (x + a * u - b * v + half, y + b * u + a * v + half, a * half, b * half)
        for v in np.arange(side, dtype=np.float32) * half + u
    ]
    samples = np.array([sample_line(grey, *(int(float(v) * 65536) for v in line), side) for line in lines])
    taps = FILTERS[int(np.clip(4.5 - 3 / abs(rotation) ** 2, 0, 4))]
    windows = np.lib.stride_tricks.sliding_window_view(samples, (6, 6))[::2, ::2]
    return ((windows * np.outer(taps + taps[::-1], taps + taps[::-1])).sum(axis=(2, 3)) + 128) // 256


def compute_channels(pixels: np.ndarray) -> np.ndarray:
    """Rows × columns × 8: each gradient as a sum of the two neighbouring `DIRECTIONS` that enclose it."""
    grey = pixels.astype(int)
    gradients = np.zeros((*grey.shape, 2))
    gradients[1:-1, 1:-1, 0] = grey[1:-1, 2:] - grey[1:-1, :-2]
    gradients[1:-1, 1:-1, 1] = grey[2:, 1:-1] - grey[:-2, 1:-1]
    result = np.zeros((*grey.shape, 8), int)
    for k in range(8):
        pair = [k, (k + 1) % 8]
        amounts = np.rint(gradients @ np.linalg.inv(np.take(DIRECTIONS, pair, axis=0))).astype(int)
        enclosed = (amounts >= 0).all(axis=-1, keepdims=True)
        result[..., pair] = np.where(enclosed, amounts, result[..., pair])
    return result


def sum_box(planes: np.ndarray, left: int, top: int, width: int, height: int) -> np.ndarray:
    return planes[top : top + height, left : left + width].sum(axis=(0, 1))


def compute_descriptors(pixels: np.ndarray, shape: np.ndarray, cell: int) -> tuple[np.ndarray, np.ndarray]:
    """Points × 32 descriptors before rounding, and the positions that they were read at."""
    planes = compute_channels(pixels)
    corners = np.clip(shape + 1, cell, len(pixels) - cell).astype(int)
    cells = [
        [sum_box(planes, left, top, cell, cell) for top in (y - cell, y) for left in (x - cell, x)]
        for x, y in corners
    ]
    sums = np.reshape(cells, (len(shape), -1))
    return 255 * np.sqrt(sums / (sums.sum(axis=1, keepdims=True) + 4 * cell**2)), corners - 0.5


def requantize(layer: DenseLayer, products: np.ndarray) -> np.ndarray:
    return np.floor(layer.bias + layer.scales * products + 0.5).clip(0, 1023)


def run_step(
    aligner: Aligner, step: AlignmentStep, pixels: np.ndarray, shape: np.ndarray
) -> tuple[np.ndarray, float]:
    descriptors, positions = compute_descriptors(pixels, shape[step.points], step.cell_size)
    values = np.floor(descriptors + 0.5)
    if step.filters:
        weights = step.filters.weights.reshape(len(values), -1, 32)
        values = requantize(step.filters, np.einsum("puk,pk->pu", weights, values).ravel())
    if step.hidden:
        values = np.append(values, requantize(step.hidden, step.hidden.weights @ values.ravel()))
    outputs = step.output.bias + step.output.scales * (step.output.weights @ values.ravel())
    outputs += (positions - aligner.mean_shape[step.points]).ravel() @ step.anchor_weights
    return aligner.mean_shape + (outputs[:-1] @ aligner.modes[: len(outputs) - 1]).reshape(-1, 2), outputs[-1]


def extract_features(pool: FeaturePool, pixels: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """The features before rounding."""
    points, planes, size = as_complex(shape), compute_channels(pixels), len(pixels)
    eye_distance = abs(points[42:48].mean() - points[36:42].mean())
    distances = [abs(points[a] - points[b]) / eye_distance for a, b in pool.distances]
    angles = [
        (np.cos if cosine else np.sin)(np.angle((points[c] - points[b]) / (points[a] - points[b])))
        for a, b, c, cosine in pool.angles
    ]
    geometry = (np.array(distances + angles) - pool.low) * pool.gain

    contrast = sum_box(planes, size // 4, size // 4, size // 2, size // 2).sum() / (size // 2) ** 2 + 1
    directions, magnitudes = [], []
    for triangle, weights, sides in zip(
        pool.triangles, pool.barycentric, pool.box_sizes.astype(int), strict=True
    ):
        corner = np.clip(weights @ shape[triangle] + 1 - sides / 2, 0, size - sides).astype(int)
        sums, expected = sum_box(planes, *corner, *sides), contrast * sides.prod()
        directions.extend(448 * sums / (sums.sum() + expected / 4))
        magnitudes.append(80 * sums.sum() / expected)
    boxes = np.array(directions + magnitudes)
    return np.concatenate([geometry, np.sqrt(255 * boxes) if pool.square_roots else boxes]).clip(0, 255)


def build_trees(forest: Forest) -> list[dict]:
    """Each tree as nested dictionaries, built from the flags alone."""
    splits = iter(zip(forest.inputs.tolist(), forest.thresholds.tolist(), forest.flags.tolist(), strict=True))
    leaves = iter(forest.leaves.astype(int))
    roots: list[dict] = []
    for count in forest.split_counts:
        roots.append({})
        queue = deque([(roots[-1], count == 0)])
        while queue:
            node, is_leaf = queue.popleft()
            if is_leaf:
                node["values"] = next(leaves)
            else:
                feature, threshold, flags = next(splits)
                node.update(feature=feature, threshold=threshold, left={}, right={})
                queue += [(node["left"], flags & LEFT_IS_LEAF), (node["right"], flags & RIGHT_IS_LEAF)]
    return roots


def walk(node: dict, inputs: np.ndarray) -> np.ndarray:
    while "values" not in node:
        node = node["right" if inputs[node["feature"]] > node["threshold"] else "left"]
    return node["values"]


def compute_match_features(first: np.ndarray, second: np.ndarray) -> list[float]:
    """From two faces' points × 32 descriptors."""
    distances = np.sort([np.sqrt(1 - np.corrcoef(a, b)[0, 1]) for a, b in zip(first, second, strict=True)])
    variances = first.var(axis=1).sum(), second.var(axis=1).sum()
    directions = [
        descriptors.reshape(-1, 8).sum(axis=0) / descriptors.sum() for descriptors in (first, second)
    ]
    return [
        *distances.reshape(8, -1).mean(axis=1),
        abs(np.subtract(*variances)) / sum(variances),
        abs(np.subtract(*directions)).sum(),
    ]


def compute_thumbnail(grey: np.ndarray, centroid: complex, size: float) -> np.ndarray:
    corner = centroid - size * (0.3 + 0.5j)
    x, y, step = (int(value * 65536) for value in (corner.real, corner.imag, size / 52))
    samples = [sample_line(grey, x, y + row * step, step, 0, 32) for row in range(48)]
    return (np.reshape(samples, (24, 2, 16, 2)).sum(axis=(1, 3)) + 2) // 4


def compute_thumbnail_difference(reference: np.ndarray, thumbnail: np.ndarray) -> float:
    """The highest RMS difference of any block, relative to that of vertical neighbours in `reference`."""
    squares = (thumbnail - reference).reshape(6, 4, 4, 4) ** 2
    return np.sqrt(squares.mean(axis=(1, 3)).max() / np.mean(np.diff(reference, axis=0) ** 2))
