"""Export directories: results equal to the source model's, and no changed file after a failure."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

import golden
import mien
import toys
from mien.expression import Predictor, encode_rows
from mien.expression.forest import Forest, pack_splits
from mien.expression.predictor import Pairs
from mien.features import FeatureExtractor
from mien.image import Image
from mien.videofile import read_video
from mien_export import save
from mien_export.onnx import directory as writer
from mien_export.onnx import save_onnx
from toy_encoder import create_encoder_model

pytest.importorskip("onnxruntime")

EXAMPLE = Path(__file__).parents[2] / "examples" / "onnx_without_mien.py"


def run_stream(model):
    stream, rows = model.stream(), []
    for frame in range(8):
        rows += [
            list(face.probabilities.values()) for face in stream.update(toys.create_image(frame), frame / 12)
        ]
        if frame == 3:
            stream.calibrate()
    assert len(rows) >= 8
    return rows


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def export_directory(tmp_path):
    save_onnx(toys.create_model(), tmp_path / "onnx")
    return tmp_path / "onnx"


@pytest.mark.parametrize("kind", toys.KINDS)
@pytest.mark.parametrize(("leaf_kind", "opset"), [("vote", 5), ("refined", 5), ("refined", 3)])
def test_a_stream_gives_the_same_probabilities(tmp_path, kind, leaf_kind, opset):
    model = toys.create_model(kind=kind, leaf_kind=leaf_kind, complete=leaf_kind == "refined")
    save_onnx(model, tmp_path, opset=opset)
    assert run_stream(mien.load(tmp_path)) == run_stream(model)


@pytest.mark.parametrize("create_model", [toys.create_full_model, create_encoder_model])
def test_linear_terms_networks_and_occlusion_are_exported(tmp_path, create_model):
    model = create_model()
    save_onnx(model, tmp_path)
    exported = mien.load(tmp_path)
    assert run_stream(exported) == run_stream(model)
    assert (
        exported.analyze(toys.create_image())[0].actions
        == model.analyze(toys.create_image())[0].actions
        != {}
    )


def test_wrong_box_graph_fails_validation(tmp_path, monkeypatch):
    build, model = writer.build_box_graph, toys.create_full_model()
    monkeypatch.setattr(
        writer, "build_box_graph", lambda _, opset: build(replace(model, occlusion_classifier=None), opset)
    )
    with pytest.raises(mien.ModelError, match=r"mien\.onnx differs"):
        save_onnx(model, tmp_path / "onnx")


def test_without_an_aligner_no_stale_pipeline_is_left(export_directory):
    save_onnx(replace(toys.create_model(), aligner=None), export_directory)
    assert not read_files(export_directory).keys() & {"mien.onnx", "pipeline.onnx"}


def test_wrong_detection_fails_validation(tmp_path, monkeypatch):
    build, model = writer.build_pipeline_graph, mien.load()
    other = replace(model, detector=replace(model.detector, min_neighbours=100))
    monkeypatch.setattr(writer, "build_pipeline_graph", lambda _, opset: build(other, opset))
    with pytest.raises(mien.ModelError, match=r"pipeline\.onnx gives 0 faces"):
        save_onnx(model, tmp_path / "onnx")


@pytest.mark.parametrize("path", sorted(golden.DIRECTORY.glob("*.mien")), ids=lambda path: path.stem)
def test_every_format_version_exports(tmp_path, path):
    save_onnx(mien.load(path), tmp_path)
    np.testing.assert_allclose(run_stream(mien.load(tmp_path)), run_stream(mien.load(path)), atol=1e-3)


def test_sampling_more_trees_than_a_forest_has(export_directory):
    assert run_stream(mien.load(export_directory).with_trees(100)) == run_stream(
        toys.create_model().with_trees(100)
    )


def test_a_forest_may_be_empty(tmp_path):
    model = toys.create_model(kind="pcrf")
    model = replace(
        model,
        classifier=replace(
            model.classifier, pairwise=(Forest.create_empty(3), *model.classifier.pairwise[1:])
        ),
    )
    save_onnx(model, tmp_path)
    assert run_stream(mien.load(tmp_path)) == run_stream(model)
    assert json.loads((tmp_path / "model.json").read_text())["pairwise"][0] == {"file": None, "trees": 0}


def test_loaded_export_can_be_pickled_but_not_saved(export_directory, tmp_path):
    model = mien.load(export_directory)
    assert run_stream(pickle.loads(pickle.dumps(model))) == run_stream(model)
    with pytest.raises(mien.ModelError, match="source"):
        save(model, tmp_path / "blank.mien")
    with pytest.raises(mien.ModelError, match="source"):
        save_onnx(model, tmp_path / "again")


def test_wrong_forest_fails_validation_and_replaces_nothing(export_directory, monkeypatch):
    def build_with_shifted_thresholds(forest, *args, **kwargs):
        splits = pack_splits(forest.inputs, forest.thresholds - 1, forest.flags)
        return build_forest_graph(replace(forest, splits=splits), *args, **kwargs)

    before, build_forest_graph = read_files(export_directory), writer.build_forest_graph
    monkeypatch.setattr(writer, "build_forest_graph", build_with_shifted_thresholds)
    with pytest.raises(mien.ModelError, match=r"unchanged.*in a leaf sum"):
        save_onnx(toys.create_model(1), export_directory)
    assert read_files(export_directory) == before


@pytest.mark.parametrize(
    ("builder", "wrap"),
    [
        ("build_crop_graph", lambda pool: pool),
        ("build_feature_graph", lambda pool: toys.create_classifier(over=pool)),
    ],
)
def test_wrong_features_fail_validation(tmp_path, monkeypatch, builder, wrap):
    build, other = getattr(writer, builder), toys.create_pool(9)
    other = replace(other, mean_shape=other.mean_shape + 1)
    monkeypatch.setattr(writer, builder, lambda _, opset: build(wrap(other), opset))
    with pytest.raises(mien.ModelError, match="failed validation"):
        save_onnx(toys.create_model(), tmp_path / "onnx")
    assert not list(tmp_path.iterdir())


def test_exporting_again_keeps_the_users_files_and_no_stale_graph(export_directory):
    (export_directory / "notes.txt").write_text("mine")
    save_onnx(toys.create_model(kind="rf"), export_directory)
    expected = {
        "crop.onnx",
        "features.onnx",
        "static_0.onnx",
        "mien.onnx",
        "pipeline.onnx",
        "model.json",
        "parts.mien",
        "notes.txt",
    }
    assert read_files(export_directory).keys() == expected


def test_unrelated_directory_is_neither_written_nor_loaded(tmp_path):
    (tmp_path / "model.json").write_text("mine")
    for target in (tmp_path, tmp_path / "model.json"):
        with pytest.raises(mien.InputError, match="new or empty directory"):
            save_onnx(toys.create_model(), target)
    with pytest.raises(mien.ModelError, match=r"no parts\.mien"):
        mien.load(tmp_path)
    assert read_files(tmp_path) == {"model.json": b"mine"}


def test_a_swapped_or_missing_graph_is_refused(export_directory):
    shutil.copy(export_directory / "static_0.onnx", export_directory / "static_1.onnx")
    with pytest.raises(mien.ModelError, match=r"static_1\.onnx is damaged"):
        mien.load(export_directory)
    (export_directory / "static_1.onnx").unlink()
    with pytest.raises(mien.ModelError, match=r"cannot read .*static_1\.onnx"):
        mien.load(export_directory)


def test_manifest_does_not_load_as_a_model(export_directory):
    with pytest.raises(mien.ModelError, match="OnnxParts"):
        mien.load(export_directory / "parts.mien")


def test_without_onnxruntime_the_error_names_the_extra(export_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(mien.MienError, match=r"\[onnx\]"):
        mien.load(export_directory)


@pytest.mark.parametrize(
    "model",
    [
        toys.create_model(kind="rf", leaf_kind="vote"),
        toys.create_model(kind="full", leaf_kind="vote"),
        create_encoder_model(),
    ],
    ids=["static", "pairwise", "encoder"],
)
def test_landmark_example_matches_the_predictor(tmp_path, model):
    classifier, features, files = model.classifier, [], []
    save_onnx(model, tmp_path / "onnx")
    for seed in (0, 1):
        image, landmarks = (
            toys.create_image(seed),
            2.5 * toys.create_mean_shape() + np.random.default_rng(seed).random((68, 2)),
        )
        files += [tmp_path / f"{seed}.png", tmp_path / f"{seed}.txt"]
        cv2.imwrite(str(files[-2]), image)
        np.savetxt(files[-1], landmarks)
        features.append(FeatureExtractor(classifier.pool).extract_from_image(Image(image), landmarks))
    pairs = Pairs(classifier)
    pairs.features[:1], pairs.priors[:1, 0] = encode_rows(classifier.encoder, features[1][None]), 1

    (tmp_path / "mien.py").write_text("raise ImportError('the example must not import mien')")
    command = [sys.executable, EXAMPLE, tmp_path / "onnx", *files[:2], "--pose", "20", "-10"]
    command += ["--rest", *files[2:]] if classifier.pairwise else []
    printed = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}))
    assert tuple(printed) == classifier.labels
    np.testing.assert_allclose(
        list(printed.values()), Predictor(classifier)(features[0], 20, -10, pairs), atol=5e-3
    )


@pytest.mark.skipif("MIEN_DATA" not in os.environ, reason="MIEN_DATA does not name the data directory")
def test_the_bundled_model_on_a_real_video(tmp_path):
    save_onnx(mien.load(), tmp_path)
    streams, comparison_count = (mien.load().stream(), mien.load(tmp_path).stream()), 0
    for frame, time_s in read_video(Path(os.environ["MIEN_DATA"], "videos", "actor_surprise_strong.mp4")):
        for native, exported in zip(*(stream.update(frame, time_s) for stream in streams), strict=True):
            assert exported.probabilities == native.probabilities
            comparison_count += 1
    assert comparison_count > 50
