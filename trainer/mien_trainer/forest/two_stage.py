"""The bundled model's design for a user's data: forests on the outputs of the base model's frozen encoder."""

from dataclasses import replace

import numpy as np

from mien.expression import Classifier
from mien_trainer.data import FrameTable
from mien_trainer.data.frames import UNLABELLED
from mien_trainer.expression import (
    Clip,
    ForestConfig,
    adapt_classifier,
    encode_features,
    infer_frame_labels,
    train_second_stage,
)
from mien_trainer.forest.config import TrainingConfig
from mien_trainer.forest.transfer import interpolate_leaves, select_labels

PROXIMAL_WEIGHT = 0.2
# Of the way from the base's leaves to the fine-tuned ones, as in weight-space ensembling (Wortsman et al., 2022).
FINE_TUNED_FRACTION = 0.2


def train_two_stage(
    frames: FrameTable, mask: np.ndarray, config: TrainingConfig, use_pairs: bool
) -> Classifier:
    """Train on the frames under `mask`. Clips fine-tune the base's forests, unless `config` sets the trees' size.

    Clips usually show few people in one studio, and little speech. Forests that are fitted to those alone take
    other neutral faces for expressions.
    """
    assert config.base_classifier
    base = select_labels(config.base_classifier, frames.label_names)
    clips = create_clips(frames, mask, base)
    can_fine_tune = base.leaf_kind == "refined" and _has_baseline_pairs(base)
    if can_fine_tune and frames.is_in_clip[mask].any() and not (config.tree_count or config.max_depth):
        fine_tuned = adapt_classifier(base, clips, PROXIMAL_WEIGHT, config.seed)
        classifier = interpolate_leaves(base, fine_tuned, FINE_TUNED_FRACTION)
    else:
        classifier = _train_new_forests(base, clips, config, use_pairs)
    if count := config.sampled_tree_count:
        return replace(classifier, static_trees=count, pair_trees=count)
    return classifier


def create_clips(frames: FrameTable, mask: np.ndarray, base: Classifier) -> list[Clip]:
    """Return a clip for each sequence and for its mirrored copy, with the encoder's outputs as inputs."""
    rows = np.flatnonzero(mask)
    boundaries = np.flatnonzero(np.diff(2 * frames.sequence_ids[rows] + frames.is_mirrored[rows])) + 1
    one_hot = np.eye(
        len(frames.label_names) + 1, len(frames.label_names), dtype=np.float32
    )  # UNLABELLED is zeros
    neutral_index = frames.label_names.index(frames.rest_label) if frames.rest_label else UNLABELLED
    clips: list[Clip] = []
    onset_clip_labels: dict[int, int] = {}
    for clip_rows in np.split(rows, boundaries):
        clip = frames.select_rows(clip_rows)
        if frames.has_unlabelled_onsets and clip.is_in_clip[0] and clip.clip_labels[0] >= 0:
            onset_clip_labels[len(clips)] = int(clip.clip_labels[0])
        is_trainable = clip.is_key_frame | (clip.labels == neutral_index)
        clips.append(
            Clip(
                encode_features(base, clip.features, clip.occlusion_masks),
                clip.poses_deg,
                clip.times_s,
                one_hot[clip.labels] * is_trainable[:, None],
                clip.mouth_openings,
                clip.occlusion_masks,
                clip.occlusion_scores,
                subject=f"{clip.subject_ids[0]}/{clip.is_mirrored[0]}",
                recording=int(clip.sequence_ids[0]),
            )
        )
    if onset_clip_labels:
        onset_clips = [clips[index] for index in onset_clip_labels]
        frame_labels = infer_frame_labels(onset_clips, list(onset_clip_labels.values()), neutral_index)
        for index, labels in zip(onset_clip_labels, frame_labels, strict=True):
            clips[index] = replace(clips[index], targets=one_hot[labels])
    return clips


def _has_baseline_pairs(classifier: Classifier) -> bool:
    return bool(classifier.pairwise) and classifier.window is None


def _train_new_forests(
    base: Classifier, clips: list[Clip], config: TrainingConfig, use_pairs: bool
) -> Classifier:
    """Without pairs to train on, the pairwise forests and the temporal filter of `base` are kept.

    Photos cannot show what speech or a change of light looks like, and the base's pairs were trained on both.
    """
    default = ForestConfig()
    forest_config = replace(
        default,
        static_tree_count=config.tree_count or default.static_tree_count,
        pair_tree_count=config.tree_count or default.pair_tree_count,
        depth=config.max_depth or default.depth,
    )
    classifier = train_second_stage(
        base, base.labels, base.rest_label, clips, forest_config, config.seed, use_pairs=use_pairs
    )
    if classifier.pairwise or not _has_baseline_pairs(base):
        return classifier
    return replace(
        classifier,
        pose_bins=base.pose_bins,
        pairwise=base.pairwise,
        pair_trees=base.pair_trees,
        pair_scale=base.pair_scale,
        pair_linear=base.pair_linear,
        static_weight=base.static_weight,
        temporal_filter=base.temporal_filter,
    )
