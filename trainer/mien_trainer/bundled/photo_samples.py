"""Samples of FER+ and FairFace photographs."""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np

from mien.features import FeaturePool
from mien.image import Image
from mien.landmarks import Aligner
from mien.observation import FaceObserver
from mien.results import Box
from mien_trainer.augmentation import AnnotatedFace, OccludedFace, mirror_face
from mien_trainer.bundled import action_labels
from mien_trainer.bundled.archives import Archive, read_archive
from mien_trainer.bundled.face_samples import LABELS, ExtractionResources, FaceSamples, SampleExtractor
from mien_trainer.stages import StageContext

MIN_VOTE_COUNT = 5  # of ten, for LABELS; the others are for contempt, "unknown" and "not a face"
MAX_ALIGNMENT_ERROR = 0.07  # mean distance from the labelled landmarks, in face sizes
OCCLUSION_PROBABILITY = 0.2
FAIRFACE_VARIANT_COUNT = 4
# Of an augmented variant of FairFace: putting on glasses must give no expression.
SPECTACLE_PROBABILITY = 0.15
PHOTOS_PER_JOB = 2000


class _Photo(NamedTuple):
    source: int
    face: AnnotatedFace
    actions: np.ndarray
    votes: np.ndarray
    variant_count: int


def extract_ferplus_samples(context: StageContext, aligner: Aligner, pool: FeaturePool) -> FaceSamples:
    """A photo has from 4 variants, if its labels are common, to 16."""
    archive = read_archive(context.data_directory, "ferplus", "fit")
    counts = archive.get_columns(*(f"votes_{label}" for label in LABELS))
    votes = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    actions = _read_actions(context, "ferplus", archive)
    action_labels.apply_votes(
        actions, *(votes[:, LABELS.index(label)] for label in ("disgust", "anger", "happiness"))
    )
    variant_counts = 2 * np.rint(0.8 * votes @ votes.mean(axis=0) ** -0.5).clip(2, 8).astype(int)
    variant_counts[counts.sum(axis=1) < MIN_VOTE_COUNT] = 0
    return _extract_archive(context, aligner, pool, archive, actions, votes, variant_counts)


def extract_fairface_samples(context: StageContext, aligner: Aligner, pool: FeaturePool) -> FaceSamples:
    archive = read_archive(context.data_directory, "fairface", "fit")
    actions = _read_actions(context, "fairface", archive)
    actions[:, action_labels.find_columns("noseSneer")] = (
        0  # rare enough in these photos to be taken as absent
    )
    votes = np.zeros((len(actions), len(LABELS)), np.float32)
    variant_counts = FAIRFACE_VARIANT_COUNT * archive.has_landmarks
    return _extract_archive(
        context, aligner, pool, archive, actions, votes, variant_counts, SPECTACLE_PROBABILITY
    )


def _read_actions(context: StageContext, name: str, archive: Archive) -> np.ndarray:
    outputs = action_labels.read_mediapipe_actions(context.data_directory, name)[archive.indices]
    return action_labels.convert_mediapipe_actions(outputs)


def _extract_archive(
    context: StageContext,
    aligner: Aligner,
    pool: FeaturePool,
    archive: Archive,
    actions: np.ndarray,
    votes: np.ndarray,
    variant_counts: np.ndarray,
    spectacle_probability: float = 0.0,
) -> FaceSamples:
    photos = [
        _Photo(
            source,
            AnnotatedFace(archive.images[row], archive.landmarks[row]),
            actions[row],
            votes[row],
            count,
        )
        for source, row in enumerate(np.flatnonzero(variant_counts))
        for count in [int(variant_counts[row])]
    ]
    resources = ExtractionResources.load(context.data_directory, aligner, pool, context.seed)
    extract = partial(_extract_photos, resources, spectacle_probability, context.seed)
    jobs = batched(photos, PHOTOS_PER_JOB, strict=False)
    return FaceSamples.concatenate(context.workers.map(extract, jobs, "Augmenting photos"))


def _extract_photos(
    resources: ExtractionResources, spectacle_probability: float, seed: int, photos: Sequence[_Photo]
) -> FaceSamples:
    extractor = SampleExtractor(resources, (seed, photos[0].source))
    rng = extractor.rng
    for photo in photos:
        sides = [align_face(extractor.observer, face) for face in (photo.face, mirror_face(photo.face))]
        for variant in range(photo.variant_count):
            face = sides[variant % 2]
            face = face._replace(
                landmarks=face.landmarks + rng.normal(0, 0.02 * face.size, 2).astype(np.float32)
            )
            sample: AnnotatedFace | OccludedFace
            if variant < 2:
                sample = face
            elif spectacle_probability and rng.random() < spectacle_probability:
                sample = extractor.add_spectacles(face)
            else:
                sample = extractor.augment_face(face, rng.random() < OCCLUSION_PROBABILITY)
            extractor.add_sample(sample, photo.source, variant, actions=photo.actions, votes=photo.votes)
    return extractor.collect_samples()


def align_face(observer: FaceObserver, face: AnnotatedFace) -> AnnotatedFace:
    """The labelled landmarks, which may be NaN, only replace a failed alignment."""
    image = Image(face.pixels)
    landmarks = observer.observe_box(image, Box(0, 0, image.width, image.height)).get_landmarks()
    return (
        face if face.compute_error(landmarks) > MAX_ALIGNMENT_ERROR else AnnotatedFace(face.pixels, landmarks)
    )
