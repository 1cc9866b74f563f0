"""Loading an ONNX export as a model: onnxruntime sums the leaves, and the kernels do everything else."""

import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from mien.checks import expect, expect_array
from mien.component import ModelComponent
from mien.errors import MienError, ModelError, require
from mien.expression import Classifier
from mien.layers import FEATURE_CENTRE
from mien.model import Model
from mien.storage import modelfile

MANIFEST_FILE, BOX_GRAPH_FILE, PIPELINE_GRAPH_FILE = "parts.mien", "mien.onnx", "pipeline.onnx"
# A graph rounds its linear term into its integer sums. With each tree counted this many times, the leaf sums can
# be recovered exactly. The sum of `MAX_TREES` leaves still fits 32 bits.
SUM_RESOLUTION = 16


@dataclass(frozen=True, eq=False)
class OnnxParts(ModelComponent):
    """The manifest: the model with placeholder trees, and the CRC-32 of each forest's graph."""

    model: Model
    checksums: np.ndarray

    def __post_init__(self) -> None:
        expect_array("checksums", self.checksums, np.uint32, len(get_graph_names(self.classifier)))

    @property
    def classifier(self) -> Classifier:
        if self.model.classifier is None:
            raise ModelError("the export's model has no classifier, expected one")
        return self.model.classifier


def get_graph_names(classifier: Classifier) -> dict[int, str]:
    """Return the file name of each forest that has trees, by the forest's index."""
    names = [f"static_{index}.onnx" for index in range(len(classifier.static))]
    names += [
        f"pairwise_{pose_bin}_{condition}.onnx"
        for pose_bin in range(len(classifier.pose_bins))
        for condition in range(classifier.condition_count)
    ]
    return {index: name for index, name in enumerate(names) if len(classifier.forests[index])}


def load(directory: Path) -> Model:
    expect(
        (directory / MANIFEST_FILE).exists(),
        f"{directory} has no {MANIFEST_FILE}; expected a .mien file, or a directory from `mien export --format onnx`",
    )
    parts = modelfile.read_component(directory / MANIFEST_FILE, OnnxParts)
    names = get_graph_names(parts.classifier)
    graphs = {
        index: ForestGraph(directory.absolute() / name, int(checksum))
        for (index, name), checksum in zip(names.items(), parts.checksums, strict=True)
    }
    return replace(parts.model, classifier=OnnxClassifier(**parts.classifier.get_fields(), graphs=graphs))


def import_onnxruntime() -> ModuleType:
    try:
        return require("onnxruntime", "onnx")
    except MienError as error:
        if sys.version_info < (3, 15):
            raise
        raise MienError(
            "ONNX needs onnxruntime, which has no build for this Python; use Python 3.14"
        ) from error


def open_session(content: bytes) -> Any:
    """Return an onnxruntime session that, like the kernels, runs on the calling thread."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # a failure is raised, and need not be printed too
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


class ForestGraph:
    """One forest in onnxruntime. Threads may share it."""

    def __init__(self, path: Path, checksum: int) -> None:
        self._source = path, checksum
        try:
            content = path.read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}; export the model again") from error
        expect(zlib.crc32(content) == checksum, f"{path} is damaged or from another export; export again")
        version = import_onnxruntime().__version__
        try:
            self._session = open_session(content)
        except Exception as error:  # onnxruntime's errors have no more specific base class
            raise ModelError(
                f"onnxruntime {version} cannot load {path} ({error!s:.200}); upgrade it, or export with --opset 3"
            ) from error

    def __reduce__(self) -> tuple[type, tuple[Path, int]]:
        return type(self), self._source

    def compute_sums(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return self._session.run(None, inputs)[0]


@dataclass(frozen=True, eq=False)
class OnnxClassifier(Classifier):
    """A classifier whose forests are evaluated by `graphs`, keyed by forest index."""

    graphs: dict[int, ForestGraph] = field(default_factory=dict)

    def get_backend(self) -> Callable[..., np.ndarray]:
        return self._sum_leaves

    def _sum_leaves(self, draws: np.ndarray, features: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        forests, counts = self.forests, draws[..., 1]
        graph_sums = np.zeros((*counts.shape, len(self.labels)), np.int32)
        row_features, row_earlier = features[None].repeat(len(draws), 0), np.vstack([features, earlier])
        for index in counts.any(axis=0).nonzero()[0].tolist():
            (rows,) = counts[:, index].nonzero()
            inputs = {
                "features": row_features[: len(rows)],
                "draws": _compute_multiplicities(draws[rows, index], len(forests[index])) * SUM_RESOLUTION,
            }
            if index >= len(self.static):
                inputs["earlier"] = row_earlier[rows]
            graph_sums[rows, index] = self.graphs[index].compute_sums(inputs)
        # The kernel adds the linear term itself, so that the scores equal a native model's bit for bit.
        linear_sums = counts[..., None] * self._compute_linear_terms(features, earlier)[:, None]
        return np.rint(graph_sums / SUM_RESOLUTION - linear_sums).sum(axis=1, dtype=np.int32)

    def _compute_linear_terms(self, features: np.ndarray, earlier: np.ndarray) -> np.ndarray:
        """Return what a graph adds to each leaf: a row for the static forests, then one for each of `earlier`."""
        terms = np.zeros((1 + len(earlier), len(self.labels)))
        for rows, linear, scale, reference in (
            (terms[:1], self.static_linear, self.static_scale, FEATURE_CENTRE),
            (terms[1:], self.pair_linear, self.pair_scale, earlier),
        ):
            if linear:
                products = (features.astype(np.int32) - reference) @ linear.weights.T
                rows[:] = (products * linear.scales + linear.bias) / scale
        return terms


def _compute_multiplicities(draws: np.ndarray, tree_count: int) -> np.ndarray:
    """Return rows × trees, from rows of (first tree, count). Sampling wraps around at the end of the forest."""
    offsets = (np.arange(tree_count, dtype=np.int32) - draws[:, :1]) % tree_count
    return (draws[:, 1:] - offsets + (tree_count - 1)) // tree_count
