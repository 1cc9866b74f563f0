"""The outputs for one aligned face, following `FacePipeline`."""

from functools import cached_property
from itertools import chain

import numpy as np

from mien.eyes import EYE_ACTION_NAMES
from mien.features import POINTS, FeaturePool
from mien.model import Model
from mien.occlusion import EYES, MAX_OUTSIDE_FRACTION, MOUTH, compute_occluded_features
from mien_export.onnx.alignment import Alignment, GraphFitter
from mien_export.onnx.classifier import compute_probabilities
from mien_export.onnx.eyes import EyeOutputs, estimate_eyes
from mien_export.onnx.graph import Tensor, concatenate
from mien_export.onnx.layers import apply_mlp
from mien_export.onnx.pose import estimate_pose


class GraphFace:
    """Each property adds its nodes on first use, to the subgraph that is being built at that time."""

    def __init__(self, model: Model, fitter: GraphFitter, alignment: Alignment) -> None:
        self._model, self._fitter, self._alignment = model, fitter, alignment
        self._features: dict[FeaturePool, Tensor] = {}

    def get_features(self, pool: FeaturePool) -> Tensor:
        if pool not in self._features:
            self._features[pool] = self._fitter.extract_features(pool, self._alignment)
        return self._features[pool]

    @cached_property
    def landmarks(self) -> Tensor:
        return self._alignment.landmarks.transpose()

    @cached_property
    def box(self) -> Tensor:
        top_left = self.landmarks.min(0)
        return concatenate([top_left, self.landmarks.max(0) - top_left])

    @cached_property
    def pose_deg(self) -> Tensor:
        return estimate_pose(self._fitter.aligner.head, self._alignment.landmarks)

    @cached_property
    def actions(self) -> Tensor:
        """In the order of `Model.actions`. The eye model's values override the regressor's."""
        sources: list[tuple[tuple[str, ...], Tensor]] = []
        if regressor := self._model.action_regressor:
            sources.append((regressor.names, apply_mlp(regressor.network, self.get_features(regressor.pool))))
        if self._eye_outputs:
            sources.append((EYE_ACTION_NAMES, self._eye_outputs.actions))
        if not sources:
            return self.landmarks.coerce([])
        name_lists, intensities = zip(*sources, strict=True)
        last_indices = {name: index for index, name in enumerate(chain(*name_lists))}
        return concatenate(intensities).take([*last_indices.values()])

    @cached_property
    def gaze_deg(self) -> Tensor:
        return self._eye_outputs.gaze_deg if self._eye_outputs else self.landmarks.coerce([np.nan] * 2)

    @cached_property
    def probabilities(self) -> Tensor:
        classifier = self._model.classifier
        assert classifier is not None
        features = self.get_features(classifier.pool)
        if self._model.occlusion_classifier and classifier.neutral_features is not None:
            visibility = features.graph.add_constant(~compute_occluded_features(classifier.pool), bool)
            features = visibility.take(self._occlusion_mask).where(features, classifier.neutral_features)
        return compute_probabilities(classifier, features, lambda: self.pose_deg)

    @cached_property
    def _eye_outputs(self) -> EyeOutputs | None:
        if (eye_model := self._model.eye_model) is None:
            return None
        pose_deg = self.pose_deg if self._fitter.aligner.head else None
        return estimate_eyes(eye_model, self._fitter.image, self._alignment.landmarks, pose_deg)

    @cached_property
    def _occlusion_mask(self) -> Tensor:
        """A region is occluded if the classifier says so, or if it lies outside an edge that the box crosses."""
        occlusion, landmarks = self._model.occlusion_classifier, self._alignment.landmarks
        assert occlusion is not None

        def find_outside(max_coordinates: Tensor) -> Tensor:
            is_outside = (landmarks < 0) | (landmarks > max_coordinates)
            return is_outside.take(0) | is_outside.take(1)

        image_size, points = self._fitter.image.size, np.arange(POINTS)[:, None]
        regions = (points >= (36, 48)) & (points < (48, POINTS))
        outside_counts = find_outside(image_size - 1).astype(np.float32) @ regions
        is_truncated = (outside_counts > MAX_OUTSIDE_FRACTION * regions.sum(axis=0)) & find_outside(
            image_size
        ).any()
        logits = apply_mlp(occlusion.network, self.get_features(occlusion.pool)).slice(0, 2)
        return (((logits > 0) | is_truncated).astype(np.int64) * (EYES, MOUTH)).sum(0)
