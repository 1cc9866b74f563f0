"""Pruning an aligner's steps without data. Each step predicts a complete shape, so any can be removed."""

from collections.abc import Iterator
from dataclasses import replace

from mien.landmarks import Aligner, AlignmentStep


def generate_pruned_aligners(aligner: Aligner) -> Iterator[Aligner]:
    """Yield aligners with successively fewer steps, in the order that loses the least accuracy."""
    passes = list(aligner.passes)

    def build_aligner() -> Aligner:
        mode_count = max(step.mode_count for steps in passes for step in steps)
        return replace(aligner, passes=tuple(passes), modes=aligner.modes[: max(1, mode_count)])

    # The last pass corrects the others' residual error, so it is pruned last and keeps two steps.
    for index, min_step_count in [*((index, 1) for index in reversed(range(len(passes) - 1))), (-1, 2)]:
        while len(passes[index]) > min_step_count and (remaining := _remove_step(passes[index])):
            passes[index] = remaining
            yield build_aligner()
    while len(passes) > 2:
        del passes[-2]
        yield build_aligner()


def _remove_step(steps: tuple[AlignmentStep, ...]) -> tuple[AlignmentStep, ...] | None:
    """Remove the last step or, if only that one predicts the logit, an inner step. Return None if there is none."""
    if steps[-2].output.weights[-1].any():
        return steps[:-1]
    return steps[:-2] + steps[-1:] if len(steps) > 2 else None
