import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oracles
from mien.component import get_pointer
from mien_trainer._kernels import lib
from mien_trainer.forest.bootstraps import Population, sample_bags, sample_balanced_indices
from mien_trainer.forest.growing import MAX_THRESHOLDS, Template, TreeGrower

seeded = settings(max_examples=40, deadline=None, derandomize=True)
seeds = st.integers(0, 2**32 - 1)


def compute_impurity(labels, entropy):
    fractions = np.unique(labels, return_counts=True)[1] / len(labels)
    return len(labels) * (-(fractions * np.log2(fractions)).sum() if entropy else 1 - (fractions**2).sum())


@seeded
@given(seeds, st.integers(1, 400), st.integers(1, 9), st.booleans())
def test_impurities_match_their_definition(seed, count, label_count, entropy):
    rng = np.random.default_rng(seed)
    labels, values = np.sort(rng.integers(label_count, size=count)), rng.integers(-255, 256, count, np.int16)
    thresholds = rng.integers(-256, 256, MAX_THRESHOLDS, np.int16)
    ends = np.cumsum(np.unique(labels, return_counts=True)[1], dtype=np.int32)
    actual = np.empty(MAX_THRESHOLDS, np.float32)
    lib.mien_compute_impurities(
        get_pointer(values),
        get_pointer(ends),
        len(ends),
        get_pointer(thresholds),
        entropy,
        get_pointer(actual),
    )
    expected = [
        compute_impurity(labels[right], entropy) + compute_impurity(labels[~right], entropy)
        if 0 < right.sum() < count
        else np.inf
        for right in values > thresholds[:, None]
    ]
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=0.01)


@seeded
@given(seeds, st.integers(1, 60), st.sampled_from(["gini", "entropy"]))
def test_fully_grown_tree_overfits_random_labels_of_pairs(seed, count, kind):
    rng = np.random.default_rng(seed)
    features = rng.integers(0, 256, (count, 10), np.uint8)
    examples = np.column_stack(
        [rng.permutation(count), rng.permutation(count), np.sort(rng.integers(3, size=count))]
    )
    templates = [Template(0, 10, 4, 0, 255), Template(10, 10, 4, -255, 255)]
    (tree,) = oracles.build_trees(
        TreeGrower(features.T.copy(), 3, impurity=kind).grow_tree(examples, templates, seed)
    )
    for current, earlier, label in examples:
        inputs = np.r_[features[current], features[current].astype(int) - features[earlier]]
        assert oracles.walk(tree, inputs).tolist() == (127 * np.eye(3)[label]).tolist()


def test_root_splits_on_the_informative_input_of_a_template_with_candidates():
    rng = np.random.default_rng(0)
    columns, labels = rng.integers(0, 256, (6, 200), np.uint8), np.arange(200) // 100
    columns[1] = columns[4] = 50 + 100 * labels
    grower, examples = TreeGrower(columns, 2), np.column_stack([np.arange(200), np.arange(200), labels])
    tree = grower.grow_tree(examples, grower.create_templates([3, 3], [0, 30], examples), 0)
    assert tree.inputs.tolist() == [4]
    assert 50 <= tree.thresholds[0] < 150


def test_identical_examples_share_a_leaf():
    examples = np.array([[0, 0, 0], [1, 1, 1], [2, 2, 1], [3, 3, 1]])
    tree = TreeGrower(np.full((2, 4), 9, np.uint8), 2).grow_tree(examples, [Template(0, 2, 2, 0, 255)], 0)
    assert tree.leaves.tolist() == [[32, 95]]


@pytest.mark.parametrize(("counts", "expected_count"), [((90, 30, 20), 20), ((400, 498, 2), 300)])
def test_bootstrap_is_downsampled_unless_a_label_is_very_rare(counts, expected_count):
    labels = np.repeat([0, 1, 3], counts)
    indices = sample_balanced_indices(labels, np.random.default_rng(0))
    assert labels[indices].tolist() == np.repeat([0, 1, 3], expected_count).tolist()
    assert len(set(indices)) == 2 * expected_count + min(expected_count, counts[2])


def test_bags_are_distinct_fractions_of_the_subjects():
    bags = sample_bags(20, 30, 2 / 3, np.random.default_rng(0))
    assert (bags.sum(axis=1) == 20).all()
    assert len(np.unique(bags, axis=0)) == 20


@seeded
@given(seeds)
def test_pairs_join_two_frames_of_one_subject_conditioned_on_the_earlier_label(seed):
    rng = np.random.default_rng(seed)
    labels, subjects = rng.integers(3, size=(2, 14))
    population = Population.from_pairs(labels, subjects, labels >= 0, labels == 1)
    pairs = population.sample_examples(np.arange(len(population.frames)).repeat(200), rng)
    assert set(map(tuple, pairs.tolist())) == {
        (current, earlier, labels[current])
        for current in range(14)
        for earlier in range(14)
        if current != earlier and subjects[current] == subjects[earlier] and labels[earlier] == 1
    }
