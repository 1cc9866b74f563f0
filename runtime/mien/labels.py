"""Label names, as both `mien record` and `mien train` interpret them."""

import difflib
import unicodedata

from mien.errors import InputError
from mien.model import Model

NEUTRAL = "neutral"
EXPRESSIONS = (NEUTRAL, "anger", "disgust", "fear", "happiness", "sadness", "surprise")
MIN_MISSPELLING_SIMILARITY = 0.8  # difflib's ratio: "hapy" is 0.89 from "happy", "tear" 0.75 from "fear"

_SYNONYMS = {
    "angry": "anger",
    "disgusted": "disgust",
    "afraid": "fear",
    "fearful": "fear",
    "happy": "happiness",
    "sad": "sadness",
    "surprised": "surprise",
}


def fold_text(text: str) -> str:
    """Return the form in which names are compared: NFKC, lower case, with single spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def normalize_label(text: str) -> str:
    """Return the canonical spelling of a label: "Happy" becomes "happiness"."""
    label = fold_text(text).rstrip(".")
    return _SYNONYMS.get(label, label)


def is_gesture_label(label: str, model: Model) -> bool:
    """Return True if the normalized `label` names a custom gesture, and False if it names an expression.

    Raises InputError for a new name that resembles one of `model.labels`, since it is probably misspelt.
    """
    if label in model.labels:
        return False
    if label not in model.actions:
        spellings = [*model.labels, *(word for word, name in _SYNONYMS.items() if name in model.labels)]
        for match in difflib.get_close_matches(label, spellings, 1, MIN_MISSPELLING_SIMILARITY):
            expression = _SYNONYMS.get(match, match)
            raise InputError(
                f"label {label!r} is not an expression of the model, but resembles {expression!r}; "
                f"expected {expression!r}, or a more distinct name for a new gesture"
            )
    return True
