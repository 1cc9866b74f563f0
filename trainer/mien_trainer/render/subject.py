"""One synthetic subject: a head shape, a texture and an expression style."""

from dataclasses import dataclass

import numpy as np

from mien_trainer.render.animation import AnimationState
from mien_trainer.render.lighting import SceneLight
from mien_trainer.render.raster import (
    ATTRIBUTE_COUNT,
    DIFFUSE,
    SPECULAR,
    TEXEL,
    WRINKLE_DEPTH,
    Mesh,
    apply_blendshapes,
    compute_normals,
)
from mien_trainer.render.rig import EYE, MOUTH, SKIN, TEETH, Rig, smoothstep
from mien_trainer.render.style import Style, sample_style
from mien_trainer.render.texture import (
    EYE_PATCH_CM,
    EYE_PATCH_SCALE,
    SHIRT_BOTTOM_CM,
    WHITE_PATCH_CM,
    Appearance,
    compute_hairline_distance,
    sample_appearance,
    synthesize_texture,
    to_texels,
)

_PIVOT_CM = 0.0, 1.0, 4.0  # in rig coordinates: between the cheeks, so that a rotated face stays in the image


@dataclass(frozen=True, eq=False)
class Subject:
    rig: Rig
    style: Style
    neutral_points: np.ndarray  # n × 4: position and wrinkle depth
    texture: np.ndarray
    unlit_attributes: np.ndarray
    eye_indices: np.ndarray  # of the eyeballs' vertices

    def build_mesh(
        self, state: AnimationState, light: SceneLight, rotation: np.ndarray | None = None
    ) -> Mesh:
        """Return the deformed, lit mesh in head coordinates.

        If the head's `rotation` is given, the shoulders and the lights stay fixed relative to the camera.
        """
        rig = self.rig
        points = apply_blendshapes(
            self.neutral_points, rig.expressions, state.weights - self.style.neutral_weights
        )
        if rotation is not None:
            torso = np.flatnonzero(rig.neutral[:, 1] < -5)
            _, y, z = rig.neutral[torso].T
            skinning_weights = smoothstep(y + 0.45 * z, -4, -12)[:, None]
            points[torso, :3] += skinning_weights * (points[torso, :3] @ rotation - points[torso, :3])
            light = light.transform_to_head(rotation)
        normals = compute_normals(points, rig.triangles)
        diffuse, specular = light.compute_shading(normals, rig.bent_normal_offsets)
        for lamp, lamp_weight in state.lamp_weights.items():
            lamp_diffuse = lamp.compute_diffuse(
                normals + rig.bent_normal_offsets, np.eye(3) if rotation is None else rotation
            )
            diffuse += lamp_weight * (lamp.exposure * (diffuse + lamp_diffuse) - diffuse)
        attributes = self.unlit_attributes.copy()
        for channel in range(3):
            attributes[:, channel] *= diffuse
        attributes[:, SPECULAR] *= specular
        attributes[:, WRINKLE_DEPTH] = np.maximum(points[:, 3], 0)
        attributes[self.eye_indices, TEXEL] -= to_texels(EYE_PATCH_SCALE * state.iris_offset_cm) - to_texels(
            (0, 0)
        )
        return Mesh(points[:, :3], rig.triangles, attributes, self.texture, cull_back_faces=True)


def draw_subject(rig: Rig, seed: int) -> Subject:
    """Sample a random subject, which `seed` determines."""
    rng = np.random.default_rng(seed)
    appearance, style = sample_appearance(rng), sample_style(rng)
    identity_weights = rng.normal(0, 0.85, len(rig.identities)).clip(-2, 2)
    points = apply_blendshapes(
        np.c_[rig.neutral, np.zeros(len(rig.neutral))], rig.identities, identity_weights
    )
    points = apply_blendshapes(points, rig.expressions, style.neutral_weights)
    points[:, 3] += 0.05 + 0.45 * appearance.age**2
    points[:, :3] += _sample_hair_and_shoulder_offsets(rig, appearance, rng) - _PIVOT_CM
    texture = synthesize_texture(rig.uv_cm[rig.landmarks], appearance, rng)
    attributes = _sample_unlit_attributes(rig, appearance, rng)
    return Subject(rig, style, points, texture, attributes, np.flatnonzero(rig.regions == EYE))


def _sample_hair_and_shoulder_offsets(
    rig: Rig, appearance: Appearance, rng: np.random.Generator
) -> np.ndarray:
    """Return vertex offsets that inflate the scalp and extend the lower edge: the rig is a bald bust."""
    x, y, z = rig.neutral.T
    hair_mask = smoothstep(compute_hairline_distance(appearance, *rig.uv_cm.T), -0.2, 3) * (
        rig.regions == SKIN
    )
    modulation = 1 + 0.2 * np.sin(x * 0.45 + rng.uniform(0, 6)) + 0.08 * np.sin(x * 1.7 + z)
    hair_offsets = (hair_mask * modulation * rng.uniform(0.04, 0.17))[:, None] * (rig.neutral - (0, 3, 0))
    below_neck_cm = np.maximum(0, -12 - y - 0.35 * z)
    return hair_offsets + np.c_[0.16 * x * below_neck_cm, -0.45 * below_neck_cm**2, 0 * z]


def _sample_unlit_attributes(rig: Rig, appearance: Appearance, rng: np.random.Generator) -> np.ndarray:
    x, y, z = rig.neutral.T
    attributes = np.zeros((len(x), ATTRIBUTE_COUNT), np.float32)
    # The exponents approximate subsurface scattering, which makes shadows on skin red.
    attributes[:, DIFFUSE] = (0.12 + 0.88 * rig.ambient_visibility[:, None]) ** np.array([0.85, 0.8, 0.62])
    skin_mask = smoothstep(compute_hairline_distance(appearance, *rig.uv_cm.T), 0.5, -0.5) * (y > -9)
    attributes[:, SPECULAR] = rng.uniform(12, 38) * rig.ambient_visibility**2 * (0.25 + 0.75 * skin_mask)
    uv_cm = np.c_[rig.uv_cm[:, 0], np.maximum(rig.uv_cm[:, 1], SHIRT_BOTTOM_CM)]

    mouth_attenuation = np.exp(np.minimum(0, z - rig.neutral[rig.landmarks[62], 2] + 0.7) / 2)[:, None]
    teeth_colour = np.array((0.76, 0.83, 0.87)) * rng.uniform(0.85, 1.05)
    for region, colour in (MOUTH, (0.2, 0.2, 0.42)), (TEETH, teeth_colour):
        mask = rig.regions == region
        attributes[mask, DIFFUSE], attributes[mask, SPECULAR] = mouth_attenuation[mask] * colour, 0
        uv_cm[mask] = WHITE_PATCH_CM
    for mask in (rig.regions == EYE) & (x < 0), (rig.regions == EYE) & (x > 0):
        eye_xy = rig.neutral[mask, :2]
        pupil_xy = (
            (eye_xy.min(axis=0) + eye_xy.max(axis=0)) / 2 * (1.02, 1)
        )  # the optical axes diverge slightly
        uv_cm[mask] = EYE_PATCH_CM + EYE_PATCH_SCALE * (eye_xy - pupil_xy)
        attributes[mask, DIFFUSE] = (0.5 + 0.6 * rig.ambient_visibility[mask, None]) * (
            1 - 0.2 * appearance.skin_tone
        )
    attributes[:, TEXEL] = to_texels(uv_cm)
    return attributes
