"""The multi-view corpus of the paper's section 5: each sequence is rendered and tracked in 15 pose bins."""

import math
import zlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mien.errors import InputError
from mien.labels import NEUTRAL
from mien.landmarks import Pose
from mien.model import Model
from mien.opencv import cv2
from mien.results import Face
from mien_trainer.data.keyframes import compute_deformation
from mien_trainer.render.camera import Camera
from mien_trainer.render.raster import Mesh
from mien_trainer.render.sensor import Sensor
from mien_trainer.render.sources import MeshFrame, MeshSequence, ScanSource, SyntheticSource

BINS_DEG = tuple((yaw, pitch) for yaw in (-35, -17.5, 0, 17.5, 35) for pitch in (-25, 0, 25))
JITTER_DEG = 5.0  # σ of Eq. 12
INITIALIZATION_STEP_DEG = 15.0
MAX_LANDMARKS_OFF_MESH = 5
SILHOUETTE_TOLERANCE = 0.03  # of the face's width: the jaw's landmarks lie on the silhouette
TRAINING_FRAME_COUNT = 3  # neutral, and as many at the apex, as the paper selects from CK+
NOISE_DEVIATION, JPEG_QUALITY = 2.0, 92


class IndexRow(NamedTuple):
    """A row of index.csv. x, y, w and h are the tracked face's box."""

    path: str
    label: str
    subject: str
    clip: str
    frame: int
    time_s: float
    bin: int
    true_yaw_deg: float
    true_pitch_deg: float
    true_roll_deg: float
    strength: float
    train: int
    x: float
    y: float
    w: float
    h: float


@dataclass
class RenderJobResult:
    frames: list[tuple[IndexRow, bytes]] = field(default_factory=list)  # each with its JPEG data
    no_face_count: int = 0
    off_mesh_count: int = 0
    errors: list[str] = field(default_factory=list)


class _TrackedFrame(NamedTuple):
    pose: Pose
    face: Face
    jpeg: bytes


class _View:
    """One pose bin: a sensor, a tracker, and the accepted frames by index."""

    def __init__(
        self, model: Model, camera: Camera, centre_deg: tuple[float, float], rng: np.random.Generator
    ):
        self._angles_deg = np.r_[centre_deg + rng.uniform(-JITTER_DEG, JITTER_DEG, 2), 0]  # Eq. 12
        self._camera, self._sensor = camera, Sensor(camera.size, False, NOISE_DEVIATION, rng)
        self._stream = model.stream(min_face=camera.face_px * 0.6)
        self._update_count = 0
        self.accepted_frames: dict[int, _TrackedFrame] = {}

    def initialize_tracker(self, first_frame: MeshFrame) -> None:
        """Rotate `first_frame` in steps from the frontal pose, where detection is reliable, to this view."""
        step_count = math.ceil(np.linalg.norm(self._angles_deg) / INITIALIZATION_STEP_DEG)
        for step in range(step_count):
            # These frames are not stored, so they need no antialiasing.
            self._render_and_track(
                first_frame.mesh,
                Pose(*(self._angles_deg + first_frame.sway) * step / step_count),
                supersampling=1,
            )

    def record_frame(self, frame_index: int, mesh_frame: MeshFrame, result: RenderJobResult) -> None:
        pose = Pose(*(self._angles_deg + mesh_frame.sway))
        image, alpha, face = self._render_and_track(mesh_frame.mesh, pose)
        if face is None:
            result.no_face_count += 1
        elif count_landmarks_off_mesh(face.landmarks, alpha, self._camera.face_px) > MAX_LANDMARKS_OFF_MESH:
            result.off_mesh_count += 1
        else:
            jpeg = cv2.imencode(".jpg", image, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1]
            self.accepted_frames[frame_index] = _TrackedFrame(pose, face, jpeg.tobytes())

    def _render_and_track(
        self, mesh: Mesh, pose: Pose, supersampling: int = 2
    ) -> tuple[np.ndarray, np.ndarray, Face | None]:
        foreground = self._camera.render_mesh(mesh, pose, supersampling)
        image = self._sensor.capture_image(foreground)
        self._update_count += 1
        faces = self._stream.update(image, self._update_count / 30)
        return image, foreground[..., 3], max(faces, key=lambda face: face.score, default=None)


def count_landmarks_off_mesh(landmarks: np.ndarray, alpha: np.ndarray, face_px: float) -> int:
    tolerance_px = round(SILHOUETTE_TOLERANCE * face_px)
    dilated_alpha = np.pad(cv2.dilate(alpha, np.ones((2 * tolerance_px + 1,) * 2, np.uint8)), 1)
    column, row = (landmarks.round().astype(int) + 1).clip(0, np.array(dilated_alpha.shape[::-1]) - 1).T
    return int((dilated_alpha[row, column] == 0).sum())


def render_job(
    source: SyntheticSource | ScanSource, model: Model, camera: Camera, seed: int, job: Any
) -> RenderJobResult:
    result = RenderJobResult()
    for sequence in source.generate_sequences(job, model):
        try:
            _render_sequence(sequence, model, camera, seed, result)
        except InputError as error:
            result.errors.append(str(error))
    return result


def _render_sequence(
    sequence: MeshSequence, model: Model, camera: Camera, seed: int, result: RenderJobResult
) -> None:
    rng = np.random.default_rng([seed, zlib.crc32(sequence.name.encode(errors="replace"))])
    views = [_View(model, camera, *view) for view in zip(BINS_DEG, rng.spawn(len(BINS_DEG)), strict=True)]
    times_s, true_intensities = [], []
    for frame_index, mesh_frame in enumerate(sequence.frames):
        for view in views:
            if frame_index == 0:
                view.initialize_tracker(mesh_frame)
            view.record_frame(frame_index, mesh_frame, result)
        times_s.append(mesh_frame.time_s)
        true_intensities.append(mesh_frame.intensity)

    intensities = (
        _estimate_intensities(views, len(true_intensities))
        if None in true_intensities
        else np.array(true_intensities)
    )
    neutral_indices, apex_indices = select_training_frames(intensities)
    for bin_index, view in enumerate(views):
        clip = f"clips/{sequence.name}/{bin_index:02}"
        for frame_index, (pose, face, jpeg) in view.accepted_frames.items():
            label = NEUTRAL if frame_index in neutral_indices else sequence.label
            row = IndexRow._make([
                f"{clip}/{frame_index:03}.jpg", label, sequence.subject, clip, frame_index,
                round(times_s[frame_index], 4), bin_index, *_round_values(*pose, intensities[frame_index]),
                int(frame_index in neutral_indices or frame_index in apex_indices), *_round_values(*face.box),
            ])  # fmt: skip
            result.frames.append((row, jpeg))


def _round_values(*values: float) -> list[float]:
    return [round(float(value), 2) for value in values]


def select_training_frames(intensities: np.ndarray) -> tuple[set[int], set[int]]:
    """Return the indices of the neutral (first) and apex (most intense) frames. A single frame is an apex."""
    apex_count = min(TRAINING_FRAME_COUNT, max(1, len(intensities) // 3))
    neutral_count = min(apex_count, max(1, len(intensities) // 6 + 1), len(intensities) - 1)
    apex = neutral_count + np.argsort(intensities[neutral_count:], kind="stable")[-apex_count:]
    return set(range(neutral_count)), set(apex.tolist())


def _estimate_intensities(views: list[_View], frame_count: int) -> np.ndarray:
    """Return each frame's landmark distance from frame 0: the median over `views`, scaled to a peak of 1."""
    distances = np.ma.masked_all((len(views), frame_count))
    for row, view in zip(distances, views, strict=True):
        if 0 in view.accepted_frames:
            shapes = np.array(
                [tracked_frame.face.landmarks for tracked_frame in view.accepted_frames.values()]
            )
            row[list(view.accepted_frames)] = compute_deformation(shapes, shapes[0])
    medians = np.ma.median(distances, axis=0).filled(0)
    return medians / max(medians.max(), 1e-3)
