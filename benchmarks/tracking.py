"""Ids, delays and steadiness in streams: on the real videos, and on portraits moved over cluttered scenes.

python benchmarks/tracking.py --data DATA [--model M]
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, cycle
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

import mien
import occluders
from comparison import create_parser
from mien.videofile import read_video
from mien_trainer.augmentation import AnnotatedFace, crop_to_face
from mien_trainer.bundled.archives import read_archive
from mien_trainer.bundled.pedfe import PedfeClip, list_clips

FPS, FRAME_SIZE = 30, (640, 480)
NOISE = (
    np.random.default_rng(0).normal(0, 2.5, (FRAME_SIZE[1] + 64, FRAME_SIZE[0] + 64)).round().astype(np.int8)
)


def add_noise(frame: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    top, left = rng.integers(64, size=2)
    return cv2.add(frame, NOISE[top : top + FRAME_SIZE[1], left : left + FRAME_SIZE[0]], dtype=cv2.CV_8U)


class HeadPlacement(NamedTuple):
    """A head in one frame. `occluded_fraction` is the fraction of it that a plain board hides, from below."""

    person_index: int
    x: float
    y: float = 240
    size_px: float = 100
    roll_deg: float = 0
    occluded_fraction: float = 0


Timeline = Callable[[float], Sequence[HeadPlacement]]


@dataclass
class Simulation:
    """One scene and two people."""

    model: mien.Model
    scene: np.ndarray
    people: Sequence[AnnotatedFace]
    rng: np.random.Generator

    def run_for(self, timeline: Timeline, seconds: float) -> list[dict[int, mien.Face]]:
        """For each frame, the faces by the index of the person that they are on; a face on nobody is under −1."""
        return self.run_at_times(timeline, np.arange(round(seconds * FPS)) / FPS)

    def run_at_times(self, timeline: Timeline, times_s: np.ndarray) -> list[dict[int, mien.Face]]:
        stream, frames = self.model.stream(), []
        for time_s in times_s:
            heads = timeline(time_s)
            faces = stream.update(self.render_frame(heads), float(time_s))
            frames.append({self._identify_person(face, heads): face for face in faces})
        return frames

    def render_frame(self, heads: Sequence[HeadPlacement]) -> np.ndarray:
        frame = self.scene.copy()
        for head in heads:
            person, half_side = self.people[head.person_index], round(head.size_px)
            x, y, w, h = person.box
            left, top = round(head.x) - half_side, round(head.y) - half_side
            matrix = cv2.getRotationMatrix2D((x + w / 2, y + h / 2), head.roll_deg, head.size_px / w)
            matrix[:, 2] += head.x - left - x - w / 2, head.y - top - y - h / 2
            patch = cv2.warpAffine(
                person.pixels, matrix, (2 * half_side, 2 * half_side), borderMode=cv2.BORDER_REPLICATE
            )
            oval = ((half_side, 0.85 * half_side), (1.25 * half_side, 1.65 * half_side), -head.roll_deg)
            mask = cv2.ellipse(np.zeros_like(patch), oval, (1,), cv2.FILLED)
            if head.occluded_fraction:
                patch[round((1.55 - 1.4 * head.occluded_fraction) * half_side) :] = 120
            cv2.copyTo(patch, mask, frame[top : top + 2 * half_side, left : left + 2 * half_side])
        return add_noise(frame, self.rng)

    @staticmethod
    def _identify_person(face: mien.Face, heads: Sequence[HeadPlacement]) -> int:
        centre = complex(face.box.x + face.box.w / 2, face.box.y + face.box.h / 2)
        on = (
            head.person_index
            for head in heads[::-1]
            if abs(complex(head.x, head.y) - centre) < 0.4 * head.size_px
        )
        return next(on, -1)


def get_ids(frames: list[dict[int, mien.Face]], person_index: int) -> set[int]:
    return {faces[person_index].id for faces in frames if person_index in faces}


def keeps_id(frames: list[dict[int, mien.Face]], person_index: int = 0) -> bool:
    return len(get_ids(frames, person_index)) == 1 and person_index in frames[-1]


def measure_delay_s(
    frames: list[dict[int, mien.Face]], start_s: float, condition: Callable[[dict], bool]
) -> float:
    later = frames[int(np.ceil(start_s * FPS)) :]
    return next((index / FPS for index, faces in enumerate(later) if condition(faces)), np.inf)


def run_motion_trials(simulation: Simulation) -> Iterator[tuple[str, float]]:
    start_s, x, y = simulation.rng.uniform((0.1, 400, 110), (0.6, 530, 370)).tolist()
    for name, size_px, present, limit_s in (
        ("A first face of 80 px is found in 0.25 s", 80, [], 0.25),
        ("A further face of 80 px is found in 0.5 s", 80, [HeadPlacement(1, 150)], 0.5),
        ("A further face of 104 px is found in 0.5 s", 104, [HeadPlacement(1, 150)], 0.5),
        ("A face of 64 px is found in 1.5 s", 64, [HeadPlacement(1, 150)], 1.5),
        ("A face of 50 px is found in 1.5 s", 50, [HeadPlacement(1, 150)], 1.5),
    ):
        entered = [*present, HeadPlacement(0, x, y, size_px)]
        frames = simulation.run_for(
            lambda t, a=present, b=entered: b if t >= start_s else a, start_s + limit_s + 0.1
        )
        yield name, measure_delay_s(frames, start_s, lambda faces: 0 in faces) <= limit_s

    frames = simulation.run_for(lambda t: [HeadPlacement(0, x, y)] if t < 0.3 else [], 0.6)
    yield (
        "A face that left is gone in 0.25 s",
        0 in frames[0] and measure_delay_s(frames, 0.3, lambda faces: not faces) <= 0.25,
    )

    frames = simulation.run_for(
        lambda t: [HeadPlacement(0, 170 + 200 * t), HeadPlacement(1, 470 - 200 * t, 250, 110)], 1.6
    )
    yield (
        "Two that cross keep their ids",
        keeps_id(frames, 0) and keeps_id(frames, 1) and get_ids(frames, 0) != get_ids(frames, 1),
    )

    frames = simulation.run_for(lambda t: [HeadPlacement(0, x, y, occluded_fraction=0.4 < t < 1.3)], 1.6)
    yield (
        "Occluded for 0.9 s: not reported, same id after",
        keeps_id(frames) and not any(0 in f for f in frames[14:38]),
    )

    frames = simulation.run_for(
        lambda t: [HeadPlacement(0, x, y, occluded_fraction=min(1, max(0, 1.2 - 2.4 * abs(t - 0.7))))], 1.4
    )
    yield "Occluded slowly: same id after", keeps_id(frames)

    frames = simulation.run_for(
        lambda t: [] if 0.3 < t < 0.9 else [HeadPlacement(0, x - 120 * (t > 0.5), y)], 1.3
    )
    yield "Back after 0.6 s, a face's width away: same id", keeps_id(frames)

    for name, gap_s in (
        ("A cut to another person: new id", 0),
        ("Another in the same place 0.5 s later: new id", 0.5),
    ):
        frames = simulation.run_for(
            lambda t, g=gap_s: [] if 0.3 <= t < 0.3 + g else [HeadPlacement(int(t >= 0.3), x, y)], 0.7 + gap_s
        )
        yield name, keeps_id(frames, 1) and not get_ids(frames, 0) & get_ids(frames, 1)

    frames = simulation.run_for(lambda t: [HeadPlacement(0, 320, roll_deg=45 * np.sin(4 * t))], 1.3)
    yield "Rolling to 45 degrees: never lost", keeps_id(frames) and all(0 in faces for faces in frames)

    path = 320 + 150 * np.cos(5 * np.arange(FPS) / FPS)
    frames = simulation.run_for(lambda t: [HeadPlacement(0, path[round(t * FPS)])], 1)
    yield (
        "Swinging at up to 750 px a second: never lost",
        keeps_id(frames) and all(0 in faces for faces in frames),
    )
    if all(0 in faces for faces in frames):
        offsets = np.array([faces[0].landmarks[:, 0].mean() for faces in frames]) - path
        yield "  its lag, in % of a frame", -np.polyfit(np.gradient(path), offsets, 1)[0]

    if still := [
        faces[0].landmarks
        for faces in simulation.run_for(lambda t: [HeadPlacement(0, x, y)], 0.8)[8:]
        if 0 in faces
    ]:
        yield "A still face's jitter, in % of a pixel", np.linalg.norm(np.diff(still, axis=0), axis=2).mean()


def run_identity_trials(
    model: mien.Model, scene: np.ndarray, people: list[AnnotatedFace]
) -> Iterator[tuple[str, float]]:
    """`people` are one at rest, the same one smiling, and another. The first is shown for half a second."""
    rest, smiling, other = people
    blurred = cv2.blur(rest.pixels, (1, round(0.12 * rest.size)))
    degraded = {draw_occluder.__name__: draw_occluder(rest) for draw_occluder in occluders.OCCLUDERS} | {
        "motion blur": rest._replace(pixels=blurred),
        "light at 15%": rest._replace(pixels=(0.15 * rest.pixels).astype(np.uint8)),
    }

    def run_sequence(
        second: AnnotatedFace, times_s: np.ndarray, absent_s: float = 0
    ) -> tuple[set[int], list[set[int]]]:
        """The ids in the first frame, and in each one that shows the second person."""
        simulation = Simulation(model, scene, [rest, second], np.random.default_rng(0))
        frames = simulation.run_at_times(
            lambda t: [] if 0.5 <= t < 0.5 + absent_s else [HeadPlacement(int(t >= 0.5), 320)], times_s
        )
        later = [faces for faces, time_s in zip(frames, times_s, strict=True) if time_s >= 0.5 + absent_s]
        return get_ids(frames[:1], 0), [get_ids([faces], 1) for faces in later]

    regular_times_s = np.arange(45) / FPS
    for name, times_s, absent_s in (
        ("a cut", regular_times_s[:30], 0),
        ("0.5 s away", regular_times_s, 0.5),
        ("a stall of 5 s", regular_times_s[:30] + 5 * (regular_times_s[:30] >= 0.5), 0),
        ("a step at 0.5 fps", np.arange(-4, 6, 2), 0),
    ):
        first, later = run_sequence(other, times_s, absent_s)
        yield f"After {name}, another person inherits the id", first in later
        yield f"  or, after {name}, is not reported yet", not later[-1]
        first, later = run_sequence(smiling, times_s, absent_s)
        yield f"  and after {name}, the same one smiling keeps it", later[-1] == first
    for name, second in degraded.items():
        first, later = run_sequence(second, regular_times_s[:30])
        yield (
            f"Tracked in every frame with {name.removeprefix('draw_')}",
            all(frame_ids == first for frame_ids in later),
        )
    for edge, x, y in (("left", 10, 240), ("bottom", 320, 465)):
        stream, simulation = model.stream(), Simulation(model, scene, [rest], np.random.default_rng(0))
        image, frame_ids = simulation.render_frame([HeadPlacement(0, 320)]), []
        for index, fraction in enumerate(np.linspace(0, 1, 30).tolist() + [1] * 10):
            shift = np.array([[1, 0, fraction * (x - 320)], [0, 1, fraction * (y - 240)]], float)
            frame = cv2.warpAffine(image, shift, FRAME_SIZE, borderMode=cv2.BORDER_REPLICATE)
            frame_ids.append(
                [face.id for face in stream.update(add_noise(frame, simulation.rng), index / FPS)]
            )
        yield f"Tracked until two fifths are past the {edge} edge", frame_ids == [[0]] * len(frame_ids)


def load_london_triples(data: Path, split: str) -> Iterator[list[AnnotatedFace]]:
    """Each person is followed by two others in turn. The first half of the people is for tuning."""
    london = read_archive(data, "london")
    photos = {
        row["path"]: crop_to_face(AnnotatedFace(*arrays))
        for row, *arrays in zip(london.rows, london.images, london.landmarks, strict=True)
        if row["view"] == "front"
    }
    people = sorted({row["subject"] for row in london.rows})
    people = people[: len(people) // 2] if split == "tune" else people[len(people) // 2 :]
    for index, step in np.ndindex(len(people), 2):
        one, other = people[index], people[index - 1 - step]
        yield [
            photos[f"{name}_front.webp"] for name in (f"{one}/neutral", f"{one}/smiling", f"{other}/neutral")
        ]


def run_empty_scenes(model: mien.Model, scenes: list[np.ndarray], seconds: float, sway_px: float) -> str:
    rng, spent_s, false_face_count, false_event_count = np.random.default_rng(0), 0.0, 0, 0
    for scene in scenes:
        stream, events, faces_seen, events_seen = model.stream(), mien.Events(), 0, 0
        for time_s in (np.arange(round(seconds * FPS)) / FPS).tolist():
            shift = np.array(
                [[1, 0, sway_px * np.sin(2 * time_s)], [0, 1, sway_px * np.sin(1.3 * time_s)]], float
            )
            view = (
                cv2.warpAffine(scene, shift, FRAME_SIZE, borderMode=cv2.BORDER_REPLICATE)
                if sway_px
                else scene
            )
            frame, start_s = add_noise(view, rng), time.thread_time()
            faces = stream.update(frame, time_s)
            spent_s += time.thread_time() - start_s
            faces_seen, events_seen = faces_seen + len(faces), events_seen + len(events.update(faces, time_s))
        false_face_count, false_event_count = (
            false_face_count + bool(faces_seen),
            false_event_count + bool(events_seen),
        )
    return (
        f"{seconds} s of {len(scenes)} empty scenes, swaying by {sway_px} px: a face in {false_face_count}, "
        f"an event in {false_event_count}; {1e6 * spent_s / (len(scenes) * seconds * FPS):.0f} µs a grey frame"
    )


def count_clip_ids(model: mien.Model, clip: PedfeClip) -> Iterator[tuple[str, float]]:
    stream, (frames, times_s) = model.stream(), clip.read_frames()
    frame_faces = [
        stream.update(frame, time_s) for frame, time_s in zip(frames, times_s.tolist(), strict=True)
    ]
    yield "Clips with exactly one id", len({face.id for faces in frame_faces for face in faces}) == 1
    yield "Frames with a face", np.mean([bool(faces) for faces in frame_faces])


def print_rates(title: str, outcomes: Iterable[Iterable[tuple[str, float]]]) -> None:
    results: dict[str, list[float]] = {}
    for name, value in chain.from_iterable(outcomes):
        results.setdefault(name, []).append(value)
    print(title)
    for name, values in results.items():
        print(f"{name:<64}{100 * np.mean(values):6.0f} % of {len(values)}")


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--split", default="val", choices=("val", "tune"))
    options.add_argument("--empty-s", type=float, default=20, help="how long to watch each empty scene")
    args = options.parse_args()
    model, rng = mien.load(args.model), np.random.default_rng(0)
    scenes = [
        cv2.resize(pixels, FRAME_SIZE) for pixels in read_archive(args.data, "backgrounds", args.split).images
    ]
    people = read_archive(args.data, "portraits", args.split).faces

    simulations = [
        Simulation(model, scenes[index % len(scenes)], people[index : index + 2], rng)
        for index in range(0, len(people) - 1, 2)
    ]
    print_rates("Portraits moved over scenes", map(run_motion_trials, simulations))
    triples = zip(cycle(scenes), load_london_triples(args.data, args.split), strict=False)
    print_rates("London's people, one after another", (run_identity_trials(model, *one) for one in triples))
    print(run_empty_scenes(model, scenes, 1 if args.smoke else args.empty_s, sway_px=0))
    print(run_empty_scenes(model, scenes, 1 if args.smoke else 5, sway_px=20))

    clips = [clip for clip in list_clips(args.data) if (clip.fold == 0) == (args.split == "val")]
    print_rates(
        "PEDFE: the matcher is not trained on fold 0, which is the val split",
        (count_clip_ids(model, clip) for clip in clips),
    )

    for path in sorted((args.data / "videos").glob("*.m[pk][4v]")):
        stream = model.stream()
        seen = [[face.id for face in stream.update(*timed)] for timed in read_video(path)]
        counts = np.bincount([face_id for face_ids in seen for face_id in face_ids] or [0]) * any(seen)
        print(f"{path.name:<28}{len(seen):5} frames; frames of each id: {counts.tolist()}")


if __name__ == "__main__":
    main()
