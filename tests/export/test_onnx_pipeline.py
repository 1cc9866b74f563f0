"""`mien.onnx` and `pipeline.onnx` against `Model.analyze`."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

import mien
import photos
import toys
from mien.layers import DenseLayer
from mien.storage.onnx_directory import open_session
from mien.videofile import read_video
from mien_device.sources.find import DEMO_CLIP
from mien_export.onnx import save_onnx
from mien_export.onnx.pipeline import build_box_graph, build_pipeline_graph
from mien_export.onnx.validation import get_face_outputs
from mien_export.traversal import walk_components
from toy_encoder import create_encoder_model
from toy_eyes import create_eye_model

onnxruntime = pytest.importorskip("onnxruntime")

EXAMPLE = Path(__file__).parents[2] / "examples" / "onnx_video.py"
NODE_EXAMPLE = EXAMPLE.parent / "onnx_node"
BOXES = np.random.default_rng(0).uniform((-20, -20, 20, 20), 90, (24, 4)).astype(np.float32)


def assert_boxes_match_analyze(model, content, image, boxes):
    landmarks, probabilities, actions = open_session(content).run(None, {"image": image, "boxes": boxes})
    faces = model.analyze(image, boxes)
    np.testing.assert_array_equal(landmarks, [face.landmarks for face in faces])
    np.testing.assert_allclose(probabilities, [[*face.probabilities.values()] for face in faces], atol=1e-4)
    np.testing.assert_allclose(actions, [[*face.actions.values()] for face in faces], atol=1e-4)
    return faces


def assert_toy_boxes_match(model, opset=5):
    return assert_boxes_match_analyze(
        model, build_box_graph(model, opset).to_bytes(), toys.create_image(), BOXES
    )


@pytest.fixture(scope="module")
def bundled_box_graph():
    return build_box_graph(mien.load(), 5).to_bytes()


@pytest.mark.parametrize("kind", ["rf", "mvrf"])
@pytest.mark.parametrize(("complete", "opset"), [(True, 5), (False, 5), (False, 3)])
def test_every_component_with_occluded_regions(kind, complete, opset):
    model = toys.create_full_model(kind=kind, complete=complete)
    assert len({face.covered for face in assert_toy_boxes_match(model, opset)}) >= 2


@pytest.mark.parametrize("trees", [2, 100])
def test_vote_leaves_with_fewer_or_more_samples_than_trees(trees):
    assert_toy_boxes_match(toys.create_model(kind="mvrf", leaf_kind="vote").with_trees(trees))


def test_encoder_with_occluded_regions():
    assert len({face.covered for face in assert_toy_boxes_match(create_encoder_model())}) >= 2


def test_a_pool_with_its_own_crop_and_an_aligner_with_no_head():
    model = replace(toys.create_full_model(over=toys.create_pool(crop_size=21)), eye_model=create_eye_model())
    assert_toy_boxes_match(
        replace(
            model,
            aligner=replace(model.aligner, head=None),
            action_regressor=toys.create_action_regressor(0, toys.create_pool(5)),
        )
    )


def test_no_boxes_give_empty_outputs():
    session = open_session(build_box_graph(toys.create_full_model(), 5).to_bytes())
    outputs = session.run(
        ["landmarks", "probabilities", "actions"], {"image": toys.create_image(), "boxes": BOXES[:0]}
    )
    assert [output.shape for output in outputs] == [(0, 68, 2), (0, 3), (0, 3)]


def test_the_bundled_model_from_tight_loose_and_wrong_boxes(bundled_box_graph):
    boxes = np.float32([(65, 70, 95, 95), (0, 0, 224, 224), (90, 50, 130, 140), (0, 0, 40, 40)])
    assert (
        assert_boxes_match_analyze(mien.load(), bundled_box_graph, photos.load_astronaut(), boxes)[0].label
        == "happiness"
    )
    onnx.checker.check_model(bundled_box_graph, full_check=True)
    assert {entry.domain for entry in onnx.load_from_string(bundled_box_graph).opset_import} <= {
        "",
        "ai.onnx.ml",
    }


def test_video_example_gives_single_image_labels_without_mien(tmp_path, bundled_box_graph):
    model, frames = mien.load(), (frame for frame, _ in read_video(DEMO_CLIP))
    expected_faces = [model.analyze(frame)[0] for frame in islice(frames, 0, None, 15)]
    (tmp_path / "mien.onnx").write_bytes(bundled_box_graph)
    (tmp_path / "mien.py").write_text("raise ImportError('the example must not import mien')")
    command = [
        sys.executable,
        EXAMPLE,
        tmp_path / "mien.onnx",
        DEMO_CLIP,
        "--box",
        *map(str, expected_faces[0].box),
    ]
    lines = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(tmp_path)}).splitlines()
    printed = list(map(json.loads, lines[::15]))
    assert sum(line["label"] == face.label for line, face in zip(printed, expected_faces, strict=True)) >= 22
    assert len({line["label"] for line in printed}) >= 3
    assert tuple(printed[0]["actions"]) == model.actions


def assert_pipeline_matches_analyze(model, session, image):
    outputs, faces = session.run(None, {"image": image}), model.analyze(image)
    for output, rows in zip(session.get_outputs(), outputs, strict=True):
        expected = np.reshape(
            [get_face_outputs(face)[output.name] for face in faces], (len(faces), *output.shape[1:])
        )
        np.testing.assert_allclose(rows, expected, atol=2e-3, err_msg=output.name)
    return faces


def create_two_face_image():
    """Two sizes of one face, the smaller one mirrored."""
    image, face = np.full((240, 360), 90, np.uint8), photos.load_astronaut()
    image[:224, :224], image[100:212, 240:352] = face, face[::2, ::-2]
    return image


@pytest.mark.parametrize("opset", [5, 3])
@pytest.mark.parametrize("feature", ["channel", "pixel", "haar"])
def test_pipeline_detects_with_each_kind_of_cascade(feature, opset):
    model = toys.create_model(feature=feature, complete=False)
    model = replace(model, detector=replace(model.detector, min_neighbours=2, min_deviation=20))
    session = open_session(build_pipeline_graph(model, opset).to_bytes())
    for seed, (height, width) in enumerate([(96, 128), (131, 75)]):
        assert (
            len(assert_pipeline_matches_analyze(model, session, toys.create_image(seed, height, width))) > 1
        )


@pytest.mark.parametrize("absent", [None, "verifier", "action_regressor", "eye_model"])
def test_pipeline_with_optional_components(absent):
    model = replace(create_encoder_model(), **{absent: None} if absent else {})
    session = open_session(build_pipeline_graph(model, 5).to_bytes())
    assert assert_pipeline_matches_analyze(model, session, toys.create_image(0, 150, 200))


def test_bundled_pipeline_finds_faces_and_nothing_else():
    model = mien.load()
    content = build_pipeline_graph(model, 5).to_bytes()
    onnx.checker.check_model(content, full_check=True)
    session = open_session(content)
    assert len(assert_pipeline_matches_analyze(model, session, create_two_face_image())) == 2
    for image in (
        toys.create_image(0, 200, 300),
        np.full((90, 120), 200, np.uint8),
        np.zeros((1, 1), np.uint8),
    ):
        assert not assert_pipeline_matches_analyze(model, session, image)


@pytest.mark.parametrize("build_graph", [build_box_graph, build_pipeline_graph])
def test_graph_loads_without_warnings(capfd, build_graph):
    onnxruntime.InferenceSession(build_graph(create_encoder_model(), 5).to_bytes())
    assert not capfd.readouterr().err


def test_node_names_are_unique():
    """onnxruntime 1.21 cannot load a graph in which it fuses unnamed nodes."""
    names = [
        node.name for node in build_pipeline_graph(toys.create_model(), 5).nodes if node.op_type != "Identity"
    ]
    assert len(set(names)) == len(names)


def test_quantised_weights_stay_quantised(bundled_box_graph):
    aligner_layers = [c for c in walk_components(mien.load().aligner) if isinstance(c, DenseLayer)]
    weight_counts = {layer.weights.size for layer in aligner_layers if layer.weights.size > 1000}
    arrays = map(onnx.numpy_helper.to_array, onnx.load_from_string(bundled_box_graph).graph.initializer)
    assert weight_counts and weight_counts <= {array.size for array in arrays if array.itemsize == 1}


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
@pytest.mark.skipif(
    not (NODE_EXAMPLE / "node_modules").exists(), reason="run `npm install` in examples/onnx_node"
)
def test_node_example_matches_analyze(tmp_path):
    model, image = mien.load(), (create_two_face_image()[..., None] * (0.8, 0.9, 1)).astype(np.uint8)
    save_onnx(model, tmp_path)
    cv2.imwrite(str(tmp_path / "faces.png"), image)
    command = ["node", NODE_EXAMPLE / "analyze.js", tmp_path]
    records = list(map(json.loads, subprocess.check_output([*command, tmp_path / "faces.png"]).splitlines()))
    assert len(records) == 2
    for record, face in zip(records, model.analyze(image), strict=True):
        assert record["label"] == face.label
        assert [*record["box"], record["yaw_deg"]] == pytest.approx([*face.box, face.yaw_deg], abs=1)
        assert record["actions"] == pytest.approx(face.actions, abs=0.1)
    failure = subprocess.run([*command, "absent.png"], capture_output=True, text=True, check=False)
    assert failure.returncode == 1 and "absent.png" in failure.stderr
