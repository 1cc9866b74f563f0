import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mien
from mien.image import Image
from mien.landmarks import LandmarkFitter
from mien.opencv import cv2
from mien_device.cli import main
from mien_export import to_bytes
from mien_trainer.augmentation import AnnotatedFace
from mien_trainer.bundled.mean_shape import MEAN_SHAPE
from mien_trainer.landmarks.eyelids import close_eye
from mien_trainer.landmarks.network import StepConfig
from mien_trainer.landmarks.points import parse_pts, read_annotated_faces
from mien_trainer.landmarks.sdm import train_passes
from mien_trainer.landmarks.shapes import compute_mean_shape

KITE = np.array([(0, -1), (0.8, -0.3), (0, 1), (-0.8, -0.3), (0, -0.2)])


def generate_kites(count, seed):
    """A bright, lopsided kite with a dark spot."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        points = (
            (KITE + rng.normal(0, 0.1, KITE.shape)) * rng.uniform(24, 32) + rng.normal(50, 3, 2)
        ).round()
        pixels = rng.integers(40, 60, (100, 100), np.uint8)
        cv2.fillPoly(pixels, [points[:4].astype(np.int32)], 200)
        cv2.circle(pixels, points[4].astype(int).tolist(), 4, 20, cv2.FILLED)
        yield AnnotatedFace(pixels, points.astype(np.float32))


def format_pts(points):
    lines = "".join(f"{x + 1} {y + 1}\n" for x, y in points)
    return f"version: 1\nn_points: {len(points)}\n{{\n{lines}}}\n"


@pytest.fixture
def data_directory(tmp_path):
    for i, kite in enumerate(generate_kites(40, 0)):
        cv2.imwrite(str(tmp_path / f"{i}.png"), kite.pixels)
        (tmp_path / f"{i}.pts").write_text(format_pts(kite.landmarks))
    return tmp_path


def test_the_same_seed_gives_the_same_steps():
    configs, faces = (
        [[StepConfig(8, 5, 4, 8, 6, 5)], [StepConfig(4, 5, 4, 8, 10, 5, 0.5)]],
        list(generate_kites(200, 0)),
    )
    mean_shape = compute_mean_shape(np.stack([face.landmarks for face in faces]), 64)
    first, second = (train_passes(faces, [], mean_shape, np.random.default_rng(3), configs) for _ in range(2))
    assert to_bytes(first) == to_bytes(second)


def test_the_command_learns_a_users_own_points(data_directory, capsys):
    assert main(["train-landmarks", str(data_directory), "--out", str(data_directory / "own.mien")]) == 0
    assert "landmarks only" in capsys.readouterr().out
    model = mien.load(data_directory / "own.mien")
    faces = [(kite, model.analyze(kite.pixels, [kite.box])[0]) for kite in generate_kites(30, 1)]
    assert np.median([kite.compute_error(face.landmarks) for kite, face in faces]) < 0.03
    assert model.provenance["aligner"] == "mien train-landmarks: 36 faces"
    assert "classifier" not in model.provenance
    assert np.median([face.score for _, face in faces]) > 0.5
    noise = np.random.default_rng(0).integers(256, size=(100, 100), dtype=np.uint8)
    assert LandmarkFitter(model.aligner).align_from_box(Image(noise), mien.Box(20, 20, 60, 60)).logit < 0


def test_the_recipe_keeps_the_bundled_crop():
    assert np.array_equal(MEAN_SHAPE, mien.load().aligner.mean_shape)


def test_closing_an_eye_hides_it_and_leaves_the_other():
    points, pixels = 4 * MEAN_SHAPE, np.full((256, 256), 200, np.uint8)
    cv2.fillPoly(pixels, np.rint(points[36:48]).astype(np.int32).reshape(2, 6, 2), 0)
    closed = close_eye(AnnotatedFace(pixels, points), 0, 0.93, 0.2)
    assert (closed.pixels[:, :128] < 100).sum() < 0.3 * (pixels[:, :128] < 100).sum()
    assert np.array_equal(closed.pixels[:, 128:], pixels[:, 128:])
    assert np.flatnonzero((closed.landmarks != points).any(axis=1)).tolist() == [37, 38, 40, 41]


def test_manifests_give_the_same_points_as_pts_files(data_directory):
    expected = read_annotated_faces(data_directory)[:2]
    rows = [
        ";".join([f"{i}.PNG", *map(str, kite.landmarks.ravel())])
        for i, kite in enumerate(generate_kites(2, 0))
    ]
    header = ";".join(["Path", *(f"{axis}_{i}" for i in range(1, 6) for axis in "XY")])
    (data_directory / "columns.csv").write_text("\r\n".join(["My kites", header, "", *rows]), "utf-8-sig")
    (data_directory / "named.csv").write_text("path,points\n0.png,0.pts\n1.png,1.pts\n")
    for manifest in ("columns.csv", "named.csv"):
        for actual, expected_face in zip(
            read_annotated_faces(data_directory / manifest), expected, strict=True
        ):
            assert (actual.landmarks == expected_face.landmarks).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not a .pts file"),
        ("n_points: 6\n{1 1 50 2 3 70}", "expected the 6"),
        ("{1 1 50 2 3 70}", "use one scheme"),
        ("{1 1 50 2 3 nan}", "finite pixel"),
        (format_pts(KITE / 3), "in pixels"),
    ],
)
def test_invalid_points_raise_a_specific_error(data_directory, content, message):
    (data_directory / "7.pts").write_text(content)
    with pytest.raises(mien.InputError, match=message):
        read_annotated_faces(data_directory)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.integers(0, 80), st.integers(0, 9), st.text("{}:.,-e \n0123456789naif", max_size=9))
def test_a_corrupted_pts_file_gives_points_or_a_clear_error(start, length, inserted):
    text = format_pts(KITE * 20 + 50)
    try:
        points = parse_pts(text[:start] + inserted + text[start + length :])
    except mien.InputError as error:
        assert "\n" not in str(error)
    else:
        assert points.shape[1] == 2
        assert np.isfinite(points).all()
