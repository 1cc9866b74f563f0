"""Reads the VRML 2.0 that face scanners write, as in BU-4DFE: one IndexedFaceSet with one texture."""

import re
from dataclasses import dataclass

import numpy as np

from mien.errors import InputError

_STRING_OR_COMMENT = re.compile(r'("[^"\n]*")|#[^\n]*')
_LIST_PATTERN = r"\s*\[([^\[\]]*)\]"


@dataclass(frozen=True, eq=False)
class FaceSet:
    """A vertex on a texture seam is duplicated, once for each of its texture coordinates."""

    vertices: np.ndarray
    triangles: np.ndarray
    uv: np.ndarray
    texture_url: str


def parse_vrml(text: str) -> FaceSet:
    """Transform nodes are ignored, since a scan is normalized by its detected face."""
    if not text.startswith("#VRML V2.0"):
        raise InputError(
            f"the header is {text[:10]!r}, expected '#VRML V2.0'; decompress the file, or save it as VRML 2.0"
        )
    text = _STRING_OR_COMMENT.sub(r"\1", text).replace(",", " ")
    if (node_count := len(re.findall(r"IndexedFaceSet\s*\{", text))) != 1:
        raise InputError(
            f"IndexedFaceSet node count is {node_count}, expected 1; merge the scan into one mesh"
        )
    points = _parse_number_list(
        text, r"Coordinate(?<!TextureCoordinate)\s*\{\s*point", "Coordinate", np.float64, 3
    )
    uv = _parse_number_list(text, r"TextureCoordinate\s*\{\s*point", "TextureCoordinate", np.float64, 2)
    indices = _parse_number_list(text, "coordIndex", "coordIndex", np.int64, 1)[:, 0]
    uv_indices = indices
    if re.search(r"texCoordIndex\s*\[\s*[^\s\]]", text):
        uv_indices = _parse_number_list(text, "texCoordIndex", "texCoordIndex", np.int64, 1)[:, 0]
    triangles, uv_triangles = (
        _triangulate_polygons(indices, len(points)),
        _triangulate_polygons(uv_indices, len(uv)),
    )
    if triangles.shape != uv_triangles.shape:
        raise InputError(
            f"texCoordIndex has {len(uv_triangles)} triangles, expected {len(triangles)} as in coordIndex; "
            "export the scan again"
        )
    pair_keys, new_indices = np.unique(triangles * len(uv) + uv_triangles, return_inverse=True)
    url = re.search(r'ImageTexture\s*\{[^{}"]*"([^"]*)"', text)
    return FaceSet(
        points[pair_keys // len(uv)],
        new_indices.reshape(-1, 3),
        uv[pair_keys % len(uv)],
        url[1] if url else "",
    )


def _parse_number_list(
    text: str, field_pattern: str, name: str, dtype: type, column_count: int
) -> np.ndarray:
    match = re.search(field_pattern + _LIST_PATTERN, text)
    try:
        return np.array(match[1].split() if match else ["none"], dtype).reshape(-1, column_count)
    except ValueError, OverflowError:
        raise InputError(f"the {name} list is missing, truncated or corrupt; export the scan again") from None


def _triangulate_polygons(indices: np.ndarray, point_count: int) -> np.ndarray:
    """Return triangle fans for polygons that are terminated by −1; the last terminator is optional."""
    invalid = indices[(indices < -1) | (indices >= point_count)]
    if invalid.size:
        raise InputError(
            f"a polygon has the point index {invalid[0]}, expected -1 to {point_count - 1}; export the scan again"
        )
    position, is_vertex = np.arange(len(indices)), indices >= 0
    first = np.maximum.accumulate(np.where(is_vertex, 0, position + 1))
    last = position[is_vertex & (position >= first + 2)]
    if not last.size:
        raise InputError("triangle count is 0, expected at least 1; export the scan as a mesh")
    return np.stack([indices[first[last]], indices[last - 1], indices[last]], axis=1)
