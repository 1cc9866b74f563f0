from dataclasses import replace

import numpy as np
import pytest

import toys
from mien import ModelError

BOX = 20, 10, 60, 60


def test_faces_have_the_regressors_actions_in_images_and_streams():
    model = toys.create_model()
    model = replace(model, action_regressor=toys.create_action_regressor(0, model.classifier.pool))
    (face,) = model.analyze(toys.create_image(), [BOX])
    expected = model.action_regressor(face.observation.get_features(model.classifier.pool)[None])[0]
    assert tuple(face.actions) == model.actions and np.ptp(expected) > 0.05
    assert list(face.actions.values()) == pytest.approx(expected, abs=1e-5)
    stream = model.stream()
    faces = [face for step in range(20) for face in stream.update(toys.create_image(), step / 10)]
    assert {tuple(face.actions) for face in faces} == {model.actions}


def test_a_model_without_actions_gives_none():
    model = replace(toys.create_model(), action_regressor=None)
    assert (model.actions, model.gestures, model.analyze(toys.create_image(), [BOX])[0].actions) == (
        (),
        (),
        {},
    )


def test_names_must_match_the_networks_outputs():
    with pytest.raises(ModelError, match="output_count is 3, expected an integer from 2 to 2"):
        replace(toys.create_action_regressor(0, toys.create_pool()), names=("jawOpen", "cheekPuff"))
