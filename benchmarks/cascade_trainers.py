"""Accuracy against features per window, for each cascade trainer over its setting for speed.

python benchmarks/cascade_trainers.py --data DATA --plot cascade-trainers.png
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from comparison import create_parser
from mien.detection import Cascade, Grid, Scanner, build_pyramid
from mien.image import Image
from mien_trainer.bundled.archives import read_archive
from mien_trainer.bundled.detector import WINDOW, annotate_outline, load_faces
from mien_trainer.cascade.fcboost import FCBoost
from mien_trainer.cascade.features import FEATURES
from mien_trainer.cascade.negatives import NegativeMiner
from mien_trainer.cascade.positives import PoseRange, sample_positives
from mien_trainer.cascade.stagewise import Stagewise
from mien_trainer.cascade.task import CascadeTrainer, StoppingCriteria, TrainingTask
from mien_trainer.cascade.window import AnnotatedImage

ETAS, STAGE_FALSE_RATES = (0.0003, 0.001, 0.003, 0.01), (0.2, 0.5, 0.7)
TRAINERS: dict[str, dict[float, CascadeTrainer]] = {
    "Viola-Jones": {rate: Stagewise(False, rate) for rate in STAGE_FALSE_RATES},
    "Chain": {rate: Stagewise(True, rate) for rate in STAGE_FALSE_RATES},
    "FCBoost, last-stage": {eta: FCBoost(False, eta) for eta in ETAS},
    "FCBoost, multiplicative": {eta: FCBoost(True, eta) for eta in ETAS},
}
CRITERIA = StoppingCriteria(detection_rate=0.8, false_rate=1e-3, max_learners=100, negative_count=3000)


class Measurement(NamedTuple):
    features_per_window: float
    false_rate: float
    detection_rate: float


def measure_cascade(cascade: Cascade, positives: np.ndarray, backgrounds: list[Image]) -> Measurement:
    sizes = cascade.stages[:, :2].sum(axis=1)
    passed = [
        _measure_acceptance(_truncate_cascade(cascade, count + 1), backgrounds) for count in range(len(sizes))
    ]
    scanner = Scanner(cascade)
    detection_rate = np.mean(
        [len(scanner.scan_tile(Image(window), Grid(0, 0, 1, 1, 1))) for window in positives]
    )
    return Measurement(
        cascade.thresholds.shape[1] * sizes @ [1, *passed[:-1]], passed[-1], float(detection_rate)
    )


def _truncate_cascade(cascade: Cascade, count: int) -> Cascade:
    learners = cascade.stages[:count, :2].sum()
    arrays = {name: getattr(cascade, name)[:learners] for name in ("tests", "thresholds", "votes")}
    return replace(cascade, stages=cascade.stages[:count], **arrays)


def _measure_acceptance(cascade: Cascade, backgrounds: list[Image]) -> float:
    scanner, passed, windows = Scanner(cascade), 0, 0
    for background in backgrounds:
        for level in build_pyramid(cascade, background.width, background.height, 100):
            passed += len(scanner.scan_tile(background, level))
            windows += level.columns * level.rows
    return passed / windows


def plot_results(results: dict[str, dict[float, Measurement]], feature: str, path: Path) -> None:
    figure = Figure((7, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, runs in results.items():
        costs, false_rates, _ = np.transpose(list(runs.values()))
        (line,) = axes.loglog(costs, false_rates, "o-", label=name)
        for setting, *point in zip(runs, costs, false_rates, strict=True):
            axes.annotate(
                f"{setting:g}", point, (4, 4), textcoords="offset points", size=8, color=line.get_color()
            )
    axes.set(xlabel="features per window", ylabel="fraction of background windows accepted")
    axes.set_title(
        f"At most {CRITERIA.max_learners} {feature} learners, "
        f"trained to keep {CRITERIA.detection_rate:.0%} of face windows\n"
        "Labels: η for FCBoost, and each stage's false rate for the others",
        size=10,
    )
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("{x:g}")
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--feature", choices=FEATURES, default="haar")
    options.add_argument("--plot", type=Path)
    args = options.parse_args()
    criteria = replace(CRITERIA, max_learners=1, negative_count=50) if args.smoke else CRITERIA
    window_counts = (50, 50, 50) if args.smoke else (5000, 1500, 4000)
    rng, pose_range = np.random.default_rng(0), PoseRange(mirror=True)
    backgrounds = [AnnotatedImage(pixels) for pixels in read_archive(args.data, "backgrounds", "fit").images]
    positives, held_out, test_positives = (
        sample_positives(
            [*map(annotate_outline, load_faces(args.data, "fairface", split))],
            backgrounds,
            count,
            WINDOW,
            pose_range,
            rng,
        )
        for split, count in zip(("fit", "tune", "val"), window_counts, strict=True)
    )
    test_backgrounds = [Image(pixels) for pixels in read_archive(args.data, "backgrounds", "val").images]

    results: dict[str, dict[float, Measurement]] = {name: {} for name in TRAINERS}
    print(f"{'trainer':<25}{'setting':>8}{'stages':>8}{'learners':>9}{'features':>9}{'false':>9}{'found':>7}")
    for name, trainers in TRAINERS.items():
        for setting, trainer in trainers.items():
            rng = np.random.default_rng(1)
            task = TrainingTask(
                FEATURES[args.feature](WINDOW),
                positives,
                held_out,
                NegativeMiner(backgrounds, WINDOW, rng),
                criteria,
            )
            cascade = trainer(task, rng).cascade
            results[name][setting] = cost, false_rate, detection_rate = measure_cascade(
                cascade, test_positives, test_backgrounds
            )
            sizes = f"{len(cascade.stages):8}{len(cascade.votes):9}"
            print(
                f"{name:<25}{setting:8g}{sizes}{cost:9.1f}{false_rate:9.1e}{detection_rate:7.1%}", flush=True
            )
    if args.plot:
        plot_results(results, args.feature, args.plot)


if __name__ == "__main__":
    main()
