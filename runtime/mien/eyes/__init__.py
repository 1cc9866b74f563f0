"""Closure, look direction and visibility of each eye, and the gaze."""

from mien.eyes.model import EYE_ACTION_NAMES, EyeModel, create_eye_caches
from mien.eyes.patches import PATCH_SHAPE, extract_eye_patches

__all__ = ["EYE_ACTION_NAMES", "PATCH_SHAPE", "EyeModel", "create_eye_caches", "extract_eye_patches"]
