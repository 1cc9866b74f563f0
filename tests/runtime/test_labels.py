from types import SimpleNamespace

import pytest

from mien import InputError
from mien.labels import EXPRESSIONS, is_gesture_label, normalize_label

MODEL = SimpleNamespace(labels=EXPRESSIONS, actions=("jawOpen", "danger"))


@pytest.mark.parametrize("text", ["happy", " Happiness ", "HAPPY.", "Sad", "neutral"])
def test_synonyms_and_case_variants_are_expressions(text):
    assert not is_gesture_label(normalize_label(text), MODEL)


@pytest.mark.parametrize("label", ["brow", "tongue", "tear", "sneer", "smile", "contempt", "danger"])
def test_distinct_names_and_existing_actions_are_gestures(label):
    assert is_gesture_label(label, MODEL)


@pytest.mark.parametrize(
    ("label", "expected"),
    [("hapiness", "happiness"), ("hapy", "happiness"), ("suprise", "surprise"), ("nuetral", "neutral")],
)
def test_a_misspelt_expression_is_rejected_with_its_correction(label, expected):
    with pytest.raises(InputError, match=f"'{label}'.*expected '{expected}'"):
        is_gesture_label(label, MODEL)
