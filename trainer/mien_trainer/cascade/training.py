"""Training a cascade from images of any object."""

from collections.abc import Sequence

import numpy as np

from mien_trainer.cascade.features import FeatureType
from mien_trainer.cascade.negatives import NegativeMiner
from mien_trainer.cascade.positives import PoseRange, sample_positives
from mien_trainer.cascade.task import CascadeTrainer, StoppingCriteria, TrainedCascade, TrainingTask
from mien_trainer.cascade.window import AnnotatedImage, ScanWindow

HELD_OUT_STRIDE = 6
MAX_WINDOWS_PER_OBJECT = 40


def train_cascade(
    objects: Sequence[Sequence[AnnotatedImage]],
    backgrounds: Sequence[AnnotatedImage],
    trainer: CascadeTrainer,
    feature: type[FeatureType],
    pose_range: PoseRange,
    criteria: StoppingCriteria,
    seed: int,
) -> TrainedCascade:
    """`objects` are grouped by image. Some images are held out to set the stage thresholds, if there are enough."""
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(objects)).tolist()
    held_out_count = len(objects) // HELD_OUT_STRIDE
    training_objects, held_out_objects = (
        [annotated for i in indices for annotated in objects[i]]
        for indices in (order[held_out_count:], order[:held_out_count])
    )
    window = ScanWindow.from_objects(training_objects)
    count = max(
        min(2 * criteria.negative_count, MAX_WINDOWS_PER_OBJECT * len(training_objects)),
        len(training_objects),
    )
    positives = sample_positives(training_objects, backgrounds, count, window, pose_range, rng)
    held_out = sample_positives(
        held_out_objects or training_objects,
        backgrounds,
        criteria.negative_count // 2,
        window,
        pose_range,
        rng,
    )
    miner = NegativeMiner(backgrounds, window, rng, reuse_views=True)
    return trainer(TrainingTask(feature(window), positives, held_out, miner, criteria), rng)
