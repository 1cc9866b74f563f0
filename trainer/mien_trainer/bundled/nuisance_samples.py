"""Samples of real faces before and after a change that is no expression."""

from collections.abc import Sequence
from enum import IntEnum
from functools import partial
from itertools import batched

import numpy as np

from mien.features import FeaturePool
from mien.landmarks import Aligner
from mien_trainer.augmentation import AnnotatedFace, add_gaussian_noise
from mien_trainer.bundled.archives import read_archive
from mien_trainer.bundled.face_samples import ExtractionResources, FaceSamples, SampleExtractor
from mien_trainer.bundled.photo_samples import PHOTOS_PER_JOB, align_face
from mien_trainer.stages import StageContext

MAX_NOISE_STD = 5.0  # in grey levels
START_STD = 0.01  # of the landmarks that the aligner starts from, in face sizes


class Nuisance(IntEnum):
    """The variants of each photo. Unlike those of other samples, none is mirrored."""

    NONE = 0
    REALIGNMENT = 1
    SPECTACLES = 2
    AUGMENTATION = 3


def extract_nuisance_samples(context: StageContext, aligner: Aligner, pool: FeaturePool) -> FaceSamples:
    resources = ExtractionResources.load(context.data_directory, aligner, pool, context.seed)
    photos = enumerate(read_archive(context.data_directory, "fairface", "fit").faces)
    extract = partial(_extract_photos, resources, context.seed)
    jobs = batched(photos, PHOTOS_PER_JOB, strict=False)
    return FaceSamples.concatenate(context.workers.map(extract, jobs, "Adding nuisances"))


def _extract_photos(
    resources: ExtractionResources, seed: int, photos: Sequence[tuple[int, AnnotatedFace]]
) -> FaceSamples:
    extractor = SampleExtractor(resources, (seed, photos[0][0]))
    rng = extractor.rng
    for source, photo in photos:
        face = align_face(extractor.observer, photo)
        extractor.add_sample(_perturb_face(face, rng), source, Nuisance.NONE)
        extractor.add_sample(_perturb_face(face, rng), source, Nuisance.REALIGNMENT)
        extractor.add_sample(extractor.add_spectacles(_perturb_face(face, rng)), source, Nuisance.SPECTACLES)
        extractor.add_sample(extractor.augment_face(face), source, Nuisance.AUGMENTATION)
    return extractor.collect_samples()


def _perturb_face(face: AnnotatedFace, rng: np.random.Generator) -> AnnotatedFace:
    """Imitate another frame of a motionless face, on which the aligner finds slightly different landmarks."""
    pixels = add_gaussian_noise(face.pixels, rng.uniform(0, MAX_NOISE_STD), rng)
    return AnnotatedFace(pixels, face.landmarks + rng.normal(0, START_STD * face.size, 2).astype(np.float32))
