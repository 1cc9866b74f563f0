"""Reads ICT-FaceKit: an untextured head model with linear identity and expression blendshapes."""

import os
import zipfile
from pathlib import Path

import numpy as np

from mien.errors import InputError
from mien_trainer.render.blendshapes import SHAPES
from mien_trainer.render.rig import VERTEX_COUNT, Rig, build_rig

IDENTITY_MODE_COUNT = 50
MAX_UNPACKED_BYTES = 200_000_000
# The vertex indices of the 68 landmarks, from ICT-FaceKit's README.
LANDMARK_VERTICES = np.array([
    1225, 1888, 1052, 367, 1719, 1722, 2199, 1447, 966, 3661, 4390, 3927, 3924, 2608, 3272, 4088, 3443,
    268, 493, 1914, 2044, 1401, 3615, 4240, 4114, 2734, 2509, 978, 4527, 4942, 4857, 1140, 2075, 1147, 4269,
    3360, 1507, 1542, 1537, 1528, 1518, 1511, 3742, 3751, 3756, 3721, 3725, 3732, 5708, 5695, 2081, 0, 4275,
    6200, 6213, 6346, 6461, 5518, 5957, 5841, 5702, 5711, 5533, 6216, 6207, 6470, 5517, 5966,
])  # fmt: skip
NEUTRAL_FILE = "generic_neutral_mesh.obj"


def is_kit(path: Path) -> bool:
    return path.suffix.lower() == ".npz" or (_find_model_directory(path) / NEUTRAL_FILE).is_file()


def load_kit(path: str | os.PathLike[str]) -> Rig:
    """Build the rig from ICT-FaceKit's published directory, or from an .npz of its arrays."""
    path = Path(path)
    try:
        return _load_from_directory(_find_model_directory(path)) if path.is_dir() else _load_from_npz(path)
    except (KeyError, IndexError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is incomplete or corrupt ({error}), expected ICT-FaceKit; download it again"
        ) from error


def _load_from_npz(path: Path) -> Rig:
    with zipfile.ZipFile(path) as archive:
        byte_count = sum(entry.file_size for entry in archive.infolist())
        if byte_count > MAX_UNPACKED_BYTES:
            raise ValueError(f"{byte_count:,} bytes uncompressed, above the limit of {MAX_UNPACKED_BYTES:,}")
    with np.load(path) as kit:
        names = kit["expression_names"].tolist()
        shapes = kit["expression"][[names.index(name) for name in SHAPES]]
        return build_rig(kit["neutral"], kit["triangles"], kit["identity"], shapes, kit["landmark_vertices"])


def _find_model_directory(path: Path) -> Path:
    return path / "FaceXModel" if (path / "FaceXModel").is_dir() else path


def _load_from_directory(directory: Path) -> Rig:
    def read_vertices(name: str) -> np.ndarray:
        return np.loadtxt(_read_obj_statements(directory / name, "v"), np.float32, usecols=(0, 1, 2))[
            :VERTEX_COUNT
        ]

    faces = _read_obj_statements(directory / NEUTRAL_FILE, "f")
    polygons = ([int(corner.split("/")[0]) - 1 for corner in face.split()] for face in faces)
    triangles = np.array(
        [(polygon[0], polygon[i], polygon[i + 1]) for polygon in polygons for i in range(1, len(polygon) - 1)]
    )
    neutral = read_vertices(NEUTRAL_FILE)
    return build_rig(
        neutral,
        triangles[triangles.max(axis=1) < VERTEX_COUNT],
        np.array([read_vertices(f"identity{mode:03}.obj") - neutral for mode in range(IDENTITY_MODE_COUNT)]),
        np.array([read_vertices(f"{name}.obj") - neutral for name in SHAPES]),
        LANDMARK_VERTICES,
    )


def _read_obj_statements(path: Path, keyword: str) -> list[str]:
    """Return the arguments of each `keyword` line. Mesh libraries would renumber vertices at texture seams."""
    return [line[2:] for line in path.read_text("latin-1").splitlines() if line.startswith(f"{keyword} ")]
