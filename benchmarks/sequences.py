"""Expressions in video from other sources than the training data, with and without the pairwise forests."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import mien
from comparison import create_parser, format_percent, load_london_people, print_table
from mien.expression import compute_mouth_opening
from mien.videofile import read_video
from mien_trainer.bundled.archives import read_archive
from mien_trainer.evaluation.protocols import drop_pairwise_forests
from streaming import StreamResult, add_timestamps, run_stream

COLUMNS = ["Mien", "Its static forest"]
LONDON_FPS, HELD_FPS, HELD_DURATION_S = 15, 3, 180
ACTOR_FPS = 6
CREMA_LABELS = {
    "NEU": "neutral",
    "ANG": "anger",
    "DIS": "disgust",
    "FEA": "fear",
    "HAP": "happiness",
    "SAD": "sadness",
}
BRIEF_S, OPEN_MOUTH = 0.3, 0.25  # the latter in eye distances


def report_london(models: Sequence[mien.Model], data: Path, tune: bool, held_duration_s: int) -> None:
    """Two seconds of a person's neutral photo, then one second of their smile, each scored at its last frame."""
    hits = defaultdict(list)
    for person in load_london_people(data, tune):
        for view in ("front", "left_3quarter", "right_3quarter"):
            neutral, smile = (person[view, label].pixels for label in ("neutral", "happiness"))
            frames = list(add_timestamps([neutral] * 2 * LONDON_FPS + [smile] * LONDON_FPS, LONDON_FPS))
            labels = np.array([run_stream(model, frames).frame_labels for model in models])
            for suffix in ("", ", front" if view == "front" else ", three-quarter"):
                hits[f"Neutral{suffix}"].append(labels[:, 2 * LONDON_FPS - 1] == "neutral")
                hits[f"Smiles{suffix}"].append(labels[:, -1] == "happiness")
            if view == "front":
                frames = list(
                    add_timestamps([neutral] * 2 * HELD_FPS + [smile] * held_duration_s * HELD_FPS, HELD_FPS)
                )
                last_labels = np.array([run_stream(model, frames).frame_labels[-1] for model in models])
                hits[f"Smiles, front, after {held_duration_s} s"].append(last_labels == "happiness")
    rows = [
        [name, len(cases), *map(format_percent, np.transpose(cases))] for name, cases in sorted(hits.items())
    ]
    print_table("London as streams, % right", ["", "Streams", *COLUMNS], rows)


def report_actor(models: Sequence[mien.Model], data: Path) -> None:
    """Each take follows another, neutral take, and is scored by its mean probabilities."""
    archive, takes = read_archive(data, "ravdess_actor01"), defaultdict(list)
    for row, image in zip(archive.rows, archive.images, strict=True):
        takes[row["clip"], row["label"]].append(np.pad(image, 48, mode="edge"))
    cases = []
    for take, frames in takes.items():
        lead_in = next((takes[other] for other in takes if other[1] == "neutral" and other != take), [])
        results = [run_stream(model, add_timestamps(lead_in + frames, ACTOR_FPS)) for model in models]
        cases.append((take[1], [choose_label(result, len(lead_in)) for result in results]))
    print_counts("The RAVDESS actor, speaking: takes right", cases)


def report_crema(models: Sequence[mien.Model], data: Path) -> None:
    """Each clip has a new stream, and is scored by its mean probabilities."""
    cases = []
    for path in sorted(data.glob("crema_d/*.flv")):
        labels = [choose_label(run_stream(model, read_video(path, grey=True))) for model in models]
        cases.append((CREMA_LABELS[path.stem.split("_")[2]], labels))
    print_counts("CREMA-D, two actors speaking: clips right", cases)


def choose_label(result: StreamResult, first_frame: int = 0) -> str | None:
    totals = result.probabilities[first_frame:].sum(axis=0)
    return result.labels[totals.argmax()] if totals.any() else None


def print_counts(title: str, cases: Sequence[tuple[str, list[str | None]]]) -> None:
    hits = defaultdict(list)
    for expected, predicted in cases:
        for name in ("All", expected.capitalize()):
            hits[name].append([label == expected for label in predicted])
    print_table(
        title,
        ["", "Count", *COLUMNS],
        [[name, len(rows), *np.sum(rows, axis=0)] for name, rows in hits.items()],
    )


def report_webcam(models: Sequence[mien.Model], data: Path) -> None:
    frames = list(read_video(data / "videos/webcam.mp4", grey=True))
    brief_count = BRIEF_S * (len(frames) - 1) / (frames[-1][1] - frames[0][1])
    results = [run_stream(model, frames) for model in models]
    is_open = [bool(face and compute_mouth_opening(face.landmarks) > OPEN_MOUTH) for face in results[0].faces]
    episodes = np.flatnonzero(np.diff([False, *is_open, False])).reshape(-1, 2)
    starts = [start for start, end in episodes if end - start >= brief_count]
    columns = []
    for result in results:
        labels = result.frame_labels
        run_lengths = [len(list(run)) for _, run in itertools.groupby(filter(None, labels))]
        shown_count = sum(
            bool(set(labels[start : start + int(brief_count) + 1]) - {None, "neutral"}) for start in starts
        )
        columns.append(
            [len(run_lengths) - 1, sum(length < brief_count for length in run_lengths[:-1]), shown_count]
        )
    names = [
        "Changes of label",
        f"Labels that last under {BRIEF_S} s",
        f"Open mouths with an expression within {BRIEF_S} s, of {len(starts)}",
    ]
    print_table("The webcam clip", ["", *COLUMNS], zip(names, *columns, strict=True))


if __name__ == "__main__":
    args = create_parser(__doc__, tune=True).parse_args()
    full = mien.load(args.model)
    assert full.classifier
    variants = full, replace(full, classifier=drop_pairwise_forests(full.classifier))
    report_london(variants, args.data, args.tune, 1 if args.smoke else HELD_DURATION_S)
    if not args.tune:
        report_actor(variants, args.data)
        report_crema(variants, args.data)
        report_webcam(variants, args.data)
