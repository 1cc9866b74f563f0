"""Reading a user's landmarks: `.pts` files beside their images, or a manifest."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from tqdm import tqdm

from mien._kernels import lib
from mien.errors import InputError
from mien.imagefile import IMAGE_SUFFIXES
from mien.opencv import cv2
from mien_trainer.augmentation import AnnotatedFace, crop_to_face
from mien_trainer.data.files import DirectoryFiles, Files, open_files
from mien_trainer.data.manifest import COLUMNS, read_records

MIN_POINTS, MAX_POINTS = 3, lib.MIEN_MAX_POINTS
MAX_PTS_CHARACTERS = 100_000
MIN_FACE_PX = 12

_COLUMNS = {
    "path": COLUMNS["path"],
    "points": ("points", "pts", "landmarks"),
    **{f"{axis}{i}": (f"{axis}{i}",) for i in range(MAX_POINTS + 2) for axis in "xy"},
}


def parse_pts(text: str) -> np.ndarray:
    """Return points × 2 with the first pixel at (0, 0), from iBUG's format, in which it is at (1, 1)."""
    if len(text) > MAX_PTS_CHARACTERS or not (braces := re.search(r"\{([^{}]*)\}", text)):
        raise InputError("it is not a .pts file; that has one `x y` line for each point, between { and }")
    points = _parse_points(braces[1].split())
    declared_count = re.search(r"n_points\s*:\s*(\d{1,9})", text, re.IGNORECASE)
    if declared_count and int(declared_count[1]) != len(points):
        raise InputError(f"it has {len(points)} points, expected the {declared_count[1]} of n_points")
    return points - 1


def read_annotated_faces(path: Path) -> list[AnnotatedFace]:
    if path.suffix.lower() == ".csv":
        if not path.is_file():
            raise InputError(f"{path} is missing; check its path")
        files: Files = DirectoryFiles(path.parent)
        faces = list(_read_manifest_points(files, path.name))
    else:
        files = open_files(path)
        index = files.find_file("index.csv")
        faces = list(_find_pts_pairs(files)) or (list(_read_manifest_points(files, index)) if index else [])
    if not faces:
        raise InputError(
            f"{path} has no landmarks; put face.pts beside each face.jpg, or give a CSV manifest"
        )
    for name, points in faces:
        if len(points) != len(faces[0][1]):
            raise InputError(
                f"{name} has {len(points)} points but {faces[0][0]} has {len(faces[0][1])}; use one scheme"
            )
    return [_read_face(files, *face) for face in tqdm(faces, "Reading faces", disable=None, leave=False)]


def _find_pts_pairs(files: Files) -> Iterator[tuple[str, np.ndarray]]:
    paths = [PurePosixPath(name) for name in files.names]
    images = {path.with_suffix(""): str(path) for path in paths if path.suffix.lower() in IMAGE_SUFFIXES}
    for path in paths:
        if path.suffix.lower() == ".pts":
            if path.with_suffix("") not in images:
                raise InputError(
                    f"{files.root / path} has no image of the same name; add it, or remove the points"
                )
            yield images[path.with_suffix("")], _read_pts(files, str(path))


def _read_manifest_points(files: Files, manifest: str) -> Iterator[tuple[str, np.ndarray]]:
    def find_existing(written: str) -> str:
        if name := files.find_file(written):
            return name
        raise InputError(f"{written!r} is missing; paths are relative to the manifest's directory")

    with files.open_text(manifest) as text:
        try:
            records = list(read_records(text, ("path",), _COLUMNS))
        except (InputError, csv.Error) as error:
            raise InputError(f"{files.root / manifest}: {error}") from None
    for line, cells in records:
        try:
            image, pts = find_existing(cells.pop("path")), cells.pop("points", "")
            if [name[0] for name in cells] != ["x", "y"] * (len(cells) // 2) or not (pts or cells):
                raise InputError(
                    "there must be a `points` column that names .pts files, or x0, y0, x1, y1 and so on"
                )
            yield image, _read_pts(files, find_existing(pts)) if pts else _parse_points(list(cells.values()))
        except InputError as error:
            raise InputError(f"{files.root / manifest}, line {line}: {error}") from None


def _read_pts(files: Files, name: str) -> np.ndarray:
    with files.open_text(name) as text:
        content = text.read(MAX_PTS_CHARACTERS + 1)
    try:
        return parse_pts(content)
    except InputError as error:
        raise InputError(f"{files.root / name}: {error}") from None


def _parse_points(numbers: list[str]) -> np.ndarray:
    try:
        points = np.array([float(number.replace(",", ".").replace("−", "-")) for number in numbers]).reshape(
            -1, 2
        )
    except ValueError:
        raise InputError("each point must be two numbers, x and y") from None
    if not MIN_POINTS <= len(points) <= MAX_POINTS or not (np.abs(points) < 1e6).all():
        raise InputError(
            f"the face has {len(points)} points, expected {MIN_POINTS} to {MAX_POINTS} with finite pixel coordinates"
        )
    return points.astype(np.float32)


def _read_face(files: Files, name: str, points: np.ndarray) -> AnnotatedFace:
    face = AnnotatedFace(cv2.cvtColor(files.read_image(name), cv2.COLOR_BGR2GRAY), points)
    extent, centre = np.array(face.pixels.shape[::-1]), points.mean(axis=0)
    if (
        face.size < MIN_FACE_PX
        or (centre < 0).any()
        or (centre > extent).any()
        or face.size > 2 * extent.max()
    ):
        raise InputError(
            f"the points of {files.root / name} are not on its {extent[0]}×{extent[1]} image, or span under "
            f"{MIN_FACE_PX} px; give them in pixels"
        )
    return crop_to_face(face)
