"""The verifier's examples: where the aligner converges, on faces and on the cascade's false positives."""

import string
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mien.detection import Candidate, Cascade, Scanner
from mien.features import FeaturePool
from mien.image import Image
from mien.landmarks import Aligner
from mien.observation import MIN_ALIGNMENT_LOGIT, FaceObservation, FaceObserver
from mien.opencv import cv2
from mien.results import Box
from mien_trainer.augmentation import (
    AnnotatedFace,
    FaceAugmenter,
    create_linear_transform,
    rotate_face,
    simulate_camera,
)

# Mean landmark errors in face sizes. An alignment between the two gets no label.
MAX_POSITIVE_ERROR, MIN_NEGATIVE_ERROR = 0.12, 0.28
VIEW_SIZE, MIN_BACKGROUND_FACE_PX, MIN_HEAD_PART_PX = (480, 360), 30, 24
INVERSION_PROBABILITY, EAR_BOX_SIZES = 0.3, (0.3, 0.4, 0.5)  # the sizes are in face sizes


class LabelledCandidate(NamedTuple):
    """`candidate` is None if the alignment did not start from a detection."""

    features: np.ndarray
    alignment_logit: float
    is_face: bool
    candidate: Candidate | None


class CandidateCollector:
    """Runs the cascade and the aligner on augmented images. `backgrounds` supply the textures of occluders."""

    def __init__(
        self,
        cascade: Cascade,
        aligner: Aligner,
        pool: FeaturePool,
        backgrounds: Sequence[np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self._scanner, self._observer, self._pool = Scanner(cascade), FaceObserver(aligner, [pool]), pool
        self._augmenter, self._rng = FaceAugmenter(backgrounds, rng), rng

    def collect_from_face(self, face: AnnotatedFace) -> Iterator[LabelledCandidate]:
        """Yield the detections up to the first true one. If there is none, yield the face as it would be tracked."""
        face = self._augmenter.corrupt_face(face)
        for example in self._scan_image(face.pixels, 0.6 * face.size, face):
            yield example
            if example.is_face:
                return
        observation = self._observer.observe_landmarks(Image(face.pixels), face.landmarks)
        yield from (
            example for example in self._label_observation(observation, None, face) if example.is_face
        )

    def collect_from_head(self, face: AnnotatedFace) -> Iterator[LabelledCandidate]:
        """Yield negatives from ears, chins and collars, and from inverted heads."""
        rng, face = self._rng, self._augmenter.augment_capture(face, degradation_probability=0.2)
        if rng.random() < INVERSION_PROBABILITY:
            face = rotate_face(face, 180 + rng.normal(0, rng.choice((8, 45))))
            starts = [(face.landmarks[27], rng.uniform(0.8, 1.2))]
        else:
            nose, chin = face.landmarks[[30, 8]]
            ear = max(face.landmarks[[1, 15]], key=lambda point: np.linalg.norm(point - nose))
            starts = [(ear + (ear - nose) * rng.uniform(0, 0.25), size) for size in EAR_BOX_SIZES]
            starts.append((chin, rng.uniform(0.3, 0.7)))
        image, examples = Image(face.pixels), list(self._scan_image(face.pixels, MIN_HEAD_PART_PX, face))
        for centre, relative_size in starts:
            side = relative_size * face.size
            x, y = (centre + side * rng.normal(-0.5, 0.12, 2)).tolist()
            observation = self._observer.observe_candidate(image, Box(x, y, side, side))
            examples += self._label_observation(observation, None, face)
        return (example for example in examples if not example.is_face)

    def collect_from_background(self, background: np.ndarray) -> Iterator[LabelledCandidate]:
        return self._scan_image(_sample_view(background, self._rng), MIN_BACKGROUND_FACE_PX, None)

    def _scan_image(
        self, pixels: np.ndarray, min_size: float, face: AnnotatedFace | None
    ) -> Iterator[LabelledCandidate]:
        image = Image(pixels)
        for candidate in self._scanner.scan(image, min_size):
            yield from self._label_observation(
                self._observer.observe_candidate(image, candidate.box), candidate, face
            )

    def _label_observation(
        self, observation: FaceObservation, candidate: Candidate | None, face: AnnotatedFace | None
    ) -> Iterator[LabelledCandidate]:
        error, logit = (
            face.compute_error(observation.get_landmarks()) if face else np.inf,
            observation.alignment_logit,
        )
        if logit >= MIN_ALIGNMENT_LOGIT and not MAX_POSITIVE_ERROR < error < MIN_NEGATIVE_ERROR:
            yield LabelledCandidate(
                observation.get_features(self._pool), logit, error <= MAX_POSITIVE_ERROR, candidate
            )


def _sample_view(background: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a random view of `background`, which may be inverted, degraded or overlaid with text."""
    extent = np.array(background.shape[::-1])
    scale = (VIEW_SIZE / extent).max() * 2 ** rng.uniform(-0.7, 1.2)
    angle_deg = rng.normal(0, 8) + rng.choice((0, 0, 0, 90, 180, 270))
    linear = create_linear_transform(angle_deg, scale, 1.2 ** rng.uniform(-1, 1), rng.random() < 0.5)
    matrix = np.column_stack((linear, VIEW_SIZE * rng.uniform(0.35, 0.65, 2) - linear @ extent / 2))
    view = cv2.warpAffine(background, matrix, VIEW_SIZE, borderMode=cv2.BORDER_WRAP)
    is_inverted, has_text, is_degraded = rng.random(3) < (0.15, 0.06, 0.4)
    if has_text:
        view = _draw_text_page(view, rng)
    if is_inverted:
        view = 255 - view
    return simulate_camera(view, 1.5, rng) if is_degraded else view


def _draw_text_page(view: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    page = (215 + view // rng.integers(7, 40)).astype(np.uint8)
    font, size, thickness = int(rng.integers(8)), rng.uniform(0.4, 2), int(rng.integers(1, 4))
    for y in range(0, len(page), round(size * rng.uniform(24, 36))):
        line = "".join(rng.choice(list(string.ascii_letters + string.digits + " " * 12), 70))
        cv2.putText(page, line, (0, y), font, size, (20,), thickness, cv2.LINE_AA)
    return page
