"""Textured meshes, and the bindings of the kernels that deform, rasterize and shade them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mien.errors import InputError
from mien_trainer._kernels import ffi, lib

# Columns of the vertex attributes; raster.h gives the shading equation.
DIFFUSE, SPECULAR, TEXEL, WRINKLE_DEPTH, ATTRIBUTE_COUNT = slice(0, 3), 3, slice(4, 6), 6, 8
BLENDSHAPE_STEP = 1 / 4096  # offsets are quantized to int16, since blending is limited by memory bandwidth
_ROW_PADDING = 8  # required by mien_raster


@dataclass(frozen=True, eq=False)
class Mesh:
    """A head at the origin, in centimetres: x to the viewer's right, y up and z toward the viewer."""

    vertices: np.ndarray  # float32, n × 3
    triangles: np.ndarray  # int32, t × 3
    attributes: np.ndarray  # float32, n × ATTRIBUTE_COUNT
    texture: np.ndarray  # uint8: blue, green, red and the wrinkle map
    cull_back_faces: bool = False

    def __post_init__(self) -> None:
        vertex_count = len(self.vertices)
        if self.attributes.shape != (expected_shape := (vertex_count, ATTRIBUTE_COUNT)):
            raise InputError(f"attributes has shape {self.attributes.shape}, expected {expected_shape}")
        if not self.triangles.size:
            raise InputError("triangles is empty, expected at least 1 row")
        for index in self.triangles.min(), self.triangles.max():
            if not 0 <= index < vertex_count:
                raise InputError(f"triangles has the vertex index {index}, expected 0 to {vertex_count - 1}")
        if self.texture.shape[2:] != (4,) or min(self.texture.shape) < 2:
            raise InputError(
                f"texture has shape {self.texture.shape}, expected at least 2 × 2 with 4 channels"
            )


class Raster:
    """The visibility buffer of `triangles`. Each row of `points` is (x, y, inverse depth above 0)."""

    def __init__(
        self,
        points: np.ndarray,
        triangles: np.ndarray,
        width: int,
        height: int,
        cull_back_faces: bool = False,
    ) -> None:
        self._planes = planes = np.empty((4, height, width + _ROW_PADDING), np.float32)
        planes[0] = 0
        self.inverse_depth = planes[0, :, :width]
        self._triangles = _to_c_array(triangles, np.int32, "int32_t")
        c_types = "float[]", "int32_t[]", "float[]", "float[]"
        self._c = ffi.new(
            "mien_raster *", (width, height, *map(ffi.from_buffer, c_types, planes, strict=True))
        )
        c_points = _to_c_array(points, np.float32, "float")
        lib.mien_rasterize_triangles(self._c, c_points, self._triangles, len(triangles), cull_back_faces)

    def shade_pixels(self, attributes: np.ndarray, texture: np.ndarray) -> np.ndarray:
        image = np.zeros((*self.inverse_depth.shape, 4), np.uint8)
        lib.mien_shade_pixels(
            self._c,
            self._triangles,
            _to_c_array(attributes, np.float32, "float"),
            _to_c_array(texture, np.uint8, "uint8_t"),
            *texture.shape[1::-1],
            ffi.from_buffer("uint8_t[]", image),
        )
        return image


def apply_blendshapes(points: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return `points` (n × 4) plus the weighted sum of `offsets`, which are in units of BLENDSHAPE_STEP."""
    result = np.array(points, np.float32, order="C")
    lib.mien_apply_blendshapes(
        _to_c_array(offsets, np.int16, "int16_t"),
        _to_c_array(weights * BLENDSHAPE_STEP, np.float32, "float"),
        len(offsets),
        result.size,
        ffi.from_buffer("float[]", result),
    )
    return result


def compute_normals(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return the unit vertex normals (n × 3) of `points` (n × 4)."""
    sums = np.zeros(points.shape, np.float32)
    lib.mien_accumulate_normals(
        _to_c_array(points, np.float32, "float"),
        _to_c_array(triangles, np.int32, "int32_t"),
        len(triangles),
        ffi.from_buffer("float[]", sums),
    )
    x, y, z = sums.T[:3]
    return (np.stack([x, y, z]) / np.sqrt(x * x + y * y + z * z + 1e-20)).T


def _to_c_array(array: np.ndarray, dtype: type, c_type: str) -> Any:
    return ffi.from_buffer(f"{c_type}[]", np.ascontiguousarray(array, dtype))
