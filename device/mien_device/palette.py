"""One colour for each label, shared by the annotated video, the plot and the live page."""

from collections.abc import Sequence
from itertools import cycle

Colour = tuple[int, int, int]  # blue, green, red

_EXPRESSION_COLOURS = {
    "neutral": "#a9b4c2",
    "anger": "#ef5b5b",
    "disgust": "#5cb874",
    "fear": "#a78bfa",
    "happiness": "#fbc02d",
    "sadness": "#4a90e2",
    "surprise": "#2dd4cf",
}
_EXTRA_COLOURS = ("#f08a3c", "#ec7fc0", "#b5d334", "#b08968")


def build_palette(labels: Sequence[str]) -> dict[str, str]:
    """Map each label to a `#rrggbb` colour. A custom label takes a colour that no other label uses, if any."""
    unused = [colour for label, colour in _EXPRESSION_COLOURS.items() if label not in labels]
    available = cycle([*reversed(unused), *_EXTRA_COLOURS])
    return {label: _EXPRESSION_COLOURS.get(label) or next(available) for label in labels}


def parse_bgr(colour: str) -> Colour:
    """Convert `#rrggbb` to OpenCV's channel order."""
    red, green, blue = bytes.fromhex(colour[1:])
    return blue, green, red
