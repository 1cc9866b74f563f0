"""Writing the directory of an ONNX export. An earlier export is replaced only after validation."""

import json
import os
import re
import tempfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mien.checks import expect
from mien.component import ModelComponent
from mien.errors import InputError, ModelError
from mien.expression import Classifier, Forest
from mien.model import Model
from mien.storage.onnx_directory import (
    BOX_GRAPH_FILE,
    MANIFEST_FILE,
    PIPELINE_GRAPH_FILE,
    OnnxClassifier,
    OnnxParts,
    get_graph_names,
    import_onnxruntime,
)
from mien_export.binary import save
from mien_export.onnx.crop import build_crop_graph
from mien_export.onnx.features import build_feature_graph
from mien_export.onnx.forests import build_forest_graph
from mien_export.onnx.graph import VERSIONS
from mien_export.onnx.pipeline import build_box_graph, build_pipeline_graph
from mien_export.onnx.validation import validate_export

DESCRIPTION_VERSION = 2
OPTIONAL_GRAPH_NAME = re.compile(r"(mien|pipeline|static_\d+|pairwise_\d+_\d+)\.onnx")


def save_onnx(model: Model, directory: str | os.PathLike[str], *, opset: int = 5) -> None:
    """Write the graphs of `model`, and the files needed to run them. `opset` is the version of `ai.onnx.ml`.

    An earlier export in `directory` is replaced only after the new graphs have reproduced the model's results.
    """
    classifier, target = model.classifier, Path(directory).resolve()
    if classifier is None:
        raise ModelError("the model has no classifier, which an ONNX export needs; use --format mien")
    expect(not isinstance(classifier, OnnxClassifier), "the model is an ONNX export; export its source model")
    if opset not in VERSIONS:
        raise InputError(f"opset is {opset}, expected {' or '.join(map(str, VERSIONS))}")
    is_export = (target / MANIFEST_FILE).exists()
    if target.exists() and not is_export and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{directory} exists and is not an ONNX export; name a new or empty directory")
    import_onnxruntime()  # validation needs it, so fail before the work

    # The temporary directory must be on the target's file system, so that its files can be renamed.
    existing_ancestor = next(path for path in (target, *target.parents) if path.exists())
    with tempfile.TemporaryDirectory(prefix=".export-", dir=existing_ancestor) as name:
        temporary_directory = Path(name)
        _write_face_graphs(model, classifier, temporary_directory, opset)
        _write_forests(model, classifier, temporary_directory, opset)
        try:
            validate_export(model, temporary_directory)
        except ModelError as error:
            raise ModelError(f"the export failed validation, so {directory} is unchanged: {error}") from error
        _move_files(temporary_directory, target)


def _write_face_graphs(model: Model, classifier: Classifier, directory: Path, opset: int) -> None:
    graphs = {
        "crop.onnx": build_crop_graph(classifier.pool, opset),
        "features.onnx": build_feature_graph(classifier, opset),
    }
    if model.aligner:
        graphs[BOX_GRAPH_FILE] = build_box_graph(model, opset)
    if model.aligner and model.detector:
        graphs[PIPELINE_GRAPH_FILE] = build_pipeline_graph(model, opset)
    for name, graph in graphs.items():
        (directory / name).write_bytes(graph.to_bytes())


def _write_forests(model: Model, classifier: Classifier, directory: Path, opset: int) -> None:
    """Write a graph for each forest, and the rest of the model as `model.json` and as the manifest."""
    static_term = classifier.static_linear, classifier.static_scale
    pair_term, checksums = (classifier.pair_linear, classifier.pair_scale), []
    for index, name in get_graph_names(classifier).items():
        forest, paired = classifier.forests[index], index >= len(classifier.static)
        term = pair_term if paired else static_term
        content = build_forest_graph(
            forest, classifier.input_count, *term, paired=paired, opset=opset
        ).to_bytes()
        (directory / name).write_bytes(content)
        checksums.append(zlib.crc32(content))

    skeleton = replace(
        classifier,
        static=tuple(map(_create_placeholder, classifier.static)),
        pairwise=tuple(map(_create_placeholder, classifier.pairwise)),
    )
    (directory / "model.json").write_text(_format_description(skeleton, model), encoding="utf-8")
    manifest = OnnxParts(replace(model, classifier=skeleton), np.array(checksums, np.uint32))
    save(manifest, directory / MANIFEST_FILE)


def _create_placeholder(forest: Forest) -> Forest:
    """Return a forest with as many trees, each a single leaf of zeros."""
    leaves = np.zeros_like(forest.leaves[: len(forest)])
    return Forest(np.zeros_like(forest.split_counts), forest.splits[:0], leaves)


def _format_description(classifier: Classifier, model: Model) -> str:
    """Return the classifier's fields as JSON, one to a line, for programs that do not use Mien."""

    def encode(value: Any) -> Any:
        return value.get_fields() if isinstance(value, ModelComponent) else value.tolist()

    names, static_count = get_graph_names(classifier), len(classifier.static)
    forests = [{"file": names.get(i), "trees": len(forest)} for i, forest in enumerate(classifier.forests)]
    fields = {"version": DESCRIPTION_VERSION, "kind": classifier.kind, "provenance": model.provenance}
    fields |= classifier.get_fields() | {"static": forests[:static_count], "pairwise": forests[static_count:]}
    fields["actions"] = model.actions
    fields["static_share"] = fields.pop("static_weight")  # the documented key
    for name in ("encoder", "neutral_features", "static_linear", "pair_linear"):  # these are in the graphs
        del fields[name]
    lines = (f'"{name}": {json.dumps(value, default=encode)}' for name, value in fields.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def _move_files(source: Path, target: Path) -> None:
    """Graphs that only the earlier export had are deleted. The user's own files are kept."""
    target.mkdir(parents=True, exist_ok=True)
    names = {path.name for path in source.iterdir()}
    for name in names:
        (source / name).replace(target / name)
    for path in target.iterdir():
        if path.name not in names and OPTIONAL_GRAPH_NAME.fullmatch(path.name):
            path.unlink()
