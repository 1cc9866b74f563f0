"""Train expressions, facial actions or gestures on your own photos or clips.

DATA is a CSV manifest with the columns path and label (and, if you have them, subject, clip, frame and split),
a directory or zip that holds one as index.csv, a directory for each label, or a known set such as CK+.
Columns named for facial actions, with intensities from 0 to 1, are learnt as actions.
Extracted features are cached, so a second run is quick, and a run stopped by Ctrl-C resumes.

examples:
  mien train faces.csv --out own.mien
  mien train CK+ --preset paper --out ck.mien
  mien train recording --adapt --out me.mien
  mien train recording --adapt --base me.mien --out me.mien
"""

import argparse
import shlex
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mien
from mien.actions import ARKIT_NAMES
from mien.errors import InputError, MienError, require
from mien.eyes import EYE_ACTION_NAMES
from mien.labels import is_gesture_label
from mien.messages import escape_control_characters, report
from mien_trainer.commands import forest_options as options
from mien_trainer.forest.config import PRESETS

if TYPE_CHECKING:
    from mien_trainer.data import Dataset, ExtractionResult, FrameTable


@dataclass
class _Outcome:
    """The model so far, and what the command has to report about it."""

    model: mien.Model
    additions: list[str] = field(default_factory=list)
    failed_gestures: list[str] = field(default_factory=list)
    errors: list[str] | None = None  # None until the skipped inputs have been reported


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL", help="the .mien file to write")
    parser.add_argument(
        "--adapt",
        action="store_true",
        help="keep the base model: fit its expressions to a small recording, and learn new labels as gestures",
    )
    options.add_forest_arguments(parser)


def run(args: argparse.Namespace) -> int:
    require("sklearn", "train")
    import mien_export

    # --adapt keeps all of the base model, so it may update that file.
    dataset = options.load_dataset(args, args.data, [args.out], [] if args.adapt else [args.base])
    dataset, base = dataset.select_split("train"), mien.load(args.base)
    if args.adapt and replace(options.build_config(args), seed=0) != PRESETS["default"]:
        raise InputError("--adapt keeps the base model's trees; omit the options that configure new ones")
    labels = [label for label in dataset.labels if label not in (dataset.rest_label, base.rest_label)]
    gestures = [label for label in labels if args.adapt and is_gesture_label(label, base)]
    _check_actions_are_kept(args, {*base.actions, *dataset.actions, *gestures})

    outcome = _Outcome(base)
    if gestures or dataset.actions:
        _train_actions(args, dataset, gestures, outcome)
    if labels != gestures or not (gestures or dataset.actions):
        _train_expressions(
            args, dataset.select_labels(base.labels) if args.adapt and base.labels else dataset, outcome
        )
    if outcome.additions:
        _check_actions_are_kept(args, outcome.model.actions)
        mien_export.save(outcome.model, args.out)
        print(
            escape_control_characters(
                f"{args.out}: {', '.join(outcome.additions)}, {args.out.stat().st_size / 1e6:.1f} MB"
            )
        )
    for line in _format_next_steps(args, dataset, outcome):
        print(escape_control_characters(line))
    return 1 if outcome.errors or outcome.failed_gestures else 0


def _check_actions_are_kept(args: argparse.Namespace, actions: Collection[str]) -> None:
    """Refuse to replace a model that has a custom gesture or action outside `actions`."""
    try:
        previous_actions = mien.load(args.out).actions if args.out.is_file() else ()
    except MienError:
        return
    if lost := [name for name in previous_actions if name not in actions and name not in ARKIT_NAMES]:
        message = (
            f"--out {args.out} has learnt {', '.join(lost)}, which this would erase; choose another --out"
        )
        if args.adapt:
            command = ["mien", "train", args.data, "--adapt", "--base", str(args.out), "--out", str(args.out)]
            message += (
                f", or add to it: {shlex.join(command + ['--labels', args.labels] * bool(args.labels))}"
            )
        raise InputError(message)


def _train_actions(
    args: argparse.Namespace, dataset: Dataset, gestures: list[str], outcome: _Outcome
) -> None:
    from mien_export.provenance import set_components
    from mien_trainer.actions.custom_actions import get_action_pool, train_custom_actions
    from mien_trainer.actions.custom_gestures import select_gesture_examples, train_custom_gestures
    from mien_trainer.data import extract_dataset

    model = outcome.model
    result = extract_dataset(dataset, model, get_action_pool(model), options.create_extraction_workers(args))
    _report_skipped_once(args, result, outcome)
    frames, regressor = result.frames, model.action_regressor
    if dataset.actions:
        regressor = train_custom_actions(regressor, frames, args.seed or 0)
    usable_examples = {}
    for name in gestures:
        examples = select_gesture_examples(regressor, frames, name)
        if examples.weak_takes:
            report(f"skipping {', '.join(examples.weak_takes)}, in which {name!r} looks like the other faces")
        if examples.is_usable:
            usable_examples[name] = examples
        else:
            report(f"the gesture {name!r} has no usable take, so this training omits it")
            outcome.failed_gestures.append(name)
    if usable_examples:
        regressor = train_custom_gestures(regressor, frames, usable_examples)
    if not (names := [*dataset.actions, *usable_examples]):
        return
    outcome.additions += [f"{'gesture' if name in usable_examples else 'action'} {name}" for name in names]
    description = f"{', '.join(names)} trained on {_get_data_name(args)} ({len(frames):,} faces)"
    model = _extend_component(model, "action_regressor", regressor, description)
    if not set(names).isdisjoint(EYE_ACTION_NAMES):  # the eye model would overwrite the user's own actions
        model = set_components(model, "", eye_model=None)
    outcome.model = model


def _train_expressions(args: argparse.Namespace, dataset: Dataset, outcome: _Outcome) -> None:
    import mien_export
    from mien_export.provenance import get_training_data, set_components
    from mien_trainer.data import extract_dataset
    from mien_trainer.forest.adaptation import adapt_to_frames, get_adaptable_classifier
    from mien_trainer.forest.training import train_classifier
    from mien_trainer.forest.training_data import choose_design, extract_training_data

    base, config, workers = outcome.model, options.build_config(args), options.create_extraction_workers(args)
    base_classifier = get_adaptable_classifier(base) if args.adapt else None
    dataset.check_trainable()
    if base_classifier:
        result = extract_dataset(dataset, base, base_classifier.pool, workers)
    else:
        config = choose_design(config, dataset, base)
        result = extract_training_data(config, dataset, base, workers, key_frames_only=True)
    _report_skipped_once(args, result, outcome)
    print(counts := _summarize_label_counts(result.frames, dataset))

    description = f"{_get_data_name(args)} ({counts})"
    if base_classifier:
        classifier = adapt_to_frames(base_classifier, result.frames, config.seed)
        model = _extend_component(base, "classifier", classifier, f"adapted to {description}")
    else:
        with options.create_training_workers(args, workers) as workers:
            classifier = train_classifier(result.frames, config, workers).classifier
        if classifier.encoder:
            description += f"; built on the base model's classifier: {get_training_data(base)['classifier']}"
        model = set_components(base, description, classifier=classifier)
    outcome.model = mien_export.prune_features(model)
    assert outcome.model.classifier
    tree_count, feature_count = sum(map(len, classifier.forests)), len(outcome.model.classifier.pool)
    outcome.additions.append(f"{classifier.kind.upper()}, {tree_count:,} trees, {feature_count:,} features")


def _extend_component(model: mien.Model, name: str, component: Any, description: str) -> mien.Model:
    """Replace a component by a fine-tuned one, whose training data still includes that of the original."""
    from mien_export.provenance import get_training_data, set_components

    original = get_training_data(model).get(name)
    is_repeated = original and original.endswith(description)
    training_data = "; ".join(filter(None, (original, None if is_repeated else description)))
    return set_components(model, training_data, **{name: component})


def _get_data_name(args: argparse.Namespace) -> str:
    """The full path could reveal a user's name to whoever receives the model."""
    return escape_control_characters(Path(args.data).absolute().name)


def _report_skipped_once(args: argparse.Namespace, result: ExtractionResult, outcome: _Outcome) -> None:
    if outcome.errors is None:
        _, outcome.errors = options.report_skipped_inputs(args, result)


def _summarize_label_counts(frames: FrameTable, dataset: Dataset) -> str:
    """Describe the training data, so that a misread or missing label is noticed at once."""
    counts = Counter(frames.labels[frames.is_key_frame & ~frames.is_mirrored].tolist())
    counts_by_name = {name: counts[index] for index, name in enumerate(frames.label_names)}
    if missing := [name for name, count in counts_by_name.items() if not count]:
        raise InputError(f"no face to train on shows {missing[0]!r}; add some, or exclude it with --labels")
    faces = ", ".join(f"{name} {count:,}" for name, count in counts_by_name.items())
    return f"faces: {faces}; subjects: {frames.subject_ids.max() + 1 if dataset.has_subjects else 'unnamed'}"


def _format_next_steps(args: argparse.Namespace, dataset: Dataset, outcome: _Outcome) -> Iterator[str]:
    if outcome.additions:
        has_custom_gestures = not set(outcome.model.actions) <= set(ARKIT_NAMES)
        command = ["mien", "run", "camera", "--model", str(args.out), *["--gestures"] * has_custom_gestures]
        yield f"Next: {shlex.join(command)}"
    if not (
        args.adapt and Path(args.data, "index.csv").is_file()
    ):  # `mien record` adds only to its own layout
        return
    command = ["mien", "record", args.data, "--labels", ",".join(outcome.failed_gestures) or "NAME"]
    if model_path := args.out if outcome.additions else args.base:
        command += ["--model", str(model_path)]
    subjects = {sequence[0].subject for sequence in dataset.sequences}
    if len(subjects) == 1 and (subject := subjects.pop()) not in ("", "me"):
        command += ["--subject", subject]
    purpose = (
        "To record again, more strongly and in good light" if outcome.failed_gestures else "To add a gesture"
    )
    yield f"{purpose}: {shlex.join(command)}"
