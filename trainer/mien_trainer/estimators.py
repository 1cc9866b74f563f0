"""The features and the static forest as scikit-learn estimators.

pipeline = make_pipeline(FaceFeatures(), ForestClassifier())
cross_val_score(pipeline, paths, labels, groups=subjects, cv=GroupKFold())
"""

import os
import warnings
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

import mien
from mien._kernels import ffi, lib
from mien.component import get_pointer
from mien.errors import InputError
from mien.expression import MAX_LABELS
from mien.features import MAX_FEATURES, FeaturePool
from mien.imagefile import read_image
from mien_trainer.data.faces import FaceFeatureExtractor
from mien_trainer.forest.bagged import grow_forests, plan_forest
from mien_trainer.forest.bootstraps import Population, assign_bag_units
from mien_trainer.forest.config import TrainingConfig
from mien_trainer.forest.growing import Impurity, TreeGrower
from mien_trainer.forest.leaf_sgd import refine_leaves
from mien_trainer.forest.training_data import create_pool, requantize_geometry
from mien_trainer.forest.training_set import create_examples
from mien_trainer.parallel import Workers


class FaceFeatures(TransformerMixin, BaseEstimator):
    """From images, as paths or as arrays in OpenCV's order, to the 8-bit features of the largest face in each.

    `base` is the model that finds faces: a `mien.Model`, its path, or None for the bundled one. An image with no
    face is treated as a crop of one, with a warning.
    Once fitted, `pool_` is the `mien.features.FeaturePool` that is extracted.
    """

    def __init__(self, n_features: int = 4000, *, crop_size: int | None = None, base: Any = None) -> None:
        self.n_features = n_features
        self.crop_size = crop_size
        self.base = base

    def fit(self, X: Iterable[Any], y: Any = None) -> Self:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: Iterable[Any], y: Any = None) -> np.ndarray:
        self.model_ = self.base if isinstance(self.base, mien.Model) else mien.load(self.base)
        config = TrainingConfig(feature_count=self.n_features, crop_size=self.crop_size)
        features, shapes = self._extract_features(X, create_pool(config, self.model_))
        self.pool_ = create_pool(config, self.model_, shapes)
        requantize_geometry(features, shapes, self.pool_)
        return features

    def transform(self, X: Iterable[Any]) -> np.ndarray:
        check_is_fitted(self)
        return self._extract_features(X, self.pool_)[0]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        kinds = np.take(["distance", "angle", "box"], self.pool_.templates)
        return np.array([f"{kind}{index}" for index, kind in enumerate(kinds)], object)

    def _extract_features(self, images: Iterable[Any], pool: FeaturePool) -> tuple[np.ndarray, np.ndarray]:
        extractor, samples = FaceFeatureExtractor(self.model_, pool), []
        for index, image in enumerate(images):
            is_path = isinstance(image, str | os.PathLike)
            pixels = read_image(image) if is_path else image
            if (sample := extractor.extract_face(pixels)) is None:
                warnings.warn(
                    f"no face in {image if is_path else f'image {index}'}; using the whole image",
                    stacklevel=2,
                )
                sample = extractor.extract_face(pixels, mien.Box(0, 0, pixels.shape[1], pixels.shape[0]))
            samples.append(sample)
        if not samples:
            raise InputError("X holds no images")
        features, shapes, *_ = zip(*filter(None, samples), strict=True)
        return np.array(features), np.array(shapes)


class ForestClassifier(ClassifierMixin, BaseEstimator):
    """The paper's static forest (Algorithm 1 and Eq. 1), on any numeric features.

    `max_features` and `n_thresholds` are the candidates at a node. Each tree trains on `max_samples` of the `groups`
    given to `fit`, or else of the rows, balanced by label.

    Once fitted, `forest_` is a `mien.expression.Forest` over the features, quantised to uint8 unless they already are.
    `thresholds_` gives its splits in the features' units: a row goes right where its float32 value is greater.
    The mean leaf times `scale_` is divided by its sum if `leaf_kind_` is "vote", or else goes through a softmax.
    """

    def __init__(
        self,
        n_estimators: int = 500,
        *,
        max_features: int = 240,
        n_thresholds: int = 25,
        criterion: Impurity = "gini",
        max_depth: int | None = None,
        max_samples: float = 2 / 3,
        leaves: Literal["vote", "refined"] = "vote",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.n_thresholds = n_thresholds
        self.criterion = criterion
        self.max_depth = max_depth
        self.max_samples = max_samples
        self.leaves = leaves
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=[np.float32, np.uint8])
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        self._validate_parameters(len(X), groups)
        low, high = X.min(axis=0).astype(float), X.max(axis=0).astype(float)
        self._is_uint8 = X.dtype == np.uint8
        self._edges = np.linspace(*((0 * low, 0 * low + 255) if self._is_uint8 else (low, high)), 256, axis=1)
        self._edges = self._edges[:, :-1].astype(np.float32)

        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        quantized = self._quantize_features(X)
        grower = TreeGrower(
            quantized.T.copy(), len(self.classes_), self.n_thresholds, self.criterion, self.max_depth
        )
        units = assign_bag_units(rng.permutation(len(X)) if groups is None else np.asarray(groups))
        population, feature_count = Population(np.arange(len(X)), labels), X.shape[1]
        plan = plan_forest(
            grower,
            population,
            [feature_count],
            [min(self.max_features, feature_count)],
            bag_units=units,
            tree_count=self.n_estimators,
            bag_fraction=self.max_samples,
            rng=rng,
        )
        (self.forest_,) = grow_forests(grower, [plan], units, Workers(self.n_jobs or 1))
        self.leaf_kind_, self.scale_ = self.leaves, 1 / 127
        if self.leaves == "refined":
            examples = create_examples(quantized, population.frames, None, labels, len(self.classes_))
            seed = int(rng.integers(2**31))
            (self.forest_,), self.scale_ = refine_leaves(
                [self.forest_], examples, None, len(self.forest_), seed
            )
        self.thresholds_ = self._edges[self.forest_.inputs, self.forest_.thresholds]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        quantized = self._quantize_features(validate_data(self, X, dtype=[np.float32, np.uint8], reset=False))
        scores = self._sum_leaves(quantized) * (self.scale_ / len(self.forest_))
        if self.leaf_kind_ == "refined":
            scores = np.exp(scores - scores.max(axis=1, keepdims=True))
        return scores / scores.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        label_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[label_indices]

    def _validate_parameters(self, row_count: int, groups: Any) -> None:
        if not 2 <= len(self.classes_) <= MAX_LABELS:
            raise InputError(f"y has {len(self.classes_)} class(es); it needs from 2 to {MAX_LABELS}")
        if self.n_features_in_ > MAX_FEATURES:
            raise InputError(f"X has {self.n_features_in_} features; select {MAX_FEATURES} or fewer")
        if groups is not None and np.shape(groups) != (row_count,):
            raise InputError(
                f"groups has shape {np.shape(groups)}, expected ({row_count},): one subject for each row of X"
            )
        for name in ("n_estimators", "max_features", "max_depth"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{name} must be 1 or more, not {value}")
        if not 0 < self.max_samples <= 1:
            raise InputError(f"max_samples must be above 0 and at most 1, not {self.max_samples}")
        if self.leaves not in ("vote", "refined"):
            raise InputError(f"leaves must be 'vote' or 'refined', not {self.leaves!r}")

    def _quantize_features(self, X: np.ndarray) -> np.ndarray:
        """Return for each value the number of its feature's bin edges that it exceeds."""
        if self._is_uint8 and X.dtype == np.uint8:
            return np.ascontiguousarray(X)
        quantized = [edges.searchsorted(values) for edges, values in zip(self._edges, X.T, strict=True)]
        return np.array(quantized, np.uint8).T.copy()

    def _sum_leaves(self, quantized: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(quantized), len(self.classes_)), np.int32)
        buffers = {
            "forests": ffi.new("mien_forest[]", [self.forest_.c]),
            "draws": ffi.new("mien_draw[]", [(0, len(self.forest_))]),
            "split_inputs": ffi.new("int16_t[]", self.n_features_in_),
        }
        sizes = {"label_count": sums.shape[1], "input_count": self.n_features_in_, "static_count": 1}
        predictor = ffi.new("mien_predictor *", sizes | buffers)
        for row, total in zip(quantized, sums, strict=True):
            predictor.sums = get_pointer(total)
            lib.mien_sum_leaves(predictor, get_pointer(row), ffi.NULL)
        return sums


# Registers the converter for `to_onnx`. A missing or broken skl2onnx matters only to those who import it.
with suppress(Exception):
    from mien_export.onnx.converter import register

    register(ForestClassifier)
