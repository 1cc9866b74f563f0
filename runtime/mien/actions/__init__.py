"""Facial actions."""

from mien.actions.names import ARKIT_NAMES, expand_sides
from mien.actions.regressor import ActionRegressor

__all__ = ["ARKIT_NAMES", "ActionRegressor", "expand_sides"]
