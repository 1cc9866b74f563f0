import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import oracles
import toy_data
import toys
from mien_trainer.estimators import FaceFeatures, ForestClassifier


def test_forest_passes_scikit_learn_estimator_checks():
    check_estimator(ForestClassifier(5), on_skip=None)


@pytest.mark.parametrize("leaves", ["vote", "refined"])
def test_forest_learns_features_on_any_scale(leaves):
    forest = ForestClassifier(40, max_features=4, leaves=leaves, random_state=0)
    assert cross_val_score(forest, *load_wine(return_X_y=True), cv=3).mean() > 0.9


def test_probabilities_are_the_mean_of_the_leaves():
    frames = toy_data.create_frames(3, signal=3)
    forest = ForestClassifier(7, random_state=0).fit(
        frames.features, frames.labels, groups=frames.subject_ids
    )
    trees = oracles.build_trees(forest.forest_)
    votes = [np.mean([oracles.walk(tree, row) for tree in trees], axis=0) / 127 for row in frames.features]
    np.testing.assert_allclose(forest.predict_proba(frames.features), votes)
    np.testing.assert_allclose(forest.predict_proba(frames.features.astype(float)), votes)


def test_pipeline_classifies_image_files(tmp_path):
    toy_data.write_photos(tmp_path)
    indices, paths = np.arange(24), [tmp_path / f"{index}.png" for index in range(24)]
    pipeline = make_pipeline(FaceFeatures(90, base=toys.create_model()), ForestClassifier(20, random_state=0))
    assert cross_val_score(pipeline, paths, indices % 2, groups=indices // 4, cv=GroupKFold(3)).mean() == 1


def test_transform_matches_fit_transform_and_warns_on_a_blank_image():
    images = [toy_data.draw_stripes(True, seed) for seed in range(5)]
    features = FaceFeatures(90, base=toys.create_model())
    np.testing.assert_array_equal(features.fit_transform(images), features.transform(images))
    with pytest.warns(UserWarning, match="no face in image 0"):
        assert features.transform([np.zeros((48, 48), np.uint8)]).shape == (
            1,
            len(features.get_feature_names_out()),
        )
