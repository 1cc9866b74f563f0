"""The mixture of pairs that the bundled network and forests learn."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from mien_trainer.bundled.expression_data import ExpressionData, Photos
from mien_trainer.bundled.face_samples import LABELS
from mien_trainer.bundled.nuisance_samples import Nuisance
from mien_trainer.expression.pairs import (
    NuisanceConfig,
    PairSampler,
    PairSet,
    add_nuisance,
    add_speech,
    transfer_changes,
)

# By label. PEDFE's smiles are broad, and most everyday ones are not.
WEAK_INTENSITIES: Mapping[str, tuple[float, float]] = dict.fromkeys(LABELS, (0.55, 1.0)) | {
    "neutral": (0.0, 0.7),
    "happiness": (0.2, 0.5),
}
TRANSFER_PROBABILITY = 0.85
ADDED_SPEECH_PROBABILITY = 0.25
MAX_VARIANT_GAIN = 1.3
MAX_NUISANCE_OCCLUSION_SCORE = 0.3  # the temporal filter discounts a frame with a higher one
AVERAGED_FACE_COUNT = 6
HAPPINESS = LABELS.index("happiness")
FAINT_SMILE_PROBABILITIES, FAINT_SMILE_INTENSITIES = (0.15, 0.95), (0.6, 1.2)


@dataclass(frozen=True)
class PairMixture:
    """Numbers of pairs, in thousands. Tuples are in the order of LABELS."""

    clips: tuple[float, ...]  # PEDFE, as filmed
    weak: tuple[float, ...]  # PEDFE's changes, scaled down and mostly moved onto other people's faces
    speech: float
    rendered: float
    voted: float  # FER+, with a variant of the same photo as the baseline
    pseudo_labelled: float  # FairFace, likewise
    average_baseline: float  # FER+, with an average neutral face as the baseline
    faint_smiles: float  # FairFace's, with half as many neutral changes of the same noise
    prototypes: float  # rendered expressions, mostly moved onto real faces
    nuisances: tuple[tuple[Nuisance, NuisanceConfig], ...]  # added to pairs of all these kinds


def sample_pairs(data: ExpressionData, mixture: PairMixture, rng: np.random.Generator) -> PairSet:
    def to_count(thousands: float) -> int:
        return round(1000 * thousands)

    sampler, photos = PairSampler(data.expression_clips, 0, rng), data.pseudo_labelled_photos
    neutral_faces = photos.frames.select_frames(_is_neutral(photos, 0.7) & (photos.variants < 2))
    parts = [
        _sample_photo_pairs(data.voted_photos, to_count(mixture.voted), 0.6, rng),
        _sample_photo_pairs(photos, to_count(mixture.pseudo_labelled), 0.15, rng),
        _sample_average_baseline_pairs(data.voted_photos, to_count(mixture.average_baseline), rng),
        _sample_faint_smile_pairs(photos, to_count(mixture.faint_smiles), rng),
    ]
    if mixture.prototypes:
        prototypes = _sample_prototype_pairs(data.rendered_expressions, to_count(mixture.prototypes), rng)
        parts.append(transfer_changes(prototypes, neutral_faces, TRANSFER_PROBABILITY, rng))
    for index, label in enumerate(LABELS):
        weak_pairs = sampler.sample_weak_pairs(index, to_count(mixture.weak[index]), WEAK_INTENSITIES[label])
        parts += (
            sampler.sample_pairs(index, to_count(mixture.clips[index])),
            transfer_changes(weak_pairs, neutral_faces, TRANSFER_PROBABILITY, rng),
        )
    pairs = PairSet.concatenate(
        [
            add_speech(PairSet.concatenate(parts), data.speech_clips, ADDED_SPEECH_PROBABILITY, rng),
            PairSampler(data.speech_clips, 0, rng).sample_pairs(0, to_count(mixture.speech)),
            PairSampler(data.rendered_clips, 0, rng).sample_pairs(0, to_count(mixture.rendered)),
        ]
    )
    for nuisance, config in mixture.nuisances:
        pairs = add_nuisance(pairs, _compute_nuisance_changes(data.nuisance_photos, nuisance), config, rng)
    return pairs


def _compute_nuisance_changes(photos: Photos, nuisance: Nuisance) -> np.ndarray:
    frames = photos.frames
    is_clear = (frames.occlusion_masks == 0) & (frames.occlusion_scores < MAX_NUISANCE_OCCLUSION_SCORE)
    before, after = (np.flatnonzero(photos.variants == variant) for variant in (Nuisance.NONE, nuisance))
    changes = frames.inputs[after].astype(np.float32) - frames.inputs[before]
    return changes[is_clear[before] & is_clear[after]]


def _sample_photo_pairs(
    photos: Photos, count: int, identity_probability: float, rng: np.random.Generator
) -> PairSet:
    """Pair a variant with itself or another, which teaches that lighting and pose leave the label unchanged.

    The change gets a random size and sign, so that a small one, such as the landmarks' jitter, is no faint smile.
    """
    frames, rows = (
        photos.frames,
        rng.choice(len(photos.weights), count, p=photos.weights / photos.weights.sum()),
    )
    originals = photos.sources.searchsorted(photos.sources[rows]) + photos.variants[rows] % 2
    others = originals + 2 * rng.integers(0, np.bincount(photos.sources)[photos.sources[rows]] // 2) * (
        rng.random(count) < 0.5
    )
    is_identity = (rng.random(count) < identity_probability) | (
        frames.occlusion_masks[rows] != frames.occlusion_masks[others]
    )
    inputs, baselines = frames.inputs[[rows, np.where(is_identity, rows, others)]].astype(np.float32)
    gains = rng.uniform(-MAX_VARIANT_GAIN, MAX_VARIANT_GAIN, (count, 1)).astype(np.float32)
    return PairSet(
        inputs, inputs + gains * (baselines - inputs), frames.targets[rows], frames.poses_deg[rows]
    )


def _sample_average_baseline_pairs(photos: Photos, count: int, rng: np.random.Generator) -> PairSet:
    """These are the only changes that show each expression on thousands of people, outside one laboratory."""
    frames, weights = photos.frames, photos.weights * (photos.frames.occlusion_masks == 0)
    rows = rng.choice(len(weights), count, p=weights / weights.sum())
    baselines = _sample_average_faces(
        frames.inputs[_is_neutral(photos, 0.9)], AVERAGED_FACE_COUNT, count, rng
    )
    return PairSet(
        frames.inputs[rows].astype(np.float32), baselines, frames.targets[rows], frames.poses_deg[rows]
    )


def _sample_faint_smile_pairs(photos: Photos, count: int, rng: np.random.Generator) -> PairSet:
    """Add to a neutral face the difference between an average faint smile and an average neutral face.

    Most everyday smiles have closed lips, unlike a broad one that is scaled down.
    """
    frames, is_original = photos.frames, photos.variants < 2
    low, high = FAINT_SMILE_PROBABILITIES
    neutral_rows = np.flatnonzero(is_original & _is_neutral(photos, 0.9))
    happiness = frames.targets[:, HAPPINESS]
    smiles, neutrals = (
        frames.inputs[is_original & (low <= happiness) & (happiness <= high)],
        frames.inputs[neutral_rows],
    )
    labels = np.repeat([HAPPINESS, 0], [count, count // 2])
    smile_means, neutral_means, reference_means = (
        _sample_average_faces(inputs, 2 * AVERAGED_FACE_COUNT, mean_count, rng)
        for inputs, mean_count in ((smiles, count), (neutrals, count // 2), (neutrals, len(labels)))
    )
    changes = np.concatenate([smile_means, neutral_means]) - reference_means
    rows = rng.choice(neutral_rows, len(labels))
    baselines = frames.inputs[rows].astype(np.float32)
    inputs = baselines + rng.uniform(*FAINT_SMILE_INTENSITIES, (len(labels), 1)).astype(np.float32) * changes
    return PairSet(inputs, baselines, np.eye(len(LABELS), dtype=np.float32)[labels], frames.poses_deg[rows])


def _sample_prototype_pairs(rendered: Photos, count: int, rng: np.random.Generator) -> PairSet:
    """Pair each expression with its subject's first frame. PEDFE lacks some forms, such as anger with bared teeth."""
    frames, rows = rendered.frames, rng.choice(np.flatnonzero(rendered.frames.targets[:, 0] < 0.5), count)
    inputs, baselines = frames.inputs[[rows, rendered.sources.searchsorted(rendered.sources[rows])]].astype(
        np.float32
    )
    return PairSet(inputs, baselines, frames.targets[rows], frames.poses_deg[rows])


def _sample_average_faces(
    inputs: np.ndarray, face_count: int, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `count` rows, each the mean of `face_count` random rows of `inputs`."""
    return rng.choice(inputs, (face_count, count)).mean(axis=0, dtype=np.float32)


def _is_neutral(photos: Photos, min_probability: float) -> np.ndarray:
    return (photos.frames.targets[:, 0] > min_probability) & (photos.frames.occlusion_masks == 0)
