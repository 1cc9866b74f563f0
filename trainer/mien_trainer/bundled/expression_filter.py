"""The bundled temporal filter, and the clips that it is fitted on."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import numpy as np

from mien.expression import Classifier, TemporalFilterParameters
from mien_trainer.bundled.expression_data import ExpressionData, Photos
from mien_trainer.expression import Clip, fit_temporal_filter

# The training data has too few undetected occlusions to fit the two occlusion parameters,
# which were chosen on London's tuning half.
INITIAL_FILTER = TemporalFilterParameters(
    smoothing_s=0.1,
    speech_bias=0.5,
    turn_gate_per_deg=0.02,
    occlusion_gate=3.0,
    occlusion_bias=3.0,
    cache_ttl_s=0.15,
    cache_max_feature_rms=20.0,
)
FITTED_PARAMETERS = "smoothing_s", "neutral_bias", "speech_bias", "turn_gate_per_deg", "baseline_memory_s"
CLIP_WEIGHTS = 1.0, 0.2, 0.2, 0.4  # expressions, speech, turns, photos
CLIP_COUNT = 300  # of each kind, in each fold; with fewer, the turn gate varies threefold between fits
# A higher value gives fewer wrong events and more misses. It was chosen on PEDFE's held-out people.
CONFIRMATION_EVIDENCE_S = 0.45
PHOTO_CLIP_FPS, PHOTO_CLIP_FRAME_COUNT = 8, 6


def fit_bundled_filter(
    classifier: Classifier, held_out: ExpressionData, seed: int
) -> TemporalFilterParameters:
    """`held_out` has forest inputs, and clips of people whom no stage of `classifier` was trained on."""
    rng, clips = np.random.default_rng(seed), []
    photo_clips = _create_photo_clips(held_out.pseudo_labelled_photos, CLIP_COUNT, rng)
    kinds = held_out.expression_clips, held_out.speech_clips, held_out.rendered_clips, photo_clips
    for kind, weight in zip(kinds, CLIP_WEIGHTS, strict=True):
        indices = rng.permutation(len(kind))[:CLIP_COUNT]
        clips += [replace(kind[int(index)], weight=weight / len(indices)) for index in indices]
    return fit_temporal_filter(replace(classifier, temporal_filter=INITIAL_FILTER), clips, FITTED_PARAMETERS)


def compute_median_filter(filters: Sequence[TemporalFilterParameters]) -> TemporalFilterParameters:
    """A fold has few people, so its parameters can differ from another's by a factor of two."""
    medians = {name: median(getattr(each, name) for each in filters) for name in FITTED_PARAMETERS}
    return replace(INITIAL_FILTER, **medians)


def require_confirmation(classifier: Classifier) -> Classifier:
    """This changes only events, so it is independent of the fit, which scores probabilities."""
    parameters = replace(classifier.temporal_filter, confirmation_evidence_s=CONFIRMATION_EVIDENCE_S)
    return replace(classifier, temporal_filter=parameters)


def _create_photo_clips(photos: Photos, count: int, rng: np.random.Generator) -> Sequence[Clip]:
    """Return clips that cut from a neutral photograph to one of its augmented variants."""
    originals = photos.sources.searchsorted(photos.sources) + photos.variants % 2
    rows = np.flatnonzero((photos.variants >= 2) & (photos.frames.targets[originals, 0] > 0.8))
    weights = 0.05 + photos.frames.occlusion_scores[rows]  # few variants are occluded or blurred
    times_s = np.arange(2 * PHOTO_CLIP_FRAME_COUNT) / PHOTO_CLIP_FPS
    return [
        replace(
            photos.frames.select_frames(np.repeat([originals[row], row], PHOTO_CLIP_FRAME_COUNT)),
            times_s=times_s,
        )
        for row in rng.choice(rows, count, p=weights / weights.sum())
    ]
