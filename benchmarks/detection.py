"""Recall, false positives and the time of a scan, compared with OpenCV's Haar cascade and with Face Mesh.

python benchmarks/detection.py --data DATA [--model M]
"""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

import mien
import occluders
import opencv_haar
import peers
from comparison import create_parser
from mien.results import Box
from mien.videofile import read_video
from mien_trainer.augmentation import AnnotatedFace, resize_face
from mien_trainer.bundled.archives import Archive, read_archive

Detect = Callable[[Sequence[np.ndarray], int], list[list[Box]]]
Scene = tuple[np.ndarray, list[Box]]

PADDING_PX = 34
FRAME = (640, 480)


def pad_faces(fairface: Archive) -> list[Scene]:
    """Where the labelling model found no face, FairFace's typical box is assumed."""
    typical_corners = np.array([[15, 23], [145, 151]])
    scenes = []
    for pixels, landmarks, has_landmarks in zip(
        fairface.images, fairface.landmarks, fairface.has_landmarks, strict=True
    ):
        points = (landmarks if has_landmarks else typical_corners) + PADDING_PX
        padded = cv2.copyMakeBorder(pixels, *[PADDING_PX] * 4, cv2.BORDER_REPLICATE)
        scenes.append((padded, [Box(*points.min(axis=0), *np.ptp(points, axis=0))]))
    return scenes


def simulate_dim_light(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _to_uint8(0.3 * pixels + rng.normal(0, 2, pixels.shape))


def simulate_backlight(pixels: np.ndarray, box: Box, rng: np.random.Generator) -> np.ndarray:
    """Return a dark, hazy head against a white glare."""
    head = np.zeros(pixels.shape, np.float32)
    cv2.ellipse(head, ((box.x + box.w / 2, box.y + 0.35 * box.h), (1.1 * box.w, 1.45 * box.h), 0), (1,), -1)
    head = cv2.GaussianBlur(head, (0, 0), 4)
    return _to_uint8(head * (0.35 * pixels + 25) + (1 - head) * 240 + rng.normal(0, 2, pixels.shape))


def rotate_scene(scene: Scene, angle_deg: float) -> Scene:
    pixels, (box,) = scene
    matrix = cv2.getRotationMatrix2D((float(box.x + box.w / 2), float(box.y + box.h / 2)), angle_deg, 1)
    return cv2.warpAffine(pixels, matrix, pixels.shape[::-1], borderMode=cv2.BORDER_REPLICATE), [box]


def compose_group_photos(
    portraits: Archive, frames: list[np.ndarray], rng: np.random.Generator
) -> list[Scene]:
    """Return scenes of six faces 32 to 44 px wide, with the blur, low contrast and noise of a scanned print."""
    people, scenes = portraits.faces, []
    for frame in frames:
        pixels, boxes = frame.astype(np.float32), []
        for slot in range(6):
            person = people[(6 * len(scenes) + slot) % len(people)]
            person = resize_face(person, rng.uniform(32, 44) / person.box.w)
            left, top = 20 + 200 * (slot % 3) + rng.integers(30), 20 + 230 * (slot // 3) + rng.integers(30)
            patch = person.pixels[:190, :170]
            pixels[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
            boxes.append(person.box._replace(x=person.box.x + left, y=person.box.y + top))
        blurred = cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.5, 1.1))
        scenes.append(
            (_to_uint8(rng.uniform(0.35, 0.6) * blurred + 70 + rng.normal(0, 5, blurred.shape)), boxes)
        )
    return scenes


def _to_uint8(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def score_detections(detect: Detect, scenes: list[Scene], min_face: int) -> tuple[np.ndarray, float]:
    """Return whether each face was detected, and the false positives per 100 images."""
    detected, false_count = [], 0
    for (_, true_boxes), boxes in zip(
        scenes, detect([pixels for pixels, _ in scenes], min_face), strict=True
    ):
        detected += [any(_is_match(box, true_box) for box in boxes) for true_box in true_boxes]
        false_count += sum(not any(_is_match(box, true_box) for true_box in true_boxes) for box in boxes)
    return np.array(detected), 100 * false_count / len(scenes)


def _is_match(box: Box, true_box: Box) -> bool:
    intersection = box.overlap(true_box) * min(box.w * box.h, true_box.w * true_box.h)
    return intersection >= 0.35 * (box.w * box.h + true_box.w * true_box.h - intersection)


def measure_accuracy(detect: Detect, data_directory: Path, frames: list[np.ndarray]) -> dict[str, float]:
    rng, fairface = np.random.default_rng(0), read_archive(data_directory, "fairface", "val")
    faces = pad_faces(fairface)
    detected, races = score_detections(detect, faces, 40)[0], np.array([row["race"] for row in fairface.rows])
    in_range = (abs(fairface.get_columns("yaw_deg", "pitch_deg")) <= (45, 30)).all(axis=1)
    rows = {"FairFace, % found": detected.mean(), "  within yaw 45 and pitch 30": detected[in_range].mean()}
    rows |= {f"  {race}": detected[races == race].mean() for race in np.unique(races)}
    for name, scenes in {
        "dim": [(simulate_dim_light(pixels, rng), boxes) for pixels, boxes in faces],
        "backlit": [(simulate_backlight(pixels, boxes[0], rng), boxes) for pixels, boxes in faces],
        "rolled by 30 degrees": [rotate_scene(scene, 30 * (-1) ** i) for i, scene in enumerate(faces)],
    }.items():
        rows[f"  {name}"] = score_detections(detect, scenes, 40)[0].mean()
    small, false_small = score_detections(
        detect, compose_group_photos(read_archive(data_directory, "portraits", "val"), frames, rng), 32
    )
    rows = {
        name: 100 * fraction for name, fraction in (rows | {"Group photos, % found": small.mean()}).items()
    }
    rows["  false in 100 photos"] = false_small
    empty: list[Scene] = [(pixels, []) for frame in frames for pixels in (frame, cv2.flip(frame, 1))]
    return rows | {
        f"Backgrounds, false in 100, from {px} px": score_detections(detect, empty, px)[1] for px in (80, 40)
    }


def measure_london(detect: Detect, data_directory: Path) -> dict[str, float]:
    archive = read_archive(data_directory, "london")
    fronts = [
        AnnotatedFace(archive.images[i], archive.landmarks[i])
        for i in _find_view_indices(archive, "neutral_front")
    ]
    turned = [archive.images[i] for i in _find_view_indices(archive, "3quarter")]
    rows: dict[str, float] = {}
    for zoom in (1, 3):
        detected = detect([cv2.resize(pixels, None, fx=zoom, fy=zoom) for pixels in turned], 40)
        rows[f"London, {len(turned)} turned, at {zoom}×: second faces"] = sum(
            len(boxes) > 1 for boxes in detected
        )
        rows[f"  missed, at {zoom}×"] = sum(not boxes for boxes in detected)
    changed = {
        "quarter contrast": [(_to_uint8(96 + photo.pixels / 4), [photo.box]) for photo in fronts],
        "quarter light": [(photo.pixels // 4, [photo.box]) for photo in fronts],
    } | {
        draw_occluder.__name__: [(draw_occluder(photo).pixels, [photo.box]) for photo in fronts]
        for draw_occluder in occluders.OCCLUDERS
    }
    for name, scenes in changed.items():
        rows[f"London, {len(fronts)} fronts, {name}: missed"] = np.sum(
            ~score_detections(detect, scenes, 40)[0]
        )
    upside_down = detect([cv2.flip(photo.pixels, 0) for photo in fronts], 40)
    return rows | {"  upside down: faces": sum(map(len, upside_down))}


def summarize_profiles(model: mien.Model, data_directory: Path) -> str:
    archive = read_archive(data_directory, "london")
    detected = [model.analyze(archive.images[i]) for i in _find_view_indices(archive, "profile")]
    frontal_count = sum(any(abs(face.yaw_deg) <= 45 for face in faces) for faces in detected)
    face_count = sum(map(bool, detected))
    return f"Of {len(detected)} profiles, {face_count} give a face, and {frontal_count} a yaw of 45 or less"


def summarize_calibration(model: mien.Model, data_directory: Path, frames: list[np.ndarray]) -> str:
    """Return the precision in each band of scores, on dim faces and on rotated backgrounds."""
    rng, faces = np.random.default_rng(0), pad_faces(read_archive(data_directory, "fairface", "val"))
    scenes: list[Scene] = [(simulate_dim_light(pixels, rng), boxes) for pixels, boxes in faces]
    scenes += [
        (np.rot90(photo, turns), []) for frame in frames for photo in (frame, frame.T) for turns in range(4)
    ]
    outcomes = [
        (face.score, any(_is_match(face.box, true_box) for true_box in true_boxes))
        for pixels, true_boxes in scenes
        for face in model.detect(pixels, min_face=40)
    ]
    bands = {
        low: [is_match for p, is_match in outcomes if low <= p < high]
        for low, high in pairwise((0, 0.5, 0.9, 0.99, 2))
    }
    return "True faces by score: " + "; ".join(
        f"from {low}, {sum(matches)} of {len(matches)}" for low, matches in bands.items()
    )


def _find_view_indices(london: Archive, name: str) -> list[int]:
    return [index for index, row in enumerate(london.rows) if name in row["path"]]


def measure_scan_ms(model: mien.Model, frames: list[np.ndarray]) -> float:
    """Return the CPU time of a scan and its verification. Each frame is newly allocated, as a camera's is."""
    seconds = 0.0
    for frame in frames * 3:
        colour = cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR)
        start = time.thread_time()
        model.detect(colour, min_face=80)
        seconds += time.thread_time() - start
    return 1000 * seconds / (3 * len(frames))


def main() -> None:
    args = create_parser(__doc__, peer=True).parse_args()
    model = mien.load(args.model)
    frames = [cv2.resize(pixels, FRAME) for pixels in read_archive(args.data, "backgrounds", "val").images]

    def detect_with_mien(images: Sequence[np.ndarray], min_face: int) -> list[list[Box]]:
        return [[face.box for face in model.detect(image, min_face=min_face)] for image in images]

    def detect_with_opencv(images: Sequence[np.ndarray], min_face: int) -> list[list[Box]]:
        if args.smoke:
            return [[] for _ in images]
        cascade = opencv_haar.find_cascade_directory(args.peers) / opencv_haar.FRONTAL_FACE
        detected = opencv_haar.detect_objects(args.peers, cascade, images, minSize=(min_face, min_face))
        return [[Box(*box) for box in boxes] for boxes in detected]

    with peers.Peers(args.peers) as peer_process:
        columns = [
            measure_accuracy(detect, args.data, frames) | measure_london(detect, args.data)
            for detect in (detect_with_mien, detect_with_opencv)
        ]
        clip = [pixels for pixels, _ in read_video(args.data / "videos/actor_neutral_1.mp4")]
        baseline_ms, scan_ms = (
            1000 * np.mean(peer_process.face_mesh(clip, 1, True)[0]),
            measure_scan_ms(model, frames),
        )
    print(f"{'':<48}{'Mien':>8}{'Haar':>8}")
    for name in columns[0]:
        print(f"{name:<48}{columns[0][name]:8.1f}{columns[1][name]:8.1f}")
    print(summarize_profiles(model, args.data))
    print(summarize_calibration(model, args.data, frames))
    print(f"A scan from 80 px takes {scan_ms:.2f} ms, and a frame of Face Mesh {baseline_ms:.2f} ms")


if __name__ == "__main__":
    main()
