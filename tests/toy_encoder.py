"""A toy model with an eye model, and with an encoder that shares its hidden layer with the action regressor."""

from dataclasses import replace

import numpy as np

import toys
from mien.actions import ActionRegressor
from mien.layers import DenseLayer, Mlp
from toy_eyes import create_eye_model

DESCRIPTOR_SIZE, HIDDEN_SIZE = 40, 24


def create_encoder_model(used_feature_count=None):
    """The networks read the pool's first `used_feature_count` features; all, by default."""
    model, rng = toys.create_full_model(), np.random.default_rng(0)
    pool = model.classifier.pool
    weights = rng.normal(0, 0.002, (HIDDEN_SIZE, len(pool)))
    if used_feature_count:
        weights[:, used_feature_count:] = 0
        model = replace(model, verifier=toys.create_verifier(), occlusion_classifier=None)
    hidden = DenseLayer.quantize(weights, np.ones(HIDDEN_SIZE))
    descriptor = DenseLayer.quantize(
        rng.normal(0, 12, (DESCRIPTOR_SIZE, HIDDEN_SIZE)), np.full(DESCRIPTOR_SIZE, 128)
    )
    actions = DenseLayer.quantize(
        rng.normal(0, 0.3, (len(model.actions), HIDDEN_SIZE)), np.zeros(len(model.actions))
    )
    input_sized_pool = toys.create_pool(distances=DESCRIPTOR_SIZE + 1, angles=0, boxes=0)
    classifier = replace(
        toys.create_classifier(over=input_sized_pool, resting=True),
        pool=pool,
        encoder=Mlp((hidden, descriptor), ("relu", "identity")),
        neutral_features=model.classifier.neutral_features,
    )
    regressor = ActionRegressor(model.actions, pool, Mlp((hidden, actions), ("relu", "sigmoid")))
    return replace(model, classifier=classifier, action_regressor=regressor, eye_model=create_eye_model())
