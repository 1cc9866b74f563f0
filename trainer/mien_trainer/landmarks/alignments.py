"""A batch of alignments in progress, run through the runtime's kernels to give training examples for a step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mien._kernels import ffi, lib
from mien.component import get_pointer
from mien.image import Image
from mien.landmarks import AlignmentStep, Crop
from mien_trainer.augmentation import AnnotatedFace, add_gaussian_noise
from mien_trainer.landmarks.network import StepExamples
from mien_trainer.landmarks.shapes import compute_sizes, to_complex, to_points
from mien_trainer.landmarks.starts import sample_box_starts, sample_false_starts

FALSE_STARTS_PER_FACE = 0.6
# Mean landmark errors in face sizes, per pixel of a step's cell. Errors between the two get no logit label.
MAX_ALIGNED_ERROR, MIN_FAILED_ERROR = 0.035, 0.065
FAILURE_WEIGHT = 4  # failed alignments are rarer, and costlier to misclassify
MAX_FINE_CELL_SIZE = (
    3  # fine steps learn mostly from near starts on large faces, whose labels are precise enough
)
MAX_NOISE_SIGMA = 8.0  # added to an image of a 100 px face, independently for each start


@dataclass
class Alignments:
    """One row per alignment. Rows 2i and 2i + 1 start on the same image, for as long as `is_reachable` is true."""

    images: Sequence[np.ndarray]
    crop: Crop
    modes: np.ndarray
    rng: np.random.Generator
    image_indices: np.ndarray
    true_landmarks: np.ndarray
    has_face: np.ndarray
    is_reachable: np.ndarray  # false for a start on a background, or too far from the face
    landmarks: np.ndarray

    @classmethod
    def sample_starts(
        cls,
        faces: Sequence[AnnotatedFace],
        negatives: Sequence[AnnotatedFace],
        crop: Crop,
        modes: np.ndarray,
        rng: np.random.Generator,
    ) -> Alignments:
        images, shapes = zip(*faces, *negatives, strict=True)
        false_indices = rng.integers(len(faces), size=int(FALSE_STARTS_PER_FACE * len(faces)))
        indices = np.r_[np.arange(len(images)).repeat(2), false_indices]
        true_landmarks, has_face = np.stack(shapes)[indices], indices < len(faces)
        starts = sample_box_starts(true_landmarks, crop.mean_shape, rng)
        is_false = np.arange(len(indices)) >= 2 * len(images)
        starts[is_false] = sample_false_starts(starts[is_false], true_landmarks[is_false], rng)
        return cls(images, crop, modes, rng, indices, true_landmarks, has_face, has_face & ~is_false, starts)

    def keep_rows(self, mask: np.ndarray) -> None:
        self.image_indices, self.true_landmarks = self.image_indices[mask], self.true_landmarks[mask]
        self.has_face, self.is_reachable = self.has_face[mask], self.is_reachable[mask]
        self.landmarks = self.landmarks[mask]

    def apply_pass(self, steps: Sequence[AlignmentStep]) -> np.ndarray:
        """Update `landmarks`, and return each row's alignment logit."""
        return np.fromiter(self._align_rows(self.landmarks, steps), float)

    def extract_examples(
        self, steps: Sequence[AlignmentStep], points: np.ndarray, cell_size: int
    ) -> StepExamples:
        """Return the inputs and targets of a step that follows `steps` and reads the landmarks `points`."""
        crop, row_count, landmarks = self.crop, len(self.landmarks), self.landmarks.copy()
        descriptors = np.empty((row_count, len(points), lib.MIEN_DESCRIPTOR), np.uint8)
        anchors = np.empty((row_count, 2 * len(points)), np.float32)
        logits, transforms = np.empty(row_count, np.float32), np.empty((row_count, 4), np.float32)
        descriptor, anchor = np.empty_like(descriptors[0], np.int16), np.empty_like(anchors[0])
        arguments = (
            crop.c,
            get_pointer(points),
            len(points),
            cell_size,
            get_pointer(descriptor),
            get_pointer(anchor),
        )
        for row, logit in enumerate(self._align_rows(landmarks, steps)):
            lib.mien_compute_descriptors(*arguments)
            descriptors[row], anchors[row], logits[row], transform = (
                descriptor,
                anchor,
                logit,
                crop.c.transform,
            )
            transforms[row] = transform.a, transform.b, transform.x, transform.y

        rotations, shifts = transforms.view(np.complex64).T
        targets = to_points((to_complex(self.true_landmarks) - shifts[:, None]) / rotations[:, None])
        targets = (targets - crop.mean_shape).reshape(row_count, -1)
        crop_to_face = rotations * compute_sizes(crop.mean_shape) / compute_sizes(self.true_landmarks)
        weights = self._compute_weights(landmarks, cell_size)
        return StepExamples(descriptors, anchors, logits, targets, crop_to_face, self.image_indices, *weights)

    def _align_rows(self, landmarks: np.ndarray, steps: Sequence[AlignmentStep]) -> Iterator[float]:
        """Update each row of `landmarks` in place, and yield its logit while `crop` holds that row's face."""
        c_steps = ffi.new("mien_step[]", [step.c for step in steps])
        c_pass = ffi.new("mien_pass *", (c_steps, len(steps), get_pointer(self.modes)))
        sigmas = (
            MAX_NOISE_SIGMA
            * self.rng.uniform(-1, 1, len(landmarks))
            * compute_sizes(self.true_landmarks)
            / 100
        )
        for index, sigma, shape in zip(self.image_indices.tolist(), sigmas.tolist(), landmarks, strict=True):
            pixels = self.images[index]
            image = Image(add_gaussian_noise(pixels, sigma, self.rng) if sigma > 0 else pixels)
            yield lib.mien_run_pass(c_pass, self.crop.c, image.c, get_pointer(shape)).logit

    def _compute_weights(
        self, landmarks: np.ndarray, cell_size: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the `target_weights`, `is_face` and `logit_weights` of `StepExamples`."""
        sizes = compute_sizes(self.true_landmarks)
        errors = np.abs(to_complex(landmarks - self.true_landmarks)).mean(axis=1) / sizes
        is_face = self.has_face & (errors < MAX_ALIGNED_ERROR * cell_size)
        has_failed = ~self.has_face | (errors > MIN_FAILED_ERROR * cell_size)
        weights = (is_face | self.is_reachable & (errors < 2 * MIN_FAILED_ERROR * cell_size)).astype(
            np.float32
        )
        if cell_size <= MAX_FINE_CELL_SIZE:
            weights *= np.minimum(sizes / np.percentile(sizes, 70), 1) / (
                1 + (errors / MAX_ALIGNED_ERROR) ** 2
            )
        else:
            has_failed &= ~self.is_reachable  # a later step may still converge
        logit_weights = is_face + np.float32(FAILURE_WEIGHT) * has_failed
        return weights * (weights.size / weights.sum()), is_face, logit_weights
