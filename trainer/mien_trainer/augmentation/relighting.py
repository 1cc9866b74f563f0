"""Relighting photographs with the shading and cast shadows of a directional light on a 3D head."""

import numpy as np

from mien.opencv import cv2
from mien_trainer.augmentation.face import AnnotatedFace
from mien_trainer.render import Pose, Rig
from mien_trainer.render.camera import DISTANCE_CM, FACE_WIDTH_CM, Camera, compute_direction
from mien_trainer.render.raster import BLENDSHAPE_STEP, Raster

MAP_SIDE_PX, MAP_FACE_PX = 96, 56
INNER_POINTS = slice(17, 68)  # jaw landmarks differ between the mesh and the aligner
CANDIDATE_COUNT = 12  # maps that are compared with a face's pose
AMBIENT_RANGE = 0.04, 0.8  # relative to the lamp; sampled log-uniformly
DISPLAY_GAMMA = 1.8


class Relighter:
    """Holds `map_count` shading maps, each of a random head shape, head pose and light direction."""

    def __init__(self, rig: Rig, rng: np.random.Generator, map_count: int = 400) -> None:
        camera, shading_maps, landmarks = Camera((MAP_SIDE_PX, MAP_SIDE_PX), MAP_FACE_PX), [], []
        identities = rig.identities[..., :3] * np.float32(BLENDSHAPE_STEP)
        for _ in range(map_count):
            vertices = rig.neutral + np.tensordot(
                rng.standard_normal(len(identities), np.float32), identities, 1
            )
            points = camera.project_vertices(vertices, Pose(*rng.normal(0, (18, 8, 0)).tolist()))
            shading = _compute_shading(_render_heights(points, rig.triangles), _sample_light_direction(rng))
            shading_maps.append(cv2.GaussianBlur(shading, (0, 0), rng.uniform(0.5, 1.5)))
            landmarks.append(points[rig.landmarks[INNER_POINTS], :2])
        self._shading_maps = np.array(shading_maps)
        self._landmarks = np.pad(landmarks, ((0, 0), (0, 0), (0, 1)), constant_values=1)  # homogeneous
        self._pseudoinverses = np.linalg.pinv(self._landmarks)

    def relight_face(self, face: AnnotatedFace, rng: np.random.Generator) -> AnnotatedFace:
        """Multiply by the map, among a few random ones, whose landmarks an affine transform fits best."""
        candidates, target = (
            rng.integers(len(self._landmarks), size=CANDIDATE_COUNT),
            face.landmarks[INNER_POINTS],
        )
        transforms = self._pseudoinverses[candidates] @ target
        best = np.square(self._landmarks[candidates] @ transforms - target).sum(axis=(1, 2)).argmin()
        shading = cv2.warpAffine(
            self._shading_maps[candidates[best]],
            transforms[best].T,
            face.pixels.shape[::-1],
            borderMode=cv2.BORDER_REPLICATE,
        )
        ambient = float(np.exp(rng.uniform(*np.log(AMBIENT_RANGE))))
        gain = ((ambient + shading) / (ambient + 0.6)) ** (1 / DISPLAY_GAMMA) * rng.uniform(0.75, 1.15)
        return face.with_pixels(cv2.multiply(face.pixels, gain, dtype=cv2.CV_8U))


def _sample_light_direction(rng: np.random.Generator) -> np.ndarray:
    """Return a unit vector in image axes (y down): mostly from one side, sometimes from above or below."""
    if rng.random() < 0.8:
        yaw_deg, pitch_deg = rng.choice((-1, 1)) * rng.uniform(25, 90), rng.normal(10, 22)
    else:
        yaw_deg, pitch_deg = rng.normal(0, 25), rng.normal(rng.choice((-45, 55, 55)), 8)
    return compute_direction(yaw_deg, -pitch_deg)


def _render_heights(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return the surface's height toward the camera, in pixels. The background is at the lowest height."""
    inverse_depth = Raster(points, triangles, MAP_SIDE_PX, MAP_SIDE_PX).inverse_depth
    inverse_depth = np.maximum(inverse_depth, inverse_depth[inverse_depth > 0].min())
    return cv2.GaussianBlur(
        (1 - 1 / inverse_depth) * (DISTANCE_CM * MAP_FACE_PX / FACE_WIDTH_CM), (0, 0), 0.8
    )


def _compute_shading(heights: np.ndarray, light: np.ndarray) -> np.ndarray:
    """Return Lambertian shading, with shadows found by ray marching over the height map."""
    slope_y, slope_x = np.gradient(heights)
    diffuse = (light[2] - light[0] * slope_x - light[1] * slope_y) / np.sqrt(slope_x**2 + slope_y**2 + 1)
    shadow = np.zeros(heights.shape)
    for distance in range(2, 30, 2):
        shift = np.column_stack([np.eye(2), -distance * light[:2]])
        blocker = cv2.warpAffine(heights, shift, heights.shape, borderMode=cv2.BORDER_REPLICATE)
        shadow = np.maximum(shadow, (blocker - heights - distance * light[2]) / (1 + 0.1 * distance))
    return (diffuse.clip(0, 1) * (1 - shadow.clip(0, 1))).astype(np.float32)
