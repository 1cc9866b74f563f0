import dataclasses
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import toys

ALIGNER = toys.create_aligner()


def project_head(yaw_deg, pitch_deg, roll_deg):
    """Return the landmarks that a pinhole camera sees of the aligner's head; x is right, y down and z away."""
    angles = np.radians([yaw_deg, pitch_deg, roll_deg])
    (cy, cp, cr), (sy, sp, sr) = np.cos(angles), np.sin(angles)
    pitch = np.array([[1, 0, 0], [0, cp, sp], [0, -sp, cp]])
    yaw = np.array([[cy, 0, -sy], [0, 1, 0], [sy, 0, cy]])
    roll = np.array([[cr, -sr, 0], [sr, cr, 0], [0, 0, 1]])
    rotation = roll @ yaw @ pitch
    nose_x, nose_y, _ = yaw @ pitch @ (0, 0, -1)
    assert nose_x * yaw_deg >= 0 and nose_y * pitch_deg <= 0, (
        "the nose goes right with yaw, and up with pitch"
    )

    positions = (ALIGNER.head.positions - ALIGNER.head.positions.mean(axis=0)) @ rotation.T
    landmarks = np.zeros((68, 2))
    landmarks[ALIGNER.head.indices] = 600 * positions[:, :2] / (1 + positions[:, 2:]) + (320, 240)
    return landmarks


@settings(deadline=None, derandomize=True)
@given(st.floats(-70, 70), st.floats(-50, 50), st.floats(-170, 170))
def test_posit_recovers_the_pose(yaw_deg, pitch_deg, roll_deg):
    pose = yaw_deg, pitch_deg, roll_deg
    assert ALIGNER.head.estimate_pose(project_head(*pose)) == pytest.approx(pose, abs=0.2)


def test_collapsed_landmarks_have_a_finite_pose():
    assert all(map(math.isfinite, ALIGNER.head.estimate_pose(np.zeros((68, 2)))))


@pytest.mark.parametrize(
    ("yaw_deg", "pitch_deg", "cell"),
    [(0, 0, (3, 1)), (7, -7, (3, 1)), (8, -8, (4, 0)), (-31, 14, (1, 2)), (170, -90, (6, 0))],
)
def test_a_pose_takes_the_nearest_cell_of_the_table(yaw_deg, pitch_deg, cell):
    bins = toys.create_pose_bins()
    assert np.array_equal(bins.get_weights(yaw_deg, pitch_deg), bins.table[cell])


def test_an_unknown_pose_is_taken_as_frontal():
    bins = toys.create_pose_bins()
    assert np.array_equal(bins.get_weights(math.nan, math.nan), bins.get_weights(0, 0))


def test_the_heads_gain_scales_pitch_alone():
    aligner = dataclasses.replace(ALIGNER, head=dataclasses.replace(ALIGNER.head, pitch_gain=1.5))
    assert aligner.head.estimate_pose(project_head(20, 10, -5)) == pytest.approx((20, 15, -5), abs=0.2)
