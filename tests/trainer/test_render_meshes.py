import cv2
import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from mien.errors import InputError
from mien_trainer.render import Pose, meshfile
from mien_trainer.render.camera import Camera
from mien_trainer.render.meshfile import read_mesh
from mien_trainer.render.vrml import parse_vrml

VRML = """#VRML V2.0 utf8
# Coordinate { point [ 9 9 9 ] }
DEF scan Transform { children [ Shape {
  appearance Appearance { texture ImageTexture { url "C:\\scans\\#1\\Skin.png" repeatS FALSE } }
  geometry IndexedFaceSet {
    texCoord TextureCoordinate { point [ 0 1, 0 0, 1 0, 1 1 ] }
    coord DEF points Coordinate { point [ -8 -8 0, 8 -8 0, # a comment
                                          8 8 0, -8 0.8e1 0 ] }
    coordIndex [ 0, 1, 2, 3, -1 ]
    texCoordIndex [ 1, 2, 3, 0, -1 ]
} } ] }
"""
OBJ = """mtllib square.mtl
v -8 -8 0\nv 8 -8 0\nv 8 8 0\nv -8 8 0
vt 0 1\nvt 0 0\nvt 1 0\nvt 1 1
usemtl skin
f 1/2 2/3 3/4 4/1
"""
QUADRANT_COLOURS = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (90, 90, 90)]], np.uint8)


@pytest.fixture
def scan_directory(tmp_path):
    cv2.imwrite(str(tmp_path / "skin.png"), QUADRANT_COLOURS.repeat(8, axis=0).repeat(8, axis=1))
    cv2.imwrite(str(tmp_path / "other.png"), QUADRANT_COLOURS)
    (tmp_path / "square.mtl").write_text("newmtl skin\nmap_Kd skin.png\n")
    (tmp_path / "square.obj").write_text(OBJ)
    (tmp_path / "square.wrl").write_text(VRML)
    (tmp_path / "windows.WRL").write_text(VRML, "utf-8-sig", newline="\r\n")
    trimesh.load(tmp_path / "square.obj").export(tmp_path / "square.glb")
    return tmp_path


def render_quadrant_colours(path):
    return Camera().render_mesh(read_mesh(path), Pose())[55:110:50, 55:110:50, :3]


@pytest.mark.parametrize("name", ["square.obj", "square.glb", "square.wrl", "windows.WRL"])
def test_every_format_preserves_texture_orientation(scan_directory, name):
    np.testing.assert_array_equal(render_quadrant_colours(scan_directory / name), QUADRANT_COLOURS)


def test_vertex_colours_are_rendered(tmp_path):
    corners = "".join(f"v {x} {y} 0 1 0.2 0\n" for x, y in [(-8, -8), (8, -8), (8, 8), (-8, 8)])
    (tmp_path / "red.obj").write_text(corners + "f 1 2 3 4\n")
    assert (render_quadrant_colours(tmp_path / "red.obj") == (0, 51, 255)).all()


@pytest.mark.parametrize("name", ["square.obj", "square.wrl"])
def test_missing_texture_is_rejected_unless_an_image_has_the_same_stem(scan_directory, name):
    cv2.imwrite(str(scan_directory / "third.png"), QUADRANT_COLOURS)
    (scan_directory / "skin.png").rename(scan_directory / "renamed")
    with pytest.raises(InputError, match="texture is missing"):
        read_mesh(scan_directory / name)
    (scan_directory / "renamed").rename(scan_directory / "square.png")
    np.testing.assert_array_equal(render_quadrant_colours(scan_directory / name), QUADRANT_COLOURS)


@pytest.mark.parametrize("name", ["square.obj", "square.glb", "square.wrl"])
def test_oversized_and_truncated_files_are_rejected(scan_directory, name, monkeypatch):
    for limit in "MAX_TRIANGLES", "MAX_FILE_BYTES":
        with monkeypatch.context() as patch, pytest.raises(InputError, match="expected at most 1;"):
            patch.setattr(meshfile, limit, 1)
            read_mesh(scan_directory / name)
    (scan_directory / name).write_bytes((scan_directory / name).read_bytes()[:60])
    with pytest.raises(InputError, match=name):
        read_mesh(scan_directory / name)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("V2.0 utf8", "V1.0 ascii", "VRML 2.0"),
        ("2, 3, -1", "2, 4, -1", "point index 4"),
        ("2, 3, -1", "2, -1", "texCoordIndex has 2 triangles, expected 1"),
        ("0, 1, 2, 3, -1", "", "triangle count is 0"),
        ("8 8 0,", "8 8,", "Coordinate list"),
        ("8 8 0,", "8 nan 0,", "vertex coordinate has magnitude nan"),
        ("} } ] }", "} } Shape { geometry IndexedFaceSet { } } ] }", "one mesh"),
    ],
)
def test_invalid_vrml_error_names_the_cause(scan_directory, old, new, message):
    (scan_directory / "bad.wrl").write_text(VRML.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_mesh(scan_directory / "bad.wrl")


def test_polygons_are_triangulated_and_texture_indices_default_to_coordinate_indices():
    text = VRML.replace("1, 2, 3, 0, -1", "").replace("0, 1, 2, 3, -1", "0 1 2 3 -1 0 1 -1 -1 3 2 1")
    assert parse_vrml(text).triangles.tolist() == [[0, 1, 2], [0, 2, 3], [3, 2, 1]]


FRAGMENTS = st.text(max_size=3) | st.sampled_from([*'[]{}"#\n-', "-1", "9" * 30, "1e999", "nan", "point ["])


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(st.tuples(st.integers(15, len(VRML)), st.integers(0, 12), FRAGMENTS), min_size=1, max_size=4))
def test_fuzzed_vrml_is_valid_or_rejected(edits):
    text = VRML
    for start, length, fragment in edits:
        text = text[:start] + fragment + text[start + length :]
    try:
        scan = parse_vrml(text)
    except InputError:
        return
    assert 0 <= scan.triangles.min() <= scan.triangles.max() < len(scan.vertices) == len(scan.uv)
