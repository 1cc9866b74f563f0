"""`mien export` and `mien inspect`, as a user types them."""

import json
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

import golden
import mien
import toy_data
import toys
from mien.expression.forest import Forest
from mien.storage.modelfile import FORMAT_VERSION
from mien_device.cli import main
from mien_export import save, to_bytes
from mien_export.regions import compute_usage, count_splits
from mien_trainer.evaluation import export_data
from mien_trainer.parallel import Workers
from toy_encoder import create_encoder_model
from toy_eyes import create_eye_model, create_gesture_model

MODEL = toys.create_model(kind="pcrf", trees=40, depth=5)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(export_data, "Workers", lambda: Workers(1))
    save(MODEL, "own.mien")


def run_command(command):
    return main(command.split())


def run_without_libraries(libraries, command):
    script = f"import sys; sys.modules.update(dict.fromkeys({libraries})); import mien_device.__main__"
    return subprocess.run(
        [sys.executable, "-c", script, *command.split()], capture_output=True, text=True, check=False
    )


def test_an_onnx_export_runs_and_can_be_inspected(tmp_path, capsys):
    pytest.importorskip("onnxruntime")
    cv2.imwrite("image.png", toys.create_image())
    assert run_command("export own.mien --format onnx --out graphs") == 0
    assert run_command("run image.png --onnx graphs --out onnx.jsonl") == 0
    assert run_command("run image.png --model own.mien --out native.jsonl") == 0
    native, exported = (json.loads((tmp_path / name).read_text()) for name in ("native.jsonl", "onnx.jsonl"))
    assert native["faces"] and exported == native
    assert run_command("inspect graphs") == 0
    assert "120 trees in 3 forests" in capsys.readouterr().out


@pytest.mark.parametrize("size", ["23kB", "0.023MB", "23000"])
def test_max_size_accepts_each_unit(tmp_path, capsys, size):
    assert run_command(f"export own.mien --max-size {size} --out small.mien") == 0
    assert 21_000 < (tmp_path / "small.mien").stat().st_size <= 23_000
    assert mien.load("small.mien").provenance == MODEL.provenance | {"pruned to": "23,000 bytes"}
    assert "pairwise trees 120 ->" in capsys.readouterr().out


def test_refitting_and_evaluation_use_different_subjects(tmp_path, capsys, monkeypatch):
    def record_subjects(data, *args):
        subject_sets.append({sequence[0].subject for sequence in data.sequences})
        return measure(data, *args)

    subject_sets, measure = [], export_data.extract_dataset
    monkeypatch.setattr(export_data, "extract_dataset", record_subjects)
    toy_data.write_photos(tmp_path, labels=toys.LABELS[:2])
    assert run_command("export own.mien --max-trees 9 --data faces.csv --out small.mien") == 0
    fitted, before, after = subject_sets
    assert before == after and not fitted & before
    assert "points) on 12 faces of half of the data" in capsys.readouterr().out


def test_verifier_follows_its_detector_and_aligner():
    other = toys.create_model(1)
    save(other, "other.mien")
    assert run_command("export own.mien --detector none --out bare.mien") == 0
    assert run_command("export bare.mien --detector own.mien --out complete.mien") == 0
    assert run_command("export own.mien --aligner other.mien --out mixed.mien") == 0
    assert to_bytes(mien.load("bare.mien")) == to_bytes(replace(MODEL, detector=None, verifier=None))
    assert to_bytes(mien.load("complete.mien")) == to_bytes(MODEL)
    assert to_bytes(mien.load("mixed.mien")) == to_bytes(replace(MODEL, aligner=other.aligner, verifier=None))


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("export absent.mien --out x.mien", "cannot read"),
        ("export own.mien --out own.mien --max-trees 1", "is an input"),
        ("export own.mien --out x.mien --max-size 2kB", "expected at least"),
        ("export own.mien --out x.mien --max-size 0", "expected at least"),
        ("export own.mien --out x.mien --max-trees 0", "expected at least"),
        ("export own.mien --out x.mien --opset 3", "only to --format onnx"),
        ("export own.mien --out x.mien --data absent.csv", "missing"),
        ("export own.mien --out x.mien --aligner detector.mien", "has no aligner"),
        ("export own.mien --out x --max-size 1MB", "--max-size is"),
        ("export own.mien --out x.onnx", "directory for the graphs"),
        ("export own.mien --out . --format mien", "cannot be written"),
        ("export own.mien --out .", "not an ONNX export"),
        ("export detector.mien --out x", "no classifier"),
        ("export detector.mien --out x.mien --max-trees 5", "no classifier"),
        ("inspect own.mien --regions own.mien", ".png"),
        ("inspect detector.mien --regions x.png", "with forests"),
    ],
)
def test_invalid_command_prints_one_line_and_writes_nothing(tmp_path, capsys, command, cause):
    save(mien.Model(toys.create_cascade()), "detector.mien")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run_command(command) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_each_command_needs_only_its_own_extra():
    train = ["sklearn", "scipy", "joblib", "matplotlib"]
    assert (
        run_without_libraries([*train, "onnx", "onnxruntime"], "inspect own.mien --regions x.png").returncode
        == 0
    )
    assert cv2.imread("x.png").std() > 10
    assert "[onnx]" in run_without_libraries(["onnx"], "export own.mien --out graphs").stderr
    remedy = "[onnx]" if sys.version_info < (3, 15) else "use Python 3.14"
    assert remedy in run_without_libraries(["onnxruntime"], "export own.mien --out graphs").stderr
    pytest.importorskip("onnxruntime")
    assert run_without_libraries(train, "export own.mien --max-trees 9 --out graphs").returncode == 0


def test_inspect_gives_the_files_own_format_version(capsys):
    assert main(["inspect", str(golden.DIRECTORY / "v1-haar-votes.mien")]) == 0
    assert "format version 1" in capsys.readouterr().out


def test_inspect_lists_components_and_escapes_provenance(capsys):
    save(replace(MODEL, verifier=None, provenance={"by": "a\x1b[2J\nb"}), "own.mien")
    assert run_command("inspect own.mien") == 0
    output = capsys.readouterr().out
    for expected_text in (
        f"format version {FORMAT_VERSION}",
        "neutral, happiness, surprise",
        "depth 5",
        "absent: verifier",
        r"a\x1b[2J\nb",
    ):
        assert expected_text in output


def test_inspect_lists_every_component_and_a_shared_pool_once(capsys):
    save(
        replace(
            toys.create_full_model(),
            eye_model=create_eye_model(),
            gesture_model=create_gesture_model(("jawOpen",) * 4),
        ),
        "own.mien",
    )
    assert run_command("inspect own.mien") == 0
    output = capsys.readouterr().out
    for expected_text in (
        "jawOpen, eyeBlinkLeft",
        "neutral baseline",
        "a linear term",
        "a 61-2-1 network",
        "a 10-1 network",
    ):
        assert expected_text in output
    assert output.count("feature pool") == 1 and "absent" not in output


def test_verifier_network_is_kept_unless_the_aligner_changes():
    save(complete := toys.create_full_model(), "complete.mien")
    assert run_command("export complete.mien --detector own.mien --out a.mien") == 0
    assert run_command("export complete.mien --aligner own.mien --out b.mien") == 0
    first, second = mien.load("a.mien"), mien.load("b.mien")
    assert to_bytes(first.verifier.network) == to_bytes(complete.verifier.network)
    assert len(first.verifier.stage_weights) == 1 and second.verifier is None
    assert first.actions == second.actions == complete.actions


def test_inspect_lists_and_draws_an_encoder(capsys):
    save(create_encoder_model(), "own.mien")
    assert run_command("inspect own.mien --regions x.png") == 0
    assert "a 61-24-40 network" in capsys.readouterr().out
    assert cv2.imread("x.png").std() > 10


def test_copied_components_keep_the_record_of_their_training_data(capsys):
    for name, model in (("first", toys.create_full_model(1)), ("second", toys.create_full_model(2))):
        save(replace(model, provenance=dict.fromkeys(model.components, f"{name} data")), f"{name}.mien")
    assert run_command("export first.mien --aligner second.mien --out mixed.mien") == 0
    assert run_command("export mixed.mien --detector own.mien --out unrecorded.mien") == 0
    assert run_command("export first.mien --detector none --out bare.mien") == 0
    assert "detector" not in mien.load("bare.mien").provenance
    assert run_command("inspect unrecorded.mien") == 0
    output = capsys.readouterr().out.partition("training data")[2].splitlines()
    expected = (
        "detector: not recorded",
        "verifier: second data",
        "aligner: second data",
        "classifier: first data",
    )
    assert [line.strip() for line in output[1:5]] == [*expected]


def test_usage_assigns_each_split_to_the_pixels_and_landmarks_it_reads():
    pool = toys.create_pool(distances=1, angles=0, boxes=1)
    pool = replace(pool, barycentric=np.float32([[1, 0, 0]]), box_sizes=np.uint8([[2, 2]]))
    inputs = np.array([[0], [len(pool)], [3]])  # the distance, its change, and one of the box's directions
    pixels, landmarks = compute_usage(
        pool, count_splits(pool, [Forest.create_complete(inputs, 0 * inputs, np.zeros((3, 2, 2)))])
    )
    x, y = pool.mean_shape[pool.triangles[0, 0]].astype(int)
    assert pixels[y : y + 2, x : x + 2].sum() == pixels.sum() == 1
    assert landmarks[pool.distances[0]].tolist() == [1, 1] and landmarks.sum() == 2
