"""Which regions of a face cannot be seen."""

from dataclasses import dataclass

import numpy as np

from mien.component import ModelComponent
from mien.features import FeaturePool
from mien.layers import Mlp

EYES, MOUTH = 1, 2  # the bits of an occlusion mask
REGION_NAMES = (), ("eyes",), ("mouth",), ("eyes", "mouth")  # by occlusion mask
MIN_SCORE_LOGIT, MAX_SCORE_LOGIT = -5.0, 1.0  # the logits at which the occlusion score is 0 and 1
MAX_OUTSIDE_FRACTION = 0.2  # of a region's landmarks
_UPPER_POINTS = np.r_[0:2, 15:29, 36:48]
_MID_NOSE = 29


@dataclass(frozen=True, eq=False)
class OcclusionClassifier(ModelComponent):
    """`network` maps the features of `pool` to the logits of occluded eyes, an occluded mouth and heavy blur."""

    pool: FeaturePool
    network: Mlp

    def __post_init__(self) -> None:
        self.network.expect_feature_inputs("network", len(self.pool), 3)

    def __call__(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the occlusion mask and the occlusion score of each row of `features`."""
        masks, scores = np.array([decode_occlusion(*logits) for logits in self.network(features).tolist()]).T
        return masks.astype(np.uint8), scores


def decode_occlusion(eyes_logit: float, mouth_logit: float, blur_logit: float) -> tuple[int, float]:
    """Return the occlusion mask, and a score from 0 to 1 for how occluded or blurred the face is."""
    score = (max(eyes_logit, mouth_logit, blur_logit) - MIN_SCORE_LOGIT) / (MAX_SCORE_LOGIT - MIN_SCORE_LOGIT)
    return (EYES * (eyes_logit > 0) + MOUTH * (mouth_logit > 0), min(score, 1.0)) if score > 0 else (0, 0.0)


def find_regions_outside(landmarks: np.ndarray, width: int, height: int) -> int:
    """Return the mask of the regions that lie partly outside an image of this size."""
    is_outside = ((landmarks < 0) | (landmarks > (width - 1, height - 1))).any(axis=1)
    regions = (EYES, is_outside[36:48]), (MOUTH, is_outside[48:])
    return sum(bit for bit, points in regions if points.mean() > MAX_OUTSIDE_FRACTION)


def compute_feature_regions(pool: FeaturePool) -> np.ndarray:
    """Return, for each feature, the mask of the regions that it reads. The regions meet at mid-nose."""
    regions = np.where(np.isin(np.arange(len(pool.mean_shape)), _UPPER_POINTS), EYES, MOUTH)
    geometry = [
        np.bitwise_or.reduce(regions[points], axis=1) for points in (pool.distances, pool.angles[:, :3])
    ]
    box_y = (pool.barycentric * pool.mean_shape[pool.triangles, 1]).sum(axis=1) - pool.mean_shape[
        _MID_NOSE, 1
    ]
    half_heights = pool.box_sizes[:, 1] / 2
    boxes = EYES * (box_y < half_heights) + MOUTH * (box_y >= -half_heights)
    return np.concatenate([*geometry, boxes])[pool.instances].astype(np.uint8)


def compute_occluded_features(pool: FeaturePool) -> np.ndarray:
    """Return occlusion masks × features: whether the feature reads a region of that mask."""
    return np.arange(len(REGION_NAMES))[:, None] & compute_feature_regions(pool) > 0
