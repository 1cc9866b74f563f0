"""Synthesizes a subject's texture: skin, lips, brows, lashes, hair, eyes, a shirt and a wrinkle map."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import make_interp_spline

from mien.opencv import cv2
from mien_trainer.render.rig import UV_HALF_WIDTH_CM, smoothstep

PX_PER_CM = 18
_TOP_CM, _BOTTOM_CM = 15.0, -21.0
_TEXTURE_SIZE = round(2 * UV_HALF_WIDTH_CM * PX_PER_CM), round((_TOP_CM - _BOTTOM_CM) * PX_PER_CM)
# Atlas patches below the shirt, for the eyeballs and the inside of the mouth.
EYE_PATCH_CM, EYE_PATCH_SCALE, WHITE_PATCH_CM = np.array([0.0, -18.0]), 2.0, np.array([8.0, -19.0])
SHIRT_BOTTOM_CM = -14.5

# Colours are BGR.
_SKIN_TONES = np.array([(172, 186, 218), (148, 170, 210), (118, 150, 194), (90, 122, 170), (58, 78, 115)])
_HAIR_COLOURS = np.array(
    [(22, 22, 26), (28, 34, 46), (36, 52, 78), (52, 82, 120), (95, 145, 180), (150, 150, 155)]
)
_IRIS_COLOURS = np.array([(22, 30, 48), (30, 50, 84), (48, 84, 104), (80, 104, 88), (140, 116, 88)])


@dataclass(frozen=True)
class Appearance:
    skin_tone: float  # 0 is the lightest skin, and 1 the darkest
    age: float  # 0 to 1
    beard_density: float  # 0 to 1
    hair_colour_index: int
    hairline_cm: float


def sample_appearance(rng: np.random.Generator) -> Appearance:
    skin_tone, age = rng.beta(1, 1.5), rng.beta(1.2, 2)
    hair_colour_index = 5 if age > 0.75 else int(rng.integers(5 if skin_tone < 0.4 else 2))
    return Appearance(
        skin_tone, age, max(0, rng.uniform(-1.6, 0.9)), hair_colour_index, rng.uniform(9.6, 11.4)
    )


def to_texels(point_cm: ArrayLike) -> np.ndarray:
    """Convert texture coordinates in centimetres to (column, row)."""
    return (np.asarray(point_cm) * (1, -1) + (UV_HALF_WIDTH_CM, _TOP_CM)) * PX_PER_CM


def compute_hairline_distance(appearance: Appearance, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the signed height in centimetres of texture coordinates (`x`, `y`) above the hairline."""
    top = appearance.hairline_cm
    knots_x = 0, 4, 6.5, 8.3, 9.8, 10.8, 12.2, 13.2, 17.5, 19, 24
    knots_y = top, top - 0.1, top - 0.6, top - 2, 5.5, 2.5, 2.2, 5, 5, -1, -4
    return y - np.interp(np.abs(x), knots_x, knots_y)


def synthesize_texture(
    landmarks_cm: np.ndarray, appearance: Appearance, rng: np.random.Generator
) -> np.ndarray:
    """Return BGR plus the wrinkle map. `landmarks_cm` are the 68 landmarks' texture coordinates."""
    tone_knots = np.linspace(0, 1, len(_SKIN_TONES))
    skin_colour = np.array(
        [np.interp(appearance.skin_tone, tone_knots, channel) for channel in _SKIN_TONES.T]
    )
    skin_colour *= rng.normal(1, 0.015, 3)
    hair_colour = _HAIR_COLOURS[appearance.hair_colour_index] * rng.uniform(0.8, 1.15)
    canvas = _Canvas(skin_colour, rng)
    _paint_skin(canvas, landmarks_cm, skin_colour, hair_colour, appearance)
    _paint_lips(canvas, landmarks_cm, skin_colour)
    _paint_brows(canvas, landmarks_cm, np.minimum(hair_colour * 0.7, skin_colour * 0.35))
    _paint_lashes(canvas, landmarks_cm, skin_colour)
    _paint_hair_and_shirt(canvas, hair_colour, appearance)
    _paint_eye(canvas, _IRIS_COLOURS[rng.integers(5 if appearance.skin_tone < 0.35 else 2)])
    wrinkle_map = _synthesize_wrinkle_map(landmarks_cm, rng)
    return np.dstack([canvas.pixels.clip(0, 255), wrinkle_map]).astype(np.uint8)


class _Canvas:
    def __init__(self, colour: np.ndarray, rng: np.random.Generator) -> None:
        self.rng = rng
        self.x = (np.arange(_TEXTURE_SIZE[0], dtype=np.float32) / PX_PER_CM - UV_HALF_WIDTH_CM)[None]
        self.y = (_TOP_CM - np.arange(_TEXTURE_SIZE[1], dtype=np.float32) / PX_PER_CM)[:, None]
        albedo_gain = (
            1
            + 0.018 * self.sample_noise(2, 2)
            + 0.012 * self.sample_noise(0.5, 0.5)
            + 0.018 * self.sample_noise(0.1, 0.1)
        )
        self.pixels = cv2.merge([albedo_gain * float(channel) for channel in colour])

    def sample_noise(self, cell_width_cm: float, cell_height_cm: float) -> np.ndarray:
        grid_shape = (
            round(self.y.size / PX_PER_CM / cell_height_cm),
            round(self.x.size / PX_PER_CM / cell_width_cm),
        )
        return cv2.resize(
            self.rng.standard_normal(grid_shape, np.float32), _TEXTURE_SIZE, interpolation=cv2.INTER_CUBIC
        )

    def blend_colour(
        self, mask: np.ndarray, colour: ArrayLike, opacity: float = 1, blur_cm: float = 0
    ) -> None:
        """Alpha-blend `colour` through `mask` (0 to 255), within the mask's bounding box only."""
        mask = mask.clip(0, 255).astype(np.uint8)
        left, top, width, height = cv2.boundingRect(mask)
        margin = round(3 * blur_cm * PX_PER_CM) + 1
        roi = np.s_[
            max(0, top - margin) : top + height + margin, max(0, left - margin) : left + width + margin
        ]
        alpha = mask[roi] * np.float32(opacity / 255)
        if blur_cm:
            alpha = cv2.GaussianBlur(alpha, (0, 0), blur_cm * PX_PER_CM)
        solid_colour = cv2.merge([np.full_like(alpha, channel) for channel in np.asarray(colour)])
        self.pixels[roi] = cv2.blendLinear(solid_colour, self.pixels[roi], alpha, 1 - alpha)


def _interpolate_curve(points: ArrayLike, point_count: int = 24) -> np.ndarray:
    points = np.asarray(points)
    return make_interp_spline(np.linspace(0, 1, len(points)), points, k=2)(np.linspace(0, 1, point_count))


def _to_fixed_point(points_cm: ArrayLike) -> np.ndarray:
    """Return texel coordinates with 4 fractional bits, for OpenCV's drawing functions."""
    return (to_texels(points_cm) * 16).round().astype(np.int32)


def _rasterize_polygons(*outlines: np.ndarray) -> np.ndarray:
    return cv2.fillPoly(
        np.zeros(_TEXTURE_SIZE[::-1], np.uint8), list(map(_to_fixed_point, outlines)), 255, cv2.LINE_8, 4
    )


def _rasterize_polylines(paths: ArrayLike, width_cm: float) -> np.ndarray:
    mask, width = np.zeros(_TEXTURE_SIZE[::-1], np.uint8), max(1, round(width_cm * PX_PER_CM))
    return cv2.polylines(mask, list(_to_fixed_point(paths)), False, 255, width, cv2.LINE_AA, 4)


def _build_ellipse(centre: ArrayLike, half_width: float, half_height: float) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, 32)
    return np.c_[half_width * np.cos(angle), half_height * np.sin(angle)] + centre


def _mirror_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `points` and their reflection in the face's midline."""
    return points, points * (-1, 1)


def _paint_skin(
    canvas: _Canvas,
    landmarks_cm: np.ndarray,
    skin_colour: np.ndarray,
    hair_colour: np.ndarray,
    appearance: Appearance,
) -> None:
    rng, eye_centre = canvas.rng, landmarks_cm[42:48].mean(axis=0)
    redness_mask = _rasterize_polygons(
        *_mirror_points(_build_ellipse((4.4, 0), 1.9, 1.5)), _build_ellipse(landmarks_cm[30], 1, 1)
    )
    canvas.blend_colour(redness_mask, skin_colour * (0.8, 0.76, 0.97), rng.uniform(0.2, 0.6), 0.8)
    eye_socket = _build_ellipse(np.add(eye_centre, (-0.1, 0.1)), 1.7, 1.05)
    socket_mask = _rasterize_polygons(*_mirror_points(eye_socket))
    canvas.blend_colour(socket_mask, skin_colour * (0.66, 0.6, 0.66), rng.uniform(0.25, 0.7), 0.35)
    mole_centres = rng.uniform((-7, -6), (7, 9), (rng.integers(1, 8), 2))
    mole_mask = _rasterize_polygons(*(_build_ellipse(centre, 0.06, 0.06) for centre in mole_centres))
    canvas.blend_colour(mole_mask, skin_colour * 0.5, 0.5, 0.04)
    if appearance.beard_density:
        beard_top = np.interp(
            np.abs(canvas.x), (0, 2, 3.6, 7, 11, 12.5, 13), (-1.5, -1.7, -2.9, -1.6, 2, 2, -20)
        )
        beard_mask = smoothstep(beard_top - canvas.y, -0.2, 0.9) * smoothstep(canvas.y, -10, -8)
        canvas.blend_colour(
            255 * beard_mask * (0.75 + 0.25 * canvas.sample_noise(0.07, 0.14)),
            np.minimum(hair_colour, skin_colour * 0.6),
            appearance.beard_density,
        )


def _paint_lips(canvas: _Canvas, landmarks_cm: np.ndarray, skin_colour: np.ndarray) -> None:
    rng = canvas.rng
    outline = np.r_[
        _interpolate_curve(landmarks_cm[48:55]), _interpolate_curve(landmarks_cm[[*range(54, 60), 48]])
    ]
    colour = skin_colour * (0.72, 0.62, 0.86) * rng.uniform(0.85, 1.05)
    if rng.random() < 0.15:
        colour = colour * (0.8, 0.6, 0.95)
    canvas.blend_colour(_rasterize_polygons(outline), colour, rng.uniform(0.7, 1), 0.07)
    lip_line = _interpolate_curve(landmarks_cm[[48, 61, 62, 63, 54]])
    canvas.blend_colour(_rasterize_polylines([lip_line], 0.08), colour * 0.45, 0.7, 0.05)


def _paint_brows(canvas: _Canvas, landmarks_cm: np.ndarray, colour: np.ndarray) -> None:
    rng = canvas.rng
    positions = np.linspace(0, 1, 24)
    offset, arch, slant = rng.normal((-0.95, 0.05, 0.65), (0.15, 0.1, 0.13))
    heights = offset + arch * np.sin(np.pi * positions) + slant * positions
    centreline = (
        _interpolate_curve(landmarks_cm[22:27]) + np.c_[rng.normal(-0.1, 0.12) - 0.3 * positions, heights]
    )
    half_thickness = np.c_[
        0 * positions, rng.uniform(0.22, 0.46) * np.interp(positions, (0, 0.12, 0.6, 1), (0.6, 1, 0.9, 0.25))
    ]
    density = rng.uniform(0.55, 0.95)
    outline = np.r_[centreline + half_thickness, (centreline - half_thickness)[::-1]]
    canvas.blend_colour(_rasterize_polygons(*_mirror_points(outline)), colour, 0.8 * density, 0.12)
    root_indices = rng.integers(24, size=130)
    roots = (
        centreline[root_indices]
        + half_thickness[root_indices] * rng.uniform(-1.1, 0.7, (130, 1))
        + rng.normal(0, 0.05, (130, 2))
    )
    angle = np.interp(positions[root_indices], (0, 0.25, 1), (1.3, 0.4, -0.6)) + rng.normal(0, 0.2, 130)
    hairs = np.stack([roots, roots + 0.33 * np.c_[np.cos(angle), np.sin(angle)]], axis=1)
    canvas.blend_colour(_rasterize_polylines(np.concatenate(_mirror_points(hairs)), 0), colour, 0.5 * density)


def _paint_lashes(canvas: _Canvas, landmarks_cm: np.ndarray, skin_colour: np.ndarray) -> None:
    rng = canvas.rng
    upper, lower = _interpolate_curve(landmarks_cm[42:46]), _interpolate_curve(landmarks_cm[[42, 47, 46, 45]])
    lower_mask = _rasterize_polylines(_mirror_points(lower), 0.1)
    canvas.blend_colour(lower_mask, skin_colour * 0.45, rng.uniform(0.3, 0.7), 0.06)
    upper_mask = _rasterize_polylines(_mirror_points(upper[2:] + 0.025), rng.uniform(0.12, 0.26))
    canvas.blend_colour(upper_mask, (18, 18, 24), 0.92, 0.05)


def _paint_hair_and_shirt(canvas: _Canvas, hair_colour: np.ndarray, appearance: Appearance) -> None:
    rng = canvas.rng
    strands = canvas.sample_noise(0.14, 2.5) * 0.6 + canvas.sample_noise(0.7, 4) * 0.5
    hairline_distance = compute_hairline_distance(appearance, canvas.x, canvas.y).astype(np.float32)
    hair_mask = 255 * smoothstep(hairline_distance + 0.22 * strands, -0.35, 0.35)
    canvas.blend_colour(hair_mask, hair_colour * 0.7)
    canvas.blend_colour(hair_mask * smoothstep(strands, -1, 1.6), hair_colour * 1.3 + 8)
    collar = np.interp(np.abs(canvas.x), (0, 5, 10, 16, 24), (-13.6, -13.3, -12.4, -10.5, -9))
    canvas.blend_colour(
        255 * smoothstep(collar - canvas.y, 0, 0.15), rng.uniform(30, 170) + rng.uniform(-30, 50, 3)
    )


def _paint_eye(canvas: _Canvas, iris_colour: np.ndarray) -> None:
    rng = canvas.rng

    def rasterize_disc(radius_cm: float, offset_cm: ArrayLike = (0, 0)) -> np.ndarray:
        radius = EYE_PATCH_SCALE * radius_cm
        return _rasterize_polygons(
            _build_ellipse(EYE_PATCH_CM + EYE_PATCH_SCALE * np.asarray(offset_cm), radius, radius)
        )

    canvas.blend_colour(_rasterize_polygons(_build_ellipse(EYE_PATCH_CM, 5.5, 3.2)), (170, 172, 208))
    canvas.blend_colour(rasterize_disc(1.0), np.array((208, 214, 222)) * rng.uniform(0.92, 1.02), 1, 0.3)
    radius = rng.uniform(0.57, 0.63)
    canvas.blend_colour(rasterize_disc(radius), iris_colour * 0.45, 1, 0.06)
    canvas.blend_colour(rasterize_disc(radius - 0.1), iris_colour, 1, 0.09)
    canvas.blend_colour(rasterize_disc(rng.uniform(0.17, 0.26)), (10, 10, 12), 1, 0.04)
    canvas.blend_colour(rasterize_disc(0.06, (rng.uniform(-0.2, 0.2), 0.15)), (255, 255, 255), 0.85, 0.04)
    canvas.blend_colour(_rasterize_polygons(_build_ellipse(WHITE_PATCH_CM, 1, 1)), (255, 255, 255))


def _synthesize_wrinkle_map(landmarks_cm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the wrinkle map: differences of Gaussians around 128, scaled per vertex when shaded."""
    nose_wing, mouth_corner, eye_corner = landmarks_cm[35], landmarks_cm[54], landmarks_cm[45]

    def sample_wrinkle_curves(*paths: ArrayLike) -> np.ndarray:
        """Return each path and its mirror image, with independent jitter."""
        sides = np.concatenate(_mirror_points(np.array(paths)))
        return np.array([_interpolate_curve(path) for path in rng.normal(sides, 0.06)])

    folds = sample_wrinkle_curves(
        np.add(
            [nose_wing, nose_wing, mouth_corner, mouth_corner],
            [(0.5, 1.1), (1.35, -0.1), (0.85, 0.8), (0.95, -0.6)],
        ),
        np.add(mouth_corner, [(0.1, -0.1), (0.35, -0.5), (0.5, -1), (0.55, -1.6)]),
    )
    glabella_x = rng.uniform(0.4, 0.7)
    fine_lines = sample_wrinkle_curves(
        *([(0, y), (2.4, y + 0.2), (5, y - 0.1)] for y in rng.uniform(7.3, 7.8) + 0.8 * np.arange(3)),
        [(glabella_x - 0.1, 4.7), (glabella_x - 0.05, 5.5), (glabella_x + 0.15, 6.5)],  # between the brows
        [(0, 4.1), (0.3, 4.1), (0.65, 4.0)],  # across the nasal root
        *([(0.2, y), (0.6, y - 0.2), (1.1, y - 0.7)] for y in (3.6, 3.0)),  # beside the nose
        *(eye_corner + np.outer((0.4, 1, 1.6), (1, slope)) for slope in (-0.6, -0.2, 0.25)),  # crow's feet
        np.add([landmarks_cm[42], landmarks_cm[47], eye_corner], [(0.2, -0.5), (0.5, -0.8), (0, -0.9)]),
        [(0, -5.1), (0.7, -5.15), (1.4, -5.5)],  # above the chin
    )

    def compute_relief(paths: np.ndarray, width_cm: float) -> np.ndarray:
        mask = _rasterize_polylines(paths, width_cm).astype(np.float32)
        narrow, wide = (cv2.GaussianBlur(mask, (0, 0), scale * width_cm * PX_PER_CM) for scale in (0.8, 2.5))
        return narrow - 0.75 * wide

    return (128 + 0.36 * compute_relief(folds, 0.24) + 0.22 * compute_relief(fine_lines, 0.1)).clip(0, 255)
