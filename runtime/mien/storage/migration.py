"""Upgrading the index of an older model file to the current format. No other code knows the older formats.

An index is a tree of dictionaries, one for each component, whose arrays and pool references are already resolved.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Fields = dict[str, Any]

# Formats 1 to 3 store no appearance matcher: the release that wrote format 3 had this one built in.
_MATCHER_WEIGHTS, _MATCHER_BIAS = (-26.1, -15.8, -8.2, -3.5, 0.4, 2.6, 1.2, -2.4, 10.0, 10.2), 14.0

# Format 3's component names that format 4 changes, and the fields that it renames in each component.
_COMPONENT_NAMES = {
    "Actions": "ActionRegressor",
    "Covers": "OcclusionClassifier",
    "Dynamics": "TemporalFilterParameters",
    "Head": "HeadModel",
    "Layer": "DenseLayer",
    "Pool": "FeaturePool",
    "Step": "AlignmentStep",
}
_FIELD_NAMES = {
    "Cascade": {"cuts": "thresholds"},
    "Classifier": {
        "dynamics": "temporal_filter",
        "rest_features": "neutral_features",
        "static_share": "static_weight",
    },
    "Model": {"regressor": "action_regressor", "covers": "occlusion_classifier"},
    "Step": {"cell": "cell_size", "mixing": "anchor_weights", "carry": "logit_decay"},
    "Verifier": {"weights": "stage_weights"},
}


def migrate_index(index: Any, version: int) -> Any:
    """Return the index in the current format. Formats 2, 5 and 6 only added optional fields."""
    if version < 3:
        index = _map_components(
            index, lambda name, fields: {"part": name, **_TO_FORMAT_3.get(name, dict)(fields)}
        )
    if version < 4:
        index = _map_components(index, _upgrade_to_format_4)
    return index


def _map_components(index: Any, convert: Callable[[str, Fields], Fields]) -> Any:
    """Apply `convert` to the name and the fields of each component, children first, and to a shared pool once."""
    converted: dict[int, Fields] = {}

    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [visit(item) for item in value]
        if not isinstance(value, dict):
            return value
        if id(value) not in converted:
            fields = {key: item if key == "provenance" else visit(item) for key, item in value.items()}
            converted[id(value)] = convert(fields.pop("part"), fields)
        return converted[id(value)]

    return visit(index)


def _replace_window_smoothing(fields: Fields) -> Fields:
    """The window's smoothing moves to the temporal filter. A learnt neutral baseline replaces the window."""
    window = dict(fields.pop("window", {"part": "Window"}))
    window.pop("persistence", None)
    dynamics = {"part": "Dynamics", "smoothing_s": window.pop("smoothing_s", 0.0)}
    if fields.pop("baseline", None) is None or fields.get("rest_label") is None:
        return fields | {"window": window, "dynamics": dynamics}
    penalties = [6.0 * (label != fields["rest_label"]) for label in fields["labels"]]
    return fields | {
        "dynamics": dynamics | {"doubt": 0.05, "doubt_per_deg": 0.15, "motion_penalties": penalties}
    }


_TO_FORMAT_3: dict[str, Callable[[Fields], Fields]] = {
    "Classifier": _replace_window_smoothing,
    "Pool": lambda fields: fields | {"square_roots": False},
}


def _upgrade_to_format_4(name: str, fields: Fields) -> Fields:
    renamed = {_FIELD_NAMES.get(name, {}).get(key, key): value for key, value in fields.items()}
    return {"component": _COMPONENT_NAMES.get(name, name), **_TO_FORMAT_4.get(name, dict)(renamed)}


def _pop_layer(fields: Fields) -> Fields:
    return {"component": "DenseLayer", **{key: fields.pop(key) for key in ("weights", "scales", "bias")}}


def _create_float_layer(weights: Any, bias: Any) -> Fields:
    weights, bias = np.array(weights, np.float32, order="C"), np.array(bias, np.float32)
    return {"component": "DenseLayer", "weights": weights, "scales": np.ones_like(bias), "bias": bias}


def _create_mlp(*layers: tuple[Fields, str]) -> Fields:
    return {
        "component": "Mlp",
        "layers": [layer for layer, _ in layers],
        "activations": [activation for _, activation in layers],
    }


def _upgrade_step(fields: Fields) -> Fields:
    output = _pop_layer(fields)
    return fields | {"output": output}


def _upgrade_actions(fields: Fields) -> Fields:
    linear = fields.pop("linear")
    hidden, output = (
        _create_float_layer(np.transpose(fields.pop(name)), fields.pop(f"{name}_bias"))
        for name in ("hidden", "output")
    )
    network = _create_mlp((_pop_layer(linear), "identity"), (hidden, "relu"), (output, "sigmoid"))
    return fields | {"pool": linear["pool"], "network": network}


def _upgrade_covers(fields: Fields) -> Fields:
    linear = fields.pop("linear")
    return fields | {"pool": linear["pool"], "network": _create_mlp((_pop_layer(linear), "identity"))}


def _upgrade_verifier(fields: Fields) -> Fields:
    hidden, readout = fields.pop("hidden", None), fields.pop("readout", None)
    if hidden is None:
        return fields
    bias, alignment_weight, *weights = readout
    network = _create_mlp((_pop_layer(hidden), "relu"), (_create_float_layer([weights], [bias]), "identity"))
    return fields | {"pool": hidden["pool"], "network": network, "alignment_weight": float(alignment_weight)}


def _upgrade_classifier(fields: Fields) -> Fields:
    return fields | {
        name: _pop_layer(fields[name]) for name in ("static_linear", "pair_linear") if fields.get(name)
    }


def _upgrade_dynamics(fields: Fields) -> Fields:
    """Approximate format 3's filter, which had a motion penalty for each label and exponential gates."""
    penalties = [penalty for penalty in fields.get("motion_penalties", ()) if penalty]
    is_gated = fields.get("doubt", 0) > 0
    return {
        "smoothing_s": fields.get("smoothing_s", 0.0),
        "neutral_bias": fields.get("rest_bias", 0.0),
        "speech_bias": sum(penalties) / max(len(penalties), 1),
        "turn_gate_per_deg": 0.1 * is_gated,
        "occlusion_gate": 2.0 * is_gated,
        "cache_ttl_s": fields.get("standing_s", 0.0),
        "cache_max_feature_rms": fields.get("still_levels", 0.0),
    }


def _add_appearance_matcher(fields: Fields) -> Fields:
    network = _create_mlp((_create_float_layer([_MATCHER_WEIGHTS], [_MATCHER_BIAS]), "identity"))
    return fields | {"appearance_matcher": {"component": "AppearanceMatcher", "network": network}}


# By format 3's component name. The fields are already renamed.
_TO_FORMAT_4: dict[str, Callable[[Fields], Fields]] = {
    "Actions": _upgrade_actions,
    "Classifier": _upgrade_classifier,
    "Covers": _upgrade_covers,
    "Dynamics": _upgrade_dynamics,
    "Model": _add_appearance_matcher,
    "Step": _upgrade_step,
    "Verifier": _upgrade_verifier,
}
