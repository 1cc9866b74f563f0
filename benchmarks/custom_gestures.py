"""Custom gestures, trained on a recording like those of `mien record` and detected in a video under other light.

python benchmarks/custom_gestures.py --data DATA
"""

import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

import mien
from comparison import create_parser, print_table
from mien_device.recording import SAMPLES_PER_S, LabelledImage, Recording
from mien_trainer.actions.custom_actions import get_action_pool
from mien_trainer.actions.custom_gestures import select_gesture_examples, train_custom_gestures
from mien_trainer.bundled.archives import read_archive
from mien_trainer.data import FrameTable, extract_dataset, open_dataset
from mien_trainer.parallel import Workers
from mien_trainer.render import Cue, Pose, Subject, draw_subject, film, load_kit

FIRST_SEED = 930_000  # disjoint from the heads that any model was trained or tuned on
GESTURES = {
    "one brow": {"browOuterUp_L": 1.0},
    "puff": {"cheekPuff": 1.0},
    "sneer": {"noseSneer": 0.9},
    "lips in": {"mouthRollLower": 0.9, "mouthRollUpper": 0.9},
    "jaw aside": {"jawLeft": 1.0},
}
ATTEMPT_COUNT, ATTEMPT_S, FPS = 4, 0.8, 10
CAMERA = {"size": (160, 160), "face_px": 85}

Video = Iterable[tuple[np.ndarray, float]]


def extract_recording(model: mien.Model, takes: Iterable[list[LabelledImage]]) -> FrameTable:
    with tempfile.TemporaryDirectory() as directory:
        recording = Recording(Path(directory))
        for images in takes:
            recording.add_take("me", "take", images)
        return extract_dataset(open_dataset(directory), model, get_action_pool(model), Workers(1)).frames


def render_recording(subject: Subject, name: str, seed: int) -> Iterator[list[LabelledImage]]:
    """Yield a take of the gesture, one of other movements, a weak take without the gesture, and a second good one."""
    rest = Cue("neutral", 1.0)
    held, weak = (
        [Cue("neutral", 1.0, pose=Pose(yaw), onset_s=0.01, shapes=shapes) for yaw in (-6, 6)]
        for shapes in (GESTURES[name], {})
    )
    other = [Cue("neutral", 3.0, speech=True), Cue("happiness", 1.5)]
    other += [Cue("neutral", 0.75, pose=Pose(15 * side, -5), gaze_deg=(15 * side, -10)) for side in (-1, 1)]
    takes = [(name, held), ("", other), (name, weak), (name, held)]
    script = [cue for _, cues in takes for cue in (rest, *cues)]
    frames = film(subject, script, seed=seed, fps=SAMPLES_PER_S, **CAMERA)
    for label, _ in takes:
        labels = ["neutral"] * SAMPLES_PER_S + [label] * SAMPLES_PER_S * (2 if label else 6)
        yield [(frame_label, frame.image) for frame_label, frame in zip(labels, frames, strict=False)]


def render_test_video(subject: Subject, name: str, seed: int) -> Video:
    """Alternate rest and the gesture at random poses, then show other movements."""
    rng, script = np.random.default_rng(seed), []
    for angles in rng.normal(0, (8, 5, 3), (ATTEMPT_COUNT, 3)):
        gesture = {shape: weight * rng.uniform(0.8, 1) for shape, weight in GESTURES[name].items()}
        script += [
            Cue("neutral", ATTEMPT_S, pose=Pose(*angles), onset_s=0.2, shapes=s) for s in ({}, gesture)
        ]
    script += [
        Cue("neutral", ATTEMPT_S),
        Cue("neutral", 3.0, speech=True),
        Cue("happiness", 1.0),
        Cue("sadness", 1.0),
    ]
    return ((frame.image, frame.time_s) for frame in film(subject, script, seed=seed, fps=FPS, **CAMERA))


def train_gesture(model: mien.Model, frames: FrameTable, name: str) -> tuple[mien.Model, list[str]]:
    """Return the model and the skipped takes. Without a usable take, the gesture is never detected."""
    examples = select_gesture_examples(model.action_regressor, frames, name)
    if examples.is_usable:
        model = replace(
            model, action_regressor=train_custom_gestures(model.action_regressor, frames, {name: examples})
        )
    return model, examples.weak_takes


def detect_onsets(model: mien.Model, name: str, video: Video) -> list[float]:
    """Return the times at which the gesture's start is reported."""
    stream, gestures = model.stream(), mien.Gestures()
    return [
        time_s
        for pixels, time_s in video
        for event in gestures.update(stream.update(pixels, time_s), time_s)
        if (event.kind, event.label) == ("began", name)
    ]


def score_synthetic_subject(model: mien.Model, subject: Subject, name: str, seed: int) -> Counter[str]:
    takes, start_s = list(render_recording(subject, name, seed)), time.process_time()
    model, skipped = train_gesture(model, extract_recording(model, takes), name)
    training_ms = round(1000 * (time.process_time() - start_s))
    slots = [
        int(time_s / ATTEMPT_S)
        for time_s in detect_onsets(model, name, render_test_video(subject, name, seed + 1000))
    ]
    detected_count = len(set(slots) & set(range(1, 2 * ATTEMPT_COUNT, 2)))
    is_weak_skipped = "me/take_03" in skipped
    return Counter(
        attempts=ATTEMPT_COUNT,
        detected=detected_count,
        false=len(slots) - detected_count,
        recordings=1,
        weak_skipped=is_weak_skipped,
        good_skipped=len(skipped) - is_weak_skipped,
        training_ms=training_ms,
    )


def score_actor(model: mien.Model, data: Path) -> Counter[str]:
    """Train each expression on its last take against a neutral one. Test on its other takes, after a neutral one."""
    archive, clips = read_archive(data, "ravdess_actor01"), defaultdict(lambda: defaultdict(list))
    for row, image in zip(archive.rows, archive.images, strict=True):
        clips[row["label"]][row["clip"]].append(image)
    neutral_takes, counts = list(clips.pop("neutral").values()), Counter[str]()
    training_neutral, test_neutral = neutral_takes[0], neutral_takes[-1]
    for name, takes in clips.items():
        *test_takes, training_take = takes.values()
        recording = [
            [("neutral", image) for image in training_neutral],
            [(name, image) for image in training_take],
        ]
        trained, _ = train_gesture(model, extract_recording(model, recording), name)
        for take in test_takes:
            video = ((image, index / SAMPLES_PER_S) for index, image in enumerate(test_neutral + take))
            is_in_take = [
                time_s * SAMPLES_PER_S >= len(test_neutral) for time_s in detect_onsets(trained, name, video)
            ]
            counts.update(attempts=1, detected=int(any(is_in_take)), false=is_in_take.count(False))
    return counts


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--heads", type=int, default=15)
    args = options.parse_args()

    model, kit = mien.load(args.model), load_kit(args.data / "ict_facekit.npz")
    counts_by_name = defaultdict(Counter[str])
    for seed in range(FIRST_SEED, FIRST_SEED + (0 if args.smoke else args.heads)):
        name = list(GESTURES)[seed % len(GESTURES)]
        counts_by_name[f"Synthetic: {name}"] += score_synthetic_subject(
            model, draw_subject(kit, seed), name, seed
        )
    totals = sum(counts_by_name.values(), Counter[str]())
    counts_by_name["Real: an actor's expressions"] = score_actor(model, args.data)
    print_table(
        "Custom gestures",
        ["Gesture", "Detected", "Attempts", "False events"],
        [
            [name, counts["detected"], counts["attempts"], counts["false"]]
            for name, counts in counts_by_name.items()
        ],
    )
    if count := totals["recordings"]:
        print(
            f"\nSkipped {totals['weak_skipped']}/{count} weak takes and {totals['good_skipped']}/{2 * count} good ones"
        )
        print(
            f"Extraction and training take {totals['training_ms'] / count / 1000:.1f} s of CPU per recording"
        )


if __name__ == "__main__":
    main()
