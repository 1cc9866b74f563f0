"""The figures on training that no `mien` command prints. Times are CPU times on one core.

python benchmarks/forests.py pedfe --data DATA           # the paper's RF, full model and PCRF on real clips
python benchmarks/forests.py speech --data DATA          # false events of models trained on photos and clips
python benchmarks/forests.py adapt --data DATA           # `mien train --adapt` on one actor
python benchmarks/forests.py london --data DATA          # the five models on pairs of photos
python benchmarks/forests.py photos --data DATA          # `mien train` on 150 large photos
python benchmarks/forests.py scikit-learn --data DATA    # the static forest beside scikit-learn's
python benchmarks/forests.py pool --data CORPUS          # accuracy by the size of the pool
python benchmarks/forests.py timing --data CORPUS        # the paper preset's training and prediction times
python benchmarks/forests.py --smoke                     # all of them, on toy data
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import permutations
from pathlib import Path
from typing import NamedTuple, get_args

import cv2
import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import mien
from comparison import create_parser, print_table
from mien.expression import ExpressionState, Predictor
from mien.videofile import read_video
from mien_trainer.data import Dataset, FrameTable, extract_dataset, open_dataset
from mien_trainer.data.rows import Row
from mien_trainer.estimators import ForestClassifier
from mien_trainer.evaluation import HeldOut, OutOfBag, evaluate_classifier, evaluate_config
from mien_trainer.evaluation.scores import Scores
from mien_trainer.forest.adaptation import adapt_to_frames
from mien_trainer.forest.config import PRESETS, Kind, TrainingConfig
from mien_trainer.forest.training import train_classifier
from mien_trainer.forest.training_data import choose_design, extract_training_data
from mien_trainer.parallel import Workers

SERIAL = Workers(1)
CENTRAL_BIN, CK_CLIP_COUNT = 7, 309
TABLE_5_MS = {500: 2.6, 1000: 4.8, 2000: 7.8, 6000: 19.0}
PEDFE_TREE_COUNT = 150
SPEECH_CLIPS = {
    "GRID": ["talking/grid_*.mp4"],  # the base model was trained on these
    "Actors": ["videos/actor_neutral_*", "crema_d/*_NEU_*"],
}


@dataclass(frozen=True)
class Context:
    """With `is_smoke`, the forests are tiny and the toy clips stand in for the rendered corpus."""

    data: Path
    model_path: Path | None
    cache: Path | None
    is_smoke: bool

    @cached_property
    def model(self) -> mien.Model:
        return mien.load(self.model_path)

    def get_config(self, preset: str, **changes) -> TrainingConfig:
        config = replace(PRESETS[preset], **changes)
        if self.is_smoke:
            return replace(config, tree_count=12, feature_count=config.feature_count and 60, crop_size=None)
        return config

    def extract_training_frames(self, config: TrainingConfig, dataset: Dataset) -> FrameTable:
        return extract_training_data(config, dataset, self.model, Workers(1, cache=self.cache)).frames

    def extract_frames(self, dataset: Dataset, pool) -> FrameTable:
        return extract_dataset(dataset, self.model, pool, Workers(1, cache=self.cache)).frames

    def open_london_halves(self) -> tuple[Dataset, Dataset]:
        """Return the first half of the people and the second, without their profile views."""
        london = filter_dataset(open_dataset(self.data / "london.zip"), lambda row: "profile" not in row.path)
        subjects = sorted({sequence[0].subject for sequence in london.sequences})
        first_half = subjects[: len(subjects) // 2]
        return (
            filter_dataset(london, lambda row: row.subject in first_half),
            filter_dataset(london, lambda row: row.subject not in first_half),
        )

    def open_corpus(self) -> Dataset:
        """Return the rendered clips, nearest to the central pose bin first."""
        if self.is_smoke:
            actor = open_dataset(self.data / "ravdess_actor01.zip")
            sequences = [
                tuple(replace(row, subject=subject, pose_bin=str(CENTRAL_BIN)) for row in sequence)
                for subject in "abc"
                for sequence in actor.sequences
            ]
            return replace(actor, sequences=tuple(sequences))
        corpus = open_dataset(self.data)
        return replace(
            corpus,
            sequences=tuple(sorted(corpus.sequences, key=lambda s: abs(int(s[0].pose_bin) - CENTRAL_BIN))),
        )


class TrainingRun(NamedTuple):
    model: mien.Model
    cpu_s: float
    peak_mb: float


def filter_dataset(dataset: Dataset, predicate: Callable[[Row], bool]) -> Dataset:
    return replace(
        dataset, sequences=tuple(sequence for sequence in dataset.sequences if predicate(sequence[0]))
    )


def run_train_command(context: Context, header: str, rows: Iterable[tuple], *options: str) -> TrainingRun:
    """Run `mien train` on a manifest of `rows`, with an empty cache."""
    with tempfile.TemporaryDirectory() as name:
        manifest, output, cache = (Path(name, file_name) for file_name in ("faces.csv", "own.mien", "cache"))
        manifest.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
        command = [sys.executable, "-m", "mien_device", "train", manifest, "--out", output, "--cache", cache]
        command += ["--jobs", "1", *options, *["--base", context.model_path] * bool(context.model_path)]
        command += ["--features", "60", "--trees", "12", "--leaves", "vote"] * context.is_smoke
        pid = os.posix_spawn(sys.executable, command, os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)])
        usage = os.wait4(pid, 0)[2]
        return TrainingRun(mien.load(output), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def print_clip_scores(title: str, scores_by_model: dict[str, Scores]) -> None:
    labels = list(next(iter(scores_by_model.values())).labels)
    rows = [
        [
            name,
            scores.accuracy,
            scores.mean_recall,
            *(f"{100 * scores.labels[label].recall.value:.0f}" for label in labels),
        ]
        for name, scores in scores_by_model.items()
    ]
    print_table(title, ["Model", "Accuracy", "Mean recall", *labels], rows)


def compare_on_pedfe(context: Context) -> None:
    """The paper's trees, window and protocol, on the base model's pool."""
    config = context.get_config("paper", feature_count=None, crop_size=None, tree_count=PEDFE_TREE_COUNT)
    protocol = OutOfBag(context.extract_training_frames(config, open_pedfe(context)))
    scores = {
        kind.upper(): evaluate_config(protocol, replace(config, kind=kind), 1, SERIAL).get_scores("sequences")
        for kind in ("rf", "full", "pcrf")
    }
    print_clip_scores("PEDFE by clips, out of bag by person", scores)


def open_pedfe(context: Context) -> Dataset:
    return context.open_corpus() if context.is_smoke else open_dataset(context.data / "pedfe.zip")


def count_speech_events(context: Context) -> None:
    training_set, test_set = context.open_london_halves()
    default, pedfe = context.get_config("default"), open_pedfe(context)
    trainings = {
        "London's photos": (training_set, choose_design(default, training_set, context.model)),
        "London's photos, without the encoder": (training_set, default),
        "PEDFE's clips": (pedfe, choose_design(default, pedfe, context.model)),
        "PEDFE's clips, new forests": (
            pedfe,
            choose_design(replace(default, tree_count=default.tree_count or 192), pedfe, context.model),
        ),
    }
    models = {"Base model": context.model}
    for name, (dataset, config) in trainings.items():
        frames = context.extract_training_frames(config, dataset)
        models[name] = replace(context.model, classifier=train_classifier(frames, config, SERIAL).classifier)
    test_frames = context.extract_frames(test_set, frames.pool)
    rows = [
        [name, evaluate_classifier(model.classifier, test_frames).get_scores().accuracy]
        for name, model in models.items()
    ]
    for patterns in SPEECH_CLIPS.values():
        videos = [
            list(read_video(path, grey=True)) for pattern in patterns for path in context.data.glob(pattern)
        ]
        for row, model in zip(rows, models.values(), strict=True):
            row.append(f"{sum(has_event(model, video) for video in videos)} of {len(videos)}")
    print_table(
        "Clips of neutral speech with an event", ["Trained on", "London's other half", *SPEECH_CLIPS], rows
    )


def has_event(model: mien.Model, video: Iterable[tuple[np.ndarray, float]]) -> bool:
    stream, events = model.stream(), mien.Events()
    return any(events.update(stream.update(pixels, time_s), time_s) for pixels, time_s in video)


def evaluate_adaptation(context: Context) -> None:
    """The actor says two sentences in each expression. Adapt to one, and test on the other."""
    base, actor = context.model.classifier, open_dataset(context.data / "ravdess_actor01.zip", fps=6)
    if context.is_smoke:
        datasets = [actor, actor]
    else:
        sentences = sorted({sequence[0].clip.split("-")[5] for sequence in actor.sequences})
        datasets = [filter_dataset(actor, lambda row, s=s: row.clip.split("-")[5] == s) for s in sentences]
    halves = [context.extract_frames(dataset, base.pool) for dataset in datasets]
    london, rows = context.extract_frames(context.open_london_halves()[1], base.pool), []
    for name, (training_frames, test_frames) in zip(("first", "second"), permutations(halves), strict=True):
        classifiers = base, adapt_to_frames(base, training_frames)
        results = [
            evaluate_classifier(classifier, frames)
            for frames in (test_frames, london)
            for classifier in classifiers
        ]
        rows.append([f"the {name} half", *(result.get_scores().accuracy for result in results)])
    print_table(
        "Adaptation", ["Adapted to", "His other takes, before", "After", "London, before", "After"], rows
    )


def compare_on_london(context: Context) -> None:
    config = context.get_config("paper", span_views=True)
    training_set, test_set = context.open_london_halves()
    frames = context.extract_training_frames(config, training_set)
    photos = context.extract_frames(test_set, frames.pool)
    subject_rows = (
        np.flatnonzero(photos.subject_ids == subject) for subject in np.unique(photos.subject_ids)
    )
    pairs = np.array([pair for rows in subject_rows for pair in permutations(rows, 2)])
    is_same_view = np.equal(*np.rint(photos.poses_deg[:, 0] / 35)[pairs.T])
    subsets = {
        name: pairs[mask]
        for name, mask in (("Same view", is_same_view), ("Across views", ~is_same_view))
        if mask.any()
    }
    protocols = [HeldOut(frames, join_photo_pairs(photos, subset), "") for subset in subsets.values()]
    print_table(
        "London, by ordered pairs of photos",
        ["Model", *(f"{name} ({len(subset)} pairs)" for name, subset in subsets.items())],
        [
            [kind.upper()]
            + [
                evaluate_config(protocol, replace(config, kind=kind), 3, SERIAL).get_scores().accuracy
                for protocol in protocols
            ]
            for kind in get_args(Kind)
        ],
    )


def join_photo_pairs(photos: FrameTable, pairs: np.ndarray) -> FrameTable:
    """Return clips of two frames, of which the second is scored."""
    frames = photos.select_rows(pairs.ravel())
    sequence_ids, is_second = np.indices(pairs.shape).reshape(2, -1)
    labels, is_in_clip = np.where(is_second, frames.labels, -1), np.ones(len(frames), bool)
    return replace(
        frames, sequence_ids=sequence_ids, is_in_clip=is_in_clip, times_s=0.25 * is_second, labels=labels
    )


def train_on_large_photos(context: Context) -> None:
    """London's photos, enlarged to 12 megapixels with sensor noise, under labels that the base model lacks."""
    training_set, test_set = context.open_london_halves()
    subjects = sorted({sequence[0].subject for sequence in training_set.sequences})[:24]
    rows = [sequence[0] for sequence in training_set.sequences if sequence[0].subject in subjects]
    new_labels, side = {"neutral": "serious", "happiness": "cheerful"}, 300 if context.is_smoke else 3000
    noise = np.random.default_rng(0).integers(0, 8, (side, side * 4 // 3, 3), np.uint8)
    with tempfile.TemporaryDirectory() as directory:
        manifest_rows = []
        for index, row in enumerate((2 * rows)[:150]):
            image = cv2.resize(training_set.files.read_image(row.path), (side, side))
            image = cv2.copyMakeBorder(image, 0, 0, side // 6, side // 6, cv2.BORDER_REPLICATE)
            cv2.imwrite(path := f"{directory}/{index}.jpg", cv2.add(image, noise))
            manifest_rows.append((path, new_labels[row.label], row.subject))
        run = run_train_command(context, "path,label,subject", manifest_rows)
    frames = context.extract_frames(test_set, run.model.classifier.pool)
    frames = replace(frames, label_names=tuple(new_labels[label] for label in frames.label_names))
    accuracy = evaluate_classifier(run.model.classifier, frames).get_scores().accuracy
    header = ["Training", "Memory", f"Accuracy on {len(frames)} photos of other people"]
    print_table("Large photos", header, [[f"{run.cpu_s:.1f} s", f"{run.peak_mb:.0f} MB", accuracy]])


def compare_with_scikit_learn(context: Context) -> None:
    fer, rows = open_dataset(context.data / "ferplus.zip"), []
    datasets = {
        "FER+": (fer.select_split("train"), fer.select_split("val")),
        "London": context.open_london_halves(),
    }
    for data_name, halves in datasets.items():
        frames, test_frames = (context.extract_frames(half, context.model.classifier.pool) for half in halves)
        for name, forest in (
            ("scikit-learn", RandomForestClassifier(100, class_weight="balanced", random_state=0)),
            ("Mien", ForestClassifier(100, random_state=0)),
        ):
            start_s = time.process_time()
            forest.fit(frames.features, frames.labels)
            elapsed_s, predicted = time.process_time() - start_s, forest.predict(test_frames.features)
            scores = (
                metric(test_frames.labels, predicted) for metric in (accuracy_score, balanced_accuracy_score)
            )
            rows.append([data_name, name, *(f"{100 * score:.1f}" for score in scores), f"{elapsed_s:.2f} s"])
    print_table("Forests of 100 trees", ["Data", "Forest", "Accuracy", "Mean recall", "Training"], rows)


def sweep_pool_size(context: Context) -> None:
    central, rows = filter_dataset(context.open_corpus(), lambda row: int(row.pose_bin) == CENTRAL_BIN), []
    for feature_count in (60,) if context.is_smoke else (250, 1000, 4000, 20_000):
        config = context.get_config("paper", feature_count=feature_count, tree_count=100)
        protocol = OutOfBag(context.extract_training_frames(config, central))
        results = (
            evaluate_config(protocol, replace(config, kind=kind), 2, SERIAL) for kind in ("rf", "pcrf")
        )
        rows.append([f"{feature_count:,}", *(result.get_scores("sequences").accuracy for result in results)])
    print_table("Accuracy by sequences", ["Features", "RF", "PCRF"], rows)


def time_paper_preset(context: Context) -> None:
    """Every frame of the first clips is trained on, all in one bin, so that each tree's examples grow with the set."""
    corpus, table_rows = context.open_corpus(), []
    for clip_count in (CK_CLIP_COUNT,) if context.is_smoke else (CK_CLIP_COUNT, 10 * CK_CLIP_COUNT):
        rows = [row for sequence in corpus.sequences[:clip_count] for row in sequence]
        with tempfile.TemporaryDirectory() as directory:
            manifest_rows = []
            for index, row in enumerate(rows):
                with corpus.files.open_binary(row.path) as file:
                    (path := Path(directory, f"{index}{Path(row.path).suffix}")).write_bytes(file.read())
                manifest_rows.append(
                    (path, row.label, row.subject, row.clip, row.time_s or "", *(row.box or [""] * 4))
                )
            header = "path,label,subject,clip,time_s,x,y,w,h"
            run = run_train_command(context, header, manifest_rows, "--preset", "paper", "--kind", "pcrf")
        frames = context.extract_frames(
            replace(corpus, sequences=corpus.sequences[-50:]), run.model.classifier.pool
        )
        times_ms = (measure_prediction_ms(run.model.with_trees(count), frames) for count in TABLE_5_MS)
        table_rows.append(
            [
                f"{len(rows):,}",
                f"{run.cpu_s:.0f} s",
                f"{run.peak_mb:.0f} MB",
                *(f"{ms:.2f} ms" for ms in times_ms),
            ]
        )
    table_rows.append(["The paper's Table 5", "", "", *(f"{ms} ms" for ms in TABLE_5_MS.values())])
    print_table(
        "PCRF", ["Frames", "Training", "Memory", *(f"{count:,} trees" for count in TABLE_5_MS)], table_rows
    )


def measure_prediction_ms(model: mien.Model, frames: FrameTable) -> float:
    """Return the median time to classify a frame, once the window is full."""
    state, window, times_s = ExpressionState(Predictor(model.classifier)), model.classifier.window, []
    for index, features in enumerate(frames.features):
        start_s = time.thread_time()
        state.update(features, 0, 0, index * window.step_s)
        times_s.append(time.thread_time() - start_s)
    return 1000 * float(np.median(times_s[window.pair_count :]))


BENCHMARKS = {
    "pedfe": compare_on_pedfe,
    "speech": count_speech_events,
    "adapt": evaluate_adaptation,
    "london": compare_on_london,
    "photos": train_on_large_photos,
    "scikit-learn": compare_with_scikit_learn,
    "pool": sweep_pool_size,
    "timing": time_paper_preset,
}


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("benchmarks", nargs="*", metavar="BENCHMARK", help=f"any of {', '.join(BENCHMARKS)}")
    options.add_argument("--cache", type=Path, help="keep extracted features in this directory")
    args = options.parse_args()
    if not (args.benchmarks or args.smoke) or not set(args.benchmarks) <= BENCHMARKS.keys():
        options.error(f"BENCHMARK is {args.benchmarks}, expected some of {', '.join(BENCHMARKS)}")
    context = Context(args.data, args.model, args.cache, args.smoke)
    for name in args.benchmarks or BENCHMARKS:
        BENCHMARKS[name](context)


if __name__ == "__main__":
    main()
