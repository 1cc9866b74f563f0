"""The first stage, on toy faces: features 0 to 2 show the label, 3 and 4 the actions, and 5 a subtle movement."""

import numpy as np
import pytest

from mien.expression import encode_rows
from mien_trainer.expression.network import CHANGE_GAIN, NetworkConfig, NetworkExamples, train_network
from mien_trainer.expression.pairs import PairSet
from mien_trainer.expression.siamese import SiameseConfig, average_networks, fine_tune_on_pairs
from mien_trainer.networks import Dense, OptimizerConfig, PrincipalComponents

FACE_COUNT, SUBTLE_FEATURE, SUBTLE_CHANGE = 600, 5, 29
FEATURES = np.random.default_rng(0).integers(30, 226, (FACE_COUNT, 12), np.uint8)
LABELS, ACTIONS = FEATURES[:, :3].argmax(axis=1), FEATURES[:, 3:5] / np.float32(255)
BASIS = PrincipalComponents.fit(FEATURES, 12, np.random.default_rng(0))
FACES = NetworkExamples(
    BASIS(FEATURES),
    np.where(np.arange(FACE_COUNT)[:, None] % 2, ACTIONS, np.nan),
    np.eye(3, dtype=np.float32)[LABELS],
)
ACTION_WEIGHTS = np.full(2, 3.0)


@pytest.fixture(scope="module")
def network():
    config = NetworkConfig(12, (24,), OptimizerConfig(600, 1e-2), input_noise_std=0.1, hidden_noise_std=0.1)
    return train_network(BASIS, FACES, np.ones(FACE_COUNT), ACTION_WEIGHTS, config, 0)


def assert_recognises_faces(network):
    action_network, encoder = network.quantize()
    assert action_network.layers[:-1] == encoder.layers[:-1]
    assert np.abs(action_network(FEATURES) - ACTIONS).mean() < 0.08
    assert (encode_rows(encoder, FEATURES)[:, :3].argmax(axis=1) == LABELS).mean() > 0.8
    differences = encode_rows(encoder, FEATURES).astype(int) - network.encode_components(FACES.components)
    assert np.abs(differences).max() <= 3


def test_network_learns_labels_and_partly_known_actions_on_shared_layers(network):
    assert_recognises_faces(network)


@pytest.mark.parametrize("run_count", [1, 3])
def test_fine_tuning_learns_a_change_that_is_smaller_than_the_differences_between_faces(network, run_count):
    def move_faces(features, moved):
        return features + np.outer(moved, np.arange(12) == SUBTLE_FEATURE).astype(np.uint8) * SUBTLE_CHANGE

    moved = np.arange(FACE_COUNT) % 2
    inputs, baselines = (
        np.pad(BASIS(rows), ((0, 0), (0, 1))) for rows in (move_faces(FEATURES, moved), FEATURES)
    )
    pairs = PairSet(inputs, baselines, np.eye(3)[moved], np.zeros((FACE_COUNT, 2)))
    config = SiameseConfig(
        OptimizerConfig(400, 2e-2, batch_size=64), input_noise_std=0.35, change_noise_std=0.05
    )
    runs = [
        fine_tune_on_pairs(network, pairs, FACES, ACTION_WEIGHTS, config, seed) for seed in range(run_count)
    ]
    fine_tuned = average_networks(runs)

    unseen = np.random.default_rng(1).integers(30, 226, (100, 12), np.uint8)
    before, after = (
        fine_tuned.encode_components(BASIS(move_faces(unseen, np.full(100, step)))) for step in (0, 1)
    )
    changes = (after.astype(int) - before)[:, -4:-1]
    assert np.median(changes[:, 1] - changes[:, 0]) > CHANGE_GAIN  # a logit
    assert_recognises_faces(fine_tuned)


def test_principal_components_keep_the_correlated_direction_and_fold_into_a_layer():
    rng = np.random.default_rng(0)
    signal = rng.normal(128, 30, (500, 1))
    features = (signal + rng.normal(0, 5, (500, 6))).clip(0, 255).astype(np.uint8)
    basis, layer = PrincipalComponents.fit(features, 1, rng), Dense(np.full((2, 1), 0.5), np.ones(2))
    assert abs(np.corrcoef(basis(features)[:, 0], signal[:, 0])[0, 1]) > 0.99
    assert basis.fold_into(layer)(features) == pytest.approx(layer(basis(features)), abs=1e-3)
