"""Reading OpenCV's upright Haar cascades, in its current XML layout and in the one before version 2.4."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from mien.detection.cascade import MAX_DEPTH, MAX_HAAR_WEIGHT, MAX_WINDOW, Cascade
from mien.errors import InputError, ModelError

MAX_BYTES = 20_000_000
MAX_VOTE = 32_000
MAX_LEAF = 32  # a larger one decides its stage anyway, and would leave few bits for the rest
MIN_DEVIATION = 10.0  # OpenCV skips flatter windows
# OpenCV's defaults ask for 4 windows, but those for large objects lie more densely than ours.
SCALE_STEP, MIN_NEIGHBOURS = 1.1, 3


class _Node(NamedTuple):
    """`children`, for values below `threshold` and then for the rest, are node indices (int) or leaf values (float)."""

    rectangles: np.ndarray
    threshold: float
    children: tuple[int | float, ...]


_Stage = tuple[list[list[_Node]], float]  # its trees and its threshold


def read_opencv_cascade(path: Path) -> Cascade:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is past the limit of {MAX_BYTES // 10**6} MB for a cascade")
    try:
        root = fromstring(path.read_bytes())
        if root.tag != "opencv_storage" or not len(root):
            raise InputError(
                "it holds no <opencv_storage>; give a file such as haarcascade_frontalface_alt.xml"
            )
        cascade_element = root[0]
        if cascade_element.find("size") is not None:
            return _convert_to_cascade(
                _parse_integers(cascade_element, "size", 2), list(_parse_legacy_stages(cascade_element))
            )
        return _convert_to_cascade(
            _parse_integers(cascade_element, "width", 1) + _parse_integers(cascade_element, "height", 1),
            list(_parse_stages(cascade_element)),
        )
    except (InputError, ModelError) as error:
        raise InputError(f"{path} cannot be imported: {error}") from error
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(
            f"{path} is truncated, damaged or not an OpenCV cascade ({error}); copy it again"
        ) from error


def _parse_stages(cascade_element: Element) -> Iterator[_Stage]:
    if (kind := (cascade_element.findtext("featureType") or "unnamed").strip()).upper() != "HAAR":
        raise InputError(f"it has {kind[:20]!r} features, and only upright Haar cascades can be read")
    features = [_parse_rectangles(feature) for feature in _get_child(cascade_element, "features")]
    for stage in _get_child(cascade_element, "stages"):
        trees = []
        for tree in _get_child(stage, "weakClassifiers"):
            leaves, nodes = _parse_numbers(tree, "leafValues"), []
            for left, right, feature, threshold in np.reshape(
                _parse_numbers(tree, "internalNodes"), (-1, 4)
            ).tolist():
                children = tuple(int(child) if child > 0 else leaves[-int(child)] for child in (left, right))
                if feature < 0:
                    raise ValueError(f"feature index is {feature:g}, expected 0 or more")
                nodes.append(_Node(features[int(feature)], threshold, children))
            trees.append(nodes)
        yield trees, _parse_numbers(stage, "stageThreshold")[0]


def _parse_legacy_stages(cascade_element: Element) -> Iterator[_Stage]:
    def parse_child(node: Element, name: str) -> int | float:
        is_leaf = node.find(f"{name}_node") is None
        return (
            _parse_numbers(node, f"{name}_val")[0] if is_leaf else _parse_integers(node, f"{name}_node", 1)[0]
        )

    def parse_node(node: Element) -> _Node:
        children = parse_child(node, "left"), parse_child(node, "right")
        return _Node(
            _parse_rectangles(_get_child(node, "feature")), _parse_numbers(node, "threshold")[0], children
        )

    for stage in _get_child(cascade_element, "stages"):
        if stage.findtext("next", "-1").strip() != "-1":
            raise InputError("its stages form a tree, and only a single chain of stages can be read")
        trees = [[parse_node(node) for node in tree] for tree in _get_child(stage, "trees")]
        yield trees, _parse_numbers(stage, "stage_threshold")[0]


def _parse_rectangles(feature: Element) -> np.ndarray:
    if feature.findtext("tilted", "0").strip() != "0":
        raise InputError("it has tilted Haar features, and only upright ones can be read")
    values = np.array([_parse_numbers(rectangle, ".") for rectangle in _get_child(feature, "rects")])
    if values.shape not in ((1, 5), (2, 5), (3, 5)) or (values % 1).any() or abs(values).max() > MAX_WINDOW:
        raise InputError(
            f"a feature must be up to 3 rectangles of integers, in a window of up to {MAX_WINDOW} px "
            f"and with weights up to {MAX_HAAR_WEIGHT}"
        )
    rectangles = np.zeros((3, 5), np.int8)
    rectangles[: len(values)] = values
    return rectangles


def _convert_to_cascade(size: list[int], stages: list[_Stage]) -> Cascade:
    """A tree becomes a learner that evaluates all of its tests, with a vote for each combination of results."""
    trees = [tree for members, _ in stages for tree in members]
    if not trees or not all(trees):
        raise ValueError("it lacks trees or nodes")
    depth = max(map(len, trees))
    if depth > MAX_DEPTH:
        raise InputError(f"it has trees of {depth} nodes, and up to {MAX_DEPTH} can be read")
    nodes = [node for tree in trees for node in tree + tree[:1] * (depth - len(tree))]
    leaves = np.array(
        [[_find_leaf_value(tree, leaf_index, depth) for leaf_index in range(2**depth)] for tree in trees]
    )
    leaves = leaves.clip(-MAX_LEAF, MAX_LEAF)
    unit = max(float(abs(leaves).max()), 1e-3) / MAX_VOTE
    # Thresholds often equal a sum of leaves exactly, and rounding the leaves must not turn that into a miss.
    rows = [
        (0, len(members), threshold / unit - math.sqrt(len(members)) - 1) for members, threshold in stages
    ]
    width, height = size
    return Cascade(
        width,
        height,
        0,
        "haar",
        tests=np.array([node.rectangles for node in nodes]).reshape(-1, depth, 3, 5),
        thresholds=np.array([node.threshold for node in nodes], np.float32).reshape(-1, depth),
        votes=np.rint(leaves / unit).astype(np.int16),
        stages=np.clip(rows, -(2**30), 2**30).astype(np.int32),
        vote_unit=unit,
        scale_step=SCALE_STEP,
        min_neighbours=MIN_NEIGHBOURS,
        min_deviation=MIN_DEVIATION,
    )


def _find_leaf_value(tree: list[_Node], leaf_index: int, depth: int) -> float:
    index = 0
    while isinstance(child := tree[index].children[leaf_index >> (depth - 1 - index) & 1], int):
        if not index < child < len(tree):
            raise ValueError("a tree's nodes are out of order")
        index = child
    return child


def _get_child(element: Element, name: str) -> Element:
    if (child := element.find(name)) is None:
        raise ValueError(f"<{name}> is missing")
    return child


def _parse_numbers(element: Element, name: str) -> list[float]:
    numbers = [float(word) for word in (_get_child(element, name).text or "").split()]
    if not all(abs(number) < 1e30 for number in numbers):
        raise ValueError("a number is not finite")
    return numbers


def _parse_integers(element: Element, name: str, count: int) -> list[int]:
    numbers = _parse_numbers(element, name)
    if len(numbers) != count or any(number % 1 for number in numbers):
        raise ValueError(f"<{name}> must hold {count} integers")
    return [int(number) for number in numbers]
