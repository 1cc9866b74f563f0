"""A toy ICT-FaceKit: an ellipsoid with the kit's vertex numbering. It renders, but has no detectable face."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import trimesh

from mien_trainer.render import SHAPES, load_kit
from mien_trainer.render.rig import VERTEX_COUNT


def build_kit_arrays():
    """Return the arrays of the .npz form. Only jawOpen moves vertices."""
    rng, sphere = np.random.default_rng(0), trimesh.creation.icosphere(3)
    neutral = np.zeros((VERTEX_COUNT, 3), np.float32)
    neutral[: len(sphere.vertices)] = sphere.vertices * (8, 13, 11)
    triangles = [*sphere.faces]
    for eye_start, x in (21451, 3), (23021, -3):
        neutral[eye_start : eye_start + 3] = (x - 1, 3, 10.5), (x + 1, 3, 10.5), (x, 4, 10.5)
        triangles.append(range(eye_start, eye_start + 3))
    frontal_indices = np.flatnonzero(neutral[:, 2] > 8)
    expression = np.zeros((len(SHAPES), *neutral.shape), np.float16)
    expression[SHAPES.index("jawOpen"), neutral[:, 1] < 0, 1] = -4
    return {
        "neutral": neutral,
        "triangles": np.array(triangles),
        "identity": (neutral * rng.normal(0, 0.03, (2, 1, 3))).astype(np.float16),
        "expression": expression[::-1],
        "expression_names": SHAPES[::-1],
        "landmark_vertices": rng.choice(frontal_indices, 68, replace=False),
    }


def build_toy_rig():
    with TemporaryDirectory() as directory:
        path = Path(directory, "kit.npz")
        np.savez(path, **build_kit_arrays())
        return load_kit(path)
