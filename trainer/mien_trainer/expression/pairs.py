"""Training pairs: a frame, and the baseline that a stream might hold when it sees that frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mien_trainer.expression.clips import Clip
from mien_trainer.forest.examples import Examples

MIN_CLIP_FRAME_COUNT = 10  # a clip with fewer usable frames is sampled less often
# Probabilities of the kinds of baseline.
FIRST_FRAME_PROBABILITY = 0.5  # a new stream; otherwise the mean of the neutral frames
OTHER_COPY_PROBABILITY = 0.1  # from another augmented copy, as after a change of lighting
OTHER_CLIP_PROBABILITY = 0.03, 0.5  # from the same subject, if the clip has neutral frames and if it has none
DRIFT_PROBABILITY = 0.3  # moved toward a random frame of the clip
MIXUP_PROBABILITY = 0.7
MAX_NOISE_GAIN = 1.2
SPEECH_GAINS = 0.7, 1.5


class PairSet(NamedTuple):
    """One row per pair. `inputs` and `baselines` are forest inputs as floats, so that they can be interpolated."""

    inputs: np.ndarray
    baselines: np.ndarray
    targets: np.ndarray
    poses_deg: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence[PairSet]) -> PairSet:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def create_examples(self) -> Examples:
        rows = np.arange(len(self.targets))
        features = np.rint(np.concatenate([self.inputs, self.baselines])).clip(0, 255).astype(np.uint8)
        return Examples(features, rows, rows + len(rows), self.targets, np.ones(len(rows)))[:]


class NuisanceConfig(NamedTuple):
    """A pair gets a nuisance with `probability`, times a random sign and a gain from `min_gain` to `max_gain`."""

    probability: float
    min_gain: float
    max_gain: float


class PairSampler:
    """Samples pairs from labelled clips whose last input is the speech level."""

    def __init__(self, clips: Sequence[Clip], neutral_index: int, rng: np.random.Generator) -> None:
        self._rng, self._neutral_index = rng, neutral_index
        self._lengths = np.array([len(clip) for clip in clips])
        self._starts = np.cumsum(self._lengths) - self._lengths
        self._clip_indices = np.arange(len(clips)).repeat(self._lengths)
        self._inputs, self._targets, self._poses_deg, self._masks, self._speech_levels = (
            np.concatenate([getattr(clip, name) for clip in clips])
            for name in ("inputs", "targets", "poses_deg", "occlusion_masks", "speech_levels")
        )
        self._weights = np.array([clip.weight for clip in clips])
        self._subjects = np.unique([clip.subject for clip in clips], return_inverse=True)[1]
        recordings = np.column_stack([self._subjects, [clip.recording for clip in clips]])
        self._recordings = np.unique(recordings, axis=0, return_inverse=True)[1]
        neutral_frames = [clip.inputs[clip.targets[:, neutral_index] > 0.5] for clip in clips]
        self._has_neutral = np.array([len(frames) > 0 for frames in neutral_frames])
        self._neutral_means = np.array(
            [
                frames.mean(axis=0) if len(frames) else clip.inputs[0]
                for frames, clip in zip(neutral_frames, clips, strict=True)
            ],
            np.float32,
        )

    def sample_pairs(self, label_index: int, count: int) -> PairSet:
        """Return `count` pairs whose frame has this label, or none if no frame has it."""
        rows = self._sample_frames(label_index, count)
        inputs, baselines = self._inputs[rows].astype(np.float32), self._sample_baselines(rows)
        inputs[:, -1] = self._speech_levels[rows]
        if label_index != self._neutral_index:  # mixup, since a data set has few subjects
            others = self._rng.permutation(len(rows))
            fractions = (
                self._rng.uniform(0, 0.5, (len(rows), 1))
                * self._sample_mask(MIXUP_PROBABILITY, len(rows))[:, None]
            )
            inputs += fractions * (inputs[others] - inputs)
            baselines += fractions * (baselines[others] - baselines)
        return PairSet(inputs, baselines, self._targets[rows], self._poses_deg[rows])

    def sample_weak_pairs(self, label_index: int, count: int, intensities: tuple[float, float]) -> PairSet:
        """Return pairs of a neutral baseline and a change that is scaled down to a random intensity.

        Scaling also shrinks the noise, by which the forests would tell these pairs from real ones. So the noise of a
        neutral frame is added, and callers must sample the neutral label this way too.
        """
        rows = self._sample_frames(label_index, count, self._has_neutral[self._clip_indices])
        noise_rows = self._sample_frames(self._neutral_index, len(rows))
        baselines, noise_baselines = self._neutral_means[self._clip_indices[[rows, noise_rows]]]
        inputs = baselines + self._rng.uniform(*intensities, (len(rows), 1)) * (
            self._inputs[rows] - baselines
        )
        inputs += self._rng.uniform(0, MAX_NOISE_GAIN, (len(rows), 1)) * (
            self._inputs[noise_rows] - noise_baselines
        )
        inputs[:, -1] = self._speech_levels[noise_rows]
        return PairSet(inputs.astype(np.float32), baselines, self._targets[rows], self._poses_deg[rows])

    def _sample_frames(
        self, label_index: int, count: int, is_allowed: np.ndarray | bool = True
    ) -> np.ndarray:
        rows = np.flatnonzero((self._targets[:, label_index] > 0.5) & is_allowed)
        if not len(rows):
            return rows
        clips = self._clip_indices[rows]
        weights = self._weights[clips] / np.maximum(np.bincount(clips), MIN_CLIP_FRAME_COUNT)[clips]
        return self._rng.choice(rows, count, p=weights / weights.sum())

    def _sample_baselines(self, rows: np.ndarray) -> np.ndarray:
        rng, count, clips = self._rng, len(rows), self._clip_indices[rows]
        copies = self._substitute_clips(
            rows, self._recordings, np.ones_like(self._has_neutral), OTHER_COPY_PROBABILITY
        )
        probabilities = np.where(self._has_neutral[clips], *OTHER_CLIP_PROBABILITY)
        others = self._substitute_clips(rows, self._subjects, self._has_neutral, probabilities)
        baselines = np.where(
            self._sample_mask(FIRST_FRAME_PROBABILITY, count)[:, None],
            self._inputs[self._starts[copies]],
            self._neutral_means[np.where(others == clips, copies, others)],
        )
        drift_targets = self._inputs[self._starts[clips] + rng.integers(self._lengths[clips])]
        drifts = np.minimum(rng.uniform(0, 1.3, count), 1) * self._sample_mask(DRIFT_PROBABILITY, count)
        return (baselines + drifts[:, None] * (drift_targets - baselines)).astype(np.float32)

    def _substitute_clips(
        self, rows: np.ndarray, groups: np.ndarray, is_candidate: np.ndarray, probability: np.ndarray | float
    ) -> np.ndarray:
        """Return each row's clip or, with `probability`, a candidate of its group with the same occlusion mask."""
        clips, candidates = self._clip_indices[rows], np.flatnonzero(is_candidate)
        if not len(candidates):
            return clips
        candidates = candidates[groups[candidates].argsort(kind="stable")]
        first, last = (groups[candidates].searchsorted(groups[clips], side) for side in ("left", "right"))
        substitutes = candidates[
            np.minimum(self._rng.integers(first, np.maximum(last, first + 1)), len(candidates) - 1)
        ]
        is_valid = (last > first) & (self._masks[self._starts[substitutes]] == self._masks[rows])
        return np.where(is_valid & self._sample_mask(probability, len(rows)), substitutes, clips)

    def _sample_mask(self, probability: np.ndarray | float, count: int) -> np.ndarray:
        return self._rng.random(count) < probability


def transfer_changes(
    pairs: PairSet, neutral_faces: Clip, probability: float, rng: np.random.Generator
) -> PairSet:
    """Move the change of some pairs, whose baselines must be neutral, onto other people's `neutral_faces`.

    Without this, the forests learn that a change only counts on faces and poses like those of the clips.
    """
    rows = np.flatnonzero(rng.random(len(pairs.inputs)) < probability)
    faces, (inputs, baselines, targets, poses_deg) = (
        rng.integers(len(neutral_faces), size=len(rows)),
        map(np.copy, pairs),
    )
    inputs[rows] += neutral_faces.inputs[faces] - baselines[rows]
    baselines[rows], poses_deg[rows] = neutral_faces.inputs[faces], neutral_faces.poses_deg[faces]
    return PairSet(inputs, baselines, targets, poses_deg)


def add_speech(
    pairs: PairSet, speech_clips: Sequence[Clip], probability: float, rng: np.random.Generator
) -> PairSet:
    """Add to some pairs a speaker's deviation from their mean inputs, with its speech level. Targets are unchanged.

    The forests thereby learn to rely on the upper face while the speech level is high.
    """
    deviations = np.concatenate(
        [clip.inputs - clip.inputs.mean(axis=0, dtype=np.float32) for clip in speech_clips]
    )
    levels = np.concatenate([clip.speech_levels for clip in speech_clips])
    rows = np.flatnonzero(rng.random(len(pairs.inputs)) < probability)
    frames, inputs = rng.integers(len(deviations), size=len(rows)), pairs.inputs.copy()
    inputs[rows] += rng.uniform(*SPEECH_GAINS, (len(rows), 1)) * deviations[frames]
    inputs[rows, -1] = levels[frames]
    return pairs._replace(inputs=inputs)


def add_nuisance(
    pairs: PairSet, changes: np.ndarray, config: NuisanceConfig, rng: np.random.Generator
) -> PairSet:
    """Add to the frame of some pairs a row of `changes`, which are no expression. Targets are unchanged."""
    rows, inputs = np.flatnonzero(rng.random(len(pairs.inputs)) < config.probability), pairs.inputs.copy()
    gains = rng.choice((-1, 1), len(rows)) * rng.uniform(config.min_gain, config.max_gain, len(rows))
    inputs[rows] += gains[:, None].astype(np.float32) * rng.choice(changes, len(rows))
    return pairs._replace(inputs=inputs)
