import json

import pytest

import mien
import mien_export
import toy_data
import toys
from mien_device.cli import main
from mien_trainer.evaluation import accuracy
from mien_trainer.parallel import Workers

SMALL = "--base base.mien --jobs 1 --features 90 --trees 20"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    mien_export.save(toys.create_model(), "base.mien")
    toy_data.write_photos(tmp_path)


def run_command(command):
    return main(command.split())


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_trained_model_classifies_held_out_images(preset, tmp_path):
    assert run_command(f"train faces.csv --out own.mien --preset {preset} {SMALL}") == 0
    model = mien.load("own.mien")
    faces = [
        model.analyze(toy_data.draw_stripes(is_vertical, 99), [(0, 0, 48, 48)])[0]
        for is_vertical in (False, True)
    ]
    assert ([face.label for face in faces], model.rest_label) == (["calm", "wink"], None)
    assert not list(tmp_path.glob("cache/mien/unfinished/*"))


def test_only_train_split_is_trained_on_and_only_val_is_scored(tmp_path):
    swapped = [f"{n}.png,{'ab'[(n + (n >= 16)) % 2]},{'val' if n >= 16 else 'train'}" for n in range(24)]
    toy_data.write_file(tmp_path / "split.csv", "\n".join(["path,label,split", *swapped]))
    assert run_command(f"train split.csv --out own.mien {SMALL}") == 0
    assert accuracy(mien.load("own.mien"), "split.csv", Workers(1)) == 0
    for options in ("--model own.mien --jobs 1", SMALL):
        assert run_command(f"evaluate split.csv --json scores.json {options}") == 0
        scores = json.loads((tmp_path / "scores.json").read_text())["models"]["rf"]["frames"]["overall"]
        assert scores["confusion"] == [[0, 4], [4, 0]]


def test_report_is_self_contained_and_escapes_labels(tmp_path):
    toy_data.write_photos(tmp_path, labels=("<script>", r"$\x$ =1+1"))
    assert run_command(f"evaluate faces.csv --report report.html --leaves vote {SMALL}") == 0
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert "out-of-bag" in page
    assert page.count("src=") == page.count('src="data:') >= 2


def test_report_names_the_model_and_the_unscored_images(tmp_path, capsys):
    assert run_command(f"train faces.csv --out own.mien {SMALL}") == 0
    for index in range(6):
        toy_data.write_file(tmp_path / f"{index}.png", 0 * toy_data.draw_stripes(True, 0))
    assert run_command("evaluate faces.csv --model own.mien --jobs 1 --report report.html") == 0
    summary_html = (tmp_path / "report.html").read_text().partition("<img")[0]
    for output in (capsys.readouterr().out, summary_html):
        assert "own.mien on faces.csv" in output
        assert "Not scored: 6 of 24 pictures (25.0%)" in output


def test_unwritable_cache_fails_only_if_explicit(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv(
        "XDG_CACHE_HOME", str(tmp_path / "faces.csv")
    )  # which not even root can write_file below
    before = set(tmp_path.iterdir())
    assert run_command(f"train faces.csv --out own.mien {SMALL}") == 0
    assert set(tmp_path.iterdir()) - before == {tmp_path / "own.mien"}
    assert run_command(f"train faces.csv --out own.mien --cache faces.csv/cache {SMALL}") == 1
    assert capsys.readouterr().err.count("--cache") == 2


def test_unreadable_file_is_reported_and_the_model_is_still_written(tmp_path, capsys):
    toy_data.write_file(tmp_path / "3.png", "not a image")
    toy_data.write_file(tmp_path / "4.png", 0 * toy_data.draw_stripes(True, 0))
    assert run_command(f"train faces.csv --out own.mien --no-face none.txt {SMALL}") == 1
    assert "3.png" in capsys.readouterr().err
    assert (tmp_path / "none.txt").read_text() == "4.png\n"
    assert mien.load("own.mien").labels == ("calm", "wink")


def test_adaptation_keeps_the_base_labels(tmp_path):
    toy_data.write_photos(tmp_path, 1, labels=("neutral", "surprised"))
    assert run_command("train faces.csv --adapt --out me.mien --base base.mien --jobs 1") == 0
    assert mien.load("me.mien").labels == toys.LABELS
    assert accuracy(mien.load("me.mien"), "faces.csv", Workers(1)) == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train faces.csv --out faces.csv", "is an input"),
        ("train faces.csv --out base.mien", "is an input"),
        ("evaluate faces.csv --json 0.png", "is an input"),
        ("train faces.csv --out 0.png/own.mien", "cannot be written"),
        ("train faces.csv --out own.mien --labels wink", "only one class"),
        ("train faces.csv --out own.mien --rest-label asleep", "--rest-label must be one of"),
        ("train faces.csv --out own.mien --step 5", "--window and --step"),
        ("train faces.csv --out own.mien --trees 0", "--trees must be"),
        ("evaluate faces.csv --folds 7", "--folds must be"),
        ("evaluate faces.csv --choices calm,pain", "--choices"),
        ("evaluate nowhere", "is missing"),
    ],
)
def test_invalid_arguments_are_rejected_before_extraction(command, message, tmp_path, capsys):
    assert run_command(f"{command} --base base.mien --jobs 1") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "cache").exists()
