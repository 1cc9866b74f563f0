"""The expression of one tracked face over time."""

import math
from typing import Any

import numpy as np

from mien._kernels import ffi, lib
from mien.component import get_pointer
from mien.expression.calibration import Calibration, CalibrationSample
from mien.expression.predictor import Pairs, Predictor
from mien.expression.window import RecentFrames

MAX_CALIBRATED_LOG_ODDS = -2.3  # of any label against the neutral one, on the calibration frame
CACHE_MIN_CONFIDENCE = 0.9  # a less likely label may be about to change


class ExpressionState:
    """The neutral baseline, the paper's window of recent frames, the temporal filter and the prediction cache.

    `label_index` has hysteresis, so it can differ from the most probable label.
    """

    def __init__(self, predictor: Predictor) -> None:
        classifier = predictor.classifier
        self._predictor, self._pairs = predictor, Pairs(classifier)
        self._parameters, self._neutral_index = classifier.temporal_filter, classifier.neutral_index
        self._label_count, self._feature_count = len(classifier.labels), len(classifier.pool)
        self._cached_features = ffi.new("uint8_t[]", self._feature_count)
        window = classifier.window if classifier.pairwise else None
        self._recent_frames = RecentFrames(window, self._pairs) if window else None
        self._calibration: Calibration | None = None
        self._has_offsets = False

        self._has_baseline = has_baseline = bool(classifier.pairwise) and self._neutral_index is not None
        self._baselines = np.zeros((lib.MIEN_OCCLUSION_MASKS, classifier.input_count), np.float32)
        self._offsets, self._outputs = np.zeros((2, 2, self._label_count), np.float32)
        self._c_probabilities = ffi.cast("float *", get_pointer(self._outputs[1]))
        self._c = ffi.new(
            "mien_expression_state *",
            {
                "parameters": {
                    name: getattr(self._parameters, name)
                    for name, _ in ffi.typeof("mien_filter_parameters").fields
                },
                "label_count": self._label_count,
                "input_count": classifier.input_count,
                "neutral_index": -1 if self._neutral_index is None else self._neutral_index,
                "has_speech_input": classifier.encoder is not None,
                "adapts_baseline": has_baseline and not window,
                "pair_inputs": self._pairs.c_features if has_baseline else ffi.NULL,
                "pair_prior": self._pairs.c_priors,
                "offsets": get_pointer(self._offsets),
                "scores": get_pointer(self._outputs[0]),
                "probabilities": self._c_probabilities,
                "baselines": [{"inputs": get_pointer(row)} for row in self._baselines],
            },
        )
        self.reset_filter()

    @property
    def label_index(self) -> int:
        return self._c.label_index

    @property
    def is_label_confirmed(self) -> bool:
        return self._c.is_label_confirmed != 0

    @property
    def is_calibrated(self) -> bool:
        return self._has_offsets and not self._calibration

    def reset_filter(self) -> None:
        """Discard the recent frames, after a gap. The baseline and the calibration are kept."""
        self._c.label_index, self._cache_expiry_s = -1, -math.inf
        if self._recent_frames:
            self._recent_frames.clear()

    def calibrate(self) -> bool:
        """Start collecting frames for the baseline. Return False if the model has no neutral label."""
        self._calibration = None if self._neutral_index is None else Calibration()
        self._cache_expiry_s = -math.inf
        return self._calibration is not None

    def is_cache_valid(self, c_features: Any, time_s: float) -> bool:
        """Return whether the last prediction can be reused for a frame with these features."""
        return (
            time_s < self._cache_expiry_s
            and lib.mien_feature_distance(c_features, self._cached_features, self._feature_count)
            < self._parameters.cache_max_feature_rms
        )

    def update(
        self,
        features: Any,
        yaw_deg: float,
        pitch_deg: float,
        time_s: float,
        occlusion_mask: int = 0,
        occlusion_score: float = 0.0,
        mouth_opening: float = 0.0,
        c_actions: Any = None,
    ) -> list[float]:
        """Return the probabilities of the next frame. `features` is an array or a buffer of the pool's features.

        `mouth_opening` is from `compute_mouth_opening`; for `c_actions`, see `Predictor.encode_features`.
        """
        ffi.memmove(self._cached_features, features, self._feature_count)
        if self._calibration:
            sample = CalibrationSample(
                np.frombuffer(features, np.uint8).copy(),
                occlusion_mask,
                occlusion_score,
                yaw_deg,
                pitch_deg,
                time_s,
            )
            if median := self._calibration.add_sample(sample):
                self._apply_calibration(median)
        c_inputs = self._predictor.encode_features(features, occlusion_mask, c_actions)
        return self.update_encoded(
            c_inputs, yaw_deg, pitch_deg, time_s, occlusion_mask, occlusion_score, mouth_opening
        )

    def update_encoded(
        self,
        c_inputs: Any,
        yaw_deg: float,
        pitch_deg: float,
        time_s: float,
        occlusion_mask: int,
        occlusion_score: float,
        mouth_opening: float,
    ) -> list[float]:
        """Like `update`, from the result of `Predictor.encode_features`, whose speech level it overwrites."""
        lib.mien_begin_frame(self._c, c_inputs, time_s, occlusion_mask & 3, mouth_opening)
        recent_frames = self._recent_frames
        if recent_frames:
            recent_frames.expire_frames(time_s)
        c_scores = self._predictor.predict_scores(c_inputs, yaw_deg, pitch_deg, self._pairs)
        if recent_frames:
            recent_frames.offer_frame(c_inputs, c_scores, time_s)
        confidence = lib.mien_finish_frame(self._c, c_inputs, c_scores, yaw_deg, pitch_deg, occlusion_score)
        is_cacheable = confidence >= CACHE_MIN_CONFIDENCE and not self._calibration
        self._cache_expiry_s = time_s + self._parameters.cache_ttl_s if is_cacheable else -math.inf
        return ffi.unpack(self._c_probabilities, self._label_count)

    def _apply_calibration(self, sample: CalibrationSample) -> None:
        """Make `sample` the baseline, and lower the score of every label that it still resembles."""
        predictor, neutral_index = self._predictor, self._neutral_index
        self.reset_filter()
        c_inputs = predictor.encode_features(sample.features, sample.occlusion_mask)
        if self._has_baseline:
            window = predictor.classifier.window
            self._pairs.features[0] = self._baselines[sample.occlusion_mask] = list(c_inputs)
            # With a window, the baseline weighs as much as all recent frames together.
            self._pairs.priors[0] = (np.arange(self._label_count) == neutral_index) * (
                window.pair_count if window else 1
            )
            baseline = self._c.baselines[sample.occlusion_mask]
            baseline.prior, baseline.is_calibrated = self._pairs.priors[0].tolist(), True
            baseline.weight_s, baseline.neutral_probability = self._parameters.baseline_memory_s, 1
            baseline.yaw_deg, baseline.pitch_deg = np.nan_to_num((sample.yaw_deg, sample.pitch_deg))
        c_scores = predictor.predict_scores(c_inputs, sample.yaw_deg, sample.pitch_deg, self._pairs)
        scores = np.reshape(list(c_scores), (2, -1))
        self._offsets[:] = np.minimum(0, MAX_CALIBRATED_LOG_ODDS + scores[:, neutral_index, None] - scores)
        self._offsets[:, neutral_index] = 0
        self._calibration, self._has_offsets = None, True


def compute_mouth_opening(landmarks: np.ndarray) -> float:
    """Return the gap between the inner lips of 68 × 2 `landmarks`, in eye distances."""
    points = np.ascontiguousarray(landmarks, np.float32).reshape(68, 2)
    return lib.mien_compute_mouth_opening(get_pointer(points))
