"""The skl2onnx converter for `mien_trainer.estimators.ForestClassifier`, alone or in a pipeline."""

from typing import Any

import numpy as np
from onnx import helper
from skl2onnx import update_registered_converter
from skl2onnx.common.data_types import Int64TensorType, StringTensorType

from mien.errors import InputError
from mien_export.onnx.forests import evaluate_trees
from mien_export.onnx.graph import ML_DOMAIN, Graph, Tensor

MIN_MAIN_OPSET = 13


def register(estimator_type: type) -> None:
    options = {
        "zipmap": [True, False, "columns"],
        "nocl": [True, False],
        "output_class_labels": [False, True],
    }
    update_registered_converter(
        estimator_type, "MienForestClassifier", _infer_output_types, _convert_estimator, options=options
    )


def _infer_output_types(operator: Any) -> None:
    (source,), (label, probabilities) = operator.inputs, operator.outputs
    label_type = StringTensorType if _get_classes(operator).dtype == object else Int64TensorType
    label.type = label_type([source.get_first_dimension()])
    probabilities.type.shape = [source.get_first_dimension(), len(_get_classes(operator))]


def _convert_estimator(scope: Any, operator: Any, container: Any) -> None:
    if container.target_opset < MIN_MAIN_OPSET:
        raise InputError(
            f"target_opset is {container.target_opset}, expected {MIN_MAIN_OPSET} or more for ForestClassifier"
        )
    estimator, (source,), (label, probabilities) = operator.raw_operator, operator.inputs, operator.outputs
    graph = Graph(scope.get_unique_operator_name("forest"), opset=3)  # skl2onnx refuses version 5
    inputs = Tensor(graph, source.full_name, _get_dtype(source)).astype(np.float32)

    sums = evaluate_trees(estimator.forest_, estimator.thresholds_, inputs).sum(1).astype(np.float32)
    scores = sums * (estimator.scale_ / len(estimator.forest_))
    distributions = (
        scores.apply("Softmax", axis=1)
        if estimator.leaf_kind_ == "refined"
        else scores / scores.sum(1).unsqueeze(1)
    )
    classes = _get_classes(operator)
    class_indices = sums.argmax(axis=1)
    graph.add_output(label.full_name, graph.add_constant(classes, classes.dtype).take(class_indices, axis=0))
    graph.add_output(probabilities.full_name, distributions.astype(_get_dtype(probabilities)))

    container.initializers.extend(graph.initializers)
    for node in graph.nodes:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        version = 1 if node.domain == ML_DOMAIN else container.target_opset  # it uses nothing newer than ml 1
        container.add_node(
            node.op_type,
            list(node.input),
            list(node.output),
            node.domain,
            version,
            node.name,
            **attributes,
        )


def _get_dtype(variable: Any) -> np.dtype:
    return helper.tensor_dtype_to_np_dtype(variable.type.to_onnx_type().tensor_type.elem_type)


def _get_classes(operator: Any) -> np.ndarray:
    classes = operator.raw_operator.classes_
    return classes.astype(object if classes.dtype.kind in "OU" else np.int64)
