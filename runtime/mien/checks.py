"""Validation that model components run when they are built, so that the kernels never see an invalid one."""

import math
import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mien.errors import ModelError


def expect(condition: object, message: str) -> None:
    if not condition:
        raise ModelError(message)


def expect_array(name: str, array: Any, dtype: DTypeLike, *shape: int | None) -> None:
    """Require a contiguous, finite array of this dtype and shape (None is any length), and make it read-only."""
    if not isinstance(array, np.ndarray) or array.dtype != dtype:
        actual = array.dtype if isinstance(array, np.ndarray) else type(array).__name__
        raise ModelError(f"{name} has type {actual}, expected an array of {np.dtype(dtype)}")
    if array.ndim != len(shape) or any(
        expected not in (None, actual) for expected, actual in zip(shape, array.shape, strict=True)
    ):
        raise ModelError(f"{name} has shape {array.shape}, expected {str(shape).replace('None', 'any')}")
    if not (array.flags.c_contiguous and array.flags.aligned):
        raise ModelError(f"{name} has strides {array.strides}, expected a contiguous and aligned array")
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise ModelError(f"{name} contains {array[~np.isfinite(array)][0]}, expected finite values")
    array.flags.writeable = False


def expect_within(name: str, array: np.ndarray, low: float, high: float) -> None:
    if array.size and not (low <= array.min() and array.max() <= high):
        raise ModelError(f"{name} ranges from {array.min()} to {array.max()}, expected {low} to {high}")


def expect_int(name: str, value: Any, low: int, high: int) -> None:
    if not (type(value) is int and low <= value <= high):
        raise ModelError(f"{name} is {reprlib.repr(value)}, expected an integer from {low} to {high}")


def expect_number(name: str, value: Any, low: float = -1e9, high: float = 1e9) -> None:
    if not (isinstance(value, int | float) and low <= value <= high and math.isfinite(value)):
        raise ModelError(f"{name} is {reprlib.repr(value)}, expected a number from {low:g} to {high:g}")


def expect_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ModelError(f"{name} is {reprlib.repr(value)}, expected one of {', '.join(map(repr, choices))}")


def expect_tuple(name: str, items: Any, item_type: type) -> None:
    if not (isinstance(items, tuple) and all(isinstance(item, item_type) for item in items)):
        raise ModelError(f"{name} is {reprlib.repr(items)}, expected a tuple of {item_type.__name__}")
