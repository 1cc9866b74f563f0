"""Training and adapting on the encoder of a base model."""

from dataclasses import replace

import numpy as np
import pytest

import mien
import mien_export
import toy_data
import toys
from mien.expression import Predictor
from mien.layers import DenseLayer, Mlp
from mien_device.cli import main
from mien_trainer.data import open_dataset
from mien_trainer.evaluation.prediction import predict_probabilities
from mien_trainer.forest.adaptation import adapt_to_frames
from mien_trainer.forest.config import PRESETS
from mien_trainer.forest.training import train_classifier
from mien_trainer.forest.training_data import choose_design
from mien_trainer.forest.transfer import interpolate_leaves, select_labels
from mien_trainer.parallel import Workers


def add_encoder(classifier):
    """The encoder passes on all features but the last, whose input index is the speech level's."""
    count = len(classifier.pool) - 1
    layer = DenseLayer.quantize(np.eye(count, count + 1), np.full(count, 128))
    return replace(classifier, encoder=Mlp((layer,), ("identity",)))


def create_base_model():
    model = toys.create_model(resting=True)
    return replace(
        model,
        classifier=add_encoder(model.classifier),
        provenance={"classifier": "base data", "aligner": "aligner data"},
    )


def compute_accuracy(classifier, frames, mask):
    is_correct = predict_probabilities(classifier, frames, mask).argmax(axis=1) == frames.labels[mask]
    return is_correct[frames.is_key_frame[mask]].mean()


@pytest.fixture(scope="module")
def classifier():
    """Trained on nine subjects, with labels only for whole clips."""
    frames = replace(toy_data.create_frames(), has_unlabelled_onsets=True)
    config = replace(
        PRESETS["default"],
        tree_count=16,
        base_classifier=add_encoder(toys.create_classifier(over=toy_data.POOL)),
    )
    return train_classifier(frames, config, Workers(1), frames.subject_ids < 9).classifier


def test_clips_give_pairwise_forests_that_generalize_to_held_out_subjects(classifier):
    frames = toy_data.create_frames()
    assert classifier.encoder and classifier.kind == "mvpcrf"
    assert compute_accuracy(classifier, frames, frames.subject_ids >= 9) > 0.9


def test_clips_from_one_studio_do_not_overwrite_the_base_neutral_class(classifier):
    """In the new studio, the features of every face are offset, and so neutral faces are unlike the base's."""
    frames = toy_data.create_frames()
    offset = frames.features[frames.labels == 0].mean(axis=0) - frames.features[frames.labels == 1].mean(
        axis=0
    )
    studio = replace(frames, features=(frames.features + offset).clip(0, 255).astype(np.uint8))
    config = replace(PRESETS["default"], base_classifier=classifier)
    new, fine_tuned = (
        train_classifier(studio, replace(config, tree_count=count), Workers(1)).classifier
        for count in (16, None)
    )
    stills = replace(frames, is_in_clip=np.zeros(len(frames), bool), sequence_ids=np.arange(len(frames)))
    is_neutral = frames.labels == 0
    assert compute_accuracy(fine_tuned, stills, is_neutral) > 0.9
    assert compute_accuracy(new, stills, is_neutral) < 0.5
    assert not np.array_equal(fine_tuned.static[0].leaves, classifier.static[0].leaves)


def test_selected_labels_keep_their_static_scores_and_conditional_forests(classifier):
    indices, features = [2, 0], toy_data.create_frames().features[40]
    selected = select_labels(classifier, tuple(classifier.labels[index] for index in indices))
    expected = Predictor(classifier)(features, 0, 0)[indices]
    np.testing.assert_allclose(Predictor(selected)(features, 0, 0), expected / expected.sum(), atol=1e-3)
    np.testing.assert_array_equal(selected.pairwise[0].leaves, classifier.pairwise[2].leaves[:, indices])


@pytest.mark.parametrize("fraction", [0, 0.3, 1])
def test_interpolated_leaves_are_a_weighted_mean(classifier, fraction):
    end = replace(classifier, static_scale=3 * classifier.static_scale, pair_scale=5 * classifier.pair_scale)
    result = interpolate_leaves(classifier, end, fraction)
    assert result.static_scale == pytest.approx((1 + 2 * fraction) * classifier.static_scale)
    assert result.pair_scale == pytest.approx((1 + 4 * fraction) * classifier.pair_scale)
    for forest, expected in zip(result.forests, classifier.forests, strict=True):
        np.testing.assert_array_equal(forest.leaves, expected.leaves)


def test_adaptation_maps_a_subset_of_the_labels_and_keeps_the_splits(classifier):
    person = toy_data.create_frames(2, identity=0, signal=25, seed=5)
    recording = person.select_rows((person.subject_ids == 0) & (person.clip_labels == 2))
    recording = replace(
        recording,
        label_names=("neutral", "surprise"),
        labels=np.minimum(recording.labels, 1),
        clip_labels=recording.clip_labels - 1,
    )
    adapted = adapt_to_frames(classifier, recording)
    mask = (person.subject_ids == 1) & (person.clip_labels == 2)
    assert all(
        np.array_equal(old.splits, new.splits)
        for old, new in zip(classifier.forests, adapted.forests, strict=True)
    )
    assert compute_accuracy(adapted, person, mask) == 1 > compute_accuracy(classifier, person, mask)


@pytest.mark.parametrize(
    ("labels", "changes", "expected"),
    [
        (("neutral", "happy"), {}, True),
        (("neutral", "wink"), {}, False),
        (("happy", "surprise"), {}, False),
        (("neutral", "happy"), {"feature_count": 90}, False),
        (("neutral", "happy"), {"kind": "rf"}, False),
    ],
)
def test_encoder_is_used_only_for_its_own_labels_and_default_options(tmp_path, labels, changes, expected):
    dataset = open_dataset(toy_data.write_photos(tmp_path, 1, labels))
    config = choose_design(replace(PRESETS["default"], **changes), dataset, create_base_model())
    assert (config.base_classifier is not None) == expected


def test_model_from_photos_keeps_the_base_pairs_and_credits_all_its_training_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mien_export.save(create_base_model(), "base.mien")
    toy_data.write_photos(tmp_path, labels=("neutral", "happy"))
    command = (
        f"train {tmp_path / 'faces.csv'} --out own.mien --base base.mien --jobs 1 --cache cache --trees 8"
    )
    assert main(command.split()) == 0
    model = mien.load("own.mien")
    faces = [model.analyze(toy_data.draw_stripes(flag, 99), [(0, 0, 48, 48)])[0] for flag in (False, True)]
    assert [face.label for face in faces] == ["neutral", "happiness"]
    base_forests = create_base_model().classifier.pairwise[:2]  # those of its first two labels
    for forest, base_forest in zip(model.classifier.pairwise[:2], base_forests, strict=True):
        np.testing.assert_array_equal(forest.leaves, base_forest.leaves[:, :2])
    assert model.provenance["aligner"] == "aligner data"
    assert model.provenance["classifier"].startswith("faces.csv (") and model.provenance[
        "classifier"
    ].endswith("base data")
