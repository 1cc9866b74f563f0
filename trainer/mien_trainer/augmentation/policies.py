"""Augmentation policies: the random combinations of transforms that several trainers share."""

from collections.abc import Sequence

import numpy as np

from mien_trainer.augmentation.face import AnnotatedFace
from mien_trainer.augmentation.geometric import (
    jitter_affine,
    mirror_face,
    resize_face,
    rotate_face,
    simulate_head_rotation,
)
from mien_trainer.augmentation.occlusion import OccludedFace, OcclusionAugmenter
from mien_trainer.augmentation.photometric import (
    add_gaussian_noise,
    apply_directional_light,
    apply_gaussian_blur,
    apply_motion_blur,
    simulate_camera,
)

MIN_FACE_PX = 30
HEAD_ROTATION_STD_RAD = 0.2, 0.16  # yaw and pitch


class FaceAugmenter:
    """Applies random transforms to annotated faces. `backgrounds` are images without faces, for occluder textures."""

    def __init__(self, backgrounds: Sequence[np.ndarray], rng: np.random.Generator) -> None:
        self._rng = rng
        self.occlusion = OcclusionAugmenter(backgrounds, rng)

    def augment_capture(self, face: AnnotatedFace, degradation_probability: float = 0.4) -> AnnotatedFace:
        """Mirror with probability 0.5, and perhaps lower the resolution and image quality. Landmarks stay exact."""
        if self._sample_bool(0.5):
            face = mirror_face(face)
        if not self._sample_bool(degradation_probability):
            return face
        if self._sample_bool(0.5) and face.size > 1.5 * MIN_FACE_PX:
            face = resize_face(face, (MIN_FACE_PX / face.size) ** self._rng.random())
        return face.with_pixels(simulate_camera(face.pixels, face.size / 55, self._rng))

    def augment_face(self, face: AnnotatedFace, occlude: bool = False) -> OccludedFace:
        """Vary everything but the expression: scale, head pose, lighting, blur, noise and optionally occlusion.

        The image must be roughly square. The returned landmarks are approximate: realign from them.
        """
        rng, occluded_fractions = self._rng, np.zeros(2, np.float32)
        face = jitter_affine(face, rng)
        if self._sample_bool(0.6):
            face = simulate_head_rotation(face, *rng.normal(0, HEAD_ROTATION_STD_RAD))
        if occlude:
            face, occluded_fractions = self.occlusion.occlude_randomly(face)
        if self._sample_bool(0.1):
            face = self.add_motion_blur(face, 0.018, 0.12)
        pixels, size = face.pixels, face.size
        if self._sample_bool(0.4):
            pixels = apply_directional_light(pixels, size, rng)
        if self._sample_bool(0.5):
            pixels = simulate_camera(pixels, size / 61, rng)
        if self._sample_bool(0.08):
            pixels = add_gaussian_noise(pixels, 0.5 * rng.random() * pixels.std() * size / 100, rng)
        return OccludedFace(face.with_pixels(pixels), occluded_fractions)

    def corrupt_face(self, face: AnnotatedFace) -> AnnotatedFace:
        """Like `augment_face`, plus conditions in which a face must be tracked but may not be classifiable."""
        occlude = self._sample_bool(0.3)
        face = self.augment_face(face, occlude).face
        if self._sample_bool(0.3):
            face = rotate_face(face, self._rng.uniform(-40, 40))
        return self.degrade_image(face) if not occlude and self._sample_bool(0.15) else face

    def degrade_image(self, face: AnnotatedFace) -> AnnotatedFace:
        """Apply one of strong motion blur, defocus and underexposure."""
        match self._rng.integers(3):
            case 0:
                return self.add_motion_blur(face)
            case 1:
                return self.add_defocus(face)
            case _:
                return self.add_sensor_noise(face, gain=self._rng.uniform(0.12, 0.5))

    def add_motion_blur(
        self, face: AnnotatedFace, min_length: float = 0.03, max_length: float = 0.2
    ) -> AnnotatedFace:
        """Blur in a random direction. Lengths are in face sizes."""
        length, angle_rad = self._rng.uniform((min_length, 0), (max_length, np.pi))
        return face.with_pixels(apply_motion_blur(face.pixels, length * face.size, angle_rad))

    def add_defocus(
        self, face: AnnotatedFace, min_sigma: float = 0.01, max_sigma: float = 0.04
    ) -> AnnotatedFace:
        """Apply a Gaussian blur. Sigmas are in face sizes."""
        sigma_px = face.size * self._rng.uniform(min_sigma, max_sigma)
        return face.with_pixels(apply_gaussian_blur(face.pixels, sigma_px))

    def add_sensor_noise(self, face: AnnotatedFace, gain: float = 1.0) -> AnnotatedFace:
        """Multiply by `gain`, and add noise with a sigma of 0.5 to 3 grey levels per 100 px of face size."""
        sigma = self._rng.uniform(0.5, 3) * face.size / 100
        return face.with_pixels(add_gaussian_noise(face.pixels, sigma, self._rng, gain))

    def _sample_bool(self, probability: float) -> bool:
        return self._rng.random() < probability
