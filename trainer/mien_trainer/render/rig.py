"""The data that all subjects share: a trimmed mesh, blendshapes, ambient occlusion and texture coordinates."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from mien_trainer.render.blendshapes import SHAPES, build_weights
from mien_trainer.render.raster import BLENDSHAPE_STEP, Raster, apply_blendshapes, compute_normals

# ICT-FaceKit's regions are consecutive ranges of vertices; these are their end indices.
_REGION_ENDS = 11248, 13294, 14062, 17039, 21451, 22221, 23021, 23791, 24591
SKIN, MOUTH, TEETH, EYE, HIDDEN = range(5)
_REGIONS = SKIN, MOUTH, HIDDEN, MOUTH, TEETH, EYE, HIDDEN, EYE, HIDDEN
VERTEX_COUNT = _REGION_ENDS[-1]

UV_RADIUS_CM = 10.0
UV_HALF_WIDTH_CM = 24.0

# The wrinkles of each blendshape: ((centre x, centre y, radius x, radius y) on the left side, peak depth).
_NASOLABIAL, _OUTER_CANTHUS, _GLABELLA = (3.0, -2.2, 1.6, 2.6), (5.6, 3.0, 1.6, 1.6), (0.4, 5.6, 1.4, 1.3)
_WRINKLES = {
    "browInnerUp": [((1.2, 8.8, 2.6, 1.9), 0.5)],
    "browOuterUp": [((4.0, 8.6, 2.4, 1.9), 0.6)],
    "browDown": [(_GLABELLA, 0.5)],
    "noseSneer": [((0.5, 3.2, 1.3, 1.2), 0.8), (_NASOLABIAL, 0.7), (_GLABELLA, 0.2)],
    "cheekSquint": [(_OUTER_CANTHUS, 0.8), ((3.4, 2.2, 1.5, 0.7), 0.8)],
    "eyeSquint": [(_OUTER_CANTHUS, 0.3), ((3.4, 2.2, 1.5, 0.7), 0.5)],
    "mouthSmile": [(_NASOLABIAL, 0.9)],
    "mouthUpperUp": [(_NASOLABIAL, 0.5)],
    "mouthStretch": [(_NASOLABIAL, 0.4)],
    "mouthFrown": [((3.0, -4.6, 1.0, 1.1), 0.6)],
    "mouthShrugLower": [((0.0, -5.6, 1.8, 1.2), 1.2)],
}


@dataclass(frozen=True, eq=False)
class Rig:
    """Positions are those of ICT-FaceKit's mean head, in its coordinates, in centimetres."""

    neutral: np.ndarray  # n × 3
    triangles: np.ndarray
    identities: np.ndarray  # modes × n × 4, in BLENDSHAPE_STEP
    expressions: np.ndarray  # SHAPES × n × 4, likewise; the fourth column is wrinkle depth
    landmarks: np.ndarray  # 68 vertex indices
    regions: np.ndarray  # n: SKIN, MOUTH, TEETH or EYE
    uv_cm: np.ndarray  # n × 2: a cylindrical projection, with the eyes nearly closed to unfold the eyelids
    ambient_visibility: np.ndarray  # n: the unoccluded fraction of a vertex's hemisphere
    bent_normal_offsets: np.ndarray  # n × 3: the mean unoccluded direction minus the vertex's normal


def smoothstep(value: np.ndarray, start: float, end: float) -> np.ndarray:
    fraction = np.clip((value - start) / (end - start), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def build_rig(
    neutral: np.ndarray,
    triangles: np.ndarray,
    identities: np.ndarray,
    expressions: np.ndarray,
    landmarks: np.ndarray,
) -> Rig:
    """`expressions` are offsets from `neutral`, in the order of SHAPES."""
    regions = np.repeat(_REGIONS, np.diff([0, *_REGION_ENDS]))
    x, _, z = neutral.T
    is_visible = np.select(
        [regions == SKIN, regions == MOUTH, regions == TEETH, regions == EYE],
        [np.abs(np.arctan2(x, z)) * UV_RADIUS_CM < UV_HALF_WIDTH_CM, True, z > 7.5, z > 8],
        False,
    )
    triangles = triangles[is_visible[triangles].all(axis=1)]
    kept_indices, new_indices = np.unique(np.r_[landmarks, triangles.ravel()], return_inverse=True)
    landmarks, triangles = new_indices[:68], new_indices[68:].reshape(-1, 3).astype(np.int32)
    neutral, regions = neutral[kept_indices].astype(np.float32), regions[kept_indices]

    identities, expressions = (
        _pad_to_four_columns(offsets[:, kept_indices]) for offsets in (identities, expressions)
    )
    expressions[:, regions == EYE] = 0  # the iris moves in the texture instead
    for side, side_mask in ("L", neutral[:, 0] > 0), ("R", neutral[:, 0] < 0):
        for eyelid_shape in "eyeBlink", "eyeLookDown":  # on some heads the eyeball would intersect the eyelid
            expressions[SHAPES.index(f"{eyelid_shape}_{side}"), side_mask & (regions == EYE), 2] = -0.25
    expressions[..., 3] = [_compute_wrinkle_depth(name, neutral) * (regions == SKIN) for name in SHAPES]
    identities, expressions = (
        (offsets / BLENDSHAPE_STEP).round().astype(np.int16, order="C")
        for offsets in (identities, expressions)
    )
    x, y, z, _ = apply_blendshapes(_pad_to_four_columns(neutral), expressions, build_weights(eyeBlink=0.75)).T
    uv_cm = np.stack([np.arctan2(x, z) * UV_RADIUS_CM, y], axis=1)
    open_points = apply_blendshapes(
        _pad_to_four_columns(neutral), expressions, build_weights(eyeWide=0.4, jawOpen=0.05)
    )
    ambient_visibility, bent_normal_offsets = _compute_ambient_occlusion(open_points, triangles)
    return Rig(
        neutral,
        triangles,
        identities,
        expressions,
        landmarks,
        regions,
        uv_cm,
        ambient_visibility,
        bent_normal_offsets,
    )


def _pad_to_four_columns(points: np.ndarray) -> np.ndarray:
    return np.concatenate([points, np.zeros_like(points[..., :1])], axis=-1, dtype=np.float32)


def _compute_wrinkle_depth(shape: str, neutral: np.ndarray) -> np.ndarray:
    name, _, side = shape.partition("_")
    x, y = neutral[:, 0] * (-1 if side == "R" else 1), neutral[:, 1]
    depth = np.zeros(len(neutral))
    for (centre_x, centre_y, radius_x, radius_y), peak in _WRINKLES.get(name, []):
        depth += peak * np.exp(-((((x - centre_x) / radius_x) ** 2 + ((y - centre_y) / radius_y) ** 2) ** 2))
    return depth


def _compute_ambient_occlusion(points: np.ndarray, triangles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each vertex's ambient visibility and bent normal offset, from depth maps in random directions."""
    side_px, px_per_cm = 400, 8
    normals = compute_normals(points, triangles)
    visible_sum, cosine_sum, direction_sum = (
        np.zeros(len(points)),
        np.full(len(points), 1e-6),
        np.zeros((len(points), 3)),
    )
    for view_rotation in Rotation.random(96, np.random.default_rng(0)).as_matrix():
        surface, probes = (
            xyz @ view_rotation.T * px_per_cm + side_px / 2
            for xyz in (points[:, :3], points[:, :3] + normals / 12)
        )
        inverse_depth = Raster(surface, triangles, side_px, side_px).inverse_depth
        column, row = probes[:, :2].round().astype(int).clip(0, side_px - 1).T
        cosine = np.maximum(normals @ view_rotation[2], 0)
        visible_cosine = cosine * (probes[:, 2] + 0.5 >= inverse_depth[row, column])
        visible_sum, cosine_sum = visible_sum + visible_cosine, cosine_sum + cosine
        direction_sum += (visible_cosine - cosine)[:, None] * (view_rotation[2] - normals * 2 / 3)
    visibility, offsets = visible_sum / cosine_sum, 2 * direction_sum / cosine_sum[:, None]
    return visibility.astype(np.float32), offsets.astype(np.float32)
