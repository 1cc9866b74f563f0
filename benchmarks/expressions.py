"""The six expressions on PEDFE, and false events in GRID's speech, with a new stream for each clip.

With --hold-out, the action network, the forests and the filter are retrained without each fold of people in turn.
Without it, the bundled model is scored on its own training people, which overstates its accuracy.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import mien
from comparison import create_parser, print_table
from mien.videofile import read_video
from mien_trainer.bundled import expressions, pedfe
from mien_trainer.bundled.clip_samples import list_grid_clips
from mien_trainer.bundled.face_samples import LABELS
from mien_trainer.bundled.recipe import create_runner
from mien_trainer.evaluation.protocols import drop_pairwise_forests
from streaming import StreamResult, run_stream


def train_without_subjects(
    model: mien.Model, data: Path, cache: Path, subjects: Collection[str]
) -> mien.Model:
    runner, held_out = create_runner(data, cache), expressions.create_model_stage(subjects)
    runner = replace(
        runner, stages=[held_out if stage.name == held_out.name else stage for stage in runner.stages]
    )
    runner.run_stages(runner.resolve_dependencies(["classifier", "action_regressor"]))
    names = "aligner", "occlusion_classifier", "action_regressor", "classifier"
    return replace(model, **{name: runner.load_result(name) for name in names})


def score_clip(result: StreamResult, label: str) -> tuple[bool, bool, bool]:
    """Return whether forced choice is right, whether the label has an event, and whether another label has one.

    Forced choice is the paper's rule: the label, other than neutral, with the highest probability in any frame.
    """
    peaks = result.probabilities.max(axis=0)[1:]
    is_chosen = peaks.any() and result.labels[1 + peaks.argmax()] == label
    return bool(is_chosen), label in result.event_labels, bool(result.event_labels - {label})


def print_scores(title: str, clips: Sequence[pedfe.PedfeClip], scores: np.ndarray) -> None:
    labels = np.array([clip.label for clip in clips])
    measures = {
        "Forced choice": scores[:, 0],
        "Clips with the right event": scores[:, 1],
        "Clips with an event of another label": scores[:, 2],
        "Raters": np.array([clip.rater_agreement for clip in clips]),
    }
    rows: list[list[object]] = [["Clips", *(np.sum(labels == label) for label in LABELS[1:]), "", len(clips)]]
    for name, values in measures.items():
        recalls = [values[labels == label].mean() for label in LABELS[1:] if label in labels]
        rows.append([name, *(f"{100 * value:.1f}" for value in (*recalls, np.mean(recalls), values.mean()))])
    print_table(title, ["%", *LABELS[1:], "Mean of labels", "All clips"], rows)


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument(
        "--hold-out", type=Path, metavar="CACHE", help="the cache directory of the bundled recipe"
    )
    options.add_argument(
        "--folds", type=int, default=pedfe.FOLD_COUNT, metavar="N", help="default: %(default)s"
    )
    args = options.parse_args()
    base, clips, grid = mien.load(args.model), pedfe.list_clips(args.data), list_grid_clips(args.data)
    subject_lists = (
        sorted({clip.subject for clip in clips}, key=int),
        sorted({subject for _, subject, _ in grid}),
    )
    scores, speech_events = np.zeros((2, len(clips), 3), bool), []
    for fold in range(args.folds):
        subjects = {subject for subject_list in subject_lists for subject in subject_list[fold :: args.folds]}
        model = train_without_subjects(base, args.data, args.hold_out, subjects) if args.hold_out else base
        assert model.classifier
        variants = model, replace(model, classifier=drop_pairwise_forests(model.classifier))
        for clip in (clip for clip in clips if clip.subject in subjects):
            frames = list(zip(*clip.read_frames(), strict=True))
            scores[:, clip.row_index] = [
                score_clip(run_stream(variant, frames), clip.label) for variant in variants
            ]
        paths = [path for path, subject, _ in grid if subject in subjects]
        speech_events += [bool(run_stream(model, read_video(path, grey=True)).events) for path in paths]

    people = "held-out people" if args.hold_out else "people who are not held out"
    print_scores(f"PEDFE, {people}", clips, scores[0])
    is_posed = np.array([clip.is_posed for clip in clips])
    print_scores("Posed clips only", [clip for clip in clips if clip.is_posed], scores[0, is_posed])
    print_scores("All clips, with the static forest alone", clips, scores[1])
    print(f"\nGRID, {people}: an event in {sum(speech_events)} of {len(speech_events)} clips of plain speech")


if __name__ == "__main__":
    main()
