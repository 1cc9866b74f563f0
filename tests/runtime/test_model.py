import gc
import math
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import mien
import toys
from mien._kernels import ffi
from mien.image import Image
from mien.occlusion import EYES, MOUTH
from mien_export.traversal import walk_components
from photos import load_astronaut

MODEL = toys.create_model()
IMAGE = toys.create_image()
BOXES = [(10, 10, 50, 50), (-20, 60, 60, 70), (500, 500, 1, 1)]


def summarize_faces(faces):
    return [(face.id, face.box, face.score, face.landmarks.tolist(), face.probabilities) for face in faces]


def test_each_box_gives_one_whole_face():
    faces = MODEL.analyze(IMAGE, np.array(BOXES))
    assert [face.id for face in faces] == [0, 1, 2]
    for face in faces:
        assert face.box == pytest.approx((*face.landmarks.min(axis=0), *np.ptp(face.landmarks, axis=0)))
        assert tuple(face.probabilities) == MODEL.labels
        assert sum(face.probabilities.values()) == pytest.approx(1)
        assert face.probabilities[face.label] == max(face.probabilities.values())
    assert MODEL.analyze(IMAGE, []) == []


def test_detect_and_analyze_find_the_same_faces():
    boxes = [detection.box for detection in MODEL.detect(IMAGE)]
    assert boxes and boxes == [face.box for face in MODEL.analyze(IMAGE)]


def test_the_kind_of_array_does_not_change_the_faces():
    colour = np.dstack([toys.create_image(seed) for seed in range(3)])
    expected = summarize_faces(MODEL.analyze(colour))
    assert expected
    assert summarize_faces(MODEL.analyze(colour[..., ::-1], order="rgb")) == expected
    assert summarize_faces(MODEL.analyze(np.dstack([colour, IMAGE]))) == expected
    assert (
        summarize_faces(MODEL.analyze(np.pad(colour[::-1], ((3, 3), (5, 5), (0, 0)))[-4:2:-1, 5:-5]))
        == expected
    )


@pytest.mark.parametrize("shape", [(1, 1), (1, 1, 3), (1, 500, 4), (500, 2, 3)])
def test_a_one_pixel_wide_image_has_no_faces(shape):
    image = np.zeros(shape, np.uint8)
    assert MODEL.analyze(image) == MODEL.stream().update(image, 0) == []


def test_four_threads_sharing_a_model_give_the_results_of_a_serial_run():
    def process_image(model, seed):
        image, stream = toys.create_image(seed), model.stream()
        tracked = [summarize_faces(stream.update(np.roll(image, k, axis=1), k / 30)) for k in range(5)]
        return summarize_faces(model.analyze(image)), tracked

    unused = toys.create_model()  # so that the threads also race to fill its caches
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(process_image, [unused] * 32, range(32)))
    assert results == [process_image(MODEL, seed) for seed in range(32)]


def test_a_model_that_has_been_used_can_be_sent_to_a_worker():
    expected = summarize_faces(MODEL.analyze(IMAGE))
    assert summarize_faces(pickle.loads(pickle.dumps(MODEL)).analyze(IMAGE)) == expected


def test_a_stream_keeps_what_its_kernels_read_when_its_model_is_dropped():
    model = pickle.loads(pickle.dumps(mien.load()))
    stream = model.stream()
    assert stream.update(load_astronaut(), 0)
    references = [
        weakref.ref(component)
        for component in walk_components(model)
        if {"c", "c_passes", "c_transposed"} & vars(component).keys()
    ]
    del model
    gc.collect()
    assert references and all(component() is not None for component in references)


def test_the_number_of_trees_scales_both_tree_counts():
    doubled = MODEL.with_trees(2 * MODEL.trees)
    assert doubled.trees == 2 * MODEL.trees
    assert doubled.classifier.static_trees == 2 * MODEL.classifier.static_trees
    with pytest.raises(mien.InputError, match="number of trees"):
        MODEL.with_trees(0)


@pytest.mark.parametrize(
    "boxes",
    [(0, 0, 48, 48), [(0, 0, 48)], [(0, 0, 0, 48)], [(0, 0, 48, -1)], [(math.nan, 0, 9, 9)], ["face"]],
)
def test_what_is_not_a_list_of_boxes_is_refused(boxes):
    with pytest.raises(mien.InputError, match=r"\(x, y, w, h\)"):
        MODEL.analyze(IMAGE, boxes)


@pytest.mark.parametrize("min_face", [0, -5, math.nan, math.inf])
def test_min_face_must_be_a_size(min_face):
    with pytest.raises(mien.InputError, match="min_face"):
        MODEL.detect(IMAGE, min_face=min_face)
    with pytest.raises(mien.InputError, match="min_face"):
        MODEL.stream(min_face=min_face)


@pytest.mark.parametrize("component", ["detector", "aligner"])
def test_a_missing_component_is_named(component):
    model = replace(MODEL, **{component: None})
    with pytest.raises(mien.ModelError, match=f"has no {component}"):
        model.analyze(IMAGE)
    with pytest.raises(mien.ModelError, match=f"has no {component}"):
        model.stream()


def test_a_model_without_a_classifier_gives_landmarks_and_no_label():
    face = replace(MODEL, classifier=None).analyze(IMAGE, BOXES)[0]
    assert (face.label, face.probabilities) == ("", {})
    assert np.array_equal(face.landmarks, MODEL.analyze(IMAGE, BOXES)[0].landmarks)


def test_components_must_agree_on_the_landmarks():
    with pytest.raises(mien.ModelError, match="has 5 landmarks, expected 68"):
        replace(MODEL, aligner=toys.create_aligner(points=5))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(mien.ModelError, match=r"absent\.mien"):
        mien.load(tmp_path / "absent.mien")


def test_a_face_can_be_copied_and_pickled_with_all_of_its_fields():
    (face,) = toys.create_full_model().analyze(IMAGE, BOXES[:1])
    for copy in (pickle.loads(pickle.dumps(face)), deepcopy(face), replace(face)):
        assert copy.to_dict(landmarks=True) == face.to_dict(landmarks=True)
    assert face.actions and isinstance(face, mien.Face)


def test_an_image_with_too_many_faces_is_refused_and_not_truncated(monkeypatch):
    face_count = len(MODEL.analyze(IMAGE))
    monkeypatch.setattr(mien.pipeline, "MAX_FACES", face_count)
    assert len(MODEL.detect(IMAGE)) == face_count
    monkeypatch.setattr(mien.pipeline, "MAX_FACES", face_count - 1)
    with pytest.raises(mien.InputError, match=f"more than {face_count - 1} faces"):
        MODEL.analyze(IMAGE)


def test_eyes_above_the_image_hide_the_whole_face_from_the_expression_state():
    pipeline, image, masks = toys.create_full_model().create_pipeline(), Image(IMAGE), []
    pipeline._evaluate_occlusion = lambda _: ffi.new("float[]", [1, -1, -1])  # the eyes alone
    state = SimpleNamespace(
        update=lambda *arguments: masks.append(arguments[4]), label_index=0, is_label_confirmed=True
    )
    for top in (20, -8):
        observation = pipeline.observer.observe_box(image, mien.Box(30, top, 50, 50))
        assert pipeline.classify_expression(image, observation, None, state).occlusion_mask == EYES
    assert masks == [EYES, EYES | MOUTH]
