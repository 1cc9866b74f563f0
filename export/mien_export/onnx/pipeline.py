"""`Model.analyze` as one graph: `mien.onnx` for given boxes, and `pipeline.onnx`, which detects the faces."""

import json
import math
from typing import Any

import numpy as np

from mien.detection import Verifier
from mien.detection.verification import MIN_FACE_SCORE
from mien.features import POINTS
from mien.model import Model
from mien.observation import MIN_ALIGNMENT_LOGIT
from mien.pipeline import require_component
from mien_export.onnx.alignment import GraphFitter
from mien_export.onnx.cascade import find_candidates
from mien_export.onnx.crop import ImageInput
from mien_export.onnx.face import GraphFace
from mien_export.onnx.graph import Graph, Tensor, concatenate
from mien_export.onnx.verification import is_at_ear, is_duplicate_box, score_candidate


def build_box_graph(model: Model, opset: int) -> Graph:
    """Return the graph of `model.analyze(image, boxes)`."""
    graph, fitter = _create_graph("mien", model, opset)
    boxes = graph.add_input("boxes", np.float32, "faces", 4)
    shapes = {name: _get_output_shapes(model)[name] for name in ("landmarks", "probabilities", "actions")}

    def analyze_box(box: Tensor) -> list[Tensor]:
        face = GraphFace(model, fitter, fitter.align_multistart(box.astype(np.float64)))
        return [face.landmarks, face.probabilities, face.actions]

    outputs = graph.map_rows(analyze_box, [(np.float32, shape) for shape in shapes.values()], boxes)
    for (name, shape), output in zip(shapes.items(), outputs, strict=True):
        graph.add_output(name, output, "faces", *shape)
    return graph


def build_pipeline_graph(model: Model, opset: int) -> Graph:
    """Return the graph of `model.analyze(image)`."""
    graph, fitter = _create_graph("pipeline", model, opset)
    candidates = find_candidates(require_component(model.detector, "detector"), fitter.image)
    shapes = _get_output_shapes(model)
    bounds = np.cumsum([0, *map(math.prod, shapes.values())])

    def process_candidate(index: Tensor, records: Tensor) -> tuple[Any, ...]:
        return True, _append_if_face(model, fitter, candidates.take(index), records)

    no_records = graph.add_constant(np.empty((0, bounds[-1])), np.float32)
    (records,) = graph.add_loop(candidates.get_length(), True, process_candidate, no_records)
    for (name, shape), start, stop in zip(shapes.items(), bounds, bounds[1:], strict=False):
        output_shape = concatenate([records.get_shape().slice(0, 1), graph.add_constant(shape, np.int64)])
        output = records.slice(start, stop, axis=1).apply("Reshape", output_shape, allowzero=1)
        graph.add_output(name, output, "faces", *shape)
    return graph


def _create_graph(name: str, model: Model, opset: int) -> tuple[Graph, GraphFitter]:
    graph = Graph(name, opset)
    graph.metadata = {"labels": json.dumps(model.labels), "actions": json.dumps(model.actions)}
    return graph, GraphFitter(require_component(model.aligner, "aligner"), ImageInput(graph))


def _get_output_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    """Return the shape of each output for one face, in the order of a record."""
    return {
        "boxes": (4,),
        "scores": (),
        "landmarks": (POINTS, 2),
        "poses_deg": (3,),
        "probabilities": (len(model.labels),),
        "actions": (len(model.actions),),
        "gazes_deg": (2,),
    }


def _append_if_face(model: Model, fitter: GraphFitter, candidate: Tensor, records: Tensor) -> Tensor:
    """Return `records`, with a row of flattened outputs added if `candidate` is a new face.

    This follows `Verification.verify_candidates`. Each test is a branch, so a rejected candidate costs little.
    """
    graph, verifier = records.graph, model.verifier or Verifier.from_face_logit()
    candidate_box, accepted_boxes = candidate.slice(0, 4), records.slice(0, 4, axis=1).astype(np.float64)

    def align_candidate() -> list[Tensor]:
        alignment = fitter.align_from_box(candidate_box, MIN_ALIGNMENT_LOGIT)
        face = GraphFace(model, fitter, alignment)
        if verifier.network is None:
            return verify_face(face, alignment.logit)
        is_plausible = alignment.logit >= MIN_ALIGNMENT_LOGIT
        return graph.add_branch(is_plausible, lambda: verify_face(face, alignment.logit), records)

    def verify_face(face: GraphFace, logit: Tensor) -> list[Tensor]:
        box, score = (
            face.box.astype(np.float64),
            score_candidate(verifier, candidate, logit, face.get_features),
        )
        is_accepted = (score >= MIN_FACE_SCORE) & ~is_duplicate_box(box, accepted_boxes)
        if verifier.network:
            is_accepted &= ~is_at_ear(box, accepted_boxes)
        else:
            score = logit.apply("Sigmoid")
        return graph.add_branch(is_accepted, lambda: append_face(face, score), records)

    def append_face(face: GraphFace, score: Tensor) -> list[Tensor]:
        outputs = (
            face.box,
            score,
            face.landmarks,
            face.pose_deg,
            face.probabilities,
            face.actions,
            face.gaze_deg,
        )
        return [concatenate([records, concatenate([output.reshape(-1) for output in outputs]).unsqueeze(0)])]

    return graph.add_branch(~is_duplicate_box(candidate_box, accepted_boxes), align_candidate, records)[0]
