"""The bundled model on single images, beside the peer: FER+'s clear labels, and FairFace's groups."""

from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np
from scipy.stats import binomtest

import mien
from comparison import create_parser, format_percent, print_table
from mien_trainer.bundled.archives import read_archive
from peers import LABELS, Peers
from streaming import add_timestamps, run_stream

STREAM_FPS = 5
CONFIDENCE_BINS = 15
YAWS_DEG = ((0, 10), (10, 20), (20, 30), (30, 90))


def analyze_whole_frame(model: mien.Model, image: np.ndarray) -> mien.Face:
    return model.analyze(image, boxes=[(0, 0, image.shape[1], image.shape[0])])[0]


def format_with_interval(hits: np.ndarray) -> str:
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci(method="wilson")
    return f"{format_percent(hits)} ({100 * low:.0f} to {100 * high:.0f})"


def compute_calibration_error(probabilities: np.ndarray, hits: np.ndarray) -> float:
    confidence = probabilities.max(axis=1)
    bins = (confidence * CONFIDENCE_BINS).astype(int).clip(max=CONFIDENCE_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - hits)).sum() / len(hits))


def report_ferplus(model: mien.Model, peers: Peers, data: Path, split: str) -> None:
    archive = read_archive(data, "ferplus", split)
    labelled_rows = [i for i, row in enumerate(archive.rows) if row["label"] in LABELS]
    images, expected = (
        [archive.images[i] for i in labelled_rows],
        np.array([LABELS.index(archive.rows[i]["label"]) for i in labelled_rows]),
    )
    mien_outputs = np.array(
        [[analyze_whole_frame(model, image).probabilities[label] for label in LABELS] for image in images]
    )
    outputs = mien_outputs, peers.mini_xception(images)
    hits = [probabilities.argmax(axis=1) == expected for probabilities in outputs]
    common = [k for k, label in enumerate(LABELS) if label != "disgust"]
    yaws = np.abs(archive.get_columns("yaw_deg")[labelled_rows, 0])

    def create_row(name: str, mask: np.ndarray) -> list[object]:
        return [name, mask.sum(), *(format_with_interval(hit[mask]) for hit in hits)]

    rows = [
        create_row("Accuracy", expected >= 0),
        [
            "Mean recall without disgust",
            "",
            *(format_percent([hit[expected == k].mean() for k in common]) for hit in hits),
        ],
        [
            "Expected calibration error",
            "",
            *(f"{compute_calibration_error(*pair):.3f}" for pair in zip(outputs, hits, strict=True)),
        ],
        *(create_row(f"Recall of {label}", expected == k) for k, label in enumerate(LABELS)),
        *(
            create_row(f"Accuracy at {low} to {high}° of yaw", (low <= yaws) & (yaws < high))
            for low, high in YAWS_DEG
        ),
    ]
    print_table(f"FER+ {split}, % with 95% intervals", ["", "Faces", "Mien", "mini-Xception"], rows)


def report_stream_starts(model: mien.Model, data: Path, split: str) -> None:
    """Of the faces whose still gets the right label, how many keep it after 2 s of a stream that starts with them."""
    archive, hits = read_archive(data, "ferplus", split), defaultdict(list)
    for row, image in zip(archive.rows, archive.images, strict=True):
        frame = np.pad(cv2.resize(image, (96, 96), interpolation=cv2.INTER_CUBIC), 32, mode="edge")
        if row["label"] in LABELS and [face.label for face in model.analyze(frame)] == [row["label"]]:
            label = run_stream(model, add_timestamps([frame] * 2 * STREAM_FPS, STREAM_FPS)).frame_labels[-1]
            hits[row["label"]] += [label == row["label"]] if label else []
    rows = [[label, len(hits[label]), format_percent(hits[label])] for label in LABELS]
    print_table(f"FER+ {split}: streams that keep the still's label", ["", "Tracked faces", "%"], rows)


def report_fairface(model: mien.Model, peers: Peers, data: Path, split: str) -> None:
    """FairFace has no expression labels, so this shows the labels that each group gets, not their accuracy."""
    archive = read_archive(data, "fairface", split)
    mien_outputs = np.array([analyze_whole_frame(model, image).label for image in archive.images])
    peer_outputs = np.array(LABELS)[peers.mini_xception(archive.images).argmax(axis=1)]
    label_groups = ("neutral",), ("happiness",), ("sadness",), ("anger",), ("disgust", "fear", "surprise")
    rows = []
    for column in ("race", "gender"):
        groups = np.array([row[column] for row in archive.rows])
        for group, count in sorted(Counter(groups).items()):
            fractions = [
                [
                    np.isin(predicted[groups == group], labels).mean()
                    for predicted in (mien_outputs, peer_outputs)
                ]
                for labels in label_groups
            ]
            rows.append([group.replace("_", " "), count, *(f"{a:.0%} ({b:.0%})" for a, b in fractions)])
    header = ["Group", "Faces", *(labels[0] for labels in label_groups[:-1]), "other"]
    print_table(f"FairFace {split}: the labels that Mien gives (and mini-Xception)", header, rows)


if __name__ == "__main__":
    args = create_parser(__doc__, tune=True, peer=True).parse_args()
    tested, split_name = mien.load(args.model), "tune" if args.tune else "val"
    with Peers(args.peers) as peer_process:
        report_ferplus(tested, peer_process, args.data, split_name)
        report_fairface(tested, peer_process, args.data, split_name)
    report_stream_starts(tested, args.data, split_name)
