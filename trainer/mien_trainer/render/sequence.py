"""Renders an animated subject as a sequence of frames with ground truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mien_trainer.render.animation import Animation, Cue
from mien_trainer.render.camera import Camera, compute_rotation
from mien_trainer.render.lighting import sample_scene_light
from mien_trainer.render.sensor import Sensor
from mien_trainer.render.subject import Subject


@dataclass(frozen=True, eq=False)
class Frame:
    image: np.ndarray  # uint8, grey or BGR
    time_s: float
    landmarks: np.ndarray  # 68 × 2, pixel centres at integers
    yaw_deg: float
    pitch_deg: float
    roll_deg: float
    label: str  # changes at the midpoint of an onset
    strength: float  # the expression's intensity, from 0 to the cue's `strength`
    weights: np.ndarray  # blendshape weights, in the order of SHAPES
    gaze_yaw_deg: float  # head plus eyes, relative to the camera's axis; signs as for the head
    gaze_pitch_deg: float


def film(
    subject: Subject,
    script: Sequence[Cue],
    *,
    seed: int = 0,
    fps: float = 30,
    size: tuple[int, int] = (160, 160),
    face_px: float = 90,
    colour: bool = False,
    noise: float = 2.0,
    sway_deg: float = 2.0,
    blinks: bool = True,
    exact_gaze: bool = False,
) -> Iterator[Frame]:
    """Render `subject`, animated by the cues of `script`.

    `seed` determines the light, background, blinks, gaze drift, speech and sway. `noise` is a standard
    deviation in grey levels. A cue's `gaze_deg` is relative to the head, with random drift; with `exact_gaze`
    it is relative to the camera's axis, without drift.
    """
    animation_rng, light_rng, sensor_rng = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(3))
    camera, light = Camera(size, face_px), sample_scene_light(light_rng)
    sensor = Sensor(size, colour, noise, sensor_rng)
    animation = Animation(subject.style, script, animation_rng, sway_deg, blinks, exact_gaze)
    for index in range(round(animation.duration_s * fps)):
        time_s = index / fps
        state = animation.compute_state(time_s)
        mesh = subject.build_mesh(state, light, compute_rotation(state.pose))
        image = sensor.capture_image(camera.render_mesh(mesh, state.pose))
        landmarks = camera.project_vertices(mesh.vertices[subject.rig.landmarks], state.pose)[:, :2]
        yield Frame(
            image,
            time_s,
            landmarks,
            *state.pose,
            state.label,
            state.intensity,
            state.weights,
            *state.gaze_deg,
        )
