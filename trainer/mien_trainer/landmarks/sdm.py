"""The supervised descent method (Xiong and De la Torre, 2013), with a small network for each step."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit
from tqdm import tqdm

from mien.landmarks import Aligner, AlignmentStep, Crop
from mien_trainer.augmentation import AnnotatedFace
from mien_trainer.landmarks.alignments import Alignments
from mien_trainer.landmarks.network import StepConfig, StepTrainer
from mien_trainer.landmarks.shapes import compute_shape_modes, select_spread_points
from mien_trainer.landmarks.starts import sample_tracking_starts

CROP_SIZE = 64
EASY_NEGATIVE_FRACTION = 0.3  # kept for the next pass, in addition to the negatives that a pass accepts

type PassConfigs = Sequence[Sequence[StepConfig]]

PASS_CONFIGS: PassConfigs = (
    (StepConfig(11, 16, 16, 64, 8, 5), StepConfig(8, 20, 14, 48, 10, 5)),
    (StepConfig(7, 24, 14, 48, 12, 5), StepConfig(5, 32, 12, 32, 18, 6)),
    (
        StepConfig(5, 24, 10, 24, 14, 9),
        StepConfig(3, 34, 10, 16, 26, 14, 0.5),
        StepConfig(2, 44, 8, 16, 35, 14, 0.8),
    ),
)


def train_passes(
    faces: Sequence[AnnotatedFace],
    negatives: Sequence[AnnotatedFace],
    mean_shape: np.ndarray,
    rng: np.random.Generator,
    pass_configs: PassConfigs = PASS_CONFIGS,
) -> Aligner:
    """Train an aligner on augmented images. The landmarks of `negatives`, which show no face, only locate starts."""
    shapes = np.stack([face.landmarks for face in faces])
    mode_count = max(config.mode_count for configs in pass_configs for config in configs)
    modes = compute_shape_modes(shapes, mean_shape, mode_count)
    alignments = Alignments.sample_starts(faces, negatives, Crop(CROP_SIZE, mean_shape), modes, rng)
    passes: list[tuple[AlignmentStep, ...]] = []
    for step_configs in tqdm(pass_configs, "Aligner passes", disable=None, leave=False):
        if passes:
            keep_probabilities = EASY_NEGATIVE_FRACTION + expit(alignments.apply_pass(passes[-1]) + 2)
            alignments.keep_rows(
                alignments.is_reachable | (rng.random(len(keep_probabilities)) < keep_probabilities)
            )
        if step_configs is pass_configs[-1]:
            other_shapes = rng.choice(shapes, len(alignments.landmarks))
            alignments.landmarks = sample_tracking_starts(alignments.landmarks, other_shapes, rng)
        steps: list[AlignmentStep] = []
        for config in step_configs:
            points = select_spread_points(mean_shape, config.point_count)
            examples = alignments.extract_examples(steps, points, config.cell_size)
            steps.append(StepTrainer(examples, modes, mean_shape, config, rng).train_step(points))
        passes.append(tuple(steps))
    return Aligner(CROP_SIZE, mean_shape, modes, tuple(passes))
