"""Data augmentation for grey images and annotated faces. Random transforms take a seeded generator, `rng`."""

from mien_trainer.augmentation.face import AnnotatedFace
from mien_trainer.augmentation.geometric import (
    create_linear_transform,
    crop_to_face,
    jitter_affine,
    mirror_face,
    resize_face,
    rotate_face,
    simulate_head_rotation,
    transform_face,
)
from mien_trainer.augmentation.occlusion import OccludedFace, OcclusionAugmenter
from mien_trainer.augmentation.photometric import (
    add_gaussian_noise,
    apply_directional_light,
    apply_gaussian_blur,
    apply_illumination_gradient,
    apply_motion_blur,
    simulate_camera,
)
from mien_trainer.augmentation.policies import FaceAugmenter

__all__ = [
    "AnnotatedFace",
    "FaceAugmenter",
    "OccludedFace",
    "OcclusionAugmenter",
    "add_gaussian_noise",
    "apply_directional_light",
    "apply_gaussian_blur",
    "apply_illumination_gradient",
    "apply_motion_blur",
    "create_linear_transform",
    "crop_to_face",
    "jitter_affine",
    "mirror_face",
    "resize_face",
    "rotate_face",
    "simulate_camera",
    "simulate_head_rotation",
    "transform_face",
]
