"""The first stage for each face: alignment, and everything that is computed from its crop."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from mien._kernels import ffi, lib
from mien.component import get_pointer
from mien.features import FeaturePool
from mien.image import Image
from mien.landmarks import Aligner, Alignment, Crop, LandmarkFitter
from mien.landmarks.fitter import CONVERGENCE_PX, MAX_ITERATIONS
from mien.layers import allocate_uninitialized
from mien.results import Box

MIN_ALIGNMENT_LOGIT = -5.0  # no later pass recovers from a lower one
# See `mien_smoothing`. The noise limits are about four standard deviations under sensor noise of σ 5.
SMOOTHING = {
    "centroid_noise_px": 0.33,
    "shape_noise_px": 0.6,
    "point_noise_px": 1.2,
    "min_process_noise": 1e-4,
    "start_hold_px": 0.8,
}
_OBSERVATION_TYPE, _SUMMARY_SIZE = ffi.typeof("mien_observation *"), lib.MIEN_SUMMARY_SIZE


class FaceObservation:
    """One face in one image. It owns its memory and does not change, so it stays valid while others are observed.

    `box`, `centroid` (x + iy) and the pose are those of the smoothed landmarks; the pose is NaN if the aligner has no
    head model. `c_features` holds the features of all pools, each at its `FaceObserver.get_feature_offset`.
    """

    __slots__ = (
        "_observer",
        "alignment_logit",
        "box",
        "c",
        "c_features",
        "centroid",
        "pitch_deg",
        "roll_deg",
        "yaw_deg",
    )

    def __init__(self, observer: "FaceObserver", struct: Any, features: Any) -> None:
        self._observer, self.c, self.c_features = observer, struct, features
        summary = ffi.unpack(struct.summary, _SUMMARY_SIZE)
        (
            x,
            y,
            w,
            h,
            centroid_x,
            centroid_y,
            self.yaw_deg,
            self.pitch_deg,
            self.roll_deg,
            self.alignment_logit,
        ) = summary
        self.box: Box = tuple.__new__(Box, (x, y, w, h))  # a named tuple's own constructor is Python code
        self.centroid = complex(centroid_x, centroid_y)

    def get_landmarks(self) -> np.ndarray:
        """Return a copy of the landmarks as the aligner found them."""
        return self._copy_points(self.c.landmarks)

    def get_smoothed_landmarks(self) -> np.ndarray:
        return self._copy_points(self.c.smoothed_landmarks)

    def get_features(self, pool: FeaturePool) -> np.ndarray:
        """Return a read-only view of the features of one of the observer's pools."""
        buffer = memoryview(ffi.buffer(self.c_features)).toreadonly()
        return np.frombuffer(buffer, np.uint8, len(pool), self._observer.get_feature_offset(pool))

    def _copy_points(self, values: Any) -> np.ndarray:
        return np.ndarray(self._observer.aligner.mean_shape.shape, np.float32, ffi.buffer(values)).copy()


class FaceObserver:
    """Aligns faces and extracts `pools` from them, equal pools only once. Each thread needs its own."""

    def __init__(self, aligner: Aligner, pools: Iterable[FeaturePool] = ()) -> None:
        self.aligner, self._fitter = aligner, LandmarkFitter(aligner)
        self._feature_offsets: dict[FeaturePool, int] = {}
        feature_count = 0
        for pool in dict.fromkeys(pools):
            self._feature_offsets[pool] = feature_count
            feature_count += len(pool)
        self._features_type = ffi.typeof(f"uint8_t[{max(feature_count, 1)}]")
        self._crops = {pool: self._choose_crop(pool) for pool in self._feature_offsets}
        self._extractors = ffi.new(
            "mien_extractor[]",
            [(pool.c, self._crops[pool].c, offset) for pool, offset in self._feature_offsets.items()],
        )
        self._geometry = ffi.new("float[]", max((pool.geometric_count for pool in self._crops), default=0))
        # Of the usual 68 landmarks, the last eighth only repeats the lips.
        appearance_points = np.linspace(0, len(aligner.mean_shape) * 7 // 8, lib.MIEN_APPEARANCE_POINTS)
        self._c = ffi.new(
            "mien_observer *",
            {
                "pass": aligner.c_passes[-1],
                "crop": self._fitter.crop.c,
                "criteria": (MAX_ITERATIONS, CONVERGENCE_PX, MIN_ALIGNMENT_LOGIT),
                "head": aligner.head.c if aligner.head else ffi.NULL,
                "smoothing": SMOOTHING,
                "appearance_points": appearance_points.round().astype(int).tolist(),
                "extractor_count": len(self._extractors),
                "extractors": self._extractors,
                "geometry": self._geometry,
            },
        )

    def get_feature_offset(self, pool: FeaturePool) -> int:
        return self._feature_offsets[pool]

    def observe_candidate(self, image: Image, box: Box) -> FaceObservation:
        """Observe what may be a face. If it clearly is none, `alignment_logit` is below `MIN_ALIGNMENT_LOGIT`."""
        return self._observe_alignment(image, self._fitter.align_from_box(image, box, MIN_ALIGNMENT_LOGIT))

    def observe_box(self, image: Image, box: Box) -> FaceObservation:
        """Observe the face that `box` is known to contain, however loosely."""
        return self._observe_alignment(image, self._fitter.align_multistart(image, box))

    def observe_landmarks(self, image: Image, start: np.ndarray) -> FaceObservation:
        """Observe the face near the landmarks `start`, with no smoothing."""
        return self._observe_alignment(image, self._fitter.track_landmarks(image, start))

    def observe_tracked(
        self, image: Image, previous: FaceObservation, dx: float = 0.0, dy: float = 0.0
    ) -> FaceObservation:
        """Observe the face that has moved by about (dx, dy) since `previous`, which this observer returned."""
        struct = allocate_uninitialized(_OBSERVATION_TYPE)
        features = allocate_uninitialized(self._features_type)
        lib.mien_observe_tracked_face(self._c, image.c, previous.c, dx, dy, struct, features)
        return FaceObservation(self, struct, features)

    def _observe_alignment(self, image: Image, alignment: Alignment) -> FaceObservation:
        struct, features = ffi.new(_OBSERVATION_TYPE), ffi.new(self._features_type)
        landmarks = get_pointer(alignment.landmarks)
        lib.mien_observe_aligned_face(self._c, image.c, landmarks, alignment.logit, struct, features)
        return FaceObservation(self, struct, features)

    def _choose_crop(self, pool: FeaturePool) -> Crop:
        """Warping is the most expensive step, so a pool shares the aligner's crop if their geometry is equal."""
        aligner = self.aligner
        if pool.crop_size == aligner.crop_size and np.array_equal(pool.mean_shape, aligner.mean_shape):
            return self._fitter.crop
        return Crop(pool.crop_size, pool.mean_shape)
