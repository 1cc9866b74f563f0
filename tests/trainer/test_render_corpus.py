"""`mien render` from end to end. The scans are frames of the demo clip, mapped onto a cylinder."""

import csv
import os
from pathlib import Path

import cv2
import numpy as np
import pytest

import mien_device
from mien_device.cli import main
from mien_trainer.render.corpus import BINS_DEG, JITTER_DEG, count_landmarks_off_mesh, select_training_frames

SMILE_FRAMES = {"1": 30, "2": 70, "10": 52}  # file stem: index of the demo frame


def write_scans(directory, frames):
    directory.mkdir(parents=True)
    u, v = (grid.ravel() for grid in np.meshgrid(np.linspace(0, 1, 12), np.linspace(0, 1, 2)))
    points_mm = np.c_[240 * u + 500, 300 * v, -900 - 260 * (u - 0.5) ** 2]
    text = (
        "#VRML V2.0 utf8\nShape { geometry IndexedFaceSet {"
        f" coord Coordinate {{ point {points_mm.ravel().tolist()} }}"
        f" texCoord TextureCoordinate {{ point {np.c_[u, v].ravel().tolist()} }}"
        f" coordIndex {[corner for i in range(11) for corner in (i, i + 1, i + 13, i + 12, -1)]} }} }}"
    )
    video = cv2.VideoCapture(str(Path(mien_device.__file__).with_name("demo.mp4")))
    images = [video.read()[1][30:430, 160:480] for _ in range(max(frames.values()) + 1)]
    for name, frame in frames.items():
        (directory / f"{name}.wrl").write_text(text)
        cv2.imwrite(str(directory / f"{name}.jpg"), images[frame])


def run_render(source, output_directory, *options):
    status = main(
        ["render", str(source), "--out", str(output_directory), "--size", "112", "--jobs", "1", *options]
    )
    with (output_directory / "index.csv").open(encoding="utf-8") as index:
        return status, list(csv.DictReader(index))


def test_scans_are_rendered_as_tracked_clips(tmp_path):
    write_scans(tmp_path / "scans/=F001/Happy", SMILE_FRAMES)
    status, rows = run_render(tmp_path / "scans", tmp_path / "out")
    assert status == 0 and len(rows) > 0.8 * 15 * 3
    assert {row["subject"] for row in rows} == {"'=F001"}
    frames = {(row["frame"], row["label"], row["train"]) for row in rows}
    assert frames == {("0", "neutral", "1"), ("1", "happiness", "1"), ("2", "happiness", "0")}
    jitter = np.array(
        [np.float32([row["true_yaw_deg"], row["true_pitch_deg"]]) - BINS_DEG[int(row["bin"])] for row in rows]
    )
    assert np.abs(jitter).max() <= JITTER_DEG and jitter.std() > 1.5
    for row in rows:
        assert cv2.imread(str(tmp_path / "out" / row["path"])).shape[:2] == (112, 112)
        assert abs(float(row["x"]) + float(row["w"]) / 2 - 56) < 28 and 40 < float(row["w"]) < 80
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"clips", "index.csv"}


def test_invalid_scan_is_reported_and_output_is_independent_of_job_count(tmp_path, capsys):
    for subject in "a", "b":
        write_scans(tmp_path / "scans" / subject / "calm", {"0": 0})
    (tmp_path / "scans/a/calm/0.wrl").write_text("invalid")
    status, rows = run_render(tmp_path / "scans", tmp_path / "one")
    assert status == 1 and {row["subject"] for row in rows} == {"b"}
    assert "a/calm/0.wrl" in capsys.readouterr().err
    assert run_render(tmp_path / "scans", tmp_path / "two", "--jobs", "2") == (status, rows)


def test_invalid_source_or_output_is_rejected(tmp_path, capsys):
    write_scans(tmp_path / "blank", {"0": 0})
    cv2.imwrite(str(tmp_path / "blank/0.jpg"), np.full((9, 9), 128, np.uint8))
    (tmp_path / "empty").mkdir()
    (tmp_path / "index.csv").write_text("existing")
    for source, output_directory, message in [
        ("blank", "out", "no face detected"),
        ("empty", "out", "has no .obj"),
        ("absent", "out", "does not exist"),
        ("blank", "blank", "same as SOURCE"),
        ("blank", ".", "already contains index.csv"),
    ]:
        assert (
            main(["render", str(tmp_path / source), "--out", str(tmp_path / output_directory), "--jobs", "1"])
            == 1
        )
        assert message in capsys.readouterr().err
    assert not (tmp_path / "out/index.csv").exists()


def test_landmarks_off_mesh_are_counted():
    alpha = np.zeros((40, 60), np.uint8)
    alpha[10:, 10:30] = 255
    on_mesh, off_mesh = [(20, 20), (8, 20), (31, 39)], [(5, 20), (40, 20), (20, 45), (-900, 20)]
    assert count_landmarks_off_mesh(np.array(on_mesh + off_mesh, float), alpha, face_px=100) == len(off_mesh)


@pytest.mark.parametrize(
    ("intensities", "expected_neutral", "expected_apex"),
    [
        ([0], set(), {0}),
        ([0, 1], {0}, {1}),
        ([0, 0, 0.3, 0.7, 1, 1], {0, 1}, {4, 5}),
        ([*range(10), *range(10, 0, -1)], {0, 1, 2}, {9, 10, 11}),
    ],
)
def test_training_frames_are_the_first_and_the_most_intense(intensities, expected_neutral, expected_apex):
    assert select_training_frames(np.array(intensities)) == (expected_neutral, expected_apex)


@pytest.mark.skipif("MIEN_DATA" not in os.environ, reason="MIEN_DATA does not name the data directory")
def test_synthetic_corpus_has_every_label_and_pose_bin(tmp_path):
    kit = Path(os.environ["MIEN_DATA"], "ict_facekit.npz")
    status, rows = run_render(kit, tmp_path, "--subjects", "1", "--frames", "3")
    assert status == 0 and len(rows) > 0.9 * 6 * 15 * 3
    assert len({row["label"] for row in rows}) == 7 and len({row["bin"] for row in rows}) == 15
