"""The report's plots. Each is at most as wide as a phone's screen, and the page arranges them in rows."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mien_trainer.evaluation.experiments import Results, SweepPoint
from mien_trainer.evaluation.scores import Scores

# Labels are the user's text, so they are never parsed as mathematics.
STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "mien", "font.size": 9}

_WIDTH_INCHES = 3.6  # 346 CSS pixels
_MAX_ANNOTATED_LABELS = 12
_MAX_TICK_CHARACTERS = 16


def create_plots(results: Results) -> Iterator[tuple[str, list[Figure]]]:
    """Yield each caption with its figures. Call it under `matplotlib.rc_context(STYLE)`."""
    unit = results.units[-1]
    models = {kind.upper(): scores_by_unit[unit] for kind, scores_by_unit in results.models.items()}
    yield (
        f"Recall of each label by {unit}, with 95% intervals",
        [_plot_recalls({name: scores.overall for name, scores in models.items()})],
    )
    yield (
        f"Confusion by {unit}: % of each true label (row) that got each prediction (column)",
        [_plot_confusion(name, scores.overall, results.labels) for name, scores in models.items()],
    )
    if len(next(iter(models.values())).bins) > 1:
        yield (
            f"Accuracy in each pose bin by {unit}, with the number of {unit}",
            [_plot_pose_bins(name, scores.bins, results.bin_centres_deg) for name, scores in models.items()],
        )
    if results.sweep:
        yield (
            "PCRF's accuracy by window, step and prior",
            [_plot_sweep(results.sweep, prior) for prior in ("static", "dynamic")],
        )


def _create_axes(
    height_inches: float, title: str = "", width_inches: float = _WIDTH_INCHES
) -> tuple[Figure, Axes]:
    figure = Figure((width_inches, height_inches), layout="constrained")
    return figure, figure.add_subplot(title=title)


def _shorten_label(label: str) -> str:
    return label if len(label) <= _MAX_TICK_CHARACTERS else label[: _MAX_TICK_CHARACTERS - 1] + "…"


def _plot_recalls(models: dict[str, Scores]) -> Figure:
    labels, bar_height = list(next(iter(models.values())).labels), 0.8 / len(models)
    figure, axes = _create_axes(1 + len(labels) * (0.16 + 0.1 * len(models)))
    for index, (name, scores) in enumerate(models.items()):
        recalls = [label_scores.recall for label_scores in scores.labels.values()]
        values, lows, highs = (
            100 * np.array([(recall.value, recall.low, recall.high) for recall in recalls]).T
        )
        positions = np.arange(len(labels)) + (index - (len(models) - 1) / 2) * bar_height
        errors = np.abs([values - lows, highs - values])
        axes.barh(positions, values, bar_height, xerr=errors, label=name, error_kw={"lw": 0.8})
    axes.set_yticks(range(len(labels)), map(_shorten_label, labels))
    axes.set(xlabel="recall, %", xlim=(0, 100), ylim=(len(labels) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return figure


def _plot_confusion(title: str, scores: Scores, labels: tuple[str, ...]) -> Figure:
    counts = np.array(scores.confusion)[[labels.index(label) for label in scores.labels]]
    percentages = 100 * counts / counts.sum(axis=1, keepdims=True)
    side_inches = max(_WIDTH_INCHES, 1 + 0.15 * len(labels))
    figure, axes = _create_axes(side_inches, title, side_inches)
    axes.imshow(percentages, cmap="Blues", vmin=0, vmax=100)
    axes.set_xticks(range(len(labels)), map(_shorten_label, labels), rotation=45, ha="right")
    axes.set_yticks(range(len(percentages)), map(_shorten_label, scores.labels))
    if len(labels) <= _MAX_ANNOTATED_LABELS:
        for row, column in np.argwhere(percentages >= 0.5).tolist():
            _annotate_percentage(axes, column, row, percentages[row, column])
    return figure


def _plot_pose_bins(title: str, bins: dict[str, Scores], centres_deg: dict[str, list[float]]) -> Figure:
    figure, axes = _create_axes(3, title)
    yaws, pitches = np.array([centres_deg[name] for name in bins]).T
    percentages = [100 * scores.accuracy.value for scores in bins.values()]
    axes.scatter(yaws, pitches, 1100, percentages, marker="s", cmap="Blues", vmin=0, vmax=100)
    for yaw, pitch, percentage, scores in zip(yaws, pitches, percentages, bins.values(), strict=True):
        _annotate_percentage(axes, yaw, pitch, percentage, f"%\n({scores.count:,})")
    axes.set(xlabel="yaw, degrees", ylabel="pitch, degrees")
    axes.set(xlim=(yaws.min() - 12, yaws.max() + 12), ylim=(pitches.min() - 12, pitches.max() + 12))
    return figure


def _annotate_percentage(axes: Axes, x: float, y: float, percentage: float, suffix: str = "") -> None:
    colour = "white" if percentage > 55 else "black"
    axes.text(x, y, f"{percentage:.0f}{suffix}", ha="center", va="center", color=colour)


def _plot_sweep(sweep: list[SweepPoint], prior: str) -> Figure:
    figure, axes = _create_axes(3, f"{prior} prior")
    for step_s in sorted({point.step_s for point in sweep}):
        points = [point for point in sweep if (point.prior, point.step_s) == (prior, step_s)]
        lengths_s, percentages = zip(
            *((point.length_s, 100 * point.accuracy.value) for point in points), strict=True
        )
        axes.plot(lengths_s, percentages, "o-", label=f"step {step_s} s")
    all_percentages = [100 * point.accuracy.value for point in sweep]  # both priors share one scale
    axes.set(
        xlabel="window, s", ylabel="accuracy, %", ylim=(min(all_percentages) - 1, max(all_percentages) + 1)
    )
    axes.legend(frameon=False)
    return figure
