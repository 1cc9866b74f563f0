"""Compressing a model to a budget."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import golden
import mien
import photos
import toy_data
import toys
from mien.expression import Predictor
from mien.features import FeaturePool
from mien.layers import DenseLayer
from mien.videofile import read_video
from mien_device.sources.find import DEMO_CLIP
from mien_export import prune_features, shrink, to_bytes
from mien_export.budget import compute_min_bytes
from mien_export.quantization import quantize_layers
from mien_export.traversal import walk_components
from mien_export.tree_pruning import prune_to_count, prune_trees
from mien_trainer.forest.distillation import distil_classifier
from toy_encoder import create_encoder_model

seeded = settings(max_examples=10, derandomize=True, deadline=None)
kinds = st.sampled_from(toys.KINDS)


def run_stream(model):
    stream = model.stream()
    faces = [face for frame in range(5) for face in stream.update(toys.create_image(frame), frame / 8)]
    assert faces
    return [(face.score, face.probabilities, face.actions, face.covered) for face in faces]


def compute_centred_logits(classifier, rows):
    predictor = Predictor(classifier)
    logits = np.log([predictor(row, 0, 0) for row in rows])
    return logits - logits.mean(axis=1, keepdims=True)


@seeded
@given(st.integers(0, 1000), kinds, st.booleans(), st.integers(0, 2))
def test_feature_pruning_preserves_outputs(seed, kind, complete, depth):
    pool = toys.create_pool(seed, distances=60, angles=60, boxes=40)
    model = toys.create_model(seed, kind=kind, complete=complete, trees=2, depth=depth, over=pool)
    pruned = shrink(model)
    assert len(pruned.classifier.pool) < len(pool)
    assert run_stream(pruned) == run_stream(model)


def test_shared_pool_is_pruned_once_for_all_components():
    model = toys.create_full_model(trees=1, depth=1, kind="full", over=toys.create_pool(distances=200))
    feature_count = len(model.classifier.pool)
    layers = [
        c for c in walk_components(model) if isinstance(c, DenseLayer) and c.input_count == feature_count
    ]
    for index, layer in enumerate(layers):
        layer.weights.flags.writeable = True
        layer.weights[:, np.arange(feature_count) != 7 * index] = 0
    pruned = prune_features(model)
    (pool,) = {component for component in walk_components(pruned) if isinstance(component, FeaturePool)}
    assert len(layers) == 5 <= len(pool) < 50
    assert run_stream(pruned) == run_stream(model)


def test_encoder_is_pruned_by_its_weights():
    model = create_encoder_model(used_feature_count=16)
    pruned = prune_features(model)
    assert len(pruned.classifier.pool) == 16
    assert run_stream(pruned) == run_stream(model)


def test_compression_keeps_the_shared_hidden_layer_shared():
    model = create_encoder_model()
    compressed = shrink(model, max_bytes=compute_min_bytes(model))
    layer = to_bytes(compressed.classifier.encoder.layers[0])
    assert layer == to_bytes(compressed.action_regressor.network.layers[0])
    assert layer != to_bytes(model.classifier.encoder.layers[0])


def test_size_below_the_minimum_is_refused_with_that_minimum():
    model = toys.create_full_model()
    with pytest.raises(mien.InputError, match=f"is 1,000, .* at least {compute_min_bytes(model) // 1000}kB"):
        shrink(model, max_bytes=1000)


@pytest.mark.parametrize("path", sorted(golden.DIRECTORY.glob("*.mien")), ids=lambda path: path.stem)
def test_every_format_version_can_be_compressed(path):
    model = mien.load(path)
    max_bytes = compute_min_bytes(model)
    assert len(to_bytes(shrink(model, max_bytes=max_bytes))) <= max_bytes
    assert run_stream(shrink(model)) == run_stream(model)


@pytest.mark.parametrize(
    "model",
    [
        toys.create_full_model(kind="pcrf", trees=60),
        toys.create_model(trees=40, leaf_kind="vote", complete=False),
    ],
    ids=["linear terms", "votes"],
)
@pytest.mark.parametrize("fraction", [0, 0.4, 0.9])
def test_size_is_just_within_any_budget_from_the_minimum(model, fraction):
    min_bytes = compute_min_bytes(model)
    budget = int(min_bytes + fraction * (len(to_bytes(model)) - min_bytes))
    compressed = shrink(model, max_bytes=budget, refit=lambda classifier: classifier)
    assert 0.9 * budget < len(to_bytes(compressed)) <= budget
    assert compressed.actions == model.actions and run_stream(compressed)


def test_model_within_budget_is_unchanged():
    model = toys.create_full_model()
    assert to_bytes(shrink(model, max_bytes=10**6, max_trees=6, refit=pytest.fail)) == to_bytes(model)


def test_every_large_component_is_compressed():
    model = toys.create_full_model(kind="pcrf", trees=60, over=toys.create_pool(distances=900))
    compressed = shrink(model, max_bytes=compute_min_bytes(model))
    for name in ("verifier", "aligner", "classifier", "action_regressor", "occlusion_classifier"):
        assert len(to_bytes(getattr(compressed, name))) < len(to_bytes(getattr(model, name))) - 300, name


def test_bundled_model_in_400_kb_gives_similar_outputs():
    model = mien.load()
    original, compressed = (
        m.analyze(photos.load_astronaut())[0] for m in (model, shrink(model, max_bytes=400_000))
    )
    assert compressed.label == original.label == "happiness"
    assert np.abs(compressed.landmarks - original.landmarks).mean() < 1
    assert compressed.actions == pytest.approx(original.actions, abs=0.2)


def test_smallest_bundled_model_gives_similar_stream_labels():
    model = mien.load()
    streams = model.stream(), shrink(model, max_bytes=compute_min_bytes(model)).stream()
    labels = [[s.update(*frame)[0].label for s in streams] for frame in read_video(DEMO_CLIP, grey=True)]
    assert np.mean([original == compressed for original, compressed in labels]) > 0.9


def test_max_trees_applies_to_each_forest():
    compressed = shrink(toys.create_full_model(kind="pcrf", trees=20), max_trees=6).classifier
    assert [len(forest) for forest in compressed.forests] == [6] * 4
    assert (compressed.static_trees, compressed.pair_trees) == (6, 13)


def test_too_few_trees_are_refused_unless_a_linear_term_replaces_them():
    with pytest.raises(mien.InputError, match=r"expected at least \d+$") as caught:
        shrink(toys.create_model(trees=50), max_trees=1)
    assert run_stream(shrink(toys.create_model(trees=50), max_trees=int(str(caught.value).split()[-1])))

    original = toys.create_classifier(kind="rf", trees=50, resting=True)
    rows = np.random.default_rng(0).integers(0, 256, (200, len(original.pool)), np.uint8)
    single_tree = replace(original, static=(original.static[0].select([0]),), static_trees=1)
    pruned_error, unweighted_error = (
        (compute_centred_logits(c, rows) - compute_centred_logits(original, rows)).std()
        for c in (prune_to_count(original, 1), single_tree)
    )
    assert pruned_error < unweighted_error / 2


@pytest.mark.parametrize("max_error", [0.2, 0.8])
def test_pruning_error_matches_its_estimate(max_error):
    original = toys.create_classifier(kind="rf", trees=400, depth=5)
    rows = np.random.default_rng(0).integers(0, 256, (300, len(original.pool)), np.uint8)
    errors = compute_centred_logits(prune_trees(original, max_error, 1), rows) - compute_centred_logits(
        original, rows
    )
    assert errors.std() == pytest.approx(max_error, rel=0.25)


def test_few_pairwise_trees_are_refused_even_if_their_variance_is_low():
    classifier = replace(toys.create_classifier(trees=100, resting=True), pair_scale=1e-3)
    with pytest.raises(mien.InputError, match=r"is 14, .* at least 15$"):
        prune_to_count(classifier, 14)


def test_pose_bins_merge_only_under_a_static_forest_for_all_poses():
    original = toys.create_classifier(trees=100)
    assert prune_trees(original, 1, 0.3).kind == "mvpcrf"
    assert prune_trees(replace(original, static=original.static[:1]), 1, 0.3).kind == "pcrf"


def test_doubling_the_step_saves_one_bit_and_preserves_row_sums():
    linear = toys.create_linear_layer(0, toys.create_pool(distances=4000), 8)
    fine, coarse = (quantize_layers(linear, relative_step) for relative_step in (0.2, 0.4))
    saved_bits = 8 * (len(to_bytes(fine)) - len(to_bytes(coarse))) / linear.weights.size
    assert saved_bits == pytest.approx(1, abs=0.25)
    zero_features = np.zeros((1, linear.input_count), np.uint8)
    assert (np.abs(coarse(zero_features) - linear(zero_features)) < 65 * coarse.scales).all()


@pytest.mark.parametrize("kind", ["rf", "mvrf"])
def test_refitting_reduces_pruning_error_on_held_out_subjects(kind):
    frames = toy_data.create_frames(40, identity=30, yaws=(-30, 30))
    model = toys.create_model(kind=kind, trees=60, over=frames.pool)
    teacher, held_out = model.classifier, frames.select_rows(frames.subject_ids >= 30)
    student = replace(teacher, static=tuple(forest.select(np.arange(20)) for forest in teacher.static))

    def predict_probabilities(classifier):
        predictor = Predictor(classifier)
        return np.array(
            [
                predictor(row, *pose).copy()
                for row, pose in zip(held_out.features, held_out.poses_deg, strict=True)
            ]
        )

    refitted = distil_classifier(teacher, frames.select_rows(frames.subject_ids < 30), student)
    before, after = (
        np.abs(predict_probabilities(classifier) - predict_probabilities(teacher)).mean()
        for classifier in (student, refitted)
    )
    assert after < 0.6 * before
