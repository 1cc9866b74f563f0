"""Measure accuracy on people whom a model was not trained on.

With --model, it scores that model on DATA's val split, or on all of DATA if there are no splits. Otherwise it
trains as `mien train` would, and tests on --test, on DATA's val split, or else by subject: out-of-bag with vote
leaves, and in 5 folds with refined ones. Columns of facial actions are scored too.

examples:
  mien evaluate faces.csv --report report.html
  mien evaluate faces.csv --model own.mien --json scores.json
  mien evaluate CK+ --preset paper --compare --seeds 5
  mien evaluate BU-4DFE --preset paper --test BP4D --choices happiness,disgust+anger
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import mien
from mien.errors import InputError, require
from mien.files import replace_atomically
from mien.labels import normalize_label
from mien.messages import report
from mien.storage import BUNDLED
from mien_trainer.commands import forest_options as options
from mien_trainer.forest.config import PRESETS

if TYPE_CHECKING:
    from mien_trainer.data import Dataset, ExtractionResult
    from mien_trainer.evaluation.decisions import LabelGroups
    from mien_trainer.evaluation.report import Report
    from mien_trainer.evaluation.tables import Coverage

_DEFAULT_FOLD_COUNT = 5
_MAX_SEED_COUNT = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--model",
        nargs="?",
        const=BUNDLED,
        help="score this model, or with no name the bundled one; train nothing",
    )
    add("--test", metavar="OTHER", help="train on DATA, and test on this data set")
    add("--folds", type=int, metavar="K", help="test by K-fold cross-validation over subjects")
    add = parser.add_argument
    add("--compare", action="store_true", help="test all five of the paper's models, and sweep the window")
    add("--seeds", type=int, default=1, metavar="N", help="average over this many trainings (default: 1)")
    add(
        "--choices",
        metavar="A,B+C",
        help="force a choice among these; B+C adds two probabilities, and is called B",
    )
    add("--json", type=Path, metavar="FILE", help="write every figure to this file")
    add("--report", type=Path, metavar="FILE", help="write one HTML page with tables and plots")
    options.add_forest_arguments(parser)


def run(args: argparse.Namespace) -> int:
    require("sklearn", "train")

    if not 1 <= args.seeds <= _MAX_SEED_COUNT:
        raise InputError(f"--seeds must be from 1 to {_MAX_SEED_COUNT}, not {args.seeds}")
    dataset = _load_dataset(args, args.data)
    choices = args.choices.split(",") if args.choices else []
    groups = [list(map(normalize_label, choice.split("+"))) for choice in choices]
    evaluate_labels = _evaluate_model if args.model else _evaluate_training
    label_report = evaluate_labels(args, dataset, groups) if dataset.labels else None
    result = (
        label_report
        if label_report and not dataset.actions
        else _evaluate_actions(args, dataset, label_report)
    )
    for path, format_content in ((args.json, result.format_json), (args.report, result.format_html)):
        if path:
            with replace_atomically(path) as temporary_path:
                temporary_path.write_text(format_content(), "utf-8", "replace")
    print(result.format_text())
    return 1 if result.errors else 0


def _evaluate_model(args: argparse.Namespace, dataset: Dataset, groups: LabelGroups) -> Report:
    from mien_trainer.data import extract_dataset
    from mien_trainer.evaluation import evaluate_classifier
    from mien_trainer.evaluation.decisions import DecisionRule
    from mien_trainer.evaluation.report import Report

    if args.compare or args.seeds > 1 or args.base or options.build_config(args) != PRESETS["default"]:
        raise InputError("--model scores that model as it is; omit the options that train one")
    model = mien.load(args.model)
    if model.classifier is None:
        raise InputError(f"{args.model} has no classifier; train one with `mien train`")
    DecisionRule.from_labels(model.labels, model.rest_label, groups)  # validates --choices before any work
    test_set, workers = dataset.select_split("val", "test"), options.create_extraction_workers(args)
    extracted = extract_dataset(test_set.select_labels(model.labels), model, model.classifier.pool, workers)
    return Report(
        " ".join([args.data, *(f"({split})" for split in test_set.splits)]),
        _get_model_name(args),
        _compute_coverage(test_set, model.labels, extracted),
        *options.report_skipped_inputs(args, extracted),
        label_results=evaluate_classifier(model.classifier, extracted.frames, groups),
    )


def _evaluate_training(args: argparse.Namespace, dataset: Dataset, groups: LabelGroups) -> Report:
    from mien_trainer.data import extract_dataset
    from mien_trainer.evaluation import CrossValidation, HeldOut, OutOfBag, compare_kinds, evaluate_config
    from mien_trainer.evaluation.decisions import DecisionRule
    from mien_trainer.evaluation.protocols import Protocol
    from mien_trainer.evaluation.report import Report
    from mien_trainer.forest.training_data import choose_design, extract_training_data

    config = options.build_config(args)
    base = mien.load(args.base)
    workers = options.create_extraction_workers(args)
    training_set = dataset.select_split("train")
    training_set.check_trainable()
    labels = tuple(dict.fromkeys(filter(None, (training_set.rest_label, *training_set.labels))))
    DecisionRule.from_labels(labels, training_set.rest_label, groups)  # validates --choices before any work
    test_set = _select_test_set(args, dataset)
    fold_count = 0 if test_set else _choose_fold_count(args, training_set)

    model_name = f"The {args.preset} preset" + ", with options," * (config != PRESETS[args.preset])
    if not args.compare:  # the paper's five models all read the pool's features
        config = choose_design(config, training_set, base)

    extracted = [
        extract_training_data(config, training_set, base, workers, key_frames_only=test_set is not None)
    ]
    frames = extracted[0].frames
    protocol: Protocol
    if test_set:
        extracted.append(extract_dataset(test_set.select_labels(labels), base, frames.pool, workers))
        test_name = args.test or f"the {min(test_set.splits)} split"
        protocol = HeldOut(frames, extracted[1].frames, f"tested on {test_name}")
    elif args.folds is None and config.leaf_kind == "vote":
        protocol = OutOfBag(frames)
    else:
        protocol = CrossValidation(frames, fold_count)
    skipped = options.report_skipped_inputs(args, *extracted)
    with options.create_training_workers(args, workers) as workers:
        evaluate = compare_kinds if args.compare else evaluate_config
        results = evaluate(protocol, config, args.seeds, workers, groups)
    coverage = _compute_coverage(test_set or training_set, labels, extracted[-1])
    return Report(args.data, model_name, coverage, *skipped, label_results=results)


def _evaluate_actions(args: argparse.Namespace, dataset: Dataset, label_report: Report | None) -> Report:
    """Score the data set's actions with the same choice of protocol as for its labels."""
    from mien_trainer.actions.custom_actions import get_action_pool, train_custom_actions
    from mien_trainer.data import extract_dataset
    from mien_trainer.evaluation.action_scores import cross_validate_actions, predict_actions, score_actions
    from mien_trainer.evaluation.report import Report

    model = mien.load(args.model or args.base)
    workers = options.create_extraction_workers(args)
    seed = args.seed or 0
    if args.model and not (label_report or set(dataset.actions) & set(model.actions)):
        raise InputError(f"the model has no action {dataset.actions[0]!r}; learn it with `mien train`")
    training_set = None if args.model else dataset.select_split("train")
    test_set = dataset.select_split("val", "test") if args.model else _select_test_set(args, dataset)
    if test_set and not test_set.actions:
        raise InputError(f"no face to test on in {test_set.name} has an action's intensity; fill some in")
    fold_count = _choose_fold_count(args, training_set) if training_set and not test_set else 0
    pool = get_action_pool(model)
    extracted = [extract_dataset(part, model, pool, workers) for part in (training_set, test_set) if part]
    frames, regressor = extracted[-1].frames, model.action_regressor
    if fold_count:
        predicted = cross_validate_actions(regressor, frames, fold_count, seed)
        protocol = f"{fold_count}-fold by subject"
    elif training_set:
        predicted = predict_actions(train_custom_actions(regressor, extracted[0].frames, seed), frames)
        protocol = "held out"
    else:
        predicted, protocol = predict_actions(regressor, frames), "as the model is"
    result = label_report or Report(
        args.data,
        "New actions" if training_set else _get_model_name(args),
        _compute_coverage(dataset, (), extracted[-1]),
        *options.report_skipped_inputs(args, *extracted),
    )
    return replace(result, action_results=score_actions(predicted, frames, protocol))


def _load_dataset(args: argparse.Namespace, path: str) -> Dataset:
    return options.load_dataset(args, path, [args.json, args.report], [args.base, args.model])


def _get_model_name(args: argparse.Namespace) -> str:
    return "The bundled model" if args.model == BUNDLED else args.model


def _select_test_set(args: argparse.Namespace, dataset: Dataset) -> Dataset | None:
    if args.test:
        return _load_dataset(args, args.test).select_split("val", "test")
    return dataset.select_split("val", "test") if args.folds is None and dataset.splits - {"train"} else None


def _choose_fold_count(args: argparse.Namespace, dataset: Dataset) -> int:
    subject_count = len({sequence[0].subject or sequence for sequence in dataset.sequences})
    if subject_count < 2:
        raise InputError(
            f"{args.data} has one subject, so no one is left to test on; give other data with --test"
        )
    if args.folds is not None and not 2 <= args.folds <= subject_count:
        raise InputError(
            f"--folds must be from 2 to the number of subjects, {subject_count}, not {args.folds}"
        )
    if not dataset.has_subjects:
        report(f"{args.data} names no subjects, so a person who appears twice will inflate the scores")
    return args.folds or min(_DEFAULT_FOLD_COUNT, subject_count)


def _compute_coverage(dataset: Dataset, labels: tuple[str, ...], extracted: ExtractionResult) -> Coverage:
    from mien_trainer.evaluation.tables import Coverage

    no_face_count = len(extracted.no_face_paths)
    return Coverage(
        int((~extracted.frames.is_mirrored).sum()) + no_face_count,
        no_face_count,
        len(extracted.errors),
        tuple(label for label in dataset.labels if label not in labels),
    )
