"""Gestures in real clips and on synthetic heads: hits, false events, delays and cost.

python benchmarks/gestures.py --data DATA [--only blinks speech pedfe synthetic cost]

The bundled speech detector is trained on all of GRID. With --cache, the cache directory of
`python -m mien_trainer.bundled`, it is retrained without each person in turn and measured on that person.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, groupby, islice
from pathlib import Path

import numpy as np

import mien
from gesture_spans import (
    EYE_LABELS,
    FIRST_HEAD_SEED,
    Span,
    TrackHistory,
    create_parser,
    detect_labels,
    detect_spans,
    print_fraction,
    track_faces,
)
from mien.videofile import read_video
from mien_device.sources.find import DEMO_CLIP
from mien_trainer.bundled import pedfe
from mien_trainer.bundled.archives import read_archive
from mien_trainer.bundled.gestures import HELD_OUT_FOLD, train_gesture_model
from mien_trainer.bundled.recipe import create_runner
from mien_trainer.eyes.synthesis import sample_wink_shapes
from mien_trainer.gestures.voice import detect_voice
from mien_trainer.render import Cue, Pose, Subject, draw_subject, film, load_kit

SECTIONS = "blinks", "speech", "pedfe", "genki", "synthetic", "cost"
OTHER_CLIPS = "webcam", "actor_neutral_1", "actor_neutral_2", "actor_surprise_mild", "actor_surprise_strong"
BLINK_TOLERANCE_FRAMES = 3
FPS, ONSET_S = 30, 0.15


def track_clip(model: mien.Model, path: Path) -> TrackHistory:
    return track_faces(model, read_video(path, grey=True))


def measure_blinks(model: mien.Model, paths: list[Path]) -> None:
    counted_once, false_count, other_labels = [], 0, {}
    for path in paths:
        trace = track_clip(model, path)
        times_s, spans = [time_s for time_s, _ in trace], detect_spans(trace)
        complete, partial = (EYE_LABELS[kind].get(path.stem, []) for kind in ("blinks", "partial"))
        match_counts = Counter[int | None]()
        for span in (span for span in spans if span.label == "blink"):
            first, last = np.searchsorted(times_s, (span.began_s, span.ended_s))
            distances = {frame: abs(frame - (first + last) / 2) for frame in complete + partial}
            nearest = min(distances, key=distances.__getitem__, default=None)
            is_near = (
                nearest is not None and distances[nearest] <= (last - first) / 2 + BLINK_TOLERANCE_FRAMES
            )
            match_counts[nearest if is_near else None] += 1
        counted_once += [match_counts[frame] == 1 for frame in complete]
        false_count += match_counts[None]
        other_labels[path.stem] = Counter(
            span.label for span in spans if span.label not in ("blink", "speaking")
        )
    print_fraction(f"Blinks counted once in {len(paths)} clips, with {false_count} false", counted_once)
    print(
        "Other gestures: "
        + "; ".join(f"{name} {dict(labels)}" for name, labels in other_labels.items() if labels)
    )


def compare_speech_with_sound(model: mien.Model, paths: list[Path]) -> list[bool]:
    """Return, for each frame, whether `speaking` agrees with the sound."""
    agreements = []
    for path in paths:
        trace = track_clip(model, path)
        times_s, is_speaking = np.array([time_s for time_s, _ in trace]), np.zeros(len(trace), bool)
        for span in detect_spans(trace):
            is_speaking |= (span.label == "speaking") & (span.began_s <= times_s) & (times_s <= span.ended_s)
        agreements += (is_speaking == detect_voice(path, times_s)).tolist()
    return agreements


def measure_speech(model: mien.Model, data_directory: Path, cache_directory: Path | None) -> None:
    grid_paths = sorted(data_directory.glob("talking/grid_*.mp4"))
    print_fraction(
        "Frames that agree with the sound, GRID (training set)", compare_speech_with_sound(model, grid_paths)
    )
    for name, pattern in ("two speeches", "talking/address_*.mp4"), ("CREMA-D", "crema_d/*.flv"):
        print_fraction(
            f"The same, {name}", compare_speech_with_sound(model, sorted(data_directory.glob(pattern)))
        )
    if cache_directory:
        signals, agreements = (
            create_runner(data_directory, cache_directory).load_result("gesture_signals"),
            [],
        )
        for person, group in groupby(grid_paths, lambda path: path.stem.rpartition("_")[0]):
            paths = list(group)
            gesture_model = train_gesture_model(signals, 0, [path.stem for path in paths])
            person_agreements = compare_speech_with_sound(replace(model, gesture_model=gesture_model), paths)
            print_fraction(f"  {person}", person_agreements)
            agreements += person_agreements
        print_fraction("The same, GRID with each person held out", agreements)


def measure_pedfe(model: mien.Model, data_directory: Path) -> None:
    labels = {
        clip: detect_labels(track_faces(model, zip(*clip.read_frames(), strict=True)))
        for clip in pedfe.list_clips(data_directory)
        if clip.fold == HELD_OUT_FOLD
    }
    for title, gestures, is_included in (
        ("smile in happiness clips", {"smile"}, lambda clip: clip.label == "happiness"),
        ("smile in other posed clips", {"smile"}, lambda clip: clip.is_posed and clip.label != "happiness"),
        ("speaking in posed clips", {"speaking"}, lambda clip: clip.is_posed),
        ("speaking in genuine clips", {"speaking"}, lambda clip: not clip.is_posed),
        ("a wink in any clip", {"wink_left", "wink_right"}, lambda clip: True),
    ):
        outcomes = [bool(gestures & detected) for clip, detected in labels.items() if is_included(clip)]
        print_fraction(f"PEDFE's held-out people, {title}", outcomes)


def measure_genki(model: mien.Model, data_directory: Path) -> None:
    archive, outcomes = read_archive(data_directory, "genki"), defaultdict(list)
    for row, image in zip(archive.rows, archive.images, strict=True):
        trace = track_faces(model, ((image, index / 10) for index in range(4)))
        if trace[0][1]:
            outcomes[row["smile"]].append("smile" in detect_labels(trace))
    print_fraction("GENKI photos as clips, smile on a smiling face", outcomes["1"])
    print_fraction("The same, on another face", outcomes["0"])


def sample_acts(rng: np.random.Generator) -> dict[str, list[Cue]]:
    """Return the cues of each gesture, and then of movements that must give none."""

    def hold_shapes(duration_s: float = 0.8, **shapes: float) -> list[Cue]:
        return [Cue("neutral", duration_s, onset_s=ONSET_S, shapes=shapes)]

    def turn_head(*poses: Pose) -> list[Cue]:
        step_s = rng.uniform(0.18, 0.32)
        return [Cue("neutral", step_s, pose=pose, onset_s=step_s) for pose in poses]

    intensity, angle_deg = rng.uniform(0.7, 1), rng.uniform(8, 16)
    return {
        "blink": [Cue("neutral", 0.13, onset_s=0.07, shapes={"eyeBlink": 1})],
        "wink_left": hold_shapes(0.5, **sample_wink_shapes("L", rng)),
        "wink_right": hold_shapes(0.5, **sample_wink_shapes("R", rng)),
        "eyes_closed": hold_shapes(eyeBlink=1),
        "brows_raised": hold_shapes(browInnerUp=intensity, browOuterUp=intensity),
        "mouth_open": hold_shapes(jawOpen=0.7 * intensity),
        "smile": [Cue("happiness", 0.8, intensity, onset_s=ONSET_S)],
        "nod": turn_head(Pose(0, -angle_deg), Pose()),
        "shake": turn_head(Pose(angle_deg), Pose(-angle_deg), Pose(angle_deg)),
        "speaking": [Cue("neutral", 2.5, speech=True, onset_s=ONSET_S)],
        "look down": [Cue("neutral", 1.2, gaze_deg=(0, -28), pose=Pose(0, -8), onset_s=0.3)],
        "look aside": [Cue("neutral", 1.2, gaze_deg=(20, 0), pose=Pose(25))],
        "frown": [Cue("anger", 1.0)],
    }


def render_acts(subject: Subject, seed: int) -> tuple[Iterator[tuple[np.ndarray, float]], list[Span]]:
    """Return the frames, and each act with the pause after it. `reported_s` is the earliest time to report it."""
    rng, pause = np.random.default_rng(seed), Cue("neutral", 1.0, onset_s=ONSET_S)
    script, acts = [pause], []
    for name, cues in sample_acts(rng).items():
        starts_s = list(accumulate((cue.duration_s for cue in script + cues), initial=0.0))
        earliest_s = (
            starts_s[-1] if name in ("nod", "shake", "blink") else starts_s[len(script)] + ONSET_S / 2
        )
        acts.append(Span(name, starts_s[len(script)], starts_s[-1] + pause.duration_s, earliest_s))
        script += [*cues, pause]
    face_px = rng.uniform(60, 130)
    side = round(1.6 * face_px)
    frames = film(subject, script, seed=seed, fps=FPS, size=(side, side), face_px=face_px, blinks=False)
    return ((frame.image, frame.time_s) for frame in frames), acts


def print_act_table(sequences: list[tuple[TrackHistory, list[Span]]]) -> None:
    delays_s, false_counts = defaultdict(list), defaultdict(Counter[str])
    for trace, acts in sequences:
        spans = detect_spans(trace)
        for act in acts:
            during = [span for span in spans if act.began_s <= span.reported_s < act.ended_s]
            delays_s[act.label] += [
                span.reported_s - act.reported_s for span in during if span.label == act.label
            ][:1]
            false_counts[act.label].update(span.label for span in during if span.label != act.label)
    print(
        f"\n{len(sequences)} synthetic heads\n\n| Act | Detected | Median delay | Other events |\n|---|---|---|---|"
    )
    for name, delays in delays_s.items():
        delay = f"{np.median(delays):.2f} s" if delays else ""
        print(f"| {name} | {len(delays)} | {delay} | {dict(false_counts[name]) or ''} |")


def measure_synthetic(model: mien.Model, data_directory: Path, head_count: int) -> None:
    rig, seeds = (
        load_kit(data_directory / "ict_facekit.npz"),
        range(FIRST_HEAD_SEED, FIRST_HEAD_SEED + head_count),
    )
    rendered = (render_acts(draw_subject(rig, seed), seed) for seed in seeds)
    print_act_table([(track_faces(model, frames), acts) for frames, acts in rendered])


def measure_cost(model: mien.Model, path: Path, round_count: int) -> None:
    """Print the lowest mean CPU time of several rounds, with warm caches and with 32 MB written before each frame."""
    frames = [
        (image.copy(), time_s) for image, time_s in islice(read_video(path, grey=True), 10 * round_count)
    ]
    cases = {
        "A frame": replace(model, eye_model=None, gesture_model=None),
        "with the eye model": replace(model, gesture_model=None),
        "and the gesture model": model,
    }
    for title, ballast in ("Warm", np.zeros(1)), ("Cold", np.zeros(4 << 20)):
        durations_s = defaultdict(list)
        for name, case in list(cases.items()) * round_count:
            stream, gestures, stamps_s = case.stream(), mien.Gestures(), []
            for image, time_s in frames:
                ballast += 1
                start_s = time.thread_time()
                faces = stream.update(image, time_s)
                middle_s = time.thread_time()
                gestures.update(faces, time_s)
                stamps_s.append((start_s, middle_s, time.thread_time()))
            durations_s[name].append(np.diff(stamps_s[1:]).mean(axis=0))
        times_us = {name: 1e6 * np.min(rounds, axis=0) for name, rounds in durations_s.items()}
        stream_times = ", ".join(f"{name} {stream_us:.0f} µs" for name, (stream_us, _) in times_us.items())
        print(f"{title}: {stream_times}; Gestures.update {times_us['and the gesture model'][1]:.1f} µs")


def main() -> None:
    parser = create_parser(__doc__, SECTIONS)
    parser.add_argument("--heads", type=int, default=10)
    parser.add_argument("--cache", type=Path)
    arguments = parser.parse_args()
    model, data_directory = mien.load(arguments.model), arguments.data
    if arguments.smoke:
        measure_blinks(model, [DEMO_CLIP])
        print_act_table([(track_clip(model, DEMO_CLIP), [Span("smile", 0, np.inf, 0)])])
        measure_cost(model, DEMO_CLIP, 1)
        return
    clips = sorted(data_directory.glob("talking/*.mp4")) + [
        data_directory / f"videos/{name}.mp4" for name in OTHER_CLIPS
    ]
    sections = {
        "blinks": lambda: measure_blinks(model, clips),
        "speech": lambda: measure_speech(model, data_directory, arguments.cache),
        "pedfe": lambda: measure_pedfe(model, data_directory),
        "genki": lambda: measure_genki(model, data_directory),
        "synthetic": lambda: measure_synthetic(model, data_directory, arguments.heads),
        "cost": lambda: measure_cost(model, data_directory / "videos/actor_neutral_1.mp4", 7),
    }
    for name in arguments.only:
        sections[name]()


if __name__ == "__main__":
    main()
