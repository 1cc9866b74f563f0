"""The scikit-learn forest through skl2onnx."""

import subprocess
import sys

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline

from mien.storage.onnx_directory import open_session
from mien_trainer.estimators import ForestClassifier

pytest.importorskip("onnxruntime")

X, Y = make_classification(300, 12, n_informative=6, n_classes=3, random_state=0)


@pytest.mark.parametrize("leaves", ["vote", "refined"])
@pytest.mark.parametrize(("dtype", "names"), [(np.float32, [5, 7, 9]), (np.float64, ["a", "b", "é"])])
def test_a_pipeline_converts(leaves, dtype, names):
    rows, labels = X.astype(dtype), np.array(names)[Y]
    forest = ForestClassifier(20, leaves=leaves, random_state=0)
    pipeline = make_pipeline(SelectKBest(k=8), forest).fit(rows[:200], labels[:200])
    session = open_session(to_onnx(pipeline, rows[:1], options={"zipmap": False}).SerializeToString())
    predicted, probabilities = session.run(None, {"X": rows[200:]})
    np.testing.assert_allclose(probabilities, pipeline.predict_proba(rows[200:]), atol=1e-5)
    assert predicted.tolist() == pipeline.predict(rows[200:]).tolist()


def test_uint8_inputs_equal_to_thresholds_with_default_options():
    features = (128 + 2 * X).astype(np.uint8)
    forest = ForestClassifier(10, random_state=0).fit(features, Y > 0)
    _, rows = open_session(to_onnx(forest, features[:1]).SerializeToString()).run(None, {"X": features})
    np.testing.assert_allclose([[row[0], row[1]] for row in rows], forest.predict_proba(features), atol=1e-5)


@pytest.mark.parametrize("error_type", ["ImportError", "AttributeError"])
def test_the_estimators_import_when_skl2onnx_is_broken(tmp_path, error_type):
    (tmp_path / "skl2onnx.py").write_text(f"print('tried'); raise {error_type}")
    program = "from mien_trainer.estimators import ForestClassifier"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True) == "tried\n"
