"""The renderer's kernels against NumPy oracles."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from scipy.ndimage import map_coordinates

from mien.errors import InputError
from mien_trainer.render import Pose
from mien_trainer.render.camera import Camera
from mien_trainer.render.raster import BLENDSHAPE_STEP, Mesh, Raster, apply_blendshapes, compute_normals


def render_reference(points, triangles, attributes, texture, width, height):
    """Return the inverse depth, the image, and a mask of the pixels within rounding error of an edge."""
    inverse_depth, image = np.zeros((height, width)), np.zeros((height, width, 4))
    near_edge = np.zeros((height, width), bool)
    pixels = np.dstack([*np.meshgrid(range(width), range(height)), np.ones((height, width))])
    for triangle in triangles:
        weights = pixels @ np.linalg.inv(np.c_[points[triangle, :2], np.ones(3)])
        near_edge |= np.abs(weights.min(axis=2)) < 2e-3
        visible = (weights.min(axis=2) >= 0) & (weights @ points[triangle, 2] > inverse_depth)
        inverse_depth[visible] = weights[visible] @ points[triangle, 2]
        *diffuse, specular, u, v, wrinkle_depth, _ = (weights[visible] @ attributes[triangle]).T
        *texel, wrinkle = (
            map_coordinates(c, [v, u], float, 1, "nearest") for c in texture.transpose(2, 0, 1)
        )
        colour = np.multiply(texel, diffuse) * (1 - wrinkle_depth * (wrinkle - 128) / 128) + specular
        image[visible] = np.c_[colour.T.clip(0, 255), np.full(visible.sum(), 255)]
    return inverse_depth, image, near_edge


@pytest.mark.parametrize(("seed", "width", "height"), [(0, 37, 29), (1, 8, 40), (2, 64, 3)])
def test_rasterization_and_shading_match_oracle(seed, width, height):
    rng = np.random.default_rng(seed)
    points = rng.uniform((-10, -10, 0.5), (width + 10, height + 10, 2), (30, 3)).astype(np.float32)
    triangles = rng.permutation(30).reshape(-1, 3)
    attributes = rng.uniform((0, 0, 0, -40, -3, -3, 0, 0), (2, 2, 2, 40, 12, 9, 1, 0), (30, 8))
    texture = rng.integers(256, size=(7, 10, 4), dtype=np.uint8)
    inverse_depth, image, near_edge = render_reference(points, triangles, attributes, texture, width, height)
    raster = Raster(points, triangles, width, height)
    assert (inverse_depth[~near_edge] > 0).mean() > 0.2
    np.testing.assert_allclose(raster.inverse_depth[~near_edge], inverse_depth[~near_edge], atol=1e-4)
    np.testing.assert_allclose(
        raster.shade_pixels(attributes, texture)[~near_edge], image[~near_edge], atol=0.6
    )


def test_culling_removes_only_back_faces():
    points, front = np.array([(1, 1, 1), (1, 8, 1), (8, 1, 1)]), np.array([(0, 1, 2)])
    unculled = Raster(points, front[:, ::-1], 10, 10).inverse_depth
    assert unculled.any()
    np.testing.assert_array_equal(Raster(points, front, 10, 10, cull_back_faces=True).inverse_depth, unculled)
    assert not Raster(points, front[:, ::-1], 10, 10, cull_back_faces=True).inverse_depth.any()


def test_shared_edges_leave_no_cracks():
    points = np.array([(-1, -1, 1), (20, -1, 1), (20, 20, 1), (-1, 20, 1)])
    assert Raster(points, np.array([(0, 1, 2), (0, 3, 2)]), 20, 20).inverse_depth.all()


@settings(derandomize=True, deadline=None)
@given(arrays(np.float32, (6, 3)), arrays(np.float32, (6, 8)))
def test_arbitrary_floats_give_alpha_consistent_with_depth(points, attributes):
    raster = Raster(points, np.arange(6).reshape(2, 3), 9, 5)
    image = raster.shade_pixels(attributes, np.zeros((2, 2, 4), np.uint8))
    np.testing.assert_array_equal(image[..., 3] == 255, raster.inverse_depth > 0)


def test_normals_match_oracle():
    rng = np.random.default_rng(0)
    points, triangles = rng.normal(size=(12, 4)), np.array([rng.permutation(12)[:3] for _ in range(60)])
    a, b, c = points[triangles.T, :3]
    sums = np.zeros((12, 3))
    np.add.at(sums, triangles, np.cross(b - a, c - a)[:, None])
    np.testing.assert_allclose(
        compute_normals(points, triangles), sums / np.linalg.norm(sums, axis=1)[:, None], atol=1e-5
    )


def test_blendshapes_match_oracle():
    rng = np.random.default_rng(0)
    points, offsets = rng.normal(size=(13, 4)), rng.integers(-9999, 9999, (3, 13, 4), np.int16)
    weights = np.array([0.5, 0, -1.25])
    expected = points + BLENDSHAPE_STEP * np.tensordot(weights, offsets, 1)
    np.testing.assert_allclose(apply_blendshapes(points, offsets, weights), expected, atol=1e-5)


def test_projection_follows_pose_sign_conventions():
    camera, nose, crown = Camera((101, 101)), np.array([(0, 0, 9)]), np.array([(0, 9, 0)])
    assert camera.project_vertices(nose, Pose())[0, :2] == pytest.approx((50, 50))
    assert camera.project_vertices(nose, Pose(yaw_deg=20))[0, 0] > 60
    assert camera.project_vertices(nose, Pose(pitch_deg=20))[0, 1] < 40
    assert camera.project_vertices(crown, Pose(roll_deg=20))[0, 0] > 60


def test_rendered_centroid_matches_projected_vertices():
    vertices = np.array([(-4, -3, 0), (5, -2, 0), (1, 6, 0)], np.float32)
    attributes, texture = np.zeros((3, 8), np.float32), np.zeros((2, 2, 4), np.uint8)
    alpha = Camera().render_mesh(Mesh(vertices, np.array([(0, 1, 2)]), attributes, texture), Pose(20, 10, 5))[
        ..., 3
    ]
    centroid = [np.average(axis, weights=alpha) for axis in np.meshgrid(range(160), range(160))]
    assert centroid == pytest.approx(
        Camera().project_vertices(vertices, Pose(20, 10, 5)).mean(axis=0)[:2], abs=0.1
    )


@pytest.mark.parametrize(
    ("triangles", "attribute_count", "texture_side", "message"),
    [
        ([(0, 1, 3)], 8, 2, "vertex index 3, expected 0 to 2"),
        ([(0, 1, -1)], 8, 2, "vertex index -1"),
        ([], 8, 2, "triangles is empty"),
        ([(0, 1, 2)], 7, 2, "attributes has shape"),
        ([(0, 1, 2)], 8, 1, "texture has shape"),
    ],
)
def test_inconsistent_mesh_is_rejected(triangles, attribute_count, texture_side, message):
    texture = np.zeros((texture_side, texture_side, 4), np.uint8)
    with pytest.raises(InputError, match=message):
        Mesh(np.zeros((3, 3)), np.array(triangles), np.zeros((3, attribute_count)), texture)
