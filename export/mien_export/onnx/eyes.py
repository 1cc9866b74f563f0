"""The eye model, following `kernels/eyes.c`. Both eyes are one batch: the left one, then the mirrored right one."""

from typing import NamedTuple

import numpy as np

from mien.eyes import PATCH_SHAPE, EyeModel
from mien.eyes.model import CONVOLUTION_SHAPES
from mien_export.onnx.crop import ImageInput, SimilarityTransform
from mien_export.onnx.graph import Tensor, concatenate, stack
from mien_export.onnx.layers import apply_mlp, requantize

DIRECTIONS = 1, -1  # of each patch's rows in the image
EYE_CORNERS, NOSE_TIP = ((42, 36), (45, 39)), 33
SAMPLE_STEP = np.float32(0.8) / (2 * PATCH_SHAPE[1])  # in eye distances
PATCH_STD, VARIANCE_FLOOR, FULL_LOOK_DEG = 40, 144, 40


class EyeOutputs(NamedTuple):
    actions: Tensor  # in the order of EYE_ACTION_NAMES
    gaze_deg: Tensor  # (yaw, pitch)


def estimate_eyes(
    model: EyeModel, image: ImageInput, landmarks: Tensor, pose_deg: Tensor | None
) -> EyeOutputs:
    """Without `pose_deg`, the head counts as frontal and the gaze is NaN."""
    values = _standardize_patches(_sample_patches(image, landmarks)).reshape(2, 1, *PATCH_SHAPE)
    for layer, shape in zip(model.convolutions, CONVOLUTION_SHAPES, strict=True):
        kernels = layer.weights.reshape(shape.output_channels, shape.kernel_side, shape.kernel_side, -1)
        sums = values.apply("Conv", kernels.transpose(0, 3, 1, 2), strides=(2, 2))
        values = requantize(_scale_channels(sums, layer.scales, layer.bias), shape.max_output)
    mirroring = np.transpose([DIRECTIONS, (1, 1)])
    angles_deg = pose_deg.slice(0, 2) * mirroring if pose_deg else values.coerce(0 * mirroring)
    angles = (angles_deg * 2 + 128.5).clip(0, 255)
    features = concatenate([values.transpose(0, 2, 3, 1).reshape(2, -1), angles], axis=1).astype(np.uint8)
    outputs = stack([apply_mlp(model.output_network, features.take(side)) for side in (0, 1)]).transpose()

    closure, visibility = (outputs.take(index).apply("Sigmoid") for index in (0, 1))
    looks = (outputs.take([2, 2, 3, 3]) * [[1], [-1], [1], [-1]]).clip(0, 1)
    weights = visibility * (-closure + 1) + 0.01
    gaze_deg = (outputs.slice(4, 6) * mirroring.T * weights).sum(1) * FULL_LOOK_DEG / weights.sum(0)
    return EyeOutputs(concatenate([closure, looks.reshape(-1)]), gaze_deg if pose_deg else gaze_deg * np.nan)


def _scale_channels(sums: Tensor, scales: np.ndarray, bias: np.ndarray) -> Tensor:
    """The floor of an integer sum changes nothing, but stops runtimes from folding `scales` into the weights."""
    return sums.floor() * scales[:, None, None] + bias[:, None, None]


def _sample_patches(image: ImageInput, landmarks: Tensor) -> Tensor:
    """Return 2 × pixels, in quarter grey levels."""
    centres = (landmarks.take(EYE_CORNERS[0], axis=1) + landmarks.take(EYE_CORNERS[1], axis=1)) / 2
    left, right = centres.take([0], axis=1), centres.take([1], axis=1)
    eye_vector, nose_vector = left - right, landmarks.take([NOSE_TIP], axis=1) - (left + right) / 2
    squared_ratio = (nose_vector * nose_vector).sum(0) / ((eye_vector * eye_vector).sum(0) + 1e-6)
    x_axis = eye_vector * ((squared_ratio * 0.85 + 0.5).sqrt() * SAMPLE_STEP)
    row_count, column_count = (2 * length + 2 for length in PATCH_SHAPE)
    samples = []
    for centre, direction in zip((left, right), DIRECTIONS, strict=True):
        u, v = -(column_count - 1) / 2 * direction, np.arange(row_count) - (row_count - 1) / 2
        starts = SimilarityTransform(centre, x_axis).to_image(u, v)
        samples.append(image.sample_lines(starts, x_axis * direction, column_count))
    sums = stack(samples).unsqueeze(1).apply("Conv", [[np.outer((1, 3, 3, 1), (1, 3, 3, 1))]], strides=(2, 2))
    return (sums.reshape(2, -1) / 16 + 0.5).floor()


def _standardize_patches(pixels: Tensor) -> Tensor:
    mean, mean_square = (
        values.astype(np.float64).sum(1).astype(np.float32).unsqueeze(1) / np.prod(PATCH_SHAPE)
        for values in (pixels, pixels * pixels)
    )
    gain = PATCH_STD / (mean_square - mean * mean + VARIANCE_FLOOR).sqrt()
    return ((pixels - mean) * gain + 128.5).clip(1, 255).floor() - 128
