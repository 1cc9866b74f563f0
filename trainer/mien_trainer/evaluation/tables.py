"""Results as tables, for both the terminal and the HTML report."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mien.messages import escape_control_characters
from mien_trainer.evaluation.action_scores import ActionResults
from mien_trainer.evaluation.experiments import Results
from mien_trainer.evaluation.scores import LabelScores, Scores

KIND_DESCRIPTIONS = {
    "rf": "random forest, which classifies each frame alone",
    "full": "one pairwise forest, which compares each frame with earlier ones",
    "pcrf": "pairwise conditional random forest, with pairwise trees for each label of the earlier frame",
    "mvrf": "multi-view random forest, with trees for each range of head poses",
    "mvpcrf": "multi-view pairwise conditional random forest, with pairwise trees for each head pose and earlier label",
}


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""

    def __str__(self) -> str:
        lines = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        body = ["   ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines]
        return "\n  ".join(filter(None, [self.title, *body, self.note]))


@dataclass(frozen=True)
class Coverage:
    """The test data that the scores exclude. A clip counts one picture per frame. Names are JSON keys."""

    pictures: int
    faceless: int
    unreadable_files: int
    unknown_labels: tuple[str, ...]

    def __str__(self) -> str:
        percentage = 100 * self.faceless / self.pictures
        causes = {
            f"{self.faceless:,} of {self.pictures:,} pictures ({percentage:.1f}%) with no face found": self.faceless,
            f"files that could not be read ({self.unreadable_files:,})": self.unreadable_files,
            f"labels that the model lacks ({', '.join(self.unknown_labels)})": self.unknown_labels,
        }
        applicable = [cause for cause, applies in causes.items() if applies]
        return f"Not scored: {'; '.join(applicable)}." if applicable else ""


def describe_kinds(results: Results) -> list[str]:
    return [f"{kind.upper()}: {KIND_DESCRIPTIONS[kind]}." for kind in results.models]


def build_label_tables(results: Results, coverage: Coverage) -> Iterator[Table]:
    """Every figure is a percentage, and brackets hold 95% intervals."""
    names = [kind.upper() for kind in results.models]
    for unit in reversed(results.units):
        models = [scores_by_unit[unit] for scores_by_unit in results.models.values()]
        first = models[0]
        yield Table(
            f"By {unit} ({first.overall.count:,}), % with 95% intervals",
            ["model", "accuracy", "mean recall", "mean F1", *["σ over seeds"] * (results.seeds > 1)],
            [[name, *_format_summary(model.overall)] for name, model in zip(names, models, strict=True)],
            str(coverage),
        )
        yield Table(
            f"Recall / F1 of each label, by {unit}",
            ["label", unit, *names],
            [
                [
                    label,
                    f"{scores.count:,}",
                    *(_format_label(model.overall.labels[label]) for model in models),
                ]
                for label, scores in first.overall.labels.items()
            ],
        )
        if len(first.bins) > 1:
            yield Table(
                f"Accuracy / mean recall / mean F1 in each pose bin, by {unit}",
                ["bin", "yaw", "pitch", unit, *names],
                [
                    [
                        name,
                        *(f"{round(angle)}°" for angle in results.bin_centres_deg[name]),
                        f"{scores.count:,}",
                        *(_format_bin(model.bins[name]) for model in models),
                    ]
                    for name, scores in first.bins.items()
                ],
            )
    if results.sweep:
        yield Table(
            f"PCRF's accuracy in the central bin, by {results.units[-1]}",
            ["window", "step", "static prior", "dynamic prior"],
            [
                [f"{static.length_s} s", f"{static.step_s} s", str(static.accuracy), str(dynamic.accuracy)]
                for static, dynamic in zip(results.sweep[::2], results.sweep[1::2], strict=True)
            ],
        )


def build_action_table(actions: ActionResults, coverage: Coverage) -> Table:
    rows = [
        [
            escape_control_characters(name),
            f"{score.faces:,}",
            "none" if score.correlation is None else f"{score.correlation:.2f}",
            f"{score.mean_error:.3f}",
        ]
        for name, score in actions.scores.items()
    ]
    unknown = f"Actions that the model lacks: {', '.join(actions.unknown)}." if actions.unknown else ""
    note = escape_control_characters(f"{coverage} {unknown}".strip())
    return Table(f"Actions, {actions.protocol}", ["action", "faces", "correlation", "mean error"], rows, note)


def _format_summary(scores: Scores) -> list[str]:
    accuracies = scores.seed_accuracies
    deviation = [f"{100 * np.std(accuracies, ddof=1):.1f}"] if len(accuracies) > 1 else []
    return [str(scores.accuracy), str(scores.mean_recall), str(scores.mean_f1), *deviation]


def _format_label(scores: LabelScores) -> str:
    return f"{100 * scores.recall.value:.1f} / {100 * scores.f1.value:.1f}"


def _format_bin(scores: Scores) -> str:
    estimates = scores.accuracy, scores.mean_recall, scores.mean_f1
    return " / ".join(f"{100 * estimate.value:.0f}" for estimate in estimates)
