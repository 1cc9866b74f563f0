"""Checking that the graphs in an export directory, run by onnxruntime, give the kernels' results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mien.checks import expect
from mien.expression import Classifier, Forest, Pairs, Predictor, encode_rows
from mien.features import FeatureExtractor
from mien.image import Image
from mien.landmarks import Crop
from mien.model import Model
from mien.results import Face
from mien.storage import onnx_directory
from mien.storage.onnx_directory import BOX_GRAPH_FILE, PIPELINE_GRAPH_FILE

FACE_COUNT, FRAME_COUNT = 16, 32
MAX_MISMATCH_FRACTION = 1 / 8  # on noise, one rounding difference can change all of a face's outputs
TOLERANCE = 0.01


def validate_export(model: Model, directory: Path) -> None:
    """Raise `ModelError` if a graph in `directory` differs from `model`."""
    rng, exported = np.random.default_rng(0), onnx_directory.load(directory).classifier
    assert model.classifier and exported
    _validate_features(model.classifier, directory, rng)
    _validate_forests(model.classifier, exported, rng)
    if model.aligner:
        image = _create_noise_image(150, rng)
        boxes = rng.uniform((-20, -20, 30, 30), 100, (FACE_COUNT, 4)).astype(np.float32)
        _validate_faces(directory / BOX_GRAPH_FILE, model.analyze(image, boxes), image=image, boxes=boxes)
    if model.aligner and model.detector:
        image = _draw_faces(model.aligner.mean_shape / model.aligner.crop_size, rng)
        _validate_faces(directory / PIPELINE_GRAPH_FILE, model.analyze(image), image=image)


def _run_graph(path: Path, **inputs: np.ndarray) -> dict[str, np.ndarray]:
    session = onnx_directory.open_session(path.read_bytes())
    return dict(
        zip((output.name for output in session.get_outputs()), session.run(None, inputs), strict=True)
    )


def _create_noise_image(size: int, rng: np.random.Generator) -> np.ndarray:
    blocks = rng.integers(0, 200, (size // 3,) * 2).repeat(3, axis=0).repeat(3, axis=1)
    return (blocks + rng.integers(0, 56, blocks.shape)).astype(np.uint8)


def _draw_faces(unit_shape: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a row of schematic faces, which a face detector accepts: a dark spot at each landmark."""
    size, faces = 120, []
    y, x = np.indices((size, size))[..., None]
    for face_size in (60, 80, 100):
        points = (unit_shape - 0.5) * face_size + size / 2
        squared_distances = (x - points[:, 0]) ** 2 + (y - points[:, 1]) ** 2
        spots = np.exp(-squared_distances / (0.035 * face_size) ** 2)
        faces.append(
            200 * np.exp(-0.4 * np.delete(spots, np.s_[27:31], axis=2).sum(axis=2))
        )  # no nose bridge
    return (np.hstack(faces) + rng.integers(0, 8, (size, 3 * size))).astype(np.uint8)


def _validate_faces(path: Path, expected_faces: Sequence[Face], **inputs: np.ndarray) -> None:
    outputs = _run_graph(path, **inputs)
    face_count = len(outputs["landmarks"])
    expect(
        face_count == len(expected_faces),
        f"{path.name} gives {face_count} faces, expected {len(expected_faces)}",
    )
    mismatch_count = 0
    for index, face in enumerate(expected_faces):
        expected = get_face_outputs(face)
        mismatch_count += not all(
            np.allclose(rows[index], expected[name], rtol=0, atol=TOLERANCE, equal_nan=True)
            for name, rows in outputs.items()
        )
    expect(
        mismatch_count <= MAX_MISMATCH_FRACTION * face_count,
        f"{path.name} differs from the model on {mismatch_count} of {face_count} faces",
    )


def get_face_outputs(face: Face) -> dict[str, np.ndarray]:
    """Return the row that each graph output should have for `face`."""
    return {
        "boxes": np.array(face.box),
        "scores": np.array(face.score),
        "landmarks": face.landmarks,
        "poses_deg": np.array([face.yaw_deg, face.pitch_deg, face.roll_deg]),
        "probabilities": np.array([*face.probabilities.values()]),
        "actions": np.array([*face.actions.values()]),
        "gazes_deg": np.array([face.gaze_yaw_deg, face.gaze_pitch_deg]),
    }


def _validate_features(classifier: Classifier, directory: Path, rng: np.random.Generator) -> None:
    """The faces vary in size and roll, and some lie partly outside the image."""
    pool = classifier.pool
    image = _create_noise_image(3 * pool.crop_size, rng)
    points = (pool.mean_shape + rng.normal(0, 1, (FACE_COUNT, *pool.mean_shape.shape))) @ (1, 1j)
    points *= rng.uniform(0.6, 3, (FACE_COUNT, 1)) * np.exp(1j * rng.uniform(-0.5, 0.5, (FACE_COUNT, 1)))
    landmarks = (np.stack([points.real, points.imag], axis=2) + len(image) / 8).astype(np.float32)

    crops = _run_graph(directory / "crop.onnx", image=image, landmarks=landmarks)
    features = _run_graph(directory / "features.onnx", **crops)["features"]
    crop, extractor = Crop(pool.crop_size, pool.mean_shape), FeatureExtractor(pool)
    for index in range(FACE_COUNT):
        crop.warp_face(Image(image), landmarks[index])
        for name, actual, expected in (
            ("crop.onnx", crops["crop"][index], crop.pixels),
            (
                "features.onnx",
                features[index],
                encode_rows(classifier.encoder, extractor.extract_from_crop(crop)[None]),
            ),
        ):
            error = np.abs(actual.astype(int) - expected).max()
            expect(error <= 1, f"{name} differs from the kernels by {error}, expected at most 1")


def _validate_forests(source: Classifier, exported: Classifier, rng: np.random.Generator) -> None:
    """Every tree of every forest is sampled, with inputs at and next to the thresholds."""
    native_predictor, onnx_predictor = predictors = Predictor(source), Predictor(exported)
    pairs = Pairs(source)
    for index, name in onnx_directory.get_graph_names(source).items():
        forest, row = source.forests[index], int(index >= len(source.static))
        for _ in range(FRAME_COUNT):
            values, changes = np.split(_sample_near_thresholds(forest, 2 * source.input_count, rng), 2)
            features = values.clip(0, 255).astype(np.uint8)
            pairs.features[:] = (features - changes + rng.integers(0, 2, len(features))).clip(0, 255)
            first_tree, tree_count = rng.integers(len(forest)), len(forest) + rng.integers(len(forest))
            for predictor in predictors:
                predictor.draws[:] = 0
                predictor.draws[row, index] = first_tree, tree_count
                predictor.sum_leaves(features, pairs)
            error = np.abs(onnx_predictor.sums[row] - native_predictor.sums[row]).max()
            expect(error == 0, f"{name} differs by {error} in a leaf sum")


def _sample_near_thresholds(forest: Forest, input_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return, for each input, the threshold of one of its splits or that threshold plus 1."""
    inputs, splits = rng.integers(0, 255, input_count), rng.permutation(len(forest.splits))
    inputs[forest.inputs[splits]] = forest.thresholds[splits]
    return inputs + rng.integers(0, 2, input_count)
