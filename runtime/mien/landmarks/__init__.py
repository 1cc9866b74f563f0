"""A face's landmarks, its canonical crop and its pose."""

from mien.landmarks.aligner import Aligner, AlignmentStep
from mien.landmarks.crop import Crop, expect_crop
from mien.landmarks.fitter import Alignment, BoxInitializer, LandmarkFitter
from mien.landmarks.pose import MAX_POSE_BINS, HeadModel, Pose, PoseBins

__all__ = [
    "MAX_POSE_BINS",
    "Aligner",
    "Alignment",
    "AlignmentStep",
    "BoxInitializer",
    "Crop",
    "HeadModel",
    "LandmarkFitter",
    "Pose",
    "PoseBins",
    "expect_crop",
]
