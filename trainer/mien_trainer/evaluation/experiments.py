"""Evaluates a trained classifier or a training configuration, and compares the paper's five models."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import numpy as np

from mien.errors import InputError
from mien.expression import Classifier, TemporalFilterParameters, Window
from mien_trainer.data import FrameTable
from mien_trainer.evaluation.decisions import DecisionRule, Decisions, LabelGroups
from mien_trainer.evaluation.prediction import predict_probabilities
from mien_trainer.evaluation.protocols import Protocol, Variant, drop_pairwise_forests
from mien_trainer.evaluation.scores import Estimate, Scores, compute_scores
from mien_trainer.forest.config import Kind, TrainingConfig
from mien_trainer.forest.pose_binning import assign_bins, assign_trainable_bins
from mien_trainer.forest.training import choose_kind
from mien_trainer.parallel import Workers

# Figure 7: windows of 15, 30 and 60 frames and steps of 1, 3 and 6, at BU-4DFE's 25 frames a second.
SWEEP_WINDOWS = tuple(
    Window(length_s, step_s, prior)  # type: ignore[arg-type]
    for length_s, step_s, prior in product((0.6, 1.2, 2.4), (0.04, 0.12, 0.24), ("static", "dynamic"))
)


@dataclass(frozen=True)
class BinnedScores:
    overall: Scores
    bins: dict[str, Scores]


@dataclass(frozen=True)
class SweepPoint:
    length_s: float
    step_s: float
    prior: str
    accuracy: Estimate


@dataclass(frozen=True)
class Results:
    """`models` has each kind's scores by "frames" and, if there are clips, by "sequences". Names are JSON keys."""

    protocol: str
    labels: tuple[str, ...]
    subjects: int | None  # None if each sequence counts as a subject
    seeds: int
    bin_centres_deg: dict[str, list[float]]
    models: dict[str, dict[str, BinnedScores]]
    sweep: list[SweepPoint] = field(default_factory=list)

    @property
    def units(self) -> list[str]:
        return list(next(iter(self.models.values())))

    def get_scores(self, unit: str = "frames") -> Scores:
        """Return the overall scores of the only model."""
        (scores_by_unit,) = self.models.values()
        return scores_by_unit[unit].overall


def evaluate_classifier(classifier: Classifier, frames: FrameTable, groups: LabelGroups = ()) -> Results:
    rule = DecisionRule.from_labels(classifier.labels, classifier.rest_label, groups)
    probabilities = predict_probabilities(classifier, frames, np.ones(len(frames), bool))
    return _build_results("a finished model", frames, rule, {classifier.kind: [probabilities]})


def evaluate_config(
    protocol: Protocol, config: TrainingConfig, seed_count: int, workers: Workers, groups: LabelGroups = ()
) -> Results:
    frames = protocol.frames
    rule = DecisionRule.from_labels(frames.label_names, frames.rest_label, groups)
    kind, variant = choose_kind(frames, config), Variant(np.ones(len(protocol.test_frames), bool))
    runs = [
        protocol.train_and_predict(
            replace(config, kind=kind, seed=seed), np.ones(len(frames), bool), [variant], workers
        )[0]
        for seed in range(config.seed, config.seed + seed_count)
    ]
    return _build_results(protocol.name, protocol.test_frames, rule, {kind: runs})


def compare_kinds(
    protocol: Protocol, config: TrainingConfig, seed_count: int, workers: Workers, groups: LabelGroups = ()
) -> Results:
    """Tables 2 to 4 and Figure 7. As in section 6.4, the single-view models train on the central bin only."""
    frames, test_frames = protocol.frames, protocol.test_frames
    rule = DecisionRule.from_labels(frames.label_names, frames.rest_label, groups)
    binning, test_binning = assign_trainable_bins(frames), assign_trainable_bins(test_frames)
    is_central = binning.indices == binning.central_index
    pairwise = Variant(np.ones(len(test_frames), bool))
    static = replace(pairwise, transform=drop_pairwise_forests)
    is_central_clip = test_frames.is_in_clip & (test_binning.indices == test_binning.central_index)
    windows = SWEEP_WINDOWS if is_central_clip.any() else ()
    sweep = {
        str(window): Variant(
            is_central_clip, partial(replace, window=window, temporal_filter=TemporalFilterParameters())
        )
        for window in windows
    }

    # A pairwise model contains the static one, so three trainings give all five.
    trainings: list[tuple[Kind, np.ndarray, dict[str, Variant]]] = [
        ("full", is_central, {"rf": static, "full": pairwise}),
        ("pcrf", is_central, {"pcrf": pairwise} | sweep),
    ]
    if len(binning.names) > 1:
        trainings.append(("mvpcrf", np.ones(len(frames), bool), {"mvrf": static, "mvpcrf": pairwise}))
    runs = defaultdict(list)
    for seed, (kind, mask, variants) in product(range(config.seed, config.seed + seed_count), trainings):
        outputs = protocol.train_and_predict(
            replace(config, kind=kind, seed=seed), mask, [*variants.values()], workers
        )
        for name, probabilities in zip(variants, outputs, strict=True):
            runs[name].append(probabilities)

    points = []
    for window in windows:
        *_, decisions = _decide_labels(test_frames, rule, runs.pop(str(window))).values()
        accuracy = compute_scores(
            decisions, rule.names, test_frames.subject_ids, test_frames.sequence_ids
        ).accuracy
        points.append(SweepPoint(window.length_s, window.step_s, window.prior, accuracy))
    return replace(_build_results(protocol.name, test_frames, rule, runs), sweep=points)


def _decide_labels(
    frames: FrameTable, rule: DecisionRule, runs: list[np.ndarray]
) -> dict[str, list[Decisions]]:
    """Return each run's decisions by "frames" and, if any clip can be scored, by "sequences"."""
    decisions = {
        "frames": [rule.decide_frames(frames, probabilities) for probabilities in runs],
        "sequences": [rule.decide_sequences(frames, probabilities) for probabilities in runs],
    }
    if not len(decisions["frames"][0].rows):
        raise InputError(f"no face to be scored has any of the labels {', '.join(rule.names)}")
    return {unit: unit_decisions for unit, unit_decisions in decisions.items() if len(unit_decisions[0].rows)}


def _build_results(
    protocol: str, frames: FrameTable, rule: DecisionRule, runs_by_kind: dict[str, list[np.ndarray]]
) -> Results:
    binning = assign_bins(frames)
    score_runs = partial(
        compute_scores, names=rule.names, subject_ids=frames.subject_ids, sequence_ids=frames.sequence_ids
    )

    def score_by_bin(runs: list[Decisions]) -> BinnedScores:
        bin_indices = binning.indices[runs[0].rows]
        scores_by_bin = {
            binning.names[index]: score_runs([run.select_rows(bin_indices == index) for run in runs])
            for index in np.unique(bin_indices)
        }
        return BinnedScores(score_runs(runs), scores_by_bin)

    models = {
        kind: {
            unit: score_by_bin(decisions) for unit, decisions in _decide_labels(frames, rule, runs).items()
        }
        for kind, runs in runs_by_kind.items()
    }
    subject_count = len(np.unique(frames.subject_ids))
    return Results(
        protocol,
        rule.names,
        subject_count if subject_count < len(np.unique(frames.sequence_ids)) else None,
        len(next(iter(runs_by_kind.values()))),
        dict(zip(binning.names, binning.centres_deg.round(1).tolist(), strict=True)),
        models,
    )
