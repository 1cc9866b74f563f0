"""Each graph, in onnxruntime, against an oracle or the kernels."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oracles
import toys
from mien.expression.forest import LEFT_IS_LEAF, RIGHT_IS_LEAF, Forest, pack_splits
from mien.features import FeatureExtractor
from mien.image import Image
from mien.landmarks import Crop
from mien.storage.onnx_directory import open_session
from mien_export.onnx import forests
from mien_export.onnx.crop import build_crop_graph
from mien_export.onnx.features import build_feature_graph

pytest.importorskip("onnxruntime")

FEATURE_COUNT, ROW_COUNT = 20, 12
BOTH_LEAVES = LEFT_IS_LEAF | RIGHT_IS_LEAF

seeded = settings(max_examples=30, derandomize=True, deadline=None)
seeds = st.integers(0, 2**32 - 1)
opsets = st.sampled_from([3, 5])


def assert_sums_match_oracle(forest, features, earlier, draws, opset):
    session = open_session(
        forests.build_forest_graph(forest, FEATURE_COUNT, paired=True, opset=opset).to_bytes()
    )
    (sums,) = session.run(None, {"features": features, "earlier": earlier, "draws": draws})
    inputs = np.c_[features, features.astype(int) - earlier]
    leaves = np.array([[oracles.walk(tree, row) for tree in oracles.build_trees(forest)] for row in inputs])
    np.testing.assert_array_equal(sums, np.einsum("rt,rtl->rl", draws, leaves))


def create_random_inputs(rng, forest):
    features = rng.integers(0, 256, (ROW_COUNT, FEATURE_COUNT), np.uint8)
    earlier = (features + rng.integers(-40, 40, features.shape)).clip(0, 255).astype(np.uint8)
    return features, earlier, rng.integers(0, 3, (ROW_COUNT, len(forest)), np.int32)


@seeded
@given(seeds, st.integers(1, 12), st.integers(0, 5), st.booleans(), st.sampled_from([2, 7, 64]), opsets)
def test_random_forests(seed, count, depth, complete, labels, opset):
    rng = np.random.default_rng(seed)
    forest = toys.create_forest(rng, trees=count, depth=depth, complete=complete, paired=True, labels=labels)
    assert_sums_match_oracle(forest, *create_random_inputs(rng, forest), opset)


@seeded
@given(seeds, st.lists(st.sampled_from([0, 0, 1, 2]), min_size=1, max_size=6), opsets)
def test_single_leaf_trees_at_any_index(seed, depths, opset):
    rng = np.random.default_rng(seed)
    forest = Forest.concatenate(
        [toys.create_forest(rng, trees=1, depth=depth, paired=True) for depth in depths]
    )
    assert_sums_match_oracle(forest, *create_random_inputs(rng, forest), opset)


@pytest.mark.parametrize("opset", [3, 5])
@pytest.mark.parametrize("root_flags", [LEFT_IS_LEAF, RIGHT_IS_LEAF])
def test_roots_with_one_leaf_child(root_flags, opset):
    """Without an offset, the second root's children would share an index, which onnxruntime 1.21 misreads."""
    rng = np.random.default_rng(0)
    splits = pack_splits(np.arange(8), np.full(8, 128), np.tile([root_flags, BOTH_LEAVES], 4))
    forest = Forest(np.full(4, 2, np.uint32), splits, rng.integers(-128, 128, (12, 3), np.int8))
    assert_sums_match_oracle(forest, *create_random_inputs(rng, forest), opset)


@seeded
@given(st.integers(-255, 254), opsets)
def test_a_tie_goes_left(threshold, opset):
    inputs, thresholds = np.array([[0], [FEATURE_COUNT]]), np.array([[abs(threshold)], [threshold]])
    forest = Forest.create_complete(inputs, thresholds, np.array([[[1, 0], [0, 1]]] * 2))
    changes = threshold + np.array([0, 1])
    features, earlier = np.zeros((2, 4, FEATURE_COUNT), np.uint8)
    features[:2, 0], earlier[:2, 0] = changes.clip(0), (-changes).clip(0)
    features[2:, 0] = abs(threshold), min(abs(threshold) + 1, 255)
    draws = np.array([[0, 1], [0, 1], [1, 0], [1, 0]], np.int32)
    session = open_session(
        forests.build_forest_graph(forest, FEATURE_COUNT, paired=True, opset=opset).to_bytes()
    )
    (sums,) = session.run(None, {"features": features, "earlier": earlier, "draws": draws})
    assert sums[:, 1].tolist() == [0, 1, 0, abs(threshold) < 255]


@pytest.mark.parametrize("opset", [3, 5])
def test_large_forest_is_split_across_operators(monkeypatch, opset):
    monkeypatch.setattr(forests, "MAX_OPERATOR_LEAVES", 10)
    forest = toys.create_forest(trees=20, depth=4, complete=False, paired=True)
    graph = forests.build_forest_graph(forest, FEATURE_COUNT, paired=True, opset=opset)
    assert sum(node.op_type.startswith("TreeEnsemble") for node in graph.nodes) > 3
    assert_sums_match_oracle(forest, *create_random_inputs(np.random.default_rng(0), forest), opset)


@pytest.mark.parametrize(
    ("opset", "ir_version", "main_opset", "operator"),
    [(5, 10, 21, "TreeEnsemble"), (3, 8, 16, "TreeEnsembleRegressor")],
)
def test_ir_and_opset_versions(opset, ir_version, main_opset, operator):
    model = onnx.load_from_string(
        forests.build_forest_graph(toys.create_forest(), FEATURE_COUNT, paired=False, opset=opset).to_bytes()
    )
    onnx.checker.check_model(model, full_check=True)
    assert model.ir_version == ir_version
    assert {entry.domain: entry.version for entry in model.opset_import} == {
        "": main_opset,
        "ai.onnx.ml": opset,
    }
    assert [node.op_type for node in model.graph.node if node.domain] == [operator]


@seeded
@given(
    seeds,
    st.sampled_from([16, 33, 64]),
    st.sampled_from([(9, 7, 5), (70, 0, 0), (0, 70, 0), (0, 0, 70), (0, 1, 1)]),
    st.sampled_from([0, 0.3, 1, 1.3, 2, 9]),
    opsets,
)
def test_crop_and_features_match_the_kernels(seed, crop_size, counts, scale, opset):
    rng = np.random.default_rng(seed)
    pool = toys.create_pool(rng, crop_size=crop_size, distances=counts[0], angles=counts[1], boxes=counts[2])
    image, transform = toys.create_image(rng), scale * np.exp(1j * rng.uniform(-3, 3, (3, 1)))
    points = oracles.as_complex(pool.mean_shape) + rng.normal(0, 1, (3, 68))
    landmarks = (oracles.as_points(points * transform) + rng.uniform(0, 100, (3, 1, 2))).astype(np.float32)

    crops, shapes = open_session(build_crop_graph(pool, opset).to_bytes()).run(
        None, {"image": image, "landmarks": landmarks}
    )
    (features,) = open_session(build_feature_graph(toys.create_classifier(over=pool), opset).to_bytes()).run(
        None, {"crop": crops, "shape": shapes}
    )
    crop, extractor = Crop(pool.crop_size, pool.mean_shape), FeatureExtractor(pool)
    for face in range(3):
        crop.warp_face(Image(image), landmarks[face])
        np.testing.assert_array_equal(crops[face], crop.pixels)
        np.testing.assert_allclose(shapes[face], crop.shape, atol=1e-4)
        np.testing.assert_allclose(
            features[face].astype(int), extractor.extract_from_crop(crop), atol=1, rtol=0
        )
