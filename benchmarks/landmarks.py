"""Landmark error against FairFace's model-labelled points and the London set's own, and drift under disturbances."""

import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from pathlib import Path

import cv2
import numpy as np

import mien
from comparison import create_parser, format_percent, print_table
from mien.image import Image
from mien.landmarks import Aligner, LandmarkFitter
from mien_export import to_bytes
from mien_export.aligner_pruning import generate_pruned_aligners
from mien_trainer.augmentation import AnnotatedFace, add_gaussian_noise, transform_face
from mien_trainer.bundled.archives import Archive, read_archive

# The same eight points in the iBUG layout and in the London set's.
IBUG_INDICES, LONDON_INDICES = [36, 39, 42, 45, 48, 54, 51, 57], [18, 22, 23, 27, 87, 93, 90, 106]
LONDON_PUPILS, LONDON_POINT_COUNT = [0, 1], 189
INNER, EYES, MOUTH = slice(17, None), slice(36, 48), slice(48, None)
TRACKED_FRAME_COUNT, JITTER_NOISE_SIGMA = 30, 5
FAIRFACE_CONDITIONS = {
    "Yaw to 30°": ((0, 30), 0),
    "Yaw 30 to 45°": ((30, 45), 0),
    "Rolled by 45°": ((0, 30), 45),
}


def measure_fairface_error(
    aligner: Aligner, archive: Archive, yaw_range_deg: tuple[int, int], roll_deg: float
) -> str:
    """Return the inner points' mean error, in % of the face size. The initial box does not roll with the face."""
    fitter, errors = LandmarkFitter(aligner), []
    yaws_deg = np.abs(archive.get_columns("yaw_deg")[archive.has_landmarks, 0])
    faces = compress(archive.faces, (yaw_range_deg[0] <= yaws_deg) & (yaws_deg < yaw_range_deg[1]))
    for index, face in enumerate(faces):
        x, y, width, height = face.box
        matrix = cv2.getRotationMatrix2D((x + width / 2, y + height / 2), roll_deg * (-1) ** index, 1)
        pixels, expected = transform_face(face, matrix, face.pixels.shape[::-1])
        residuals = fitter.align_multistart(Image(pixels), face.box).landmarks - expected
        errors.append(np.linalg.norm(residuals[INNER], axis=1).mean() / face.size)
    return f"{100 * np.mean(errors):.2f}" if errors else "-"


def generate_disturbances(
    face: AnnotatedFace, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray, slice]]:
    """Yield each disturbance's name, its image and the points that stay visible. Training uses other shapes."""
    pixels, landmarks, size = face.pixels, face.landmarks, face.size
    with_sunglasses = pixels.copy()
    for eye in landmarks[EYES].reshape(2, 6, 2).mean(axis=1):
        cv2.ellipse(with_sunglasses, (eye.tolist(), (0.4 * size, 0.28 * size), 0), (15,), cv2.FILLED)
    yield "sunglasses", with_sunglasses, MOUTH
    mask = np.rint(landmarks[[*range(2, 15), 29]]).astype(np.int32)
    yield "a mask", cv2.fillPoly(pixels.copy(), [mask], (225,)), EYES
    yield "the image border at the lips", pixels[: int(landmarks[51, 1])], EYES
    yield "motion blur of a tenth of the face", cv2.blur(pixels, (1, int(size / 20) * 2 + 1)), INNER
    for name, gain, sigma in (("noise of σ 16", 1, 16), ("15% of the light, with σ 2", 0.15, 2)):
        yield name, add_gaussian_noise(pixels, sigma, rng, gain), INNER


def measure_drift(fitter: LandmarkFitter, faces: list[AnnotatedFace]) -> Iterator[list[str]]:
    outcomes, rng = defaultdict(list), np.random.default_rng(0)
    for face in faces:
        initial = fitter.align_from_box(Image(face.pixels), face.box)
        for name, pixels, visible in generate_disturbances(face, rng):
            alignment = initial
            for _ in range(TRACKED_FRAME_COUNT):
                alignment = fitter.track_landmarks(Image(pixels), alignment.landmarks)
            drift = (
                np.linalg.norm(alignment.landmarks - initial.landmarks, axis=1)[visible].mean() / face.size
            )
            outcomes[name].append((drift, alignment.logit > 0))
    for name, rows in outcomes.items():
        drifts, is_aligned = np.transpose(rows)
        yield [name, f"{100 * drifts.mean():.2f}", format_percent(is_aligned)]


def measure_jitter(fitter: LandmarkFitter, faces: list[AnnotatedFace]) -> str:
    """Return the mean standard deviation of the unsmoothed inner points under noise, in % of the face size."""
    deviations, rng = [], np.random.default_rng(0)
    for face in faces:
        history = [fitter.align_from_box(Image(face.pixels), face.box).landmarks]
        for _ in range(TRACKED_FRAME_COUNT):
            image = Image(add_gaussian_noise(face.pixels, JITTER_NOISE_SIGMA, rng))
            history.append(fitter.track_landmarks(image, history[-1]).landmarks)
        deviations.append(np.std(history, axis=0)[INNER].mean() / face.size)
    return f"{100 * np.mean(deviations):.3f}"


def measure_london_error(
    fitter: LandmarkFitter, data_directory: Path, faces: dict[str, AnnotatedFace]
) -> list[str]:
    """Return the errors of the aligner and of the labelling model, in % of the interpupillary distance."""
    errors = []
    with zipfile.ZipFile(data_directory / "london.zip") as archive:
        for path, face in faces.items():
            lines = archive.read(str(Path(path).with_suffix(".tem"))).decode().splitlines()
            expected = np.loadtxt(lines[1 : 1 + LONDON_POINT_COUNT])
            predicted = np.stack(
                [fitter.align_from_box(Image(face.pixels), face.box).landmarks, face.landmarks]
            )
            distances = np.linalg.norm(predicted[:, IBUG_INDICES] - expected[LONDON_INDICES], axis=2)
            errors.append(
                100 * distances.mean(axis=1) / np.linalg.norm(np.subtract(*expected[LONDON_PUPILS]))
            )
    return [f"{error:.2f}" for error in np.mean(errors, axis=0)]


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument(
        "--compressed", action="store_true", help="also measure the smaller aligners of mien export"
    )
    args = options.parse_args()
    aligner, fairface = mien.load(args.model).aligner, read_archive(args.data, "fairface", "val")
    assert aligner
    print_table(
        "FairFace val: error of the inner 51 points, % of the face",
        ["Steps in each pass", "kB", *FAIRFACE_CONDITIONS],
        (
            [
                ", ".join(str(len(steps)) for steps in variant.passes),
                len(to_bytes(variant)) // 1000,
                *(
                    measure_fairface_error(variant, fairface, *condition)
                    for condition in FAIRFACE_CONDITIONS.values()
                ),
            ]
            for variant in (aligner, *(generate_pruned_aligners(aligner) if args.compressed else ()))
        ),
    )

    london, fitter = read_archive(args.data, "london"), LandmarkFitter(aligner)
    subjects = sorted({row["subject"] for row in london.rows})
    faces = {
        row["path"]: AnnotatedFace(pixels, landmarks)
        for row, pixels, landmarks in zip(london.rows, london.images, london.landmarks, strict=True)
        if row["subject"] in subjects[len(subjects) // 2 :]
        and (row["view"], row["label"]) == ("front", "neutral")
    }
    if not args.smoke:  # the toy data has no point files
        errors = [measure_london_error(fitter, args.data, faces)]
        print_table(
            "London: error of 8 of its own points, % of the pupils' distance", ["Mien", "Face Mesh"], errors
        )
    header = ["Disturbance", "Drift of the visible points, % of the face", "Still aligned, %"]
    print_table("London, tracked for 30 frames", header, measure_drift(fitter, list(faces.values())))
    jitter = measure_jitter(fitter, list(faces.values()))
    print(f"\nUnsmoothed jitter under noise of σ {JITTER_NOISE_SIGMA}: {jitter}% of the face")


if __name__ == "__main__":
    main()
