from dataclasses import replace

import pytest

import toy_data
from device import browser
from mien_trainer.evaluation import OutOfBag, compare_kinds
from mien_trainer.evaluation.report import Report
from mien_trainer.evaluation.tables import Coverage
from mien_trainer.forest.config import PRESETS
from mien_trainer.parallel import Workers

pytestmark = pytest.mark.skipif(not browser.CHROMIUM, reason="needs Chromium")


def test_comparison_report_fits_a_phone_and_explains_its_models(tmp_path):
    frames = toy_data.create_frames(
        5, yaws=(0, 35), labels=("neutral", "happiness", "a_label_with_a_very_long_name")
    )
    results = compare_kinds(OutOfBag(frames), replace(PRESETS["paper"], tree_count=20), 1, Workers(1))
    report = Report("directory_" * 10, "The paper preset", Coverage(10, 0, 0, ()), label_results=results)
    (tmp_path / "report.html").write_text(report.format_html(), "utf-8")
    with browser.open_tab(tmp_path / "profile") as tab:
        tab.open_url((tmp_path / "report.html").as_uri(), browser.PHONE_PORTRAIT)
        assert max(box["right"] for box in tab.get_rectangles("p, td, img")) <= browser.PHONE_PORTRAIT[0]
        assert (
            tab.evaluate("Math.min(...[...document.images].map((image) => image.width / image.naturalWidth))")
            > 0.9
        )
        assert "MVPCRF: multi-view pairwise conditional random forest" in tab.get_text("body")
