from dataclasses import replace

import numpy as np
import pytest

import toy_data
import toys
from mien import InputError, Model
from mien_export import prune_features, to_bytes
from mien_trainer.evaluation.prediction import predict_probabilities
from mien_trainer.forest.adaptation import adapt_to_frames
from mien_trainer.forest.config import PRESETS
from mien_trainer.forest.pose_binning import assign_trainable_bins
from mien_trainer.forest.training import choose_kind, train_classifier
from mien_trainer.parallel import Workers

PAPER, DEFAULT = replace(PRESETS["paper"], tree_count=30), replace(PRESETS["default"], tree_count=20)
FRAMES, VIEWS = toy_data.create_frames(), toy_data.create_frames(yaws=(-35, 0, 35))
SERIAL = Workers(1)


def compute_accuracy(classifier, frames, mask):
    is_correct = predict_probabilities(classifier, frames, mask).argmax(axis=1) == frames.labels[mask]
    return is_correct[frames.is_key_frame[mask]].mean()


@pytest.mark.parametrize(
    "config", [PAPER, replace(PAPER, leaf_kind="refined"), DEFAULT], ids=["votes", "refined", "boosted"]
)
@pytest.mark.parametrize("kind", toys.KINDS)
def test_each_kind_generalizes_to_held_out_subjects(kind, config):
    frames = VIEWS if kind.startswith("mv") else FRAMES
    classifier = train_classifier(
        frames, replace(config, kind=kind), SERIAL, frames.subject_ids < 9
    ).classifier
    assert classifier.kind == kind
    assert compute_accuracy(classifier, frames, frames.subject_ids >= 9) > 0.9


def test_pairs_are_more_accurate_when_identity_dominates_the_features():
    frames = toy_data.create_frames(40, identity=30, signal=10)
    classifier = train_classifier(frames, PAPER, SERIAL, frames.subject_ids < 25).classifier
    static = compute_accuracy(replace(classifier, pairwise=()), frames, frames.subject_ids >= 25)
    assert compute_accuracy(classifier, frames, frames.subject_ids >= 25) > static + 0.1


def test_kind_is_chosen_from_the_data():
    photos = replace(FRAMES, is_in_clip=~FRAMES.is_in_clip)
    assert [choose_kind(frames, PAPER) for frames in (FRAMES, VIEWS, photos)] == ["pcrf", "mvpcrf", "rf"]


def test_pairwise_kind_is_rejected_if_no_subject_has_two_labels():
    with pytest.raises(InputError, match="learns from pairs"):
        train_classifier(
            replace(FRAMES, subject_ids=np.arange(len(FRAMES))), replace(PAPER, kind="pcrf"), SERIAL
        )


@pytest.mark.parametrize("config", [PAPER, DEFAULT])
def test_label_of_no_earlier_frame_gets_no_trees(config):
    frames = replace(
        FRAMES, subject_ids=np.where(FRAMES.labels == 2, 100 + FRAMES.sequence_ids, FRAMES.subject_ids)
    )
    classifier = train_classifier(frames, config, SERIAL).classifier
    assert [len(forest) for forest in classifier.pairwise] == (
        [5, 1, 0] if config.is_boosted else [30, 30, 0]
    )
    assert compute_accuracy(classifier, frames, frames.clip_labels == 1) > 0.9


def test_sparse_bin_is_merged_and_bin_weights_are_monotonic():
    frames = toy_data.create_frames(yaws=(-35, 0, 17.5))
    frames = frames.select_rows((frames.poses_deg[:, 0] > -20) | (frames.subject_ids < 2))
    binning = assign_trainable_bins(frames)
    assert binning.centres_deg.tolist() == [[0, 0], [17.5, 0]]
    bins = binning.estimate_pose_bins(frames.poses_deg)
    weights = [bins.get_weights(yaw_deg, 0)[1] for yaw_deg in (-90, 0, 5, 8, 12, 18, 90)]
    assert weights == sorted(weights)
    assert weights[1] < 0.05 < 0.2 < weights[3] < 0.8 < 0.95 < weights[5]


def test_span_views_changes_only_the_pairwise_forests():
    central = abs(VIEWS.poses_deg[:, 0]) < 15
    frames = replace(VIEWS, is_key_frame=VIEWS.is_key_frame & (central | (VIEWS.subject_ids < 6)))
    config = replace(PAPER, kind="mvpcrf")
    within_views, spanning = (
        train_classifier(frames, replace(config, span_views=span), SERIAL).classifier
        for span in (False, True)
    )
    assert to_bytes(within_views.static[0]) == to_bytes(spanning.static[0])
    assert to_bytes(within_views.pairwise[0]) != to_bytes(spanning.pairwise[0])


def test_pruning_the_pool_preserves_the_probabilities():
    unpruned = train_classifier(FRAMES, replace(PAPER, tree_count=2), SERIAL).classifier
    pruned = prune_features(Model(classifier=unpruned)).classifier
    kept = unpruned.pool.select_features(
        np.concatenate([[0], *(f.inputs % len(unpruned.pool) for f in unpruned.forests)])
    )[1]
    assert len(pruned.pool) < len(unpruned.pool)
    narrow = replace(FRAMES, features=np.ascontiguousarray(FRAMES.features[:, kept]))
    np.testing.assert_array_equal(
        predict_probabilities(pruned, narrow, FRAMES.is_key_frame),
        predict_probabilities(unpruned, FRAMES, FRAMES.is_key_frame),
    )


def test_adaptation_improves_one_subject_and_retains_the_others():
    base = train_classifier(FRAMES, DEFAULT, SERIAL, FRAMES.subject_ids < 9).classifier
    # The toy clips are too short for the bundled model's smoothing.
    base = replace(base, temporal_filter=replace(base.temporal_filter, smoothing_s=0.08))
    person = toy_data.create_frames(2, identity=0, signal=25, seed=5)
    adapted = adapt_to_frames(base, person.select_rows(person.subject_ids == 0))
    assert all(
        np.array_equal(old.splits, new.splits) for old, new in zip(base.forests, adapted.forests, strict=True)
    )
    assert (
        compute_accuracy(adapted, person, person.subject_ids == 1)
        > compute_accuracy(base, person, person.subject_ids == 1) + 0.15
    )
    from_scratch = train_classifier(person, DEFAULT, SERIAL, person.subject_ids == 0).classifier
    others = FRAMES.subject_ids >= 9
    assert compute_accuracy(adapted, FRAMES, others) > compute_accuracy(from_scratch, FRAMES, others) + 0.05


def test_model_is_identical_on_threads_on_a_cluster_and_after_resuming(tmp_path):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        for config in (replace(PAPER, tree_count=60), DEFAULT):
            expected = to_bytes(train_classifier(FRAMES, config, SERIAL).classifier)
            for workers in (
                Workers(2, cache=tmp_path),
                Workers(dask=cluster.scheduler_address, cache=tmp_path),
            ):
                assert to_bytes(train_classifier(FRAMES, config, workers).classifier) == expected
                for cache_entry in sorted(tmp_path.rglob("*.pickle"))[1:]:
                    cache_entry.unlink()
