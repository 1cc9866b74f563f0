"""A whole model, and its public methods."""

import math
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mien.actions import ActionRegressor
from mien.checks import expect
from mien.component import ModelComponent
from mien.detection import Cascade, Scanner, Verifier
from mien.errors import InputError
from mien.expression import MAX_TREES, Classifier
from mien.eyes import EYE_ACTION_NAMES, EyeModel
from mien.features import POINTS, FeaturePool
from mien.gesture_model import GestureModel
from mien.gestures import list_gestures
from mien.image import MAX_SIDE, Image, Order
from mien.landmarks import Aligner
from mien.occlusion import OcclusionClassifier
from mien.pipeline import FacePipeline, require_component, scan_image
from mien.results import Box, Detection, Face
from mien.timing import StageTimer
from mien.tracking import AppearanceMatcher, Stream


@dataclass(frozen=True, eq=False, repr=False)
class Model(ModelComponent):
    """Immutable, so threads may share it. Any component may be absent; a method that needs it raises `ModelError`.

    Images are uint8 arrays: grey, or colour in OpenCV's order unless `order="rgb"`. `min_face` is the smallest
    face width to detect, in pixels.
    """

    detector: Cascade | None = None
    verifier: Verifier | None = None
    aligner: Aligner | None = None
    classifier: Classifier | None = None
    provenance: dict[str, str] = field(default_factory=dict)
    action_regressor: ActionRegressor | None = None
    occlusion_classifier: OcclusionClassifier | None = None
    appearance_matcher: AppearanceMatcher | None = None
    eye_model: EyeModel | None = None
    gesture_model: GestureModel | None = None

    def __post_init__(self) -> None:
        has_pool = any(getattr(component, "pool", None) for component in self.components.values())
        if self.aligner and (has_pool or self.eye_model):
            point_count = len(self.aligner.mean_shape)
            expect(
                point_count == POINTS,
                f"the aligner has {point_count} landmarks, expected {POINTS} for features",
            )

    def __repr__(self) -> str:
        return f"<mien.Model: {', '.join(self.components)}; labels {self.labels}>"

    @property
    def components(self) -> dict[str, ModelComponent]:
        """The components that are present, by field name."""
        return {name: value for name, value in self.get_fields().items() if isinstance(value, ModelComponent)}

    @property
    def labels(self) -> tuple[str, ...]:
        return self.classifier.labels if self.classifier else ()

    @property
    def rest_label(self) -> str | None:
        return self.classifier.rest_label if self.classifier else None

    @property
    def actions(self) -> tuple[str, ...]:
        names = self.action_regressor.names if self.action_regressor else ()
        return tuple(dict.fromkeys(names + EYE_ACTION_NAMES)) if self.eye_model else names

    @property
    def gestures(self) -> tuple[str, ...]:
        """The labels that `mien.Gestures` can report with this model."""
        return list_gestures(self.actions) if self.actions else ()

    @property
    def trees(self) -> int:
        """The trees sampled for each pair of frames or, in a static model, for each frame (the paper's T)."""
        classifier = require_component(self.classifier, "classifier")
        return classifier.pair_trees if classifier.pairwise else classifier.static_trees

    def with_trees(self, trees: int) -> "Model":
        """Return this model sampling that many trees; the static count changes in proportion. Fewer are faster."""
        if not 1 <= trees <= MAX_TREES:
            raise InputError(f"the number of trees is {trees}, expected 1 to {MAX_TREES}")
        classifier = require_component(self.classifier, "classifier")
        static_trees = min(math.ceil(classifier.static_trees * trees / self.trees), MAX_TREES)
        return replace(self, classifier=replace(classifier, pair_trees=int(trees), static_trees=static_trees))

    def detect(
        self, image: np.ndarray, *, min_face: float | None = None, order: Order = "bgr"
    ) -> list[Detection]:
        """Return the verified faces, best first. A model with no aligner returns its cascade's boxes and scores."""
        pixels, min_face = Image(image, order), _validate_min_face(min_face)
        if self.aligner is None:
            candidates = scan_image(Scanner(require_component(self.detector, "detector")), pixels, min_face)
            return [Detection(candidate.box, candidate.score) for candidate in candidates]
        faces = self._get_thread_pipeline().detect_faces(pixels, min_face)
        return [Detection(observation.box, score) for observation, score in faces]

    def analyze(
        self,
        image: np.ndarray,
        boxes: Iterable[Sequence[float]] | None = None,
        *,
        min_face: float | None = None,
        order: Order = "bgr",
    ) -> list[Face]:
        """Return the faces in an image. Given `boxes` of (x, y, w, h), detect nothing and return one for each."""
        valid_boxes = None if boxes is None else map(_parse_box, boxes)
        pipeline = self._get_thread_pipeline()
        return list(pipeline.analyze_image(Image(image, order), valid_boxes, _validate_min_face(min_face)))

    def stream(
        self, *, min_face: float | None = None, order: Order = "bgr", timings: dict[str, float] | None = None
    ) -> Stream:
        """Return a tracker for one video. If `timings` is given, the seconds spent in each stage are added to it."""
        pipeline = self.create_pipeline()
        stream = Stream(pipeline, self.appearance_matcher, _validate_min_face(min_face), order)
        if timings is not None:
            StageTimer(timings).instrument(stream, pipeline)
        return stream

    def create_pipeline(self, extra_pools: Iterable[FeaturePool] = ()) -> FacePipeline:
        return FacePipeline(
            self.detector,
            self.verifier,
            require_component(self.aligner, "aligner"),
            self.classifier,
            self.action_regressor,
            self.occlusion_classifier,
            self.eye_model,
            self.gesture_model,
            extra_pools,
        )

    def _get_thread_pipeline(self) -> FacePipeline:
        if not hasattr(self._thread_state, "pipeline"):
            self._thread_state.pipeline = self.create_pipeline()
        return self._thread_state.pipeline

    @cached_property
    def _thread_state(self) -> threading.local:
        return threading.local()


def _validate_min_face(min_face: float | None) -> float | None:
    if min_face is not None and not 0 < min_face < math.inf:
        raise InputError(f"min_face is {min_face}, expected a positive number of pixels")
    return min_face


def _parse_box(values: Sequence[float]) -> Box:
    try:
        box = Box(*map(float, values))
    except (TypeError, ValueError):
        raise InputError(f"boxes contains {values!r}, expected a list of (x, y, w, h)") from None
    if not (box.w > 0 and box.h > 0 and all(abs(value) <= MAX_SIDE for value in box)):
        raise InputError(
            f"boxes contains {tuple(box)}, expected (x, y, w, h) within ±{MAX_SIDE} pixels, with w and h above 0"
        )
    return box
