"""The examples and the command, with the bundled model on the demo clip."""

import json
import runpy
import subprocess
import sys
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
import pytest

from device import fakes
from device.outputs import parse_records
from mien.opencv import cv2
from mien.pyav import av
from mien.videofile import read_video
from mien_device.interrupts import Interrupts
from mien_device.sources.find import DEMO_CLIP

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def portrait() -> np.ndarray:
    return next(islice(read_video(DEMO_CLIP), 10, None))[0]


def detect_faces(command, image: np.ndarray) -> list[dict]:
    cv2.imwrite("x.jpg", image)
    status, out, _ = command("run", "x.jpg", "--out", "-")
    assert status == 0
    return json.loads(out)["faces"]


@pytest.mark.parametrize(
    ("example", "argument", "expected"),
    [
        ("camera.py", "demo", "happiness ended"),
        ("photo.py", "x.jpg", "px wide"),
        ("smile.py", DEMO_CLIP, "0 smiled"),
    ],
)
def test_each_example_runs(example, argument, expected, portrait, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("x.jpg", portrait)
    monkeypatch.setattr(sys, "argv", [example, str(argument)])
    runpy.run_path(str(EXAMPLES / example))
    assert expected in capsys.readouterr().out


def test_the_demo_shows_expressions_and_says_that_it_is_synthetic(command):
    status, out, err = command("run", "demo")
    assert (status, err) == (0, "")
    assert all(word in out for word in ("neutral", "happiness", "surprise", "synthetic"))


@pytest.fixture(scope="module")
def colour_clip(tmp_path_factory) -> Path:
    """A limited-range H.264 clip, whose Y plane differs from the grey of its BGR conversion."""
    path = tmp_path_factory.mktemp("clips") / "clip.mp4"
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, options={"preset": "ultrafast"})
        stream.codec_context.width, stream.codec_context.height = 320, 240
        for pixels, _ in islice(read_video(DEMO_CLIP), 50, 80):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.resize(pixels, (320, 240)), "bgr24")))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize("transform", [[], ["--flip", "horizontal"]])
def test_no_output_option_changes_a_result(command, colour_clip, monkeypatch, transform):
    monkeypatch.setattr(Interrupts, "wait", lambda self: None)  # the page would stay up until Ctrl-C
    arguments = "run", colour_clip, *transform, "--out", "-", "--landmarks", "--actions", "--gestures"
    expected = command(*arguments).out
    assert all(record["faces"] for record in parse_records(expected))
    for options in (
        "--video x.mp4",
        "--video x.avi --mirror",
        "--serve --port 0 --mirror",
        "--summary x.csv --plot x.png --on blink true --on-end happiness true",
    ):
        assert command(*arguments, *options.split())[:2] == (0, expected), options


def test_no_output_option_changes_the_result_of_an_image(command, portrait):
    for name in ("x.jpg", "x.png"):
        cv2.imwrite(name, portrait)
        arguments = "run", name, "--out", "-", "--landmarks", "--actions"
        assert command(*arguments, "--video", "annotated.png")[:2] == (0, command(*arguments).out)


@pytest.mark.parametrize("shape", [(480, 640), (1, 1)])
@pytest.mark.parametrize("brightness", [0, 180])
def test_a_uniform_image_has_no_faces(command, shape, brightness):
    assert detect_faces(command, np.full(shape, brightness, np.uint8)) == []


def test_twelve_faces_are_found(command, portrait):
    assert len(detect_faces(command, np.tile(cv2.resize(portrait, (320, 240)), (3, 4, 1)))) == 12


def test_a_face_cropped_by_any_edge_keeps_its_label(command, portrait):
    [whole] = detect_faces(command, portrait)
    x, y, w, h = whole["box"]
    left, right, top, bottom = map(round, (x + 0.1 * w, x + 0.9 * w, y + 0.05 * h, y + 0.9 * h))
    for cropped in (portrait[:, left:], portrait[:, :right], portrait[top:], portrait[:bottom]):
        assert [face["label"] for face in detect_faces(command, cropped)] == [whole["label"]]


def test_a_photo_of_48_megapixels_gives_the_result_of_a_small_one(command, portrait):
    [small], [large] = (
        detect_faces(command, portrait),
        detect_faces(command, cv2.resize(portrait, (8000, 6000))),
    )
    assert large["label"] == small["label"]
    assert np.divide(large["box"], 12.5) == pytest.approx(small["box"], abs=8)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="training needs Python 3.14")
def test_record_train_export_and_run(command):
    """The demo's smile is recorded as surprise, so only a model that learnt from the recording will call it that."""
    frames = [frame for frame, _ in islice(read_video(DEMO_CLIP), 90)]
    neutral, smile = frames[0:36:2], frames[70:86]
    writer = cv2.VideoWriter("recording.avi", cv2.VideoWriter.fourcc(*"MJPG"), 6, (640, 480))
    for frame in (neutral + smile) * 2 + smile:
        writer.write(frame)
    writer.release()
    for line in (
        "record set --source recording.avi --labels surprise --takes 2 --seconds 1",
        "train set --adapt --out own.mien",
    ):
        status, _, err = command(*line.split())
        assert status == 0, err
    cv2.imwrite("x.jpg", frames[81])
    assert "happiness" in command("run", "x.jpg").out
    assert "surprise" in command("run", "x.jpg", "--model", "own.mien").out
    pytest.importorskip("onnxruntime")
    assert command("export", "own.mien", "--format", "onnx", "--out", "own").status == 0
    assert "surprise" in command("run", "x.jpg", "--onnx", "own").out


def test_a_run_on_a_camera_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", fakes.__file__, "run", "camera", "--out", "-"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        imports = [
            text.split("|")[-1].strip() for text in takewhile(lambda text: text[0] != "{", process.stdout)
        ]
        process.kill()
    assert "mien_device.recognition" in imports
    assert not {"sklearn", "scipy", "onnx", "onnxruntime", "aiohttp", "paho", "mien_trainer"} & set(imports)
