"""The two-stage expression trainer, on toy people whose neutral faces differ more than their expressions do."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import toy_kit
import toys
from mien import ModelError
from mien.expression import Forest, TemporalFilterParameters
from mien.layers import DenseLayer, Mlp
from mien_trainer.augmentation import AnnotatedFace
from mien_trainer.augmentation.relighting import Relighter
from mien_trainer.expression import (
    UNLABELLED,
    Clip,
    ForestConfig,
    adapt_classifier,
    fit_temporal_filter,
    infer_frame_labels,
    run_clips,
    train_second_stage,
)
from mien_trainer.expression.filter_fitting import compute_clip_loss
from mien_trainer.expression.pairs import (
    NuisanceConfig,
    PairSampler,
    add_nuisance,
    add_speech,
    transfer_changes,
)
from mien_trainer.render import load_kit

LABELS = "neutral", "smile", "frown"
POOL, CONFIG = toys.create_pool(), ForestConfig(static_tree_count=8, pair_tree_count=16, depth=3)
ENCODER = Mlp((DenseLayer.quantize(np.eye(3, len(POOL)), np.full(3, 128)),), ("identity",))
BASE = replace(
    toys.create_classifier(kind="rf"),
    pool=POOL,
    static=(Forest.create_complete(np.zeros((1, 1), int), np.zeros((1, 1), int), np.zeros((1, 2, 3))),),
    encoder=ENCODER,
    temporal_filter=TemporalFilterParameters(smoothing_s=0.1),
)
INTENSITIES = np.interp(np.arange(24), (8, 12), (0, 1))


def create_clip(subject, label_index, change=30):
    """An expression adds `change` to the input of its own index."""
    rng, frame_count = np.random.default_rng((subject, label_index)), len(INTENSITIES)
    inputs = np.random.default_rng(subject).uniform(60, 190, 4) + rng.normal(0, 2, (frame_count, 4))
    inputs[:, label_index] += change * INTENSITIES
    inputs[:, -1], zeros = 0, np.zeros(frame_count)
    targets = np.eye(3)[np.where(INTENSITIES == 1, label_index, 0)] * np.isin(INTENSITIES, (0, 1))[:, None]
    times_s, poses_deg = np.arange(frame_count) / 10, np.zeros((frame_count, 2))
    masks = zeros.astype(np.uint8)
    return Clip(
        inputs.astype(np.uint8), poses_deg, times_s, targets, zeros, masks, zeros, str(subject), label_index
    )


def create_clips(subjects, change=30):
    return [create_clip(subject, label_index, change) for subject in subjects for label_index in (1, 2)]


@cache
def train_toy_classifier():
    return train_second_stage(BASE, LABELS, "neutral", create_clips(range(40)), CONFIG)


def compute_accuracy(classifier, clips):
    """Return the fraction of clips that are neutral before the onset and have their label at the end."""
    outputs = run_clips(classifier, clips)
    return np.mean(
        [
            (output.label_indices[[7, -1]] == (0, clip.recording)).all()
            for clip, output in zip(clips, outputs, strict=True)
        ]
    )


def test_pairs_recognise_changes_of_held_out_subjects_that_single_frames_cannot():
    classifier, held_out = train_toy_classifier(), create_clips(range(100, 120))
    assert classifier.kind == "mvpcrf"
    assert compute_accuracy(classifier, held_out) >= 0.8
    assert compute_accuracy(replace(classifier, pairwise=()), held_out) < 0.5


def test_photographs_give_a_static_forest_with_a_speech_bias():
    photos = [clip.select_frames([frame]) for clip in create_clips(range(5)) for frame in (0, -1)]
    classifier = train_second_stage(BASE, LABELS, "neutral", photos, CONFIG)
    assert classifier.kind == "rf"
    assert classifier.temporal_filter.speech_bias > 0


def test_base_without_an_encoder_is_rejected():
    with pytest.raises(ModelError, match="no encoder"):
        train_second_stage(toys.create_classifier(), LABELS, "neutral", create_clips([0]))


def test_adaptation_lowers_the_loss_on_the_new_subject_and_keeps_the_splits():
    classifier, clips = train_toy_classifier(), create_clips([200], change=15)
    adapted = adapt_classifier(classifier, clips, proximal_weight=1)
    assert compute_clip_loss(adapted, clips) < 0.7 * compute_clip_loss(classifier, clips)
    assert all(
        np.array_equal(old.splits, new.splits)
        for old, new in zip(classifier.forests, adapted.forests, strict=True)
    )


def test_filter_fitting_learns_to_discount_speech():
    classifier, speech = train_toy_classifier(), np.resize([0, 0.1, 0.2], len(INTENSITIES))
    neutral_targets = np.eye(3)[np.zeros(len(INTENSITIES), int)]
    speaking = [
        replace(clip, targets=neutral_targets, mouth_openings=speech)
        for clip in create_clips(range(300, 304))
    ]
    classifier = replace(classifier, temporal_filter=BASE.temporal_filter)
    parameters = fit_temporal_filter(
        classifier, create_clips(range(304, 308)) + speaking, ["speech_bias", "smoothing_s"], 20
    )
    assert parameters.speech_bias > classifier.temporal_filter.speech_bias + 1


def test_frame_labels_mark_the_peak_and_the_neutral_start():
    clips = create_clips(range(4))
    for clip, labels in zip(
        clips, infer_frame_labels(clips, [clip.recording for clip in clips], 0), strict=True
    ):
        assert (labels[13:] == clip.recording).all()
        assert set(labels[:8]) - {UNLABELLED} == {0}
        assert labels[10] == UNLABELLED


def test_baselines_come_from_the_same_subject():
    pairs = PairSampler(create_clips(range(10)), 0, np.random.default_rng(0)).sample_pairs(0, 500)
    assert np.abs(pairs.inputs - pairs.baselines)[:, 0].max() < 15


def test_weak_pairs_keep_the_noise_of_real_ones():
    sampler = PairSampler(create_clips(range(10)), 0, np.random.default_rng(0))
    pairs = sampler.sample_weak_pairs(1, 500, (0.1, 0.1))
    changes = pairs.inputs - pairs.baselines
    assert changes[:, 1].mean() == pytest.approx(3, abs=0.5)
    assert changes[:, 0].std() > 1


def test_transferred_pairs_keep_their_change():
    rng, other_face = np.random.default_rng(0), create_clip(1, 1).select_frames([0])
    pairs = PairSampler([create_clip(0, 1)], 0, rng).sample_weak_pairs(1, 20, (0.5, 1))
    transferred = transfer_changes(pairs, other_face, 1.0, rng)
    assert (transferred.baselines == other_face.inputs).all()
    assert transferred.inputs - transferred.baselines == pytest.approx(
        pairs.inputs - pairs.baselines, abs=1e-3
    )


def test_added_speech_changes_only_the_inputs_that_speech_moves():
    rng, clip = np.random.default_rng(0), create_clip(0, 1)
    pairs = PairSampler([clip], 0, rng).sample_pairs(1, 200)
    inputs = np.full_like(clip.inputs, 100)
    inputs[::2, 2] = 140
    spoken = add_speech(pairs, [replace(clip, inputs=inputs, mouth_openings=inputs[:, 2] / 200)], 1.0, rng)
    assert np.array_equal(spoken.inputs[:, :2], pairs.inputs[:, :2])
    assert (np.abs(spoken.inputs - pairs.inputs)[:, 2] > 10).all()
    assert np.median(spoken.inputs[:, -1]) > 128


def test_nuisance_is_added_to_some_frames_with_either_sign():
    rng = np.random.default_rng(0)
    pairs = PairSampler([create_clip(0, 1)], 0, rng).sample_pairs(1, 400)
    disturbed = add_nuisance(pairs, np.float32([[0, 0, 10, 0]]), NuisanceConfig(0.25, 1, 2), rng)
    changes = disturbed.inputs - pairs.inputs
    added = changes[changes.any(axis=1), 2]
    assert not changes[:, [0, 1, 3]].any()
    assert len(added) == pytest.approx(100, abs=25)
    assert np.abs(added) == pytest.approx(15, abs=5.01)
    assert np.mean(added > 0) == pytest.approx(0.5, abs=0.15)
    assert np.array_equal(disturbed.baselines, pairs.baselines)


def test_relighting_darkens_either_side_of_a_face(tmp_path):
    np.savez(tmp_path / "kit.npz", **toy_kit.build_kit_arrays())
    rig, rng = load_kit(tmp_path / "kit.npz"), np.random.default_rng(0)
    landmarks = 48 + 4 * rig.neutral[rig.landmarks, :2] * (1, -1)
    face, relighter = (
        AnnotatedFace(np.full((96, 96), 128, np.uint8), landmarks),
        Relighter(rig, rng, map_count=12),
    )
    images = np.array([relighter.relight_face(face, rng).pixels for _ in range(30)], float)
    asymmetries = images[:, 36:60, 26:40].mean(axis=(1, 2)) - images[:, 36:60, 56:70].mean(axis=(1, 2))
    assert asymmetries.min() < -10 and asymmetries.max() > 10
