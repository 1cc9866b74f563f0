"""The stages that turn an image into faces, for single images and streams alike.

    scanner.scan            image                 → candidates
    verification, observer  candidate or box      → FaceObservation
    predict_actions         observation           → intensities
    estimate_eyes           image, observation    → eye actions, visibility and gaze
    classify_expression     observation, actions  → ExpressionPrediction
    build_face              all of these          → Face
    score_gestures          a tracked Face        → its gesture_scores

Each stage reads only its arguments, and returns a value that no later call changes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mien._kernels import ffi, lib
from mien.actions import ActionRegressor
from mien.detection import Candidate, Cascade, Scanner, Verification, Verifier
from mien.errors import InputError, ModelError
from mien.expression import Classifier, ExpressionState, Predictor
from mien.eyes import EYE_ACTION_NAMES, EyeModel
from mien.eyes.model import (
    GAZE_PITCH,
    GAZE_YAW,
    LEFT_CLOSURE,
    LEFT_VISIBILITY,
    RIGHT_CLOSURE,
    RIGHT_VISIBILITY,
)
from mien.features import FeaturePool
from mien.gesture_model import GestureModel
from mien.image import Image
from mien.landmarks import Aligner
from mien.observation import FaceObservation, FaceObserver
from mien.occlusion import (
    EYES,
    MOUTH,
    REGION_NAMES,
    OcclusionClassifier,
    decode_occlusion,
    find_regions_outside,
)
from mien.results import Box, Face

MIN_FACE_PX = 40
MAX_FACES = 2000  # in one image; suppressing duplicates takes quadratic time

T = TypeVar("T")


class ExpressionPrediction(NamedTuple):
    """`probabilities` are in the order of the model's labels. A model without a classifier gives the label ""."""

    label: str
    probabilities: Sequence[float]
    occlusion_mask: int
    occlusion_score: float
    is_confirmed: bool = True


class ObservedFace(Face):
    """A `Face` with the outputs of its stages. Its array and dictionaries are built on first use."""

    observation: FaceObservation
    prediction: ExpressionPrediction
    c_actions: Any
    _eye_outputs: Sequence[float]
    _pipeline: "FacePipeline"

    @cached_property
    def landmarks(self) -> np.ndarray:  # type: ignore[override]
        return self.observation.get_smoothed_landmarks()

    @cached_property
    def probabilities(self) -> dict[str, float]:  # type: ignore[override]
        return dict(zip(self._pipeline.labels, self.prediction.probabilities))  # noqa: B905

    @cached_property
    def actions(self) -> dict[str, float]:  # type: ignore[override]
        actions = self._pipeline.zero_actions.copy()  # faster than growing a new dictionary
        if actions:
            actions.update(zip(actions, ffi.unpack(self.c_actions, len(actions))))  # noqa: B905
        actions.update(zip(EYE_ACTION_NAMES, self._eye_outputs))  # noqa: B905
        return actions

    @cached_property
    def eye_visibility(self) -> tuple[float, float]:  # type: ignore[override]
        outputs = self._eye_outputs
        return (outputs[LEFT_VISIBILITY], outputs[RIGHT_VISIBILITY]) if outputs else (1.0, 1.0)

    @cached_property
    def is_label_confirmed(self) -> bool:  # type: ignore[override]
        return self.prediction.is_confirmed

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Face, tuple(getattr(self, field.name) for field in fields(Face))


class FacePipeline:
    """A model's components with the scratch memory to run them. Each thread and each stream needs its own.

    `extra_pools` are extracted besides the components' own, for a trainer to read from the observations.
    """

    def __init__(
        self,
        detector: Cascade | None,
        verifier: Verifier | None,
        aligner: Aligner,
        classifier: Classifier | None,
        action_regressor: ActionRegressor | None,
        occlusion_classifier: OcclusionClassifier | None,
        eye_model: EyeModel | None,
        gesture_model: GestureModel | None,
        extra_pools: Iterable[FeaturePool] = (),
    ) -> None:
        readers = classifier, action_regressor, occlusion_classifier, verifier
        pools = [reader.pool for reader in readers if reader and reader.pool]
        self.observer = observer = FaceObserver(aligner, [*pools, *extra_pools])
        self.verification = Verification(verifier or Verifier.from_face_logit(), observer)
        self.labels = classifier.labels if classifier else ()
        self.zero_actions = dict.fromkeys(action_regressor.names if action_regressor else (), 0.0)
        self._detector = detector
        self._scanner: Scanner | None = None
        self._estimate_eyes = eye_model.create_estimator() if eye_model else None
        self._score_gestures = (
            gesture_model.create_scorer(tuple(self.zero_actions)) if gesture_model else None
        )
        self._predictor = Predictor(classifier, action_regressor) if classifier else None
        self._evaluate_actions = self._evaluate_occlusion = None
        if action_regressor:
            self._evaluate_actions = action_regressor.network.create_evaluator()
            self._action_offset = observer.get_feature_offset(action_regressor.pool)
        if occlusion_classifier:
            self._evaluate_occlusion = occlusion_classifier.network.create_evaluator()
            self._occlusion_offset = observer.get_feature_offset(occlusion_classifier.pool)
        if classifier:
            self._classifier_offset = observer.get_feature_offset(classifier.pool)
            self._feature_count = len(classifier.pool)

    @property
    def scanner(self) -> Scanner:
        """Built on first use. A `cached_property` would slow every other attribute of this object."""
        self._scanner = self._scanner or Scanner(require_component(self._detector, "detector"))
        return self._scanner

    def analyze_image(
        self, image: Image, boxes: Iterable[Box] | None = None, min_face: float | None = None
    ) -> list[ObservedFace]:
        """Return the detected faces of a single image or, given `boxes`, one face for each."""
        if boxes is None:
            scored = self.detect_faces(image, min_face)
        else:
            observations = (self.observer.observe_box(image, box) for box in boxes)
            scored = [
                (observation, self.verification.score_face(observation)) for observation in observations
            ]
        faces = []
        for index, (observation, score) in enumerate(scored):
            actions = self.predict_actions(observation)
            prediction = self.classify_expression(image, observation, actions)
            eye_outputs = self.estimate_eyes(image, observation)
            faces.append(self.build_face(index, score, observation, actions, eye_outputs, prediction))
        return faces

    def detect_faces(
        self, image: Image, min_face: float | None = None
    ) -> list[tuple[FaceObservation, float]]:
        """Return each verified face with its score, the cascade's best first."""
        candidates = scan_image(self.scanner, image, min_face)
        faces = list(islice(self.verification.verify_candidates(image, candidates), MAX_FACES + 1))
        if len(faces) > MAX_FACES:
            raise InputError(
                f"the image has more than {MAX_FACES:,} faces, which is the limit; "
                "split it into tiles, or raise min_face (--min-face)"
            )
        return faces

    def predict_actions(self, observation: FaceObservation) -> Any:
        """Return a C array of the intensities, followed by the network's hidden values; None without a regressor."""
        evaluate = self._evaluate_actions
        return evaluate(observation.c_features + self._action_offset) if evaluate else None

    def estimate_eyes(
        self, image: Image, observation: FaceObservation, caches: Any = ffi.NULL, time_s: float = 0.0
    ) -> Sequence[float]:
        """Return the outputs of `EyeModel.create_estimator`, or none without an eye model."""
        if not (estimate := self._estimate_eyes):
            return ()
        return estimate(
            image,
            observation.c.smoothed_landmarks,
            observation.yaw_deg,
            observation.pitch_deg,
            caches,
            time_s,
        )

    def score_gestures(self, face: ObservedFace, gesture_state: Any, time_s: float) -> tuple[float, ...]:
        """Return the `gesture_scores` of a tracked face, and advance its `gesture_state`."""
        if not (score := self._score_gestures):
            return ()
        eyes = face._eye_outputs or [face.actions.get(name, 0.0) for name in EYE_ACTION_NAMES]
        brows, jaw, smile, speech = score(gesture_state, face.observation.c.landmarks, face.c_actions, time_s)
        return eyes[LEFT_CLOSURE], eyes[RIGHT_CLOSURE], brows, jaw, smile, speech

    def classify_occlusion(self, image: Image, observation: FaceObservation) -> tuple[int, float]:
        """Return the occlusion mask and the occlusion score. A region outside the image counts as occluded."""
        if not self._evaluate_occlusion:
            return 0, 0.0
        logits = self._evaluate_occlusion(observation.c_features + self._occlusion_offset)
        mask, score = decode_occlusion(*ffi.unpack(logits, 3))
        x, y, w, h = observation.box
        if x < 0 or y < 0 or x + w > image.width or y + h > image.height:
            outside_mask = find_regions_outside(
                observation.get_smoothed_landmarks(), image.width, image.height
            )
            if outside_mask:
                return mask | outside_mask, 1.0
        return mask, score

    def create_expression_state(self) -> ExpressionState | None:
        return ExpressionState(self._predictor) if self._predictor else None

    def is_prediction_valid(
        self, observation: FaceObservation, state: ExpressionState | None, time_s: float
    ) -> bool:
        """Return whether the last prediction made with `state` can be reused for this observation."""
        return state is not None and state.is_cache_valid(
            observation.c_features + self._classifier_offset, time_s
        )

    def classify_expression(
        self,
        image: Image,
        observation: FaceObservation,
        actions: Any = None,
        state: ExpressionState | None = None,
        time_s: float = 0.0,
    ) -> ExpressionPrediction:
        """Classify a single image's face or, given its `state`, the next frame of a tracked one."""
        mask, score = self.classify_occlusion(image, observation)
        if not (predictor := self._predictor):
            return ExpressionPrediction("", (), mask, score)
        features = ffi.buffer(observation.c_features + self._classifier_offset, self._feature_count)
        yaw_deg, pitch_deg = observation.yaw_deg, observation.pitch_deg
        if state:
            # With the eyes above the image the landmarks collapse, so the mouth's features are wrong too.
            input_mask = EYES | MOUTH if mask & EYES and observation.box.y < 0 else mask
            opening = lib.mien_compute_mouth_opening(observation.c.landmarks)
            probabilities = state.update(
                features, yaw_deg, pitch_deg, time_s, input_mask, score, opening, actions
            )
            label_index, is_confirmed = state.label_index, state.is_label_confirmed
        else:
            probabilities = predictor(
                np.frombuffer(features, np.uint8), yaw_deg, pitch_deg, None, mask, actions
            ).tolist()
            label_index, is_confirmed = probabilities.index(max(probabilities)), True
        return ExpressionPrediction(self.labels[label_index], probabilities, mask, score, is_confirmed)

    def build_face(
        self,
        face_id: int,
        score: float,
        observation: FaceObservation,
        actions: Any,
        eye_outputs: Sequence[float],
        prediction: ExpressionPrediction,
    ) -> ObservedFace:
        face = ObservedFace.__new__(ObservedFace)  # `__init__` would require the lazy fields
        face.id, face.box, face.score, face.label = face_id, observation.box, score, prediction.label
        face.yaw_deg, face.pitch_deg = observation.yaw_deg, observation.pitch_deg
        face.roll_deg, face.covered = observation.roll_deg, REGION_NAMES[prediction.occlusion_mask]
        face.observation, face.prediction = observation, prediction
        face.c_actions, face._eye_outputs, face._pipeline = actions, eye_outputs, self
        if eye_outputs:
            face.gaze_yaw_deg, face.gaze_pitch_deg = eye_outputs[GAZE_YAW], eye_outputs[GAZE_PITCH]
        return face


def scan_image(scanner: Scanner, image: Image, min_face: float | None) -> list[Candidate]:
    return scanner.scan(image, min_face or max(MIN_FACE_PX, min(image.width, image.height) / 40))


def require_component(component: T | None, name: str) -> T:
    if component is None:
        raise ModelError(
            f"this model has no {name}; `mien inspect` lists its components, and `mien export` adds one"
        )
    return component
