"""Identifies the manifest columns that hold action intensities from 0 to 1."""

import math
import re
from collections.abc import Mapping, Sequence

from mien.actions import ARKIT_NAMES

_SIDE_ABBREVIATIONS = {"Left": "L", "Right": "R"}
_MIN_VALID_FRACTION = 0.9  # of a column's cells; the others are then reported as errors
_OVERSHOOT_RANGE = -0.5, 1.5


def normalize_heading(heading: str) -> str:
    """Return the form in which column names are compared: lower-case letters and digits."""
    return re.sub(r"[\W_]", "", heading.lower())


def parse_number(cell: str) -> float:
    """Return the value of `cell`, which may have a decimal comma, or NaN if it is not a number."""
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return math.nan


_ARKIT_NAMES_BY_HEADING = {
    normalize_heading(spelling): name
    for name in ARKIT_NAMES
    for spelling in (name, re.sub("(Left|Right)$", lambda side: _SIDE_ABBREVIATIONS[side[0]], name))
}


def find_action_columns(cells_by_heading: Mapping[str, Sequence[str]], has_labels: bool) -> dict[str, str]:
    """Return the heading of each action, by name, given the non-empty cells of the otherwise unused columns.

    ARKit names and FACS units (AU12) are always actions. Without labels, so is any column of intensities.
    """
    headings = {}
    for heading, cells in cells_by_heading.items():
        key = normalize_heading(heading)
        if key in _ARKIT_NAMES_BY_HEADING:
            headings[_ARKIT_NAMES_BY_HEADING[key]] = heading
        elif re.fullmatch(r"au\d+[a-z]*", key) or (key and not has_labels and _holds_intensities(cells)):
            headings[heading] = heading
    return headings


def _holds_intensities(cells: Sequence[str]) -> bool:
    """Return True if `cells` are meant as intensities, even if some are mistyped or overshoot the range."""
    values, (low, high) = list(map(parse_number, cells)), _OVERSHOOT_RANGE
    valid_count = sum(0 <= value <= 1 for value in values)
    is_near_range = all(low <= value <= high for value in values)
    return valid_count > 0 and (is_near_range or valid_count >= _MIN_VALID_FRACTION * len(values))
