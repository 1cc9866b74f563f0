"""The clips and photographs from which the bundled model's pairs are sampled, with their frame labels."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mien_trainer.bundled import clip_samples, pedfe
from mien_trainer.bundled.expression_network import PhotoNetwork
from mien_trainer.bundled.face_samples import LABELS, FaceSamples
from mien_trainer.bundled.photo_labels import compute_photo_weights, compute_visible_votes, sharpen_votes
from mien_trainer.expression import UNLABELLED, Clip, infer_frame_labels
from mien_trainer.expression.network import ExpressionNetwork

VOTE_EXPONENT = 2.0


class Photos(NamedTuple):
    """All variants of some photographs, as the frames of one clip, with each frame's source and sampling weight."""

    frames: Clip
    sources: np.ndarray
    variants: np.ndarray
    weights: np.ndarray


class ExpressionData(NamedTuple):
    """`folds` gives the cross-validation fold of each subject of the clips.

    Inputs are principal components or, after `encode_inputs`, forest inputs. The last is for the speech level.
    """

    expression_clips: list[Clip]
    speech_clips: list[Clip]
    rendered_clips: list[Clip]
    voted_photos: Photos
    pseudo_labelled_photos: Photos
    rendered_expressions: Photos
    nuisance_photos: Photos
    folds: dict[str, int]

    def select_folds(self, folds: Collection[int]) -> ExpressionData:
        expression, speech, rendered = (
            [clip for clip in clips if self.folds[clip.subject] in folds]
            for clips in (self.expression_clips, self.speech_clips, self.rendered_clips)
        )
        return self._replace(expression_clips=expression, speech_clips=speech, rendered_clips=rendered)

    def encode_inputs(self, network: ExpressionNetwork) -> ExpressionData:
        clips = ([_encode_clip(network, clip) for clip in clips] for clips in self[:3])
        photos = (photos._replace(frames=_encode_clip(network, photos.frames)) for photos in self[3:7])
        return ExpressionData._make((*clips, *photos, self.folds))


def build_expression_data(
    data_directory: Path, samples: Mapping[str, FaceSamples], photo_network: PhotoNetwork
) -> ExpressionData:
    preprocessor, network, pseudo_labels = photo_network

    def project_frames(name: str) -> Clip:
        part = samples[name]
        masks, scores = preprocessor.occlusion_classifier(part.features)
        inputs = np.pad(preprocessor.project_features(part.features, masks), ((0, 0), (0, 1)))
        return Clip(
            inputs, part.poses_deg, part.times_s, part.votes, part.mouth_openings, masks, scores, name, 0
        )

    def label_photos(name: str, votes: np.ndarray, weights: np.ndarray) -> Photos:
        part = samples[name]
        targets = compute_visible_votes(sharpen_votes(votes, VOTE_EXPONENT), part.occluded_fractions)
        return Photos(replace(project_frames(name), targets=targets), part.sources, part.variants, weights)

    def split_clips(name: str, subjects: Mapping[int, str]) -> list[Clip]:
        part, frames = samples[name], project_frames(name)
        return [
            replace(frames.select_frames(rows), subject=subjects[source], recording=2 * source + variant % 2)
            for rows in part.split_sequences()
            for source, variant in [(int(part.sources[rows[0]]), int(part.variants[rows[0]]))]
        ]

    records, grid = pedfe.list_clips(data_directory), clip_samples.list_grid_clips(data_directory)
    rendered = {
        source: f"rendered {source}" for source in np.unique(samples["rendered_sequences"].sources).tolist()
    }
    folds = (
        {record.subject: record.fold for record in records}
        | {subject: fold for _, subject, fold in grid}
        | {subject: source % pedfe.FOLD_COUNT for source, subject in rendered.items()}
    )
    expression_clips = split_clips("pedfe_samples", {record.row_index: record.subject for record in records})
    voted, prototypes = samples["ferplus_samples"], samples["rendered_expressions"]
    nuisances = samples["nuisance_samples"]
    return ExpressionData(
        _label_pedfe_frames(expression_clips, samples["pedfe_samples"], records, network),
        split_clips("grid_samples", {source: subject for source, (_, subject, _) in enumerate(grid)}),
        split_clips("rendered_sequences", rendered),
        label_photos("ferplus_samples", voted.votes, compute_photo_weights(voted)),
        label_photos("fairface_samples", pseudo_labels, np.ones(len(pseudo_labels))),
        label_photos("rendered_expressions", prototypes.votes, np.ones(len(prototypes.votes))),
        label_photos("nuisance_samples", nuisances.votes, np.ones(len(nuisances.votes))),
        folds,
    )


def _label_pedfe_frames(
    clips: Sequence[Clip],
    samples: FaceSamples,
    records: Sequence[pedfe.PedfeClip],
    network: ExpressionNetwork,
) -> list[Clip]:
    """Infer frame labels on the original clips, and copy them to the augmented ones."""
    sequences = samples.split_sequences()
    originals = {
        int(samples.sources[rows[0]]): _encode_clip(network, clip)
        for clip, rows in zip(clips, sequences, strict=True)
        if samples.variants[rows[0]] == 0
    }
    clip_labels = [LABELS.index(records[source].label) for source in originals]
    frame_labels = dict(
        zip(originals, infer_frame_labels(list(originals.values()), clip_labels, 0), strict=True)
    )
    labelled = []
    for clip, rows in zip(clips, sequences, strict=True):
        source = int(samples.sources[rows[0]])
        labels = frame_labels[source][originals[source].times_s.searchsorted(clip.times_s)]
        votes = np.eye(len(LABELS), dtype=np.float32)[labels] * (labels != UNLABELLED)[:, None]
        targets = compute_visible_votes(votes, samples.occluded_fractions[rows])
        labelled.append(replace(clip, targets=targets, weight=records[source].rater_agreement))
    return labelled


def _encode_clip(network: ExpressionNetwork, clip: Clip) -> Clip:
    return replace(clip, inputs=network.encode_components(clip.inputs[:, :-1]))
