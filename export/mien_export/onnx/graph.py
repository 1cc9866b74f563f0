"""Building an ONNX graph from NumPy-like expressions, with one operator for each operation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

ML_DOMAIN = "ai.onnx.ml"
# The IR version and the main opset that were released with each version of ai.onnx.ml. The newer ones that onnx
# would choose exclude runtimes that can run the graph.
VERSIONS = {5: (10, 21), 3: (8, 16)}
STORAGE_TYPES = np.int8, np.uint8, np.int16, np.uint16
MIN_NARROWED_SIZE = 64  # smaller constants include shapes and axes, which shape inference must see

Shape = Sequence[int]
Body = Callable[..., Sequence["Tensor"]]


class Graph:
    """`opset` is the version of ai.onnx.ml."""

    def __init__(self, name: str, opset: int) -> None:
        self.name, self.opset = name, opset
        self.initializers: list[onnx.TensorProto] = []
        self.metadata: dict[str, str] = {}
        self.nodes: list[onnx.NodeProto] = []
        self._scope = self.nodes  # receives new nodes: `nodes`, or those of the subgraph that is being built
        self._constants: dict[tuple[Any, ...], Tensor] = {}
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._tensor_numbers, self._uses_ml_domain = count(), False

    def add_input(self, name: str, dtype: DTypeLike, *shape: int | str) -> "Tensor":
        tensor = Tensor(self, name, np.dtype(dtype))
        self._inputs.append(_declare_tensor(tensor, shape))
        return tensor

    def add_output(self, name: str, tensor: "Tensor", *shape: int | str) -> None:
        self.nodes.append(helper.make_node("Identity", [tensor.name], [name]))
        self._outputs.append(_declare_tensor(Tensor(self, name, tensor.dtype), shape))

    def add_constant(self, values: Any, dtype: DTypeLike) -> "Tensor":
        """Equal constants are stored once, in the narrowest type that holds them exactly.

        Quantised weights therefore stay 8-bit in the file. A runtime folds the cast when it loads the graph.
        """
        array = np.asarray(values, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            stored = _narrow_array(array)
            tensor = self._create_tensor(stored.dtype)
            self.initializers.append(numpy_helper.from_array(stored, tensor.name))
            with self._enter_scope(self.nodes):
                self._constants[key] = tensor.astype(dtype)
        return self._constants[key]

    def add_node(self, operator: str, dtype: DTypeLike, *inputs: "Tensor", **attributes: Any) -> "Tensor":
        """Add a node that has one output, of type `dtype`."""
        return self._add_node(operator, inputs, [dtype], **attributes)[0]

    def add_branch(self, condition: "Tensor", body: Body, *defaults: "Tensor") -> list["Tensor"]:
        """Return `body() if condition else defaults`."""
        branches = {
            "then_branch": self._build_subgraph(body, [], [None] * len(defaults)),
            "else_branch": self._build_subgraph(lambda: defaults, [], [None] * len(defaults)),
        }
        return self._add_node("If", [condition], [tensor.dtype for tensor in defaults], **branches)

    def add_loop(
        self,
        max_count: "Tensor | int",
        condition: "Tensor | bool",
        body: Body,
        *state: "Tensor",
        stacked: Sequence[tuple[DTypeLike, Shape]] = (),
    ) -> list["Tensor"]:
        """Run `condition, *state = body(index, *state)` while `condition` holds, at most `max_count` times.

        Return the final state. `body` may return further tensors, whose types and shapes are `stacked`; each of
        these is stacked along a new first axis, and returned after the state.
        """
        inputs = self.as_tensor(max_count, np.int64), self.as_tensor(condition, bool), *state
        parameters = [self._create_tensor(tensor.dtype) for tensor in inputs]
        shapes = [(), *[None] * len(state)]

        def iterate() -> list[Tensor]:
            next_condition, *results = body(parameters[0], *parameters[2:])
            return [self.as_tensor(next_condition, bool), *results]

        declarations = list(map(_declare_tensor, parameters, [(), *shapes]))
        subgraph = self._build_subgraph(iterate, declarations, [*shapes, *(shape for _, shape in stacked)])
        dtypes = [*(tensor.dtype for tensor in state), *(dtype for dtype, _ in stacked)]
        return self._add_node("Loop", inputs, dtypes, body=subgraph)

    def map_rows(
        self, body: Body, outputs: Sequence[tuple[DTypeLike, Shape]], *tables: "Tensor"
    ) -> list["Tensor"]:
        """Stack the results of `body` for each row of `tables`. `outputs` has their types and shapes."""

        def process_row(index: Tensor) -> list[Any]:
            results = body(*(table.take(index) for table in tables))
            return [True, *(row.reshape(*shape) for row, (_, shape) in zip(results, outputs, strict=True))]

        return self.add_loop(tables[0].get_length(), True, process_row, stacked=outputs)

    def as_tensor(self, value: Any, dtype: DTypeLike) -> "Tensor":
        return value if isinstance(value, Tensor) else self.add_constant(value, dtype)

    def to_bytes(self) -> bytes:
        ir_version, main_opset = VERSIONS[self.opset]
        opsets = [helper.make_opsetid("", main_opset)]
        if self._uses_ml_domain:
            opsets.append(helper.make_opsetid(ML_DOMAIN, self.opset))
        graph = helper.make_graph(self.nodes, self.name, self._inputs, self._outputs, self.initializers)
        model = helper.make_model(graph, ir_version=ir_version, opset_imports=opsets, producer_name="mien")
        helper.set_model_props(model, self.metadata)
        content = model.SerializeToString()
        onnx.checker.check_model(content)
        return content

    @contextmanager
    def _enter_scope(self, nodes: list[onnx.NodeProto]) -> Iterator[list[onnx.NodeProto]]:
        outer_scope, self._scope = self._scope, nodes
        yield nodes
        self._scope = outer_scope

    def _build_subgraph(
        self, body: Body, inputs: list[onnx.ValueInfoProto], output_shapes: Sequence[Shape | None]
    ) -> onnx.GraphProto:
        with self._enter_scope([]) as nodes:
            outputs = [tensor.apply("Identity") for tensor in body()]
        declarations = [_declare_tensor(*pair) for pair in zip(outputs, output_shapes, strict=True)]
        return helper.make_graph(nodes, outputs[0].name, inputs, declarations)

    def _add_node(
        self, operator: str, inputs: Sequence["Tensor"], dtypes: Sequence[DTypeLike], **attributes: Any
    ) -> list["Tensor"]:
        outputs = [self._create_tensor(dtype) for dtype in dtypes]
        input_names, output_names = ([tensor.name for tensor in tensors] for tensors in (inputs, outputs))
        # onnxruntime 1.21 derives the names of fused nodes from these names, and requires them to be unique.
        self._scope.append(
            helper.make_node(operator, input_names, output_names, output_names[0], **attributes)
        )
        self._uses_ml_domain |= attributes.get("domain") == ML_DOMAIN
        return outputs

    def _create_tensor(self, dtype: DTypeLike) -> "Tensor":
        return Tensor(self, f"{self.name}/{next(self._tensor_numbers)}", np.dtype(dtype))


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph, with NumPy's method names. A number or an array as an operand takes this tensor's type."""

    graph: Graph
    name: str
    dtype: np.dtype

    __array_ufunc__ = None  # so that `array @ tensor` calls `__rmatmul__`

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> "Tensor":
        return self.graph.add_node(operator, self.dtype, self, *map(self.coerce, operands), **attributes)

    def coerce(self, operand: Any) -> "Tensor":
        """Return `operand` as a tensor: a constant of this tensor's type, unless it is a tensor already."""
        return self.graph.as_tensor(operand, self.dtype)

    def __add__(self, other: Any) -> "Tensor":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Tensor":
        return self.apply("Sub", other)

    def __neg__(self) -> "Tensor":
        return self.apply("Neg")

    def __abs__(self) -> "Tensor":
        return self.apply("Abs")

    def __mul__(self, other: Any) -> "Tensor":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Tensor":
        """Integers are divided with truncation."""
        return self.apply("Div", other)

    def __rtruediv__(self, other: Any) -> "Tensor":
        return self.coerce(other) / self

    def __matmul__(self, other: Any) -> "Tensor":
        return self.apply("MatMul", other)

    def __rmatmul__(self, other: Any) -> "Tensor":
        return self.coerce(other) @ self

    def __gt__(self, other: Any) -> "Tensor":
        return self.graph.add_node("Greater", bool, self, self.coerce(other))

    def __lt__(self, other: Any) -> "Tensor":
        return self.graph.add_node("Less", bool, self, self.coerce(other))

    def __ge__(self, other: Any) -> "Tensor":
        return self.graph.add_node("GreaterOrEqual", bool, self, self.coerce(other))

    def __and__(self, other: "Tensor") -> "Tensor":
        return self.apply("And", other)

    def __or__(self, other: "Tensor") -> "Tensor":
        return self.apply("Or", other)

    def __invert__(self) -> "Tensor":
        return self.apply("Not")

    def where(self, if_true: "Tensor", if_false: Any) -> "Tensor":
        return self.graph.add_node("Where", if_true.dtype, self, if_true, if_true.coerce(if_false))

    def minimum(self, other: Any) -> "Tensor":
        return self.apply("Min", other)

    def maximum(self, other: Any) -> "Tensor":
        return self.apply("Max", other)

    def clip(self, low: Any, high: Any) -> "Tensor":
        return self.maximum(low).minimum(high)

    def floor(self) -> "Tensor":
        return self.apply("Floor")

    def sqrt(self) -> "Tensor":
        return self.apply("Sqrt")

    def astype(self, dtype: DTypeLike) -> "Tensor":
        if self.dtype == dtype:
            return self
        return self.graph.add_node("Cast", dtype, self, to=_get_element_type(dtype))

    def get_shape(self) -> "Tensor":
        return self.graph.add_node("Shape", np.int64, self)

    def get_length(self, axis: int = 0) -> "Tensor":
        return self.get_shape().take(axis)

    def take(self, indices: Any, axis: int = 0) -> "Tensor":
        return self.apply("Gather", self._as_indices(indices), axis=axis)

    def take_along_axis(self, indices: Any, axis: int = 0) -> "Tensor":
        """For vectors this equals `take`, and is several times faster."""
        return self.apply("GatherElements", self._as_indices(indices), axis=axis)

    def slice(self, start: Any, stop: Any, axis: int | Sequence[int] = 0, step: int = 1) -> "Tensor":
        """`start` and `stop` are integers, or vectors with an element for each axis."""
        operands = start, stop, axis, np.full(np.shape(axis), step)
        vectors = (operand if isinstance(operand, Tensor) else np.ravel(operand) for operand in operands)
        return self.apply("Slice", *map(self._as_indices, vectors))

    def reshape(self, *shape: int) -> "Tensor":
        """A length of 0 leaves that axis unchanged."""
        return self.apply("Reshape", self._as_indices(shape))

    def transpose(self, *axes: int) -> "Tensor":
        return self.apply("Transpose", perm=axes or None)

    def unsqueeze(self, *axes: int) -> "Tensor":
        return self.apply("Unsqueeze", self._as_indices(axes))

    def sum(self, axis: int) -> "Tensor":
        return self.apply("ReduceSum", self._as_indices([axis]), keepdims=0)

    def max(self, axis: int) -> "Tensor":
        if VERSIONS[self.graph.opset][1] < 18:  # the axes became an input in main opset 18
            return self.apply("ReduceMax", axes=[axis], keepdims=0)
        return self.apply("ReduceMax", self._as_indices([axis]), keepdims=0)

    def min(self, axis: int) -> "Tensor":
        return -(-self).max(axis)

    def any(self) -> "Tensor":
        """Of a vector."""
        return self.astype(np.float32).sum(0) > 0

    def argmax(self, axis: int = 0) -> "Tensor":
        return self.graph.add_node("ArgMax", np.int64, self, axis=axis, keepdims=0)

    def flatnonzero(self) -> "Tensor":
        """Of a vector."""
        return self.graph.add_node("NonZero", np.int64, self).take(0)

    def cumsum(self, axis: int, *, exclusive: bool = False) -> "Tensor":
        return self.apply("CumSum", self._as_indices(axis), exclusive=int(exclusive))

    def sum_sequentially(self, axis: int) -> "Tensor":
        """Return a sum with the rounding errors of a C loop."""
        return self.cumsum(axis).take(-1, axis)

    def _as_indices(self, indices: Any) -> "Tensor":
        return self.graph.as_tensor(indices, np.int64)


def concatenate(tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
    return tensors[0].apply("Concat", *tensors[1:], axis=axis)


def stack(tensors: Sequence[Tensor]) -> Tensor:
    return concatenate([tensor.unsqueeze(0) for tensor in tensors])


def arange(stop: Tensor) -> Tensor:
    return stop.coerce(0).apply("Range", stop, 1)


def _narrow_array(array: np.ndarray) -> np.ndarray:
    if array.size < MIN_NARROWED_SIZE or array.dtype.kind not in "fiu":
        return array
    for dtype in STORAGE_TYPES:
        limits = np.iinfo(dtype)
        is_in_range = limits.min <= float(array.min()) and float(array.max()) <= limits.max
        if limits.bits < 8 * array.itemsize and is_in_range and np.array_equal(array.astype(dtype), array):
            return array.astype(dtype)
    return array


def _declare_tensor(tensor: Tensor, shape: Sequence[int | str] | None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, _get_element_type(tensor.dtype), shape)


def _get_element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
