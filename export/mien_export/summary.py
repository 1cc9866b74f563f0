"""The text of `mien inspect`: a model's settings, and the size and training data of each component."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mien.component import ModelComponent
from mien.detection import Cascade, Verifier
from mien.expression import Classifier, Forest
from mien.eyes import EyeModel
from mien.features import FeaturePool
from mien.landmarks import Aligner
from mien.layers import Mlp
from mien.messages import escape_control_characters
from mien.model import Model
from mien_export.provenance import COMPONENT_NAMES, get_training_data
from mien_export.traversal import walk_components

NAME_WIDTH = 2 + max(map(len, COMPONENT_NAMES))


class _Row(NamedTuple):
    name: str
    byte_count: int
    description: str


def format_size(byte_count: int) -> str:
    return f"{byte_count / 1e6:.2f} MB" if byte_count >= 10**6 else f"{byte_count / 1e3:.1f} kB"


def describe_model(model: Model, graph_sizes: list[int] | None = None) -> list[str]:
    """Return lines for a terminal. For an ONNX export, `graph_sizes` has the file size of each forest."""
    settings = _describe_settings(model.classifier) if model.classifier else {}
    if model.actions:
        settings["actions"] = escape_control_characters(", ".join(model.actions))
    lines = [f"{name:<11}{text}" for name, text in settings.items()]
    lines += ["", "components, with the size of their arrays (a shared layer counts in each)"]
    for name, byte_count, description in _list_rows(model, graph_sizes):
        lines.append(f"  {name:<{NAME_WIDTH}}{format_size(byte_count):>9}  {description}")
    if absent := [name for name in COMPONENT_NAMES if name not in model.components]:
        lines.append(f"  absent: {', '.join(absent)}")
    training_data = get_training_data(model)
    notes = {key: text for key, text in model.provenance.items() if key not in training_data}
    for title, entries in (("training data", training_data), ("provenance", notes)):
        if entries:
            lines += [
                "",
                title,
                *(
                    f"  {escape_control_characters(key)}: {escape_control_characters(text)}"
                    for key, text in entries.items()
                ),
            ]
    return lines


def _describe_settings(classifier: Classifier) -> dict[str, str]:
    centres = " ".join(f"({yaw:.0f}, {pitch:.0f})" for yaw, pitch in classifier.pose_bins.centres_deg)
    settings = {
        "kind": f"{classifier.kind}, with {classifier.leaf_kind} leaves",
        "labels": ", ".join(classifier.labels),
        "rest label": classifier.rest_label or "(none)",
        "pose bins": f"{len(classifier.pose_bins)}, at (yaw, pitch) {centres} degrees",
        "sampled": f"{classifier.static_trees:,} trees a frame",
    }
    if classifier.pairwise:
        settings["sampled"] += f", and {classifier.pair_trees:,} a pair"
        settings["pairs"] = "with each person's neutral baseline"
        if window := classifier.window:
            settings["pairs"] = f"every {window.step_s:g} s for {window.length_s:g} s, {window.prior} prior"
    return settings


def _list_rows(model: Model, graph_sizes: list[int] | None) -> Iterator[_Row]:
    for name, component in model.components.items():
        if isinstance(component, Classifier):
            yield from _list_classifier_rows(component, graph_sizes)
        else:
            yield _Row(name, _count_bytes(component), _describe_component(component))
    for pool in dict.fromkeys(item for item in walk_components(model) if isinstance(item, FeaturePool)):
        yield _Row("feature pool", _count_own_bytes(pool), _describe_pool(pool))


def _list_classifier_rows(classifier: Classifier, graph_sizes: list[int] | None) -> Iterator[_Row]:
    if encoder := classifier.encoder:
        yield _Row("classifier, encoder", _count_bytes(encoder), _describe_network(encoder))
    static_count, sizes = len(classifier.static), graph_sizes or list(map(_count_bytes, classifier.forests))
    for name, indices, linear in (
        ("classifier, static", slice(static_count), classifier.static_linear),
        ("classifier, pairwise", slice(static_count, None), classifier.pair_linear),
    ):
        if forests := classifier.forests[indices]:
            text = f"{sum(map(len, forests)):,} trees in {len(forests)} forest{'s' * (len(forests) > 1)}"
            text += " of ONNX" if graph_sizes else f", {_describe_trees(forests)}"
            text += ", and a linear term" if linear else ""
            yield _Row(name, sum(sizes[indices]) + _count_bytes(linear), text)


def _count_bytes(component: ModelComponent | None) -> int:
    """Return the size of the arrays in `component`, apart from those of pools, which are shared."""
    return sum(_count_own_bytes(c) for c in walk_components(component) if not isinstance(c, FeaturePool))


def _count_own_bytes(component: ModelComponent) -> int:
    return sum(value.nbytes for value in component.get_fields().values() if isinstance(value, np.ndarray))


def _describe_component(component: ModelComponent) -> str:
    """Return the structure of `component`, and the layer sizes of each network in it."""
    networks = [_describe_network(item) for item in walk_components(component) if isinstance(item, Mlp)]
    return ", ".join([*_describe_structure(component), *networks])


def _describe_structure(component: ModelComponent) -> list[str]:
    match component:
        case Cascade(stages=stages, votes=votes, feature=feature, width=width, height=height):
            return [
                f"{len(stages)} stages",
                f"{len(votes):,} learners of {feature} tests",
                f"a {width}×{height} window",
            ]
        case Verifier(stage_weights=stages):
            return [f"{len(stages)} logistic stage{'s' * (len(stages) > 1)}"]
        case Aligner(mean_shape=mean_shape, passes=passes, modes=modes, head=head):
            return [
                f"{len(mean_shape)} landmarks",
                f"{sum(map(len, passes))} steps in {len(passes)} passes",
                f"{len(modes)} modes",
                f"{'with' if head else 'no'} head pose",
            ]
        case EyeModel(convolutions=convolutions):
            return [f"{len(convolutions)} convolutions"]
    return []


def _describe_network(network: Mlp) -> str:
    sizes = network.input_count, *(layer.output_count for layer in network.layers)
    return f"a {'-'.join(map(str, sizes))} network"


def _describe_pool(pool: FeaturePool) -> str:
    return (
        f"{len(pool):,} features of a {pool.crop_size} px crop: "
        f"{len(pool.distances):,} distances, {len(pool.angles):,} angles, {len(pool.triangles):,} boxes"
    )


def _describe_trees(forests: tuple[Forest, ...]) -> str:
    depths = sorted({forest.depth for forest in forests if len(forest)})
    shape = f"depth {' and '.join(map(str, depths))}" if depths and all(depths) else "irregular"
    return f"{shape}, {sum(len(forest.splits) for forest in forests):,} splits"
