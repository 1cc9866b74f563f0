"""Traversal of a model's tree of components."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from mien.component import ModelComponent

C = TypeVar("C", bound=ModelComponent | None)


def walk_components(value: object) -> Iterator[ModelComponent]:
    """Yield every component in a component or in a tuple of them, in preorder."""
    if isinstance(value, ModelComponent):
        yield value
        value = tuple(value.get_fields().values())
    if isinstance(value, tuple):
        for item in value:
            yield from walk_components(item)


def map_components(root: C, component_type: type, transform: Callable[[Any], ModelComponent]) -> C:
    """Return `root` with `transform` applied to each outermost component of `component_type`."""

    def visit(value: object) -> Any:
        if isinstance(value, component_type):
            return transform(value)
        if isinstance(value, tuple):
            return tuple(map(visit, value))
        if isinstance(value, ModelComponent):
            return type(value)(**{name: visit(field) for name, field in value.get_fields().items()})
        return value

    return visit(root)
