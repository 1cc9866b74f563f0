"""Per-vertex lighting. Values are gamma-encoded, and the constants are tuned visually."""

from dataclasses import dataclass, replace

import numpy as np

from mien.errors import InputError
from mien_trainer.render.camera import compute_direction


@dataclass(frozen=True, eq=False)
class SceneLight:
    """A soft key light plus ambient light."""

    key_direction: np.ndarray  # unit vector toward the light
    half_vector: np.ndarray  # Blinn-Phong: bisects `key_direction` and the view direction
    key_intensity: float
    ambient_intensity: float

    def transform_to_head(self, rotation: np.ndarray) -> SceneLight:
        """Return this light in the coordinates of a head with `rotation`."""
        return replace(
            self, key_direction=self.key_direction @ rotation, half_vector=self.half_vector @ rotation
        )

    def compute_shading(
        self, normals: np.ndarray, bent_normal_offsets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the diffuse and specular terms. `bent_normal_offsets` approximate soft shadows."""
        cosines = normals @ self.key_direction + bent_normal_offsets @ self.key_direction
        diffuse = self.ambient_intensity + self.key_intensity * np.clip((cosines + 0.2) / 1.2, 0, 1)
        return diffuse, np.exp(18 * (np.maximum(normals @ self.half_vector, 0) - 1))


def sample_scene_light(rng: np.random.Generator) -> SceneLight:
    direction = _normalize_vector(np.array([rng.normal(0, 0.5), rng.uniform(0, 0.8), 1]))
    half_vector = _normalize_vector(np.add(direction, (0, 0, 1)))
    key_intensity, exposure = rng.uniform(0.4, 0.8), rng.uniform(0.85, 1.12)
    return SceneLight(direction, half_vector, exposure * key_intensity, exposure * (1.05 - key_intensity))


def _normalize_vector(vector: np.ndarray) -> np.ndarray:
    return (vector / np.linalg.norm(vector)).astype(np.float32)


@dataclass(frozen=True)
class Lamp:
    """A diffuse directional light in addition to the scene's, fixed relative to the camera.

    It lies in the direction in which a head with `yaw_deg` and `pitch_deg` would point. An `intensity` of 1
    is about that of the scene's light. `exposure` scales all diffuse light on the head while the lamp is on,
    as automatic exposure would.
    """

    yaw_deg: float = 70.0
    pitch_deg: float = 0.0
    intensity: float = 0.6
    exposure: float = 0.8

    def __post_init__(self) -> None:
        if not np.isfinite([self.yaw_deg, self.pitch_deg]).all():
            raise InputError(
                f"yaw_deg is {self.yaw_deg} and pitch_deg is {self.pitch_deg}, expected finite angles"
            )
        for name, value in ("intensity", self.intensity), ("exposure", self.exposure):
            if not 0 <= value < np.inf:
                raise InputError(f"{name} is {value}, expected a finite number of at least 0")

    def compute_diffuse(self, bent_normals: np.ndarray, rotation: np.ndarray) -> np.ndarray:
        """Return the Lambertian term per vertex, on a head with this `rotation`."""
        direction = compute_direction(self.yaw_deg, self.pitch_deg) @ rotation
        return self.intensity * np.clip(bent_normals @ direction, 0, 1)
