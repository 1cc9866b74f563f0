"""The base class of everything that a model file holds."""

import dataclasses
from typing import Any

from mien._kernels import ffi


class ModelComponent:
    """A frozen dataclass whose `__post_init__` validates it fully.

    Its fields are numbers, strings, arrays, components and tuples of these: a model file can hold nothing else.
    What it derives for the kernels is a cached property, which is neither stored nor pickled.
    """

    def get_fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return type(self), tuple(self.get_fields().values())


def get_pointer(array: Any) -> Any:
    """Return a `void *` to a contiguous array. The pointer does not keep the array alive."""
    return ffi.cast("void *", ffi.from_buffer(array))
