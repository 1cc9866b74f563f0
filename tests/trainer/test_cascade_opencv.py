import re
from pathlib import Path

import numpy as np
import pytest

import mien
import photos
import toys
from mien.detection.scan import Grid, Scanner
from mien.errors import InputError
from mien.image import Image
from mien.results import Box
from mien_device.cli import main
from mien_trainer.cascade.opencv_xml import read_opencv_cascade

INSTALLED = Path("/usr/share/opencv4/haarcascades/haarcascade_frontalface_alt2.xml")

# One tree: a window passes if its right half is the brighter, and its lower half is not.
RIGHT, LOWER = "<_>0 0 8 8 -1.</_><_>4 0 4 8 2.</_>", "<_>0 0 8 8 -1.</_><_>0 4 8 4 2.</_>"
CURRENT = f"""<?xml version="1.0"?><opencv_storage><cascade>
<featureType>HAAR</featureType><height>8</height><width>8</width>
<stages><_><stageThreshold>0.7</stageThreshold><weakClassifiers><_>
<internalNodes>0 1 0 0.5 -1 -2 1 0.25</internalNodes><leafValues>-1 0.7 0.1</leafValues>
</_></weakClassifiers></_></stages>
<features><_><rects>{RIGHT}</rects></_><_><rects>{LOWER}</rects><tilted>0</tilted></_></features>
</cascade></opencv_storage>"""
LEGACY = f"""<opencv_storage><name><size>8 8</size><stages><_><trees><_>
<_><feature><rects>{RIGHT}</rects></feature><threshold>0.5</threshold><left_val>-1</left_val><right_node>1</right_node></_>
<_><feature><rects>{LOWER}</rects></feature><threshold>0.25</threshold><left_val>0.7</left_val><right_val>0.1</right_val></_>
</_></trees><stage_threshold>0.7</stage_threshold><next>-1</next></_></stages></name></opencv_storage>"""


@pytest.fixture
def read_cascade(tmp_path):
    def read_text(text: str):
        (tmp_path / "cascade.xml").write_text(text)
        return read_opencv_cascade(tmp_path / "cascade.xml")

    return read_text


@pytest.mark.parametrize("text", [CURRENT, LEGACY], ids=["current", "old"])
@pytest.mark.parametrize(
    ("right", "lower", "passes"), [(90, 0, 1), (-90, 0, 0), (60, 60, 0), (60, -60, 1), (12, 0, 0)]
)
def test_a_tree_is_followed_and_flat_windows_are_skipped(read_cascade, text, right, lower, passes):
    window = 120 + right * (np.arange(8) >= 4) + lower * (np.arange(8) >= 4)[:, None]
    assert (
        len(Scanner(read_cascade(text)).scan_tile(Image(window.astype(np.uint8)), Grid(0, 0, 1, 1, 1)))
        == passes
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CURRENT.replace("HAAR", "LBP"), "LBP"),
        (CURRENT.replace("HAAR", "HOG"), "HOG"),
        (CURRENT.replace("<tilted>0", "<tilted>1"), "tilted"),
        (CURRENT.replace("4 0 4 8", "5 0 4 8"), "right edges"),
        (CURRENT.replace("0.5 -1 -2", "0.5 1 -2"), "out of order"),
        (LEGACY.replace("<next>-1", "<next>2"), "form a tree"),
        (CURRENT[:200], "truncated"),
        ("", "truncated"),
        ("<html></html>", "opencv_storage"),
    ],
    ids=lambda value: value[:14],
)
def test_other_kinds_are_refused_by_name(read_cascade, text, cause):
    with pytest.raises(InputError, match=cause):
        read_cascade(text)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("text", [CURRENT, LEGACY], ids=["current", "old"])
def test_any_damaged_number_or_element_is_refused_or_runs(read_cascade, text):
    values = ("", "-1", "0", "3", "0.5", "200", "1e29", "-1e29", "nan", "inf", "x", "1 1")
    damaged = [
        text[: m.start()] + value + text[m.end() :]
        for m in re.finditer(r"-?\d[\d.]*", text)
        for value in values
    ]
    damaged += [text.replace(m[1], "", 1) for m in re.finditer(r"(?=(<(\w+)>.*?</\2>))", text, re.DOTALL)]
    refused = 0
    for variant in damaged:
        try:
            Scanner(read_cascade(variant)).scan(Image(toys.create_image(0, 12, 12)), 8)
        except InputError:
            refused += 1
    assert len(damaged) / 2 < refused < len(damaged)


@pytest.mark.skipif(not INSTALLED.exists(), reason="OpenCV's cascades (apt's opencv-data) are not installed")
def test_the_command_imports_a_real_cascade(tmp_path):
    assert main(["train-detector", "--from-opencv", str(INSTALLED), "--out", str(tmp_path / "m.mien")]) == 0
    (face,) = mien.load(tmp_path / "m.mien").detect(photos.load_astronaut())
    assert face.box.overlap(Box(65, 66, 95, 95)) > 0.7
