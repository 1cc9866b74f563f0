"""Timing a stream's stages, by wrapping their methods, so that an untimed stream pays nothing."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

from mien.pipeline import FacePipeline
from mien.tracking import Stream

STAGES = ("detect", "verify", "align", "actions", "eyes", "forests", "track")


class StageTimer:
    """Adds the time spent in wrapped methods to `seconds`, by stage. A nested call counts only for its own stage."""

    def __init__(self, seconds: dict[str, float]) -> None:
        self._seconds, self._nested_s = seconds, 0.0
        for stage in STAGES:
            seconds.setdefault(stage, 0.0)

    def instrument(self, stream: Stream, pipeline: FacePipeline) -> None:
        for stage, owner, method_name in (
            ("detect", stream, "_scan_frame"),
            ("verify", pipeline.observer, "observe_candidate"),
            ("verify", pipeline.verification, "compute_face_logit"),
            ("align", pipeline.observer, "observe_tracked"),  # with the features and the pose
            ("actions", pipeline, "predict_actions"),
            ("actions", pipeline, "score_gestures"),
            ("eyes", pipeline, "estimate_eyes"),
            ("forests", pipeline, "classify_expression"),
            ("track", stream, "update"),
        ):
            setattr(owner, method_name, self._wrap_method(stage, getattr(owner, method_name)))

    def _wrap_method(self, stage: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call_timed(*arguments: Any, **options: Any) -> Any:
            outer_nested_s, self._nested_s, start_s = self._nested_s, 0.0, perf_counter()
            result = method(*arguments, **options)
            elapsed_s = perf_counter() - start_s
            self._seconds[stage] += elapsed_s - self._nested_s
            self._nested_s = outer_nested_s + elapsed_s
            return result

        return call_timed
