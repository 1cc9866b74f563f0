"""The corpus's inputs: mesh sequences of one expression each, animated from ICT-FaceKit or read from scans."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mien.errors import InputError
from mien.labels import NEUTRAL, normalize_label
from mien.landmarks import Pose
from mien.model import Model
from mien.opencv import cv2
from mien_trainer.render.animation import Animation, Cue
from mien_trainer.render.blendshapes import EXPRESSIONS
from mien_trainer.render.camera import DISTANCE_CM, FACE_WIDTH_CM, Camera
from mien_trainer.render.lighting import sample_scene_light
from mien_trainer.render.meshfile import MESH_SUFFIXES, read_mesh
from mien_trainer.render.raster import Mesh, Raster
from mien_trainer.render.rig import Rig
from mien_trainer.render.subject import Subject, draw_subject

INTENSITY_RANGE = 0.25, 1.0
SPEECH_PROBABILITY = 0.2
SCAN_FPS = 25  # BU-4DFE's
FACE_CENTRE_CM = 0.0, -1.7, 6.0  # of a synthetic head: the centre of its box, and its landmarks' median depth


class MeshFrame(NamedTuple):
    mesh: Mesh
    time_s: float
    sway: Pose = Pose()
    intensity: float | None = None  # unknown for a scan


class MeshSequence(NamedTuple):
    """One expression, starting from a neutral face."""

    name: str  # a relative path
    subject: str
    label: str
    frames: Iterator[MeshFrame]


@dataclass(frozen=True, eq=False)
class SyntheticSource:
    """One second of each expression for each random subject. A job is a subject's index."""

    rig: Rig
    subject_count: int
    frame_count: int
    seed: int

    def list_jobs(self) -> range:
        return range(self.subject_count)

    def generate_sequences(self, job: int, _: Model) -> Iterator[MeshSequence]:
        rng = np.random.default_rng([self.seed, job])
        subject, name = draw_subject(self.rig, int(rng.integers(2**62))), f"synthetic-{self.seed}-{job:03}"
        for label, label_rng in zip(EXPRESSIONS, rng.spawn(len(EXPRESSIONS)), strict=True):
            yield MeshSequence(
                f"{name}/{label}", name, label, self._generate_frames(subject, label, label_rng)
            )

    def _generate_frames(self, subject: Subject, label: str, rng: np.random.Generator) -> Iterator[MeshFrame]:
        speech, intensity = rng.random() < SPEECH_PROBABILITY, rng.uniform(*INTENSITY_RANGE)
        cues = Cue(NEUTRAL, 1 / 6, speech=speech), Cue(label, 5 / 6, intensity, speech, onset_s=0.5)
        animation, light = Animation(subject.style, cues, rng), sample_scene_light(rng)
        for index in range(self.frame_count):
            time_s = index / self.frame_count
            state = animation.compute_state(time_s)
            yield MeshFrame(subject.build_mesh(state, light), time_s, state.pose, state.intensity)


@dataclass(frozen=True)
class ScanJob:
    mesh_paths: tuple[Path, ...]
    file_signatures: tuple[tuple[int, int], ...]  # of every file in the directory; part of the cache key


@dataclass(frozen=True)
class ScanSource:
    """Mesh files in SUBJECT/LABEL/ directories under `root`. A job is one such directory."""

    root: Path

    def list_jobs(self) -> list[ScanJob]:
        paths = [self.root] if self.root.is_file() else self.root.rglob("*")
        mesh_paths = [
            path for path in paths if path.suffix.lower() in MESH_SUFFIXES and not path.name.startswith(".")
        ]
        if not mesh_paths:
            raise InputError(
                f"SOURCE {self.root} has no .obj, .glb or .wrl file, expected scans or ICT-FaceKit"
            )
        mesh_paths.sort(
            key=lambda path: (path.parent, re.sub(r"\d+", lambda match: match[0].zfill(20), path.name))
        )
        return [
            ScanJob(tuple(group), _read_file_signatures(directory))
            for directory, group in groupby(mesh_paths, lambda path: path.parent)
        ]

    def generate_sequences(self, job: ScanJob, model: Model) -> Iterator[MeshSequence]:
        directory = job.mesh_paths[0].parent
        name = directory.relative_to(self.root) if self.root in directory.parents else Path(directory.name)
        subject = name.parent.as_posix() if name.parent.name else directory.parent.name
        yield MeshSequence(
            name.as_posix(),
            _escape_formula(subject),
            _escape_formula(normalize_label(directory.name)),
            _read_scan_frames(job.mesh_paths, model),
        )


def _escape_formula(name: str) -> str:
    """Prevent a spreadsheet that opens index.csv from evaluating `name` as a formula."""
    return re.sub(r"^(?=\s*[=+@-])", "'", name)


def _read_file_signatures(directory: Path) -> tuple[tuple[int, int], ...]:
    """Return the size and modification time of each file in `directory`."""
    statuses = (path.stat() for path in sorted(directory.iterdir()) if path.is_file())
    return tuple((status.st_size, status.st_mtime_ns) for status in statuses)


def _read_scan_frames(paths: tuple[Path, ...], model: Model) -> Iterator[MeshFrame]:
    for index, path in enumerate(paths):
        mesh = read_mesh(path)
        if index == 0:
            scale, translation = _estimate_normalization(mesh, model, path)
        yield MeshFrame(replace(mesh, vertices=mesh.vertices * scale + translation), index / SCAN_FPS)


def _estimate_normalization(mesh: Mesh, model: Model, path: Path) -> tuple[np.float32, np.ndarray]:
    """Return the scale and translation that give a scan's face FACE_WIDTH_CM and FACE_CENTRE_CM."""
    camera, extent_cm = Camera((400, 400), 150), 30
    lower, upper = mesh.vertices.min(axis=0), mesh.vertices.max(axis=0)
    scale = extent_cm / max((upper - lower)[:2].max(), 1e-9)
    translation = (0, 0, FACE_CENTRE_CM[2]) - scale * np.r_[(lower + upper)[:2] / 2, upper[2]]
    framed_mesh = replace(mesh, vertices=mesh.vertices * scale + translation)
    image = cv2.cvtColor(camera.render_mesh(framed_mesh, Pose()), cv2.COLOR_BGRA2GRAY)
    if not (faces := model.detect(image, min_face=60)):
        raise InputError(
            f"{path}: no face detected in the frontal view, expected a textured face along +z with +y up; "
            "check the texture and the orientation"
        )
    x, y, w, h = faces[0].box
    raster = Raster(camera.project_vertices(framed_mesh.vertices, Pose()), mesh.triangles, *camera.size)
    face_samples = raster.inverse_depth[max(0, round(y)) : round(y + h), max(0, round(x)) : round(x + w)]
    inverse_depth = np.median(face_samples[face_samples > 0])
    px_per_cm = inverse_depth * camera.face_px / FACE_WIDTH_CM
    right_cm, down_cm = (np.array([x + w / 2, y + h / 2]) - np.array(camera.size) / 2) / px_per_cm
    centre_cm = right_cm, -down_cm, DISTANCE_CM * (1 - 1 / inverse_depth)
    face_scale = FACE_WIDTH_CM * px_per_cm / w
    translation = (translation - centre_cm) * face_scale + FACE_CENTRE_CM
    return np.float32(scale * face_scale), translation.astype(np.float32)
