"""Extracts a training set with the pool of the new model: the base model's, or a random one scaled to the data."""

from dataclasses import replace

import numpy as np

from mien.errors import InputError, ModelError
from mien.features import DIRECTIONS, POINTS, FeatureExtractor, FeaturePool
from mien.landmarks import Crop
from mien.model import Model
from mien_trainer.data import Dataset, ExtractionResult, extract_dataset
from mien_trainer.data.rows import is_video
from mien_trainer.forest.config import TrainingConfig
from mien_trainer.forest.pools import sample_pool
from mien_trainer.parallel import Workers

_DEFAULT_FEATURE_COUNT = 4000
_POOL_SEED = 0  # independent of the training seed, so that runs with other seeds share their cached features
_MAX_MIRRORED_IMAGES = 5000  # a larger data set gains too little from mirroring to justify its time
_ASSUMED_FRAMES_PER_VIDEO = 100
_ASYMMETRIC_WORDS = ("left", "right")


def create_pool(config: TrainingConfig, base: Model, shapes: np.ndarray | None = None) -> FeaturePool:
    """Return one sixth distances, one sixth angles and two thirds box features, like the candidates of Table 1."""
    aligner = base.aligner
    if aligner is None or len(aligner.mean_shape) != POINTS:
        count = len(aligner.mean_shape) if aligner else 0
        raise ModelError(f"the base model finds {count} landmarks, expected {POINTS}; give another --base")
    crop_size = config.crop_size or aligner.crop_size
    mean_shape = aligner.mean_shape
    if crop_size != aligner.crop_size:
        mean_shape = (mean_shape + 0.5) * (crop_size / aligner.crop_size) - 0.5
    feature_count = config.feature_count or _DEFAULT_FEATURE_COUNT
    distance_count = angle_count = feature_count // 6
    box_count = -(-(feature_count - distance_count - angle_count) // (DIRECTIONS + 1))
    shapes = mean_shape[None] if shapes is None else shapes
    return sample_pool(mean_shape, crop_size, distance_count, angle_count, box_count, shapes, _POOL_SEED)


def choose_design(config: TrainingConfig, dataset: Dataset, base: Model) -> TrainingConfig:
    """Return `config` with the two-stage design, if the base's encoder knows the labels and no option excludes it.

    The encoder's few outputs generalise to other people and studios, but may not represent a label that is new.
    """
    classifier = base.classifier
    has_paper_options = config.kind or config.window or config.feature_count or config.crop_size
    if not (classifier and classifier.encoder and config.is_boosted) or has_paper_options:
        return config
    if dataset.rest_label != classifier.rest_label or not set(dataset.labels) <= set(classifier.labels):
        return config
    return replace(config, base_classifier=classifier, mirror=config.mirror and not dataset.has_clips)


def extract_training_data(
    config: TrainingConfig, dataset: Dataset, base: Model, workers: Workers, key_frames_only: bool = False
) -> ExtractionResult:
    """Each image is read once: the scales of a new pool depend on the data, and are applied afterwards."""
    image_count = sum(_ASSUMED_FRAMES_PER_VIDEO if is_video(s[0].path) else len(s) for s in dataset.sequences)
    is_asymmetric = any(word in label for label in dataset.labels for word in _ASYMMETRIC_WORDS)
    mirror = config.mirror and image_count <= _MAX_MIRRORED_IMAGES and not is_asymmetric
    key_frames_only &= config.base_classifier is None  # the two-stage trainer selects frames itself
    shared_pool = (
        base.classifier.pool if base.classifier and not (config.feature_count or config.crop_size) else None
    )
    result = extract_dataset(
        dataset, base, shared_pool or create_pool(config, base), workers, mirror, key_frames_only
    )
    if not result.frames.is_key_frame.any():
        raise InputError(f"no face in {dataset.name} is marked for training; check its train column")
    if shared_pool:
        return result
    pool = create_pool(config, base, result.landmarks[result.frames.is_key_frame])
    requantize_geometry(result.frames.features, result.landmarks, pool)
    return replace(result, frames=replace(result.frames, pool=pool))


def requantize_geometry(features: np.ndarray, shapes: np.ndarray, pool: FeaturePool) -> None:
    """Overwrite the distances and angles in `features`, using the 8-bit scales of `pool`."""
    extractor = FeatureExtractor(pool.select_features(np.arange(pool.geometric_count))[0])
    crop = Crop(pool.crop_size, pool.mean_shape)
    for row, shape in zip(features, shapes, strict=True):
        crop.shape[:] = shape
        row[: pool.geometric_count] = extractor.extract_from_crop(crop)
