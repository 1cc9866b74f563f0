"""The options that `mien train` and `mien evaluate` share."""

import argparse
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from mien.errors import InputError, ModelError
from mien.expression import Window
from mien.files import PathLike, check_outputs, replace_atomically
from mien.labels import normalize_label
from mien.messages import report
from mien_trainer.forest.config import PRESETS, Kind, TrainingConfig
from mien_trainer.parallel import Workers, add_worker_arguments, create_workers

if TYPE_CHECKING:
    from mien_trainer.data import Dataset, ExtractionResult

_MAX_LISTED_PATHS = 5


def add_forest_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the data").add_argument
    add(
        "data",
        metavar="DATA",
        help="a CSV manifest; or a directory or zip with index.csv, label directories or a known set",
    )
    add("--labels", metavar="A,B", help="use only these labels")
    add("--rest-label", metavar="LABEL", help="the label of a resting face (default: neutral)")
    add("--fps", type=float, default=30.0, help="the rate of clips whose frames have no times (default: 30)")
    add("--no-face", type=Path, metavar="FILE", help="list the images with no face in this text file")
    add("--base", metavar="MODEL", help="the model that finds faces and landmarks (default: the bundled one)")

    add = parser.add_argument_group("the model (defaults come from the preset)").add_argument
    add(
        "--preset",
        choices=PRESETS,
        default="default",
        help="the most accurate settings, or the paper's Table 1",
    )
    add("--kind", choices=get_args(Kind), help="which of the paper's models (default: chosen from the data)")
    for option, field_name, description in (
        ("--features", "feature_count", "sample a new pool of this many features"),
        ("--trees", "tree_count", "trees in each forest"),
        ("--drawn", "sampled_tree_count", "trees sampled for a frame or a pair (default: --trees)"),
        ("--depth", "max_depth", "the maximum depth of a tree"),
        ("--thresholds", "threshold_count", "thresholds tried for each candidate"),
    ):
        add(option, dest=field_name, type=int, metavar="N", help=description)
    add(
        "--candidates",
        dest="candidate_counts",
        type=int,
        nargs=3,
        metavar="N",
        help="distances, angles and boxes tried at a node",
    )
    add(
        "--leaves",
        dest="leaf_kind",
        choices=("vote", "refined"),
        help="the paper's votes, or scores fitted jointly",
    )
    add("--impurity", choices=("gini", "entropy"))
    add("--span-views", action="store_true", default=None, help="also pair frames from different pose bins")
    add(
        "--window",
        dest="length_s",
        type=float,
        metavar="SECONDS",
        help="pair with frames this far back, and not with the neutral baseline",
    )
    add("--step", dest="step_s", type=float, metavar="SECONDS", help="the time between those frames")
    add("--prior", choices=("static", "dynamic"), help="which forests estimate the label of an earlier frame")
    add("--seed", type=int, metavar="N")
    add_worker_arguments(parser)


def build_config(args: argparse.Namespace) -> TrainingConfig:
    preset = PRESETS[args.preset]
    try:
        window_options = _get_given_options(args, Window)
        window = replace(preset.window or Window(), **window_options) if window_options else preset.window
    except ModelError as error:
        raise InputError(f"--window and --step do not fit: {error}") from error
    is_boosted = preset.is_boosted and args.leaf_kind != "vote"
    if is_boosted and any(
        value is not None for value in (args.candidate_counts, args.threshold_count, args.impurity)
    ):
        raise InputError(
            "--candidates, --thresholds and --impurity are for the paper's trees; add --leaves vote"
        )
    return replace(preset, **_get_given_options(args, TrainingConfig), window=window, is_boosted=is_boosted)


def _get_given_options(args: argparse.Namespace, dataclass_type: Any) -> dict[str, Any]:
    values = {field.name: getattr(args, field.name, None) for field in fields(dataclass_type)}
    return {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in values.items()
        if value is not None
    }


def load_dataset(
    args: argparse.Namespace,
    path: str,
    output_paths: Iterable[Path | None],
    model_paths: Iterable[PathLike | None],
) -> Dataset:
    """Open a data set, and reject at once any output that is not writable or would replace an input."""
    from mien_trainer.data import open_dataset

    dataset = open_dataset(path, args.fps, args.rest_label and normalize_label(args.rest_label))
    check_outputs((*output_paths, args.no_face), chain(model_paths, dataset.iterate_paths()))
    if not args.labels:
        return dataset
    labels = [normalize_label(label) for label in args.labels.split(",")]
    if path == args.data and (unknown := set(labels) - {*dataset.labels, dataset.rest_label}):
        raise InputError(f"--labels names {min(unknown)!r}, but {path} has only {', '.join(dataset.labels)}")
    return dataset.select_labels(labels)


def create_extraction_workers(args: argparse.Namespace) -> Workers:
    return create_workers(args, Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mien"))


@contextmanager
def create_training_workers(args: argparse.Namespace, workers: Workers) -> Iterator[Workers]:
    """Cache trees only until the command succeeds: they serve to resume it, and would soon fill a disk."""
    import joblib

    if workers.cache is None:
        yield workers
        return
    command = {name: value for name, value in vars(args).items() if name not in ("jobs", "dask")}
    cache_directory = Path(workers.cache, "unfinished", joblib.hash(command))
    yield replace(workers, cache=cache_directory)
    shutil.rmtree(cache_directory, ignore_errors=True)


def report_skipped_inputs(
    args: argparse.Namespace, *results: ExtractionResult
) -> tuple[list[str], list[str]]:
    """Report and return the images with no face, and the errors of unreadable files."""
    no_face_paths = [path for result in results for path in result.no_face_paths]
    errors = [error for result in results for error in result.errors]
    for error in errors:
        report(error)
    if no_face_paths:
        unlisted_count = len(no_face_paths) - _MAX_LISTED_PATHS
        suffix = f" and {unlisted_count:,} more (--no-face FILE lists them)" if unlisted_count > 0 else ""
        report(f"no face in {', '.join(no_face_paths[:_MAX_LISTED_PATHS])}{suffix}")
    if args.no_face:
        with replace_atomically(args.no_face) as temporary_path:
            temporary_path.write_text(
                "".join(f"{path}\n" for path in no_face_paths), "utf-8", "surrogateescape"
            )
    return no_face_paths, errors
