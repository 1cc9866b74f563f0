"""Extracts the features of one face per image, with the runtime's own detection, tracking and alignment."""

from typing import NamedTuple, cast

import numpy as np

from mien import Box, Model, ModelError, Stream
from mien.features import FeaturePool
from mien.image import Image
from mien.observation import FaceObservation
from mien.opencv import cv2
from mien.pipeline import ObservedFace

THUMBNAIL_PX = 64  # an image no larger than this can only be a crop of a face
_MIN_CROP_PX, _MAX_CROP_ASPECT_RATIO = 16, 1.5
_MIN_CROP_SCORE = 0.25
_MIN_TRACK_OVERLAP = 0.6  # as a fraction of the smaller box
_LARGE_FACE_FRACTION = 1 / 5  # of the image's shorter side


class FaceSample(NamedTuple):
    """One face. It holds no pixels, so it may be cached on disk."""

    features: np.ndarray
    landmarks: np.ndarray  # in image pixels
    pose_deg: tuple[float, float]
    occlusion_mask: int
    occlusion_score: float
    box: Box


def select_extraction_components(model: Model) -> Model:
    """Return a model with only the components that feature extraction runs."""
    if model.aligner is None:
        raise ModelError("the base model has no aligner, expected a complete model in --base")
    return Model(
        model.detector,
        model.verifier,
        model.aligner,
        occlusion_classifier=model.occlusion_classifier,
        appearance_matcher=model.appearance_matcher,
    )


class FaceFeatureExtractor:
    """Extracts `pool` from single images. Each thread needs its own."""

    def __init__(self, model: Model, pool: FeaturePool) -> None:
        self._model, self._pool = select_extraction_components(model), pool
        self._pipeline = self._model.create_pipeline([pool])

    def extract_face(self, pixels: np.ndarray, box: Box | None = None) -> FaceSample | None:
        """Return the face in `box` or, without one, the largest face."""
        image = Image(pixels)
        observation = (
            self._pipeline.observer.observe_box(image, box) if box else self._find_face(image, pixels)
        )
        if observation is None:
            return None
        return self.create_sample(observation, *self._pipeline.classify_occlusion(image, observation))

    def extract_mirrored_face(self, pixels: np.ndarray, box: Box) -> FaceSample:
        """Return the face in `box`, aligned again in the horizontally flipped image."""
        mirrored_box = box._replace(x=pixels.shape[1] - 1 - box.x - box.w)
        return cast(FaceSample, self.extract_face(cv2.flip(pixels, 1), mirrored_box))

    def create_stream(self) -> Stream | None:
        return Stream(self._pipeline, self._model.appearance_matcher) if self._model.detector else None

    def create_sample(self, observation: FaceObservation, mask: int, score: float) -> FaceSample:
        features = observation.get_features(self._pool)
        pose_deg = (observation.yaw_deg, observation.pitch_deg)
        return FaceSample(
            features.copy(), observation.get_landmarks(), pose_deg, mask, score, observation.box
        )

    def _find_face(self, image: Image, pixels: np.ndarray) -> FaceObservation | None:
        short_side, long_side = sorted((image.width, image.height))
        if self._model.detector and not _is_thumbnail(pixels):
            # Most faces in a data set are large, and a scan for those is many times faster.
            large_face_px = short_side * _LARGE_FACE_FRACTION
            for min_face in (large_face_px, None) if large_face_px > THUMBNAIL_PX else (None,):
                if faces := self._pipeline.detect_faces(image, min_face):
                    return max((face for face, _ in faces), key=lambda face: face.box.w * face.box.h)
        if long_side > _MAX_CROP_ASPECT_RATIO * short_side or short_side < _MIN_CROP_PX:
            return None
        # The image may be a tight crop. The verifier is unreliable on thumbnails, so only blank ones are rejected.
        observation = self._pipeline.observer.observe_box(image, Box(0, 0, image.width, image.height))
        if _is_thumbnail(pixels):
            return observation if np.ptp(pixels) else None
        return observation if self._pipeline.verification.score_face(observation) > _MIN_CROP_SCORE else None


class FaceTracker:
    """Extracts one face from the consecutive frames of a clip, keeping to the same face while it is tracked."""

    def __init__(self, extractor: FaceFeatureExtractor) -> None:
        self._extractor, self._stream = extractor, extractor.create_stream()
        self._box = Box(0, 0, 0, 0)

    def extract_face(self, pixels: np.ndarray, box: Box | None, time_s: float) -> FaceSample | None:
        """Return the face in `box`, or else the tracked face, or else the largest."""
        faces = self._stream.update(pixels, time_s) if self._stream and not _is_thumbnail(pixels) else []
        matches = (face for face in faces if face.box.overlap(box or self._box) > _MIN_TRACK_OVERLAP)
        sample: FaceSample | None
        if face := cast(ObservedFace | None, next(matches, None)):
            occlusion = face.prediction.occlusion_mask, face.prediction.occlusion_score
            sample = self._extractor.create_sample(face.observation, *occlusion)
        else:
            sample = self._extractor.extract_face(pixels, box)
        if sample:
            self._box = sample.box
        return sample


def _is_thumbnail(pixels: np.ndarray) -> bool:
    return max(pixels.shape[:2]) <= THUMBNAIL_PX
