"""Augmented faces as feature vectors with their targets: the training data of the expression stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mien.expression import compute_mouth_opening
from mien.features import FeaturePool
from mien.image import Image
from mien.landmarks import Aligner
from mien.observation import FaceObserver
from mien_trainer.augmentation import AnnotatedFace, FaceAugmenter, OccludedFace
from mien_trainer.augmentation.relighting import Relighter
from mien_trainer.bundled.action_labels import ACTION_NAMES, MIRRORED_COLUMNS
from mien_trainer.bundled.archives import read_archive
from mien_trainer.render import load_kit

LABELS = ("neutral", "anger", "disgust", "fear", "happiness", "sadness", "surprise")
AUGMENTATION_DATA_PATTERNS = "backgrounds.zip", "ict_facekit.npz"
RELIGHTING_PROBABILITY = 0.35
# Of an occlusion. Patterned occluders are the ones that the occlusion classifier misses most often.
PATTERN_PROBABILITY = 0.25
UNKNOWN_ACTIONS = np.full(len(ACTION_NAMES), np.nan, np.float32)
UNKNOWN_VOTES = np.zeros(len(LABELS), np.float32)


class FaceSamples(NamedTuple):
    """One row per sample, ordered by source (a photo or a clip), then by variant, then by time.

    Odd variants are mirrored, and variants from 2 up are augmented. `actions` are NaN where unknown, and `votes`,
    a distribution over LABELS, are zero. `occluded_fractions` are those of the eyes and the mouth.
    """

    features: np.ndarray
    poses_deg: np.ndarray
    sources: np.ndarray
    variants: np.ndarray
    times_s: np.ndarray
    mouth_openings: np.ndarray
    occluded_fractions: np.ndarray
    actions: np.ndarray
    votes: np.ndarray

    @classmethod
    def concatenate(cls, parts: Sequence[FaceSamples]) -> FaceSamples:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select_rows(self, rows: np.ndarray) -> FaceSamples:
        return FaceSamples(*(column[rows] for column in self))

    def split_sequences(self) -> list[np.ndarray]:
        """Return the rows of each variant of each source."""
        is_boundary = (np.diff(self.sources) != 0) | (np.diff(self.variants) != 0)
        return np.split(np.arange(len(self.sources)), np.flatnonzero(is_boundary) + 1)


@dataclass(frozen=True)
class ExtractionResources:
    """What every extraction job shares."""

    aligner: Aligner
    pool: FeaturePool
    backgrounds: list[np.ndarray]
    relighter: Relighter

    @classmethod
    def load(
        cls, data_directory: Path, aligner: Aligner, pool: FeaturePool, seed: int
    ) -> ExtractionResources:
        relighter = Relighter(load_kit(data_directory / "ict_facekit.npz"), np.random.default_rng(seed))
        return cls(aligner, pool, read_archive(data_directory, "backgrounds", "fit").images[::5], relighter)


class SampleExtractor:
    """Augments faces, aligns them with the model's own aligner, and collects their features."""

    def __init__(self, resources: ExtractionResources, seed: Sequence[int]) -> None:
        self.rng = np.random.default_rng(seed)
        self.observer = FaceObserver(resources.aligner, [resources.pool])
        self._resources, self._augmenter = resources, FaceAugmenter(resources.backgrounds, self.rng)
        self._rows: list[tuple[object, ...]] = []

    def augment_face(self, face: AnnotatedFace, occlude: bool = False) -> OccludedFace:
        if self.rng.random() < RELIGHTING_PROBABILITY:
            face = self._resources.relighter.relight_face(face, self.rng)
        if occlude and self.rng.random() < PATTERN_PROBABILITY:
            occluded = self._augmenter.occlusion.occlude_mouth_with_pattern(face)
            return occluded._replace(face=self._augmenter.augment_face(occluded.face).face)
        return self._augmenter.augment_face(face, occlude)

    def add_spectacles(self, face: AnnotatedFace) -> OccludedFace:
        return self._augmenter.occlusion.draw_spectacle_frames(face)

    def add_sample(
        self,
        face: AnnotatedFace | OccludedFace,
        source: int,
        variant: int,
        *,
        time_s: float = 0.0,
        actions: np.ndarray = UNKNOWN_ACTIONS,
        votes: np.ndarray = UNKNOWN_VOTES,
    ) -> None:
        """Align from the face's approximate landmarks. `actions` are those of the face before mirroring."""
        (pixels, start), fractions = (
            face if isinstance(face, OccludedFace) else (face, np.zeros(2, np.float32))
        )
        image = Image(pixels)
        observation = self.observer.observe_landmarks(image, start)
        if fractions.any():  # in a stream, the landmarks have time to converge on an occluder's edges
            observation = self.observer.observe_landmarks(image, observation.get_landmarks())
        features = observation.get_features(self._resources.pool)
        pose_deg = np.array((observation.yaw_deg, observation.pitch_deg), np.float32)
        actions = actions[MIRRORED_COLUMNS] if variant % 2 else actions
        opening = compute_mouth_opening(observation.get_landmarks())
        self._rows.append((features, pose_deg, source, variant, time_s, opening, fractions, actions, votes))

    def collect_samples(self) -> FaceSamples:
        return FaceSamples(*map(np.array, zip(*self._rows, strict=True)))


def encode_label(label: str) -> np.ndarray:
    return np.eye(len(LABELS), dtype=np.float32)[LABELS.index(label)]
