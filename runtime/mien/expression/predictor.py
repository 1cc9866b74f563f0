"""From a frame's features, and the inputs of earlier frames, to probabilities."""

from functools import cached_property
from typing import Any

import numpy as np

from mien._kernels import ffi, lib
from mien.actions import ActionRegressor
from mien.checks import expect
from mien.component import get_pointer
from mien.expression.classifier import Classifier
from mien.layers import Mlp
from mien.occlusion import compute_feature_regions


class Pairs:
    """The earlier frames that a frame is paired with: their forest inputs, and their label priors.

    The sum of a slot's prior is the weight of its pair, so a slot of zeros is empty.
    """

    def __init__(self, classifier: Classifier) -> None:
        self.features = np.zeros((classifier.pair_slot_count, classifier.input_count), np.uint8)
        self.priors = np.zeros((classifier.pair_slot_count, len(classifier.labels)), np.float32)
        self.shape = (*self.features.shape, len(classifier.labels))
        self.c_features, self.c_priors = get_pointer(self.features), get_pointer(self.priors)


class Predictor:
    """A classifier with the scratch memory to run it. Each thread needs its own.

    Row 0 of `draws` (rows × forests × (first tree, count)) and of `sums` (rows × labels) is the frame alone; the
    others are its pairs. If `action_regressor` has the encoder's hidden layers, they are evaluated only once.
    """

    def __init__(self, classifier: Classifier, action_regressor: ActionRegressor | None = None) -> None:
        self.classifier, self._backend = classifier, classifier.get_backend()
        row_count, label_count = classifier.pair_slot_count + 1, len(classifier.labels)
        self.draws = np.zeros((row_count, len(classifier.forests), 2), np.int32)
        self.sums = np.zeros((row_count, label_count), np.int32)
        self._scores = ffi.new("float[]", 2 * label_count)
        self._no_pairs = Pairs(classifier)
        self._forests = ffi.new("mien_forest[]", [forest.c for forest in classifier.forests])
        self._inputs = ffi.new("uint8_t[]", classifier.input_count)
        self._split_inputs = ffi.new("int16_t[]", 2 * classifier.input_count)
        self._get_pose_weights = classifier.pose_bins.get_c_weights
        self._c_encoder = classifier.encoder.c_for_features if classifier.encoder else None
        self._output_layer: Mlp | None = None
        if (
            (encoder := classifier.encoder)
            and action_regressor
            and _shares_hidden_layers(classifier, action_regressor)
        ):
            self._output_layer = Mlp(encoder.layers[-1:], encoder.activations[-1:])
            self._c_output_layer, self._hidden_offset = (
                self._output_layer.c_for_floats,
                len(action_regressor.names),
            )
        self._c = ffi.new(
            "mien_predictor *",
            {
                "label_count": label_count,
                "input_count": classifier.input_count,
                "bin_count": len(classifier.pose_bins),
                "pair_count": classifier.pair_slot_count,
                "static_count": len(classifier.static),
                "condition_count": classifier.condition_count,
                "forests": self._forests,
                "static_trees": classifier.static_trees,
                "pair_trees": classifier.pair_trees,
                "has_refined_leaves": classifier.leaf_kind == "refined",
                "static_scale": classifier.static_scale,
                "pair_scale": classifier.pair_scale,
                "static_weight": classifier.static_weight,
                "static_linear": classifier.static_linear.c if classifier.static_linear else ffi.NULL,
                "pair_linear": classifier.pair_linear.c if classifier.pair_linear else ffi.NULL,
                "split_inputs": self._split_inputs,
                "draws": get_pointer(self.draws),
                "sums": get_pointer(self.sums),
                "scores": self._scores,
            },
        )

    def __call__(
        self,
        features: np.ndarray,
        yaw_deg: float,
        pitch_deg: float,
        pairs: Pairs | None = None,
        occlusion_mask: int = 0,
        c_actions: Any = None,
    ) -> np.ndarray:
        """Return the frame's probabilities: from its pairs (Eq. 9) or, with none, from the static forests (Eq. 8)."""
        pairs, feature_count = pairs or self._no_pairs, len(self.classifier.pool)
        expect(
            features.shape == (feature_count,) and features.dtype == np.uint8,
            f"features is {features.dtype} of shape {features.shape}, expected uint8 of shape ({feature_count},)",
        )
        expect(
            pairs.shape == self._no_pairs.shape,
            f"pairs has shape {pairs.shape}, expected {self._no_pairs.shape}",
        )
        c_inputs = self.encode_features(features, occlusion_mask, c_actions)
        return np.exp(
            list(self.predict_scores(c_inputs, yaw_deg, pitch_deg, pairs))[len(self.classifier.labels) :]
        )

    def encode_features(self, features: Any, occlusion_mask: int = 0, c_actions: Any = None) -> Any:
        """Return the forests' inputs as a C array, which the next call overwrites. The speech level is 0.

        `features` is an array or a buffer. `c_actions` are the action regressor's values for the same features.
        """
        if occlusion_mask:
            features, c_actions = self.mask_occluded_features(features, occlusion_mask), None
        if self._output_layer and c_actions:
            lib.mien_encode_inputs(self._c_output_layer, c_actions + self._hidden_offset, self._inputs)
        elif self._c_encoder:
            lib.mien_encode_inputs(self._c_encoder, ffi.from_buffer(features), self._inputs)
        else:
            ffi.memmove(self._inputs, features, len(self._inputs))
        return self._inputs

    def predict_scores(
        self, c_inputs: Any, yaw_deg: float, pitch_deg: float, pairs: Pairs | None = None
    ) -> Any:
        """Return a C array of the static and then the pairwise log probabilities. Sizes are not checked."""
        pairs, pose_weights = pairs or self._no_pairs, self._get_pose_weights(yaw_deg, pitch_deg)
        if self._backend:
            lib.mien_sample_trees(self._c, pose_weights, pairs.c_priors)
            self.sum_leaves(np.frombuffer(ffi.buffer(c_inputs), np.uint8), pairs)
            lib.mien_combine_scores(self._c, c_inputs, pairs.c_features, pairs.c_priors)
        else:
            lib.mien_predict(self._c, pose_weights, c_inputs, pairs.c_features, pairs.c_priors)
        return self._scores

    def mask_occluded_features(self, features: Any, occlusion_mask: int) -> np.ndarray:
        """Replace the features of occluded regions by `neutral_features`, if the classifier has those."""
        features, neutral_features = np.frombuffer(features, np.uint8), self.classifier.neutral_features
        if neutral_features is None:
            return features
        return np.where(self._feature_regions & occlusion_mask, neutral_features, features)

    def sum_leaves(self, inputs: np.ndarray, pairs: Pairs) -> None:
        """Fill `sums` from the trees in `draws`."""
        if self._backend:
            self.sums[:] = self._backend(self.draws, inputs, pairs.features)
        else:
            lib.mien_sum_leaves(self._c, ffi.from_buffer("uint8_t[]", inputs), pairs.c_features)

    @cached_property
    def _feature_regions(self) -> np.ndarray:
        return compute_feature_regions(self.classifier.pool)


def _shares_hidden_layers(classifier: Classifier, regressor: ActionRegressor) -> bool:
    encoder, network = classifier.encoder, regressor.network
    if not encoder or classifier.pool != regressor.pool or len(encoder.layers) == 1:
        return False
    return encoder.activations[:-1] == network.activations[:-1] and all(
        np.array_equal(array, getattr(other, name))
        for layer, other in zip(encoder.layers[:-1], network.layers, strict=False)
        for name, array in layer.get_fields().items()
    )
