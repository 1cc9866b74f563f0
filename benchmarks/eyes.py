"""Winks, closed eyes and gaze, through a stream and `Gestures`. Photographs are shown as motionless clips.

python benchmarks/eyes.py --data DATA [--only winks closures disturbances gaze]
"""

from itertools import islice
from pathlib import Path

import cv2
import numpy as np

import mien
from gesture_spans import (
    EYE_LABELS,
    FIRST_HEAD_SEED,
    TrackHistory,
    create_parser,
    detect_labels,
    detect_spans,
    has_face,
    print_fraction,
    track_faces,
)
from mien.videofile import read_video
from mien_device.sources.find import DEMO_CLIP
from mien_trainer.augmentation import AnnotatedFace, add_gaussian_noise, apply_motion_blur
from mien_trainer.bundled import pedfe
from mien_trainer.bundled.archives import read_archive
from mien_trainer.bundled.eyes import HELD_OUT_FOLD, WINK_ROWS
from mien_trainer.eyes.labels import estimate_closures
from mien_trainer.eyes.synthesis import sample_wink_shapes
from mien_trainer.render import Cue, Pose, draw_subject, film, load_kit

FPS, CLOSURE_S, LONDON_TUNING_COUNT, HEAD_COUNT = 10, 10, 34, 20
WINKS = {"wink_left", "wink_right"}


def track_photo(
    model: mien.Model, pixels: np.ndarray, duration_s: float = 0.6, noise_sigma: float = 0
) -> TrackHistory:
    """Show a photo, enlarged to 160 px if smaller and with a margin."""
    factor, rng = max(1, 160 / len(pixels)), np.random.default_rng(0)
    image = np.pad(cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=cv2.INTER_CUBIC), 40, "edge")
    times_s = np.arange(round(duration_s * FPS)) / FPS
    return track_faces(model, ((add_gaussian_noise(image, noise_sigma, rng), time_s) for time_s in times_s))


def read_london(data_directory: Path) -> list[AnnotatedFace]:
    """Return the frontal photos of the people who were not tuned on."""
    archive = read_archive(data_directory, "london")
    subjects = sorted({row["subject"] for row in archive.rows})[LONDON_TUNING_COUNT:]
    return [
        AnnotatedFace(image, landmarks)
        for row, image, landmarks in zip(archive.rows, archive.images, archive.landmarks, strict=True)
        if row["view"] == "front" and row["subject"] in subjects
    ]


def measure_winks(model: mien.Model, data_directory: Path) -> None:
    outcomes = []
    for name, rows in WINK_ROWS.items():
        archive = read_archive(data_directory, name)
        for row in rows:
            expected = ("wink_left", "wink_right")[estimate_closures(archive.landmarks[row]).argmax()]
            outcomes.append(expected in detect_labels(track_photo(model, archive.images[row])))
    print_fraction("Photos of real winks that give the wink", outcomes)

    rig, outcomes = load_kit(data_directory / "ict_facekit.npz"), []
    for seed in range(FIRST_HEAD_SEED, FIRST_HEAD_SEED + HEAD_COUNT):
        subject, rng = draw_subject(rig, seed), np.random.default_rng(seed)
        for side, expected in ("L", "wink_left"), ("R", "wink_right"):
            cue = Cue(
                "neutral", 0.6, pose=Pose(*rng.normal(0, (10, 6, 5))), shapes=sample_wink_shapes(side, rng)
            )
            frames = (
                (frame.image, frame.time_s)
                for frame in film(subject, [cue], seed=seed, fps=FPS, blinks=False)
            )
            outcomes.append(expected in detect_labels(track_faces(model, frames)))
    print_fraction("Synthetic winks with a raised cheek and a narrowed other eye", outcomes)

    for name, split in ("fairface", "val"), ("genki", None):
        traces = filter(
            has_face,
            (track_photo(model, image) for image in read_archive(data_directory, name, split).images),
        )
        rows = [
            (abs(next(faces[0].yaw_deg for _, faces in trace if faces)), bool(WINKS & detect_labels(trace)))
            for trace in traces
        ]
        for low, high in (0, 90), (0, 15), (15, 30), (30, 90):
            print_fraction(
                f"{name} with a wink, yaw {low} to {high}°", [wink for yaw, wink in rows if low <= yaw < high]
            )


def is_closed_throughout(trace: TrackHistory) -> bool:
    durations_s = (span.ended_s - span.began_s for span in detect_spans(trace) if span.label == "eyes_closed")
    return max(durations_s, default=0) >= trace[-1][0] - 1.5 / FPS


def measure_closures(model: mien.Model, data_directory: Path) -> None:
    def print_closures(title: str, images: list[np.ndarray]) -> None:
        traces = filter(has_face, (track_photo(model, image, CLOSURE_S, 2) for image in images))
        print_fraction(
            f"Closed for {CLOSURE_S} s from the first frame, {title}", list(map(is_closed_throughout, traces))
        )

    archive = read_archive(data_directory, "fairface", "val")
    numbers = [int(Path(row["path"]).stem) for row in archive.rows]
    is_closed, is_unclear = (np.isin(numbers, EYE_LABELS["fairface"][kind]) for kind in ("shut", "unclear"))
    print_closures("FairFace val", [archive.images[index] for index in np.flatnonzero(is_closed)])

    blinks, images = pedfe.read_action_labels(data_directory, ("eyeBlinkLeft", "eyeBlinkRight")), []
    clips = {clip.row_index: clip for clip in pedfe.list_clips(data_directory) if clip.fold == HELD_OUT_FOLD}
    peaks = {row: frame for (row, frame), values in blinks.items() if row in clips and values.min() >= 0.55}
    print_closures(
        "PEDFE's held-out people", [clips[row].read_frames()[0][frame] for row, frame in peaks.items()]
    )

    for name, frame_indices in EYE_LABELS["blinks"].items():
        (path,) = data_directory.glob(f"*/{name}.mp4")
        frames = islice(read_video(path, grey=True), max(frame_indices) + 1)
        images += [image.copy() for index, (image, _) in enumerate(frames) if index in frame_indices]
    print_closures("the lowest frame of a blink", images)

    with np.load(data_directory / "actions.npz") as file:
        actions = dict(zip(file["names"].tolist(), file["fairface"][archive.indices].T, strict=True))
    looks_down = (actions["eyeLookDownLeft"] + actions["eyeLookDownRight"] > 1) & ~is_closed
    for title, is_included in ("open", ~is_unclear), ("unclear", is_unclear):
        images = [archive.images[index] for index in np.flatnonzero(looks_down & is_included)]
        traces = filter(has_face, (track_photo(model, image) for image in images))
        outcomes = ["eyes_closed" in detect_labels(trace) for trace in traces]
        print_fraction(f"Downward looks labelled {title} that give eyes_closed", outcomes)


def measure_disturbances(model: mien.Model, photos: list[AnnotatedFace]) -> None:
    patched, blurred, still = [], [], []
    for index, photo in enumerate(photos):
        centre = photo.landmarks[36:48].reshape(2, 6, 2)[index % 2].mean(axis=0).tolist()
        covered = cv2.ellipse(
            photo.pixels.copy(), (centre, (0.3 * photo.size, 0.24 * photo.size), 0), (20,), -1
        )
        patched.append(bool(WINKS & detect_labels(track_photo(model, covered))))
        frames = []
        for time_s in np.arange(60) / 25:  # swaying once a second, with an exposure of one frame
            shift, length = (
                0.5 * photo.size * np.array((np.sin(6 * time_s), abs(np.cos(6 * time_s)) * 6 / 25))
            )
            frames.append((apply_motion_blur(np.roll(photo.pixels, round(shift), 1), length, 0), time_s))
        blurred.append(bool(detect_labels(track_faces(model, frames)) - {"smile"}))
        traces = [track_photo(model, photo.pixels, 3, noise_sigma) for noise_sigma in (0, 5)]
        still += [bool(detect_labels(trace) & {"blink", "speaking"}) for trace in traces]
    print_fraction("A dark patch over one eye gives a wink", patched)
    print_fraction("Motion blur gives a gesture other than smile", blurred)
    print_fraction("A motionless photo, with and without noise, blinks or speaks", still)


def print_gaze_errors(title: str, errors_deg: list[tuple[float, float]]) -> None:
    distances = np.hypot(*np.transpose(errors_deg))
    yaw, pitch = np.abs(errors_deg).mean(axis=0)
    print(
        f"Gaze error, {title} ({len(distances)}): mean {distances.mean():.1f}° (yaw {yaw:.1f}°, pitch {pitch:.1f}°), "
        f"{np.mean(distances <= 5):.0%} within 5°"
    )


def measure_gaze(model: mien.Model, data_directory: Path) -> None:
    faces = [face for photo in read_london(data_directory) for face in model.analyze(photo.pixels)[:1]]
    print_gaze_errors("London's frontal photos", [(face.gaze_yaw_deg, face.gaze_pitch_deg) for face in faces])
    rig, errors_deg = load_kit(data_directory / "ict_facekit.npz"), []
    for seed in range(FIRST_HEAD_SEED, FIRST_HEAD_SEED + HEAD_COUNT):
        subject, rng = draw_subject(rig, seed), np.random.default_rng(seed)
        for light_seed in range(10):
            pose, look_deg = Pose(*rng.uniform(-1, 1, 3) * (30, 15, 10)), rng.uniform(-1, 1, 2) * (25, 15)
            cue = Cue("neutral", 1, pose=pose, gaze_deg=tuple(look_deg + pose[:2]))
            (frame,) = film(subject, [cue], seed=seed + light_seed, fps=1, blinks=False, exact_gaze=True)
            errors_deg += [
                (face.gaze_yaw_deg - frame.gaze_yaw_deg, face.gaze_pitch_deg - frame.gaze_pitch_deg)
                for face in model.analyze(frame.image)[:1]
            ]
    print_gaze_errors("synthetic heads", errors_deg)


SECTIONS = {
    "winks": measure_winks,
    "closures": measure_closures,
    "disturbances": lambda model, data_directory: measure_disturbances(model, read_london(data_directory)),
    "gaze": measure_gaze,
}


def main() -> None:
    arguments = create_parser(__doc__, SECTIONS).parse_args()
    model = mien.load(arguments.model)
    if arguments.smoke:
        ((image, _),) = islice(read_video(DEMO_CLIP, grey=True), 1)
        (face, *_) = model.analyze(image)
        measure_disturbances(model, [AnnotatedFace(image, face.landmarks)])
        print_fraction("Closed throughout", [is_closed_throughout(track_photo(model, image))])
        print_gaze_errors("the demo clip", [(face.gaze_yaw_deg, face.gaze_pitch_deg)])
    else:
        for name in arguments.only:
            SECTIONS[name](model, arguments.data)


if __name__ == "__main__":
    main()
