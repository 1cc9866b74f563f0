from dataclasses import replace

import toys
from mien_export import to_bytes
from mien_export.aligner_pruning import generate_pruned_aligners


def remove_logit_output(step):
    weights = step.output.weights.copy()
    weights[-1] = 0
    return replace(step, output=replace(step.output, weights=weights))


def test_each_aligner_is_smaller_and_the_tracking_pass_is_pruned_last():
    aligner = toys.create_aligner(passes=3, steps=3)
    pruned = list(generate_pruned_aligners(aligner))
    lengths = ["".join(str(len(steps)) for steps in candidate.passes) for candidate in pruned]
    assert lengths == ["323", "313", "213", "113", "112", "12"]
    sizes = [len(to_bytes(candidate)) for candidate in (aligner, *pruned)]
    assert sizes == sorted(set(sizes), reverse=True)


def test_pass_keeps_its_first_step_and_the_step_that_predicts_the_logit():
    aligner = toys.create_aligner(passes=2, steps=3)
    passes = tuple((*map(remove_logit_output, steps[:-1]), steps[-1]) for steps in aligner.passes)
    *_, smallest = generate_pruned_aligners(replace(aligner, passes=passes))
    assert smallest.passes == tuple((steps[0], steps[-1]) for steps in passes)
