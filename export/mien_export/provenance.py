"""The training data of each model component, stored in `Model.provenance` under the component's field name."""

from dataclasses import fields, replace
from typing import Any

from mien import Model

UNRECORDED = "not recorded"
COMPONENT_NAMES = tuple(field.name for field in fields(Model) if field.name != "provenance")


def get_training_data(model: Model) -> dict[str, str]:
    """Return a description of the training data of each component that `model` has."""
    return {
        name: model.provenance.get(name, UNRECORDED)
        for name in COMPONENT_NAMES
        if getattr(model, name) is not None
    }


def set_components(model: Model, training_data: str, **components: Any) -> Model:
    """Return `model` with the given `components`, recorded as trained on `training_data`. None removes one."""
    return _replace_components(model, components, dict.fromkeys(components, training_data))


def copy_components(model: Model, source: Model, *names: str) -> Model:
    """Return `model` with the components `names` of `source`, and with the record of their training data."""
    return _replace_components(model, {name: getattr(source, name) for name in names}, source.provenance)


def _replace_components(model: Model, components: dict[str, Any], descriptions: dict[str, str]) -> Model:
    provenance = {key: text for key, text in model.provenance.items() if key not in components}
    for name, component in components.items():
        if component is not None and name in descriptions:
            provenance[name] = descriptions[name]
    return replace(model, provenance=provenance, **components)
