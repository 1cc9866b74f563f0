from dataclasses import replace

import numpy as np
import pytest

import oracles
import toys
from mien import ModelError
from mien.actions import ActionRegressor
from mien.component import get_pointer
from mien.expression import Predictor, encode_rows
from mien.expression.forest import Forest
from mien.expression.predictor import Pairs
from mien.layers import DenseLayer, Mlp

YAW_DEG, PITCH_DEG = 20.0, 0.0


def run_predictor(classifier, seed=0):
    """Return a predictor after a random frame, with random pairs of which the second is empty."""
    rng = np.random.default_rng(seed)
    pairs, features = Pairs(classifier), rng.integers(0, 256, len(classifier.pool), np.uint8)
    pairs.features[:] = (features + rng.normal(0, 40, pairs.features.shape)).clip(0, 255)
    pairs.priors[:] = rng.random(pairs.priors.shape)
    pairs.priors[1:2] = 0
    predictor = Predictor(classifier)
    predictor(features, YAW_DEG, PITCH_DEG, pairs)
    return predictor, features, pairs


def compute_leaf_sums(predictor, features, pairs):
    sums = np.zeros(predictor.sums.shape, int)
    for index, trees in enumerate(map(oracles.build_trees, predictor.classifier.forests)):
        for row, earlier in enumerate([features, *pairs.features]):
            inputs = np.concatenate([features, features.astype(int) - earlier])
            first, count = predictor.draws[row, index]
            sums[row] += sum(oracles.walk(trees[k % len(trees)], inputs) for k in range(first, first + count))
    return sums


@pytest.mark.parametrize("complete", [True, False])
@pytest.mark.parametrize("kind", toys.KINDS)
def test_sums_match_the_oracle(kind, complete):
    predictor, *frame = run_predictor(toys.create_classifier(kind=kind, complete=complete, trees=20, depth=5))
    assert predictor.sums[0].any()
    assert np.array_equal(predictor.sums, compute_leaf_sums(predictor, *frame))


@pytest.mark.parametrize("complete", [True, False])
@pytest.mark.parametrize(("labels", "depth"), [(2, 1), (7, 6), (8, 2), (9, 9), (64, 3)])
def test_any_labels_and_depth_and_a_sample_that_wraps_around(labels, depth, complete):
    names = tuple(map(str, range(labels)))
    classifier = toys.create_classifier(kind="full", labels=names, depth=depth, trees=13, complete=complete)
    predictor, *frame = run_predictor(replace(classifier, static_trees=300, pair_trees=31))
    assert np.array_equal(predictor.sums, compute_leaf_sums(predictor, *frame))


def test_the_largest_leaves_do_not_overflow():
    stumps = np.zeros((1000, 1), int)
    forest = Forest.create_complete(stumps, stumps, np.tile([-128, 127, 0], (1000, 2, 1)))
    predictor, *_ = run_predictor(
        replace(toys.create_classifier(kind="rf"), static=(forest,), static_trees=1000)
    )
    assert predictor.sums[0].tolist() == [-128_000, 127_000, 0]


@pytest.mark.parametrize("seed", range(5))
def test_trees_are_sampled_by_pose_and_prior(seed):
    classifier = replace(toys.create_classifier(seed, trees=50), static_trees=101, pair_trees=77)
    predictor, _, pairs = run_predictor(classifier, seed)
    counts, weights = predictor.draws[..., 1], classifier.pose_bins.get_weights(YAW_DEG, PITCH_DEG)
    assert counts.sum(axis=1).tolist() == [101, 77, 0, 77, 77]
    assert counts[0, :3] == pytest.approx(101 * weights, abs=1)
    for pair in (0, 2, 3):
        fractions = np.outer(weights, pairs.priors[pair] / pairs.priors[pair].sum())  # Eq. 10
        assert counts[pair + 1, 3:] == pytest.approx(77 * fractions.ravel(), abs=1)
    assert len(set(predictor.draws[[1, 3, 4], 3, 0])) == 3, "each pair starts at another tree"


def test_trees_of_an_empty_forest_are_reallocated():
    classifier = toys.create_classifier(kind="pcrf")
    predictor, *_ = run_predictor(
        replace(classifier, pairwise=(Forest.create_empty(3), *classifier.pairwise[1:]))
    )
    assert predictor.draws[1, 1, 1] == 0 and predictor.draws[1, :, 1].sum() == classifier.pair_trees


@pytest.mark.parametrize("leaf_kind", toys.LEAF_KINDS)
@pytest.mark.parametrize("kind", toys.KINDS)
def test_probabilities_match_the_oracle(kind, leaf_kind):
    classifier = toys.create_classifier(kind=kind, leaf_kind=leaf_kind)
    if leaf_kind == "refined":
        static_layer, change = (toys.create_linear_layer(seed, classifier.pool, 3) for seed in (1, 2))
        classifier = replace(
            classifier,
            static_linear=static_layer,
            pair_linear=replace(change, bias=static_layer.scales * 1e4),
        )
    predictor, features, pairs = run_predictor(classifier)

    def normalize_scores(scores):
        values = np.exp(scores) if leaf_kind == "refined" else scores + 1e-6
        return values / values.sum(axis=-1, keepdims=True)

    def apply_linear(linear, inputs):
        return linear.bias + linear.scales * (inputs @ linear.weights.T.astype(int)) if linear else 0

    static = predictor.sums[0] * classifier.static_scale / classifier.static_trees
    static += apply_linear(classifier.static_linear, features.astype(int) - 128)
    scores = (
        classifier.static_weight * static + predictor.sums[1:] * classifier.pair_scale / classifier.pair_trees
    )
    scores += apply_linear(classifier.pair_linear, features.astype(int) - pairs.features)
    weights = pairs.priors.sum(axis=1)
    pairwise = (
        weights @ normalize_scores(scores) / weights.sum()
        if classifier.pairwise
        else normalize_scores(static)
    )
    assert predictor(features, YAW_DEG, PITCH_DEG) == pytest.approx(normalize_scores(static), abs=1e-5)
    assert predictor(features, YAW_DEG, PITCH_DEG, pairs) == pytest.approx(pairwise, abs=1e-5)


def test_features_or_pairs_of_another_size_are_rejected():
    predictor, features, _ = run_predictor(toys.create_classifier())
    other_pairs = Pairs(toys.create_classifier(kind="rf"))
    for invalid, pairs in ((features[1:], None), (features.astype(np.int16), None), (features, other_pairs)):
        with pytest.raises(ModelError, match="expected"):
            predictor(invalid, 0, 0, pairs)


def create_encoder_classifier():
    pool, rng = toys.create_pool(), np.random.default_rng(0)
    hidden = DenseLayer.quantize(rng.normal(0, 0.002, (8, len(pool))), np.ones(8))
    action_layer = DenseLayer.from_floats(rng.normal(size=(2, 8)), np.zeros(2))
    output_layer = DenseLayer.quantize(rng.normal(0, 40, (len(pool) - 1, 8)), np.full(len(pool) - 1, 128))
    encoder = Mlp((hidden, output_layer), ("relu", "identity"))
    classifier = replace(
        toys.create_classifier(), pool=pool, encoder=encoder, neutral_features=np.zeros(len(pool), np.uint8)
    )
    return classifier, ActionRegressor(("a", "b"), pool, Mlp((hidden, action_layer), ("relu", "sigmoid")))


def test_forests_read_the_encoder_outputs():
    classifier, _ = create_encoder_classifier()
    predictor, features, pairs = run_predictor(classifier)
    (inputs,) = encode_rows(classifier.encoder, features[None])
    assert {0, 255} < set(inputs.tolist())
    assert np.array_equal(predictor.sums, compute_leaf_sums(predictor, inputs, pairs))


@pytest.mark.parametrize("occlusion_mask", [0, 2])
@pytest.mark.parametrize("is_shared", [True, False])
def test_hidden_values_of_the_action_regressor_give_the_same_inputs(is_shared, occlusion_mask):
    classifier, regressor = create_encoder_classifier()
    if not is_shared:
        hidden, output = regressor.network.layers
        layers = replace(hidden, bias=hidden.bias + 1), output
        regressor = replace(regressor, network=replace(regressor.network, layers=layers))
    features = np.random.default_rng(0).integers(0, 256, len(classifier.pool), np.uint8)
    c_actions = regressor.network.create_evaluator()(get_pointer(features))
    expected = list(Predictor(classifier).encode_features(features, occlusion_mask))
    assert (
        list(Predictor(classifier, regressor).encode_features(features, occlusion_mask, c_actions))
        == expected
    )
