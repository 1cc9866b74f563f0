"""Face detection: a boosted cascade proposes windows, and a verifier accepts or rejects them."""

from mien.detection.cascade import Cascade
from mien.detection.scan import STRIDE, Candidate, Grid, Scanner, build_pyramid, downsample_image
from mien.detection.schedule import ScanSchedule
from mien.detection.verification import MIN_FACE_SCORE, TRACKED_PRIOR_LOGIT, Verification, is_duplicate_box
from mien.detection.verifier import Verifier, collect_evidence

__all__ = [
    "MIN_FACE_SCORE",
    "STRIDE",
    "TRACKED_PRIOR_LOGIT",
    "Candidate",
    "Cascade",
    "Grid",
    "ScanSchedule",
    "Scanner",
    "Verification",
    "Verifier",
    "build_pyramid",
    "collect_evidence",
    "downsample_image",
    "is_duplicate_box",
]
