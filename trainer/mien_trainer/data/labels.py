"""The order of labels in a trained model."""

from collections.abc import Iterable

from mien.labels import EXPRESSIONS


def sort_labels(labels: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct labels: the basic expressions in the bundled model's order, then others alphabetically."""
    names = set(labels) - {""}
    return (*(label for label in EXPRESSIONS if label in names), *sorted(names - set(EXPRESSIONS)))
