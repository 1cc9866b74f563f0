"""Synthetic occluders: eyewear, masks, hands, arbitrary objects and the image border."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mien.opencv import cv2
from mien_trainer.augmentation.face import EYE_POINTS, INNER_LOWER_LIP, MID_NOSE, MOUTH_POINTS, AnnotatedFace
from mien_trainer.augmentation.hands import render_capsules, sample_hand
from mien_trainer.augmentation.photometric import apply_gaussian_blur

_SUBPIXEL_BITS = 3


class OccludedFace(NamedTuple):
    """`occluded_fractions` holds the fraction of the eye landmarks, and of the mouth landmarks, that is occluded."""

    face: AnnotatedFace
    occluded_fractions: np.ndarray


class OcclusionAugmenter:
    """Draws occluders in a flat shade, the face's skin tone or a texture from `backgrounds`.

    All methods but `occlude_with_ellipse` need the 68 iBUG landmarks. Polygon sizes are in interocular distances.
    """

    def __init__(self, backgrounds: Sequence[np.ndarray], rng: np.random.Generator) -> None:
        self._backgrounds, self._rng = backgrounds, rng

    def occlude_randomly(self, face: AnnotatedFace) -> OccludedFace:
        methods, probabilities = zip(
            (self.occlude_eyes, 0.24),
            (self.occlude_mouth, 0.27),
            (self.occlude_with_hand, 0.1),
            (self.occlude_with_polygon, 0.14),
            (self.truncate_at_border, 0.13),
            (self.draw_spectacle_frames, 0.12),
            strict=True,
        )
        return methods[self._rng.choice(len(methods), p=probabilities)](face)

    def occlude_eyes(self, face: AnnotatedFace) -> OccludedFace:
        """Draw a band or a pair of opaque lenses."""
        rng = self._rng
        if rng.random() < 0.35:
            polygons = [self._sample_polygon(rng.uniform((0.9, 0.22), (1.7, 0.6)), (0, 0.1))]
        else:
            lens = self._sample_polygon(rng.uniform((0.34, 0.22), (0.55, 0.45)), (0.02, 0.04))
            lens += 0.5, rng.uniform(-0.03, 0.12)
            polygons = [lens, lens * (-1, 1), self._sample_polygon(np.array((1.15, 0.03)), (0, 0.06))]
        centre = face.landmarks[EYE_POINTS].mean(axis=0)
        return self._draw_polygons(face, centre, polygons[: rng.integers(2, 4)], dark_probability=0.6)

    def occlude_mouth(self, face: AnnotatedFace) -> OccludedFace:
        radii = self._rng.uniform((0.45, 0.35), (1.3, 1.1))
        polygon = self._sample_polygon(radii, (0.12, 0.05))
        polygon[:, 1] += radii[1] - self._rng.uniform(0.2, 0.85)
        return self._draw_polygons(face, face.landmarks[MOUTH_POINTS].mean(axis=0), [polygon])

    def occlude_mouth_with_pattern(self, face: AnnotatedFace) -> OccludedFace:
        """Draw an object, such as a cup, whose rims and stripes may resemble lips."""
        rng, centre = self._rng, face.landmarks[MOUTH_POINTS].mean(axis=0)
        radii = rng.uniform((0.4, 0.35), (1.1, 0.9))
        polygon, top = self._sample_polygon(radii, (0.1, 0.03)), -rng.uniform(0.1, 0.6)
        polygon[:, 1] += radii[1] + top
        occluded = self._draw_polygons(face, centre, [polygon])
        pixels = occluded.face.pixels
        for _ in range(rng.integers(1, 4)):
            mark = self._sample_polygon(radii * rng.uniform((0.2, 0.05), (1.05, 0.45)), (0.08, 0.03))
            mark[:, 1] += top + 0.7 * rng.random() ** 1.5
            contours, shade = _to_image_contours(face, centre, [mark]), (rng.uniform(0, 255),)
            if rng.random() < 0.7:
                cv2.fillPoly(pixels, contours, shade, cv2.LINE_AA, _SUBPIXEL_BITS)
            if rng.random() < 0.5:
                thickness, shade = round(1 + 0.04 * face.size * rng.random()), (rng.uniform(0, 255),)
                cv2.polylines(pixels, contours, True, shade, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)
        return occluded

    def occlude_with_hand(self, face: AnnotatedFace, target: np.ndarray | None = None) -> OccludedFace:
        """Draw a hand in the face's skin tone, reaching from below or the side over the point `target`.

        By default `target` is near the mouth, or less often near an eye. The occlusion is often partial.
        """
        rng, size = self._rng, face.size
        if target is None:
            points = MOUTH_POINTS if rng.random() < 0.8 else rng.choice(EYE_POINTS, 1)
            target = face.landmarks[points].mean(axis=0) + rng.normal(0, 0.07 * size, 2)
        rotation = size * rng.uniform(0.85, 1.35) * np.exp(1j * (rng.uniform(-1.7, 1.7) - np.pi / 2))
        return self._draw_hand(face, complex(*target) + rotation * rng.uniform(0.05, 0.55), rotation)

    def occlude_with_fingertips(self, face: AnnotatedFace) -> OccludedFace:
        """Draw a hand that rises from below until its fingertips reach the chin or the lips."""
        rng = self._rng
        fingertip = face.landmarks[INNER_LOWER_LIP] + rng.normal(0, (0.08 * face.size, 0.06 * face.size))
        rotation = face.size * rng.uniform(0.85, 1.5) * np.exp(1j * (rng.normal(0, 0.45) - np.pi / 2))
        return self._draw_hand(face, complex(*fingertip), rotation)

    def _draw_hand(self, face: AnnotatedFace, fingertip: complex, rotation: complex) -> OccludedFace:
        """`rotation` scales and rotates the hand of `sample_hand`, and `fingertip` positions it."""
        rng, size = self._rng, face.size
        capsules = [
            (fingertip + rotation * start, fingertip + rotation * end, abs(rotation) * radius)
            for start, end, radius in sample_hand(rng)
        ]
        opacity, shading = render_capsules(capsules, face.pixels.shape, rng)
        shadow_shift = np.column_stack([np.eye(2), rng.normal((0, 0.03), 0.03) * size])
        shadow = cv2.warpAffine(apply_gaussian_blur(opacity, 0.03 * size), shadow_shift, opacity.shape[::-1])
        shadowed = cv2.multiply(face.pixels, 1 - rng.uniform(0, 0.5) * shadow, dtype=cv2.CV_8U)
        texture = self._sample_texture(face, size / rng.uniform(20, 150)).astype(np.float32)
        skin = _measure_skin_tone(face) * rng.uniform(0.8, 1.25) + 0.15 * rng.random() * (texture - 128)
        hand = (skin * shading).clip(0, 255).astype(np.uint8)
        return _composite_occluder(face.with_pixels(shadowed), hand, opacity)

    def occlude_with_polygon(self, face: AnnotatedFace) -> OccludedFace:
        polygon = self._sample_polygon(self._rng.uniform(0.25, 0.9, 2), (0.3, 0.3))
        return self._draw_polygons(face, self._rng.choice(face.landmarks[: MOUTH_POINTS[0]]), [polygon])

    def occlude_with_ellipse(self, face: AnnotatedFace, area_fraction: float) -> AnnotatedFace:
        """Replace about `area_fraction` of the face's box with an ellipse of background."""
        rng, (x, y, width, height) = self._rng, face.box
        stretch, offset = rng.uniform(0.7, 1.4), rng.uniform(-0.5, 0.5, 2) * max(0, 1 - area_fraction)
        centre = x + width * (0.5 + offset[0]), y + height * (0.5 + offset[1])
        diameter = face.size * np.sqrt(4 * area_fraction / np.pi)
        mask, axes = np.zeros_like(face.pixels), (diameter * stretch, diameter / stretch)
        cv2.ellipse(mask, (centre, axes, rng.uniform(0, 180)), (1,), cv2.FILLED)
        texture = self._sample_texture(face, face.size / rng.uniform(30, 120))
        return face.with_pixels(np.where(mask, texture, face.pixels))

    def draw_spectacle_frames(self, face: AnnotatedFace) -> OccludedFace:
        """Draw thin rims around the eyes, which occlude no landmark."""
        rng = self._rng
        rim = self._sample_polygon(rng.uniform((0.34, 0.22), (0.48, 0.42)), (0.02, 0.04))
        rim += 0.5, rng.uniform(0, 0.12)
        contours = _to_image_contours(face, face.landmarks[EYE_POINTS].mean(axis=0), [rim, rim * (-1, 1)])
        thickness, shade = max(1, round(face.size * rng.uniform(0.005, 0.03))), (255 * rng.random() ** 3,)
        pixels = cv2.polylines(
            face.pixels.copy(), contours, True, shade, thickness, cv2.LINE_AA, _SUBPIXEL_BITS
        )
        return OccludedFace(face.with_pixels(pixels), np.zeros(2, np.float32))

    def truncate_at_border(self, face: AnnotatedFace) -> OccludedFace:
        """Crop the image so that up to 45% of the face's width or height lies outside it."""
        rng, landmarks = self._rng, face.landmarks
        axis, keeps_start = (1, True) if rng.random() < 0.4 else (rng.integers(2), rng.random() < 0.4)
        fraction, coordinates = rng.uniform(0, 0.45), landmarks[:, axis]
        border = coordinates.min() + np.ptp(coordinates) * (1 - fraction if keeps_start else fraction)
        border = int(np.clip(border, 1, face.pixels.shape[1 - axis] - 2))
        pixels = np.split(face.pixels, [border], axis=1 - axis)[not keeps_start]
        shifted = landmarks - np.eye(2, dtype=np.float32)[axis] * (0 if keeps_start else border)
        fractions = _compute_occluded_fractions((coordinates > border) == keeps_start)
        return OccludedFace(AnnotatedFace(np.ascontiguousarray(pixels), shifted), fractions)

    def _sample_polygon(self, radii: np.ndarray, centre_std: tuple[float, float]) -> np.ndarray:
        """Return the perturbed vertices of a superellipse."""
        rng = self._rng
        count = rng.choice((5, 7, 12, 20))
        angles = (np.arange(count) + rng.random() + rng.uniform(-0.3, 0.3, count)) * 2 * np.pi / count
        vertices = np.column_stack((np.cos(angles), np.sin(angles)))
        vertices = np.sign(vertices) * np.abs(vertices) ** rng.uniform(0.25, 1)
        return vertices * rng.normal(1, 0.15 * rng.random() ** 2, (count, 1)) * radii + rng.normal(
            0, centre_std
        )

    def _draw_polygons(
        self,
        face: AnnotatedFace,
        centre: np.ndarray,
        polygons: list[np.ndarray],
        dark_probability: float = 0.15,
    ) -> OccludedFace:
        mask = np.zeros_like(face.pixels)
        for contour in _to_image_contours(face, centre, polygons):
            cv2.fillPoly(mask, [contour], (255,), cv2.LINE_AA, _SUBPIXEL_BITS)
        if self._rng.random() < 0.3:
            mask = apply_gaussian_blur(mask, face.size * self._rng.uniform(0.005, 0.025))
        return _composite_occluder(face, self._sample_fill(face, dark_probability), mask / np.float32(255))

    def _sample_texture(self, face: AnnotatedFace, zoom: float) -> np.ndarray:
        background = self._backgrounds[int(self._rng.integers(len(self._backgrounds)))]
        matrix = np.column_stack([np.eye(2) * zoom, -zoom * self._rng.random(2) * background.shape[::-1]])
        return cv2.warpAffine(background, matrix, face.pixels.shape[::-1], borderMode=cv2.BORDER_REFLECT)

    def _sample_fill(self, face: AnnotatedFace, dark_probability: float) -> np.ndarray:
        rng = self._rng
        texture = self._sample_texture(face, face.size / rng.uniform(20, 150))
        if rng.random() < dark_probability:
            shade, contrast = rng.uniform(5, 50), 0.4 * rng.random() ** 2
        else:
            is_skin = rng.random() < 0.5
            shade = _measure_skin_tone(face) * rng.uniform(0.7, 1.15) if is_skin else rng.uniform(20, 245)
            contrast = rng.random() ** 2
        fill = cv2.addWeighted(texture, contrast, texture, 0, shade - contrast * float(texture.mean()))
        if rng.random() < 0.35:  # parallel creases, as in a pleated mask
            angle, period = rng.uniform(0, np.pi), face.size * rng.uniform(0.08, 0.25)
            y, x = np.ogrid[: fill.shape[0], : fill.shape[1]]
            phase = (y * np.cos(angle) + x * np.sin(angle)) / period % 1
            fill[phase < rng.uniform(0.08, 0.25)] = shade * rng.uniform(0.3, 0.85)
        return fill


def _measure_skin_tone(face: AnnotatedFace) -> float:
    return float(cv2.getRectSubPix(face.pixels, (5, 5), face.landmarks[MID_NOSE].clip(0).tolist()).mean())


def _composite_occluder(face: AnnotatedFace, occluder: np.ndarray, opacity: np.ndarray) -> OccludedFace:
    pixels = cv2.blendLinear(occluder, face.pixels, opacity, 1 - opacity)
    x, y = np.rint(face.landmarks).astype(int).clip(0, np.subtract(opacity.shape[::-1], 1)).T
    return OccludedFace(face.with_pixels(pixels), _compute_occluded_fractions(opacity[y, x] > 0.5))


def _to_image_contours(
    face: AnnotatedFace, centre: np.ndarray, polygons: list[np.ndarray]
) -> list[np.ndarray]:
    """Map `polygons` from the face's upright frame to OpenCV's fixed-point image coordinates.

    The vertical unit comes from the face size, since yaw shortens the interocular distance.
    """
    right_eye, left_eye = face.landmarks[EYE_POINTS].reshape(2, 6, 2).mean(axis=1)
    x_axis = left_eye - right_eye
    y_axis = np.array((-x_axis[1], x_axis[0])) * 0.45 * face.size / max(np.linalg.norm(x_axis), 1e-3)
    return [
        np.rint((polygon @ (x_axis, y_axis) + centre) * 2**_SUBPIXEL_BITS).astype(np.int32)
        for polygon in polygons
    ]


def _compute_occluded_fractions(is_occluded: np.ndarray) -> np.ndarray:
    return np.array([is_occluded[EYE_POINTS].mean(), is_occluded[MOUTH_POINTS].mean()], np.float32)
