"""A perspective camera, and conversions between angles, rotations and directions."""

from dataclasses import dataclass

import numpy as np

from mien.errors import InputError
from mien.landmarks import Pose
from mien.opencv import cv2
from mien_trainer.render.raster import Mesh, Raster

FACE_WIDTH_CM = 15.0
DISTANCE_CM = 70.0
MIN_SIDE_PX, MAX_SIDE_PX = 16, 4096


def compute_rotation(pose: Pose) -> np.ndarray:
    """Return the matrix from head to camera coordinates: pitch, then yaw, then roll."""
    axes = np.diag(np.radians([-pose.pitch_deg, pose.yaw_deg, -pose.roll_deg]))
    pitch, yaw, roll = (cv2.Rodrigues(axis)[0] for axis in axes)
    return (roll @ yaw @ pitch).astype(np.float32)


def compute_direction(yaw_deg: float, pitch_deg: float) -> np.ndarray:
    """Return the unit vector along which a head with this yaw and pitch points."""
    yaw, pitch = np.radians([yaw_deg, pitch_deg])
    return np.array([np.sin(yaw) * np.cos(pitch), np.sin(pitch), np.cos(yaw) * np.cos(pitch)])


def compute_angles(direction: np.ndarray) -> tuple[float, float]:
    """Return the (yaw_deg, pitch_deg) of `direction`; the inverse of `compute_direction`."""
    x, y, z = direction
    yaw_deg, pitch_deg = np.degrees([np.arctan2(x, z), np.arctan2(y, np.hypot(x, z))]).tolist()
    return yaw_deg, pitch_deg


@dataclass(frozen=True)
class Camera:
    """Points at the origin from DISTANCE_CM. `size` is (width, height); a face is about `face_px` wide."""

    size: tuple[int, int] = (160, 160)
    face_px: float = 90.0

    def __post_init__(self) -> None:
        if not MIN_SIDE_PX <= min(self.size) <= max(self.size) <= MAX_SIDE_PX:
            raise InputError(f"size is {self.size}, expected sides of {MIN_SIDE_PX} to {MAX_SIDE_PX} pixels")
        if not self.face_px > 0:
            raise InputError(f"face_px is {self.face_px}, expected a number above 0")

    def project_vertices(self, vertices: np.ndarray, pose: Pose) -> np.ndarray:
        """Return rows of (x, y, inverse depth), with pixel centres at integers."""
        x, y, z = compute_rotation(pose) @ vertices.T
        inverse_depth = DISTANCE_CM / (DISTANCE_CM - z)
        scale = inverse_depth * (self.face_px / FACE_WIDTH_CM)
        width, height = self.size
        return np.stack([(width - 1) / 2 + x * scale, (height - 1) / 2 - y * scale, inverse_depth], axis=1)

    def render_mesh(self, mesh: Mesh, pose: Pose, supersampling: int = 2) -> np.ndarray:
        """Return BGRA with premultiplied alpha, from `supersampling`² samples per pixel."""
        points = self.project_vertices(mesh.vertices, pose)
        points *= supersampling
        points += (supersampling - 1) / 2
        width, height = (supersampling * side for side in self.size)
        raster = Raster(points, mesh.triangles, width, height, mesh.cull_back_faces)
        image = raster.shade_pixels(mesh.attributes, mesh.texture)
        return cv2.resize(image, self.size, interpolation=cv2.INTER_AREA)
