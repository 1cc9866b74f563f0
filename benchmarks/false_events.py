"""False events: in real speech, and on neutral faces that are occluded, relit, moved or turned."""

from collections import Counter
from pathlib import Path

import numpy as np

import mien
from comparison import create_parser, format_percent, load_london_people, print_table
from disturbances import DISTURBANCES, FPS, HOLD_S, LEAD_S, add_sensor_noise, generate_disturbed_frames
from mien.videofile import read_video
from mien_trainer.render import Cue, Lamp, Pose, draw_subject, film, load_kit
from streaming import add_timestamps, run_stream

RENDERED_SUBJECT_COUNT = 20
LAMP_DURATION_S, LAMP_FPS = 60, 3
SPEECH_CLIPS = {
    "GRID, reading a sentence (training data; expressions.py holds it out)": "talking/grid_*",
    "The actor's neutral takes": "videos/actor_neutral_*",
    "CREMA-D's neutral clips": "crema_d/*_NEU_*",
    "Two speeches, with some true smiles": "talking/address_*",
}


def report_speech(model: mien.Model, data: Path) -> None:
    rows = []
    for name, pattern in SPEECH_CLIPS.items():
        results = [run_stream(model, read_video(path, grey=True)) for path in sorted(data.glob(pattern))]
        is_neutral = [face.label == "neutral" for result in results for face in result.faces if face]
        rows.append(
            [
                name,
                f"{sum(bool(result.events) for result in results)} of {len(results)}",
                format_percent(is_neutral),
            ]
        )
    print_table("Real speech", ["", "Clips with an event", "Neutral frames, %"], rows)


def report_photographs(model: mien.Model, data: Path, tune: bool, smoke: bool) -> None:
    people, rows = load_london_people(data, tune)[: 1 if smoke else None], []
    for name in list(DISTURBANCES)[: 2 if smoke else None]:
        sequences = (generate_disturbed_frames(*person["front", "neutral"], name) for person in people)
        results = [run_stream(model, add_timestamps(frames, FPS)) for frames in sequences]
        faces = [face for result in results if (face := result.faces[round((LEAD_S + HOLD_S) * FPS)])]
        occluded_counts = (sum(region in face.covered for face in faces) for region in ("eyes", "mouth"))
        rows.append([name, sum(bool(result.events) for result in results), len(faces), *occluded_counts])

    rng, counts = np.random.default_rng(0), Counter[str]()

    def find_events(photos: list[np.ndarray], duration_s: float) -> list[mien.Event]:
        frames = (add_sensor_noise(photo, rng) for photo in photos for _ in range(int(duration_s * FPS)))
        return run_stream(model, add_timestamps(frames, FPS)).events

    for index, person in enumerate(people):
        side = ("left", "right")[index % 2]
        views = ["front"] * 3 + [f"{side}_3quarter"] + [f"{side}_profile"] * 3
        photos = [
            person[view, "neutral"].pixels for view in views + views[::-1] if (view, "neutral") in person
        ]
        counts["a turn to profile, by cuts"] += bool(find_events(photos, 0.5))
        neutral, smile = (person["front", label] for label in ("neutral", "happiness"))
        events = find_events([smile.pixels] * 2 + [neutral.pixels] * 3, 1)
        counts["relaxing from a smile"] += any(
            event.time_s >= 2 or event.label != "happiness" for event in events
        )
        events = find_events([DISTURBANCES["sunglasses"](*photo, 1) for photo in (neutral, smile)], 2)
        counts["smiles"] += [event.label for event in events] == ["happiness"]
    smile_count = counts.pop("smiles")
    rows += [[name, count, *"---"] for name, count in counts.items()]
    header = ["", "With an event", "Still tracked", "Eyes covered", "Mouth covered"]
    print_table(f"{len(people)} of London's people, neutral", header, rows)
    print(f"\nA smile under sunglasses gives its event, and no other, for {smile_count}.")


def create_scripts(rng: np.random.Generator, lamp_duration_s: float) -> dict[str, tuple[list[Cue], float]]:
    """Return each case's cues and frame rate."""
    lamp = Lamp(rng.choice((-1, 1)) * rng.uniform(45, 85), rng.uniform(-15, 35), rng.uniform(0.6, 1.2), 0.7)
    return {
        "a nod of ±25°": (
            [Cue("neutral", 0.7, pose=Pose(0, pitch_deg)) for pitch_deg in (-25, 25, -25, 0)],
            FPS,
        ),
        "a turn to profile": (
            [Cue("neutral", 1.5, pose=Pose(yaw_deg), onset_s=1.2) for yaw_deg in (85, 0)],
            FPS,
        ),
        "a look down": ([Cue("neutral", 1.5, gaze_deg=(0, -30), onset_s=0.15)], FPS),
        "lively speech": ([Cue("neutral", 4, speech=True)], FPS),
        "a side lamp, on for a minute": (
            [Cue("neutral", lamp_duration_s, lamp=lamp, onset_s=0.05), Cue("neutral", 2, onset_s=0.05)],
            LAMP_FPS,
        ),
    }


def report_rendered(model: mien.Model, data: Path, tune: bool, smoke: bool) -> None:
    kit, counts, first_seed = load_kit(data / "ict_facekit.npz"), Counter[str](), 2000 if tune else 3000
    seeds = range(first_seed, first_seed + (1 if smoke else RENDERED_SUBJECT_COUNT))
    for seed in seeds:
        subject = draw_subject(kit, seed)
        for name, (cues, fps) in create_scripts(
            np.random.default_rng(seed), 1 if smoke else LAMP_DURATION_S
        ).items():
            frames = film(
                subject, [Cue("neutral", 1), *cues], seed=seed, fps=fps, size=(128, 128), face_px=72
            )
            counts[name] += bool(run_stream(model, ((frame.image, frame.time_s) for frame in frames)).events)
    print_table(f"{len(seeds)} synthetic people, neutral", ["", "With an event"], counts.items())


if __name__ == "__main__":
    args = create_parser(__doc__, tune=True).parse_args()
    tested = mien.load(args.model)
    report_speech(tested, args.data)
    report_photographs(tested, args.data, args.tune, args.smoke)
    report_rendered(tested, args.data, args.tune, args.smoke)
