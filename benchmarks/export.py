"""The cost of an export: the accuracy at each size, and the agreement and the speed of the ONNX graphs."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import mien
from comparison import create_parser, format_percent, print_table
from mien.storage import BUNDLED
from mien.storage.onnx_directory import BOX_GRAPH_FILE, PIPELINE_GRAPH_FILE, open_session
from mien.videofile import read_video
from mien_export import shrink, to_bytes
from mien_export.budget import compute_min_bytes
from mien_export.onnx import save_onnx
from mien_export.summary import format_size
from mien_trainer.bundled.archives import read_archive
from peers import Peers

BUDGETS = 600_000, 500_000, 400_000
ACTOR_CLIPS = "videos/actor_*.mp4"
CLIP_PATTERNS = ACTOR_CLIPS, "videos/webcam.mp4", "crema_d/*.flv"
FER_BOXES = np.float32([(0, 0, 48, 48)])
BATCH_FRAMES, TIMED_FRAMES = 5, 50  # each program runs one batch in turn, on the first frames of each clip
MIN_BOX_OVERLAP = 0.9  # for two boxes to be the same face

Clip = list[tuple[np.ndarray, float]]
Row = list[object]


def run_streams(model: mien.Model, clips: Sequence[Clip]) -> list[mien.Face | None]:
    """Return the first face of each frame."""
    streams = (model.stream() for _ in clips)
    frames = (stream.update(*frame) for stream, clip in zip(streams, clips, strict=True) for frame in clip)
    return [faces[0] if faces else None for faces in frames]


def get_labels(faces: Sequence[mien.Face | None]) -> np.ndarray:
    return np.array([face.label if face else "" for face in faces])


def measure_sizes(
    model: mien.Model,
    images: Sequence[np.ndarray],
    labels: Sequence[str],
    clips: Sequence[Clip],
    budgets: Sequence[int],
) -> Iterator[Row]:
    min_bytes, full_bytes = compute_min_bytes(model), len(to_bytes(model))
    for budget in (None, *(budget for budget in budgets if min_bytes < budget < full_bytes), min_bytes):
        compressed = shrink(model, max_bytes=budget) if budget else model
        faces = [compressed.analyze(image, FER_BOXES)[0] for image in images]
        actions = np.array([[*face.actions.values()] for face in faces])
        stream_labels = get_labels(run_streams(compressed, clips))
        if budget is None:
            full_actions, full_labels = actions, stream_labels
            is_expression = ~np.isin(full_labels, ("", model.rest_label))
        yield [
            f"{budget // 1000}kB" if budget else "None",
            format_size(len(to_bytes(compressed))),
            sum(map(len, compressed.classifier.forests)),
            format_percent(get_labels(faces) == labels),
            f"{np.abs(actions - full_actions).mean():.3f}",
            format_percent(stream_labels == full_labels),
            f"{format_percent((stream_labels == full_labels)[is_expression])} of {is_expression.sum()}",
        ]


def compare_graph(model: mien.Model, session: Any, images: Sequence[np.ndarray], **inputs: np.ndarray) -> Row:
    """An image agrees if the graph gives as many faces as `analyze`, each with the same box and label."""
    agreements, errors = [], []
    for image in images:
        faces = model.analyze(image, **inputs)
        landmarks, probabilities = session.run(["landmarks", "probabilities"], {"image": image, **inputs})
        is_same = len(faces) == len(landmarks)
        for face, points, row in zip(faces, landmarks, probabilities, strict=False):
            is_same &= face.box.overlap(mien.Box.from_points(points)) > MIN_BOX_OVERLAP
            is_same &= face.label == model.labels[row.argmax()]
            errors.append(np.abs(row - [*face.probabilities.values()]).max())
        agreements.append(is_same)
    return [len(images), len(errors), format_percent(agreements), f"{max(errors, default=0):.1g}"]


def compare_streams(model: mien.Model, exported: mien.Model, clips: Sequence[Clip]) -> Row:
    native, onnx = run_streams(model, clips), run_streams(exported, clips)
    errors = [
        max(abs(first.probabilities[label] - second.probabilities[label]) for label in model.labels)
        for first, second in zip(native, onnx, strict=True)
        if first and second
    ]
    return [
        len(native),
        len(errors),
        format_percent(get_labels(native) == get_labels(onnx)),
        f"{max(errors):.1g}",
    ]


def measure_speeds(
    model: mien.Model, exported: mien.Model, sessions: dict[str, Any], peers: Peers, paths: Sequence[Path]
) -> list[Row]:
    durations_s: dict[str, list[float]] = defaultdict(list)

    def time_call(name: str, function: Callable[..., Any], *arguments: Any) -> None:
        start_s = time.process_time()
        function(*arguments)
        durations_s[name].append(time.process_time() - start_s)

    for path in paths:
        frames = islice(read_video(path), TIMED_FRAMES)
        streams = {"A stream with `--onnx`": exported.stream(), "A stream in the kernels": model.stream()}
        is_first_batch = True
        while batch := list(islice(frames, BATCH_FRAMES)):
            images = [cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame, _ in batch]
            inputs = [{"image": image, "boxes": np.float32([model.detect(image)[0].box])} for image in images]
            for image in images:
                time_call(
                    f"`{PIPELINE_GRAPH_FILE}`", sessions[PIPELINE_GRAPH_FILE].run, None, {"image": image}
                )
            for feed in inputs:
                time_call(f"`{BOX_GRAPH_FILE}`", sessions[BOX_GRAPH_FILE].run, None, feed)
            for image in images:
                time_call("`analyze` in the kernels", model.analyze, image)
            for name, stream in streams.items():
                for frame in batch:
                    time_call(name, stream.update, *frame)
            seconds, _ = peers.face_mesh([frame for frame, _ in batch], 1, restart=is_first_batch)
            durations_s["MediaPipe Face Mesh, tracking"] += seconds
            is_first_batch = False
    return [[name, f"{1e3 * np.mean(seconds):.2f}"] for name, seconds in durations_s.items()]


def main() -> None:
    options = create_parser(__doc__, tune=True, peer=True)
    options.add_argument("--only", choices=("sizes", "agreement", "speed"))
    args = options.parse_args()
    model, split = mien.load(args.model or BUNDLED), "tune" if args.tune else "val"
    if args.only != "speed":
        ferplus = read_archive(args.data, "ferplus", split)
        indices = [index for index, row in enumerate(ferplus.rows) if row["label"] in model.labels]
        images, labels = [ferplus.images[i] for i in indices], [ferplus.rows[i]["label"] for i in indices]
        paths = [path for pattern in CLIP_PATTERNS for path in sorted(args.data.glob(pattern))]
        clips = [list(read_video(path, grey=True)) for path in paths]
    if args.only in (None, "sizes"):
        header = (
            "Budget",
            "File",
            "Trees",
            "FER+, %",
            "Action error",
            "Same label in video, %",
            "In expressions, %",
        )
        print_table(
            "Sizes", header, measure_sizes(model, images, labels, clips, () if args.smoke else BUDGETS)
        )
    if args.only == "sizes":
        return

    with tempfile.TemporaryDirectory() as name:
        save_onnx(model, name)
        contents = {file: Path(name, file).read_bytes() for file in (PIPELINE_GRAPH_FILE, BOX_GRAPH_FILE)}
        exported = mien.load(name)
    sessions = {file: open_session(content) for file, content in contents.items()}
    print_table("Graphs", ("File", "Size"), ([file, format_size(len(c))] for file, c in contents.items()))
    if args.only != "speed":
        pipeline = sessions[PIPELINE_GRAPH_FILE]
        rows = {
            f"`{PIPELINE_GRAPH_FILE}`, London": compare_graph(
                model, pipeline, read_archive(args.data, "london").images
            ),
            f"`{PIPELINE_GRAPH_FILE}`, backgrounds": compare_graph(
                model, pipeline, read_archive(args.data, "backgrounds", split).images
            ),
            f"`{BOX_GRAPH_FILE}`, FER+": compare_graph(
                model, sessions[BOX_GRAPH_FILE], images[::4], boxes=FER_BOXES
            ),
            "`--onnx`, video": compare_streams(model, exported, clips),
        }
        header = "Graph and data", "Images", "Faces", "Same faces and labels, %", "Largest probability error"
        print_table("Agreement with the kernels", header, ([name, *row] for name, row in rows.items()))
    if args.only != "agreement":
        with Peers(args.peers) as peers:
            speeds = measure_speeds(model, exported, sessions, peers, sorted(args.data.glob(ACTOR_CLIPS)))
        print_table("CPU time, one face at 640×480", ("Program", "ms a frame"), speeds)


if __name__ == "__main__":
    main()
