"""Reads a scan file as a mesh: OBJ and GLB through trimesh, and VRML."""

from pathlib import Path, PureWindowsPath

import numpy as np

from mien.errors import InputError, require
from mien.imagefile import IMAGE_SUFFIXES, read_image
from mien.opencv import cv2
from mien_trainer.render.raster import ATTRIBUTE_COUNT, DIFFUSE, TEXEL, Mesh
from mien_trainer.render.vrml import parse_vrml

MESH_SUFFIXES = frozenset({".obj", ".glb", ".wrl"})
MAX_FILE_BYTES = 100_000_000
MAX_TRIANGLES = 2_000_000
MAX_TEXTURE_SIDE_PX = 1024  # a larger texture would only alias
_WHITE_TEXTURE = np.full((2, 2, 3), 255, np.uint8)


def read_mesh(path: Path) -> Mesh:
    """Return the scan in its original units, unlit as in the paper: its texture contains the lighting."""
    try:
        if (byte_count := path.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(
                f"file size is {byte_count:,} bytes, expected at most {MAX_FILE_BYTES:,}; decimate the mesh"
            )
        return _read_vrml(path) if path.suffix.lower() == ".wrl" else _read_with_trimesh(path)
    except (InputError, OSError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _read_vrml(path: Path) -> Mesh:
    scan = parse_vrml(path.read_text("utf-8-sig", errors="replace"))
    _check_triangle_count(len(scan.triangles))
    return _build_mesh(scan.vertices, scan.triangles, scan.uv, _read_external_texture(path, scan.texture_url))


def _read_with_trimesh(path: Path) -> Mesh:
    trimesh = require("trimesh", "train")
    try:
        scene = trimesh.load_scene(path, process=False)
        instances = [scene.geometry[scene.graph[node][1]] for node in scene.graph.nodes_geometry]
        _check_triangle_count(sum(len(getattr(geometry, "faces", ())) for geometry in instances))
        scan = scene.to_mesh()
        if scan.visual.kind == "vertex":
            colours = scan.visual.vertex_colors[:, 2::-1] / 255
            return _build_mesh(
                scan.vertices, scan.faces, np.zeros((len(colours), 2)), _WHITE_TEXTURE, colours
            )
        if getattr(scan.visual, "uv", None) is None:
            raise InputError(
                "the mesh has no colour data, expected texture coordinates or vertex colours; export it with either"
            )
        material = scan.visual.material
        image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
        if image is None or max(image.size) <= 2:  # trimesh substitutes 2 × 2 pixels for a missing image
            # A GLB's external texture is mapped as in web viewers, with v increasing upward.
            texture_image = _read_external_texture(path, "")[:: -1 if path.suffix.lower() == ".glb" else 1]
        else:
            texture_image = np.asarray(image.convert("RGB"))[..., ::-1]
        return _build_mesh(scan.vertices, scan.faces, scan.visual.uv, texture_image)
    except InputError:
        raise
    except Exception as error:  # trimesh defines no exception type
        raise InputError(
            f"the file is truncated or corrupt ({type(error).__name__}); export it again"
        ) from error


def _check_triangle_count(triangle_count: int) -> None:
    if not triangle_count:
        raise InputError("triangle count is 0, expected at least 1; export the scan as a mesh")
    if triangle_count > MAX_TRIANGLES:
        raise InputError(
            f"triangle count is {triangle_count:,}, expected at most {MAX_TRIANGLES:,}; decimate the mesh"
        )


def _read_external_texture(path: Path, url: str) -> np.ndarray:
    """Read the texture from the mesh's directory. Only the file name of `url` is used: its path is foreign."""
    image_paths = sorted(file for file in path.parent.iterdir() if file.suffix.lower() in IMAGE_SUFFIXES)
    url_matches = [file for file in image_paths if file.name.lower() == PureWindowsPath(url).name.lower()]
    stem_matches = [file for file in image_paths if file.stem == path.stem]
    if not (
        matches := url_matches or stem_matches or (image_paths if len(image_paths) == 1 and not url else [])
    ):
        raise InputError(
            f"the texture is missing, expected an image such as {path.stem}.jpg in the same directory"
        )
    return read_image(matches[0])


def _build_mesh(
    vertices: np.ndarray,
    triangles: np.ndarray,
    uv: np.ndarray,
    texture_image: np.ndarray,
    diffuse: np.ndarray | float = 1,
) -> Mesh:
    for kind, coordinates, limit in ("vertex", vertices, 1e9), ("texture", uv, 1e3):
        if not (magnitude := np.abs(coordinates).max()) < limit:
            raise InputError(
                f"a {kind} coordinate has magnitude {magnitude:g}, expected less than {limit:g}; export the scan again"
            )
    size = np.clip(texture_image.shape[1::-1], 2, MAX_TEXTURE_SIDE_PX).tolist()
    texture = cv2.cvtColor(cv2.resize(texture_image, size, interpolation=cv2.INTER_AREA), cv2.COLOR_BGR2BGRA)
    attributes = np.zeros((len(vertices), ATTRIBUTE_COUNT), np.float32)
    attributes[:, DIFFUSE] = diffuse
    uv = uv - np.floor(np.median(uv, axis=0))  # textures repeat, and some exporters use another tile
    attributes[:, TEXEL] = np.c_[uv[:, 0], 1 - uv[:, 1]] * size - 0.5
    return Mesh(np.asarray(vertices, np.float32), np.asarray(triangles, np.int32), attributes, texture)
