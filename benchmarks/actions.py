"""Facial actions in single images: correlation with MediaPipe, mirror symmetry, and smiles coded by people."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

import mien
from comparison import create_parser, print_table
from mien.eyes import EYE_ACTION_NAMES
from mien_trainer.augmentation import AnnotatedFace, mirror_face
from mien_trainer.bundled.action_labels import (
    ACTION_NAMES,
    MIRRORED_COLUMNS,
    convert_blendshapes,
    convert_mediapipe_actions,
    read_mediapipe_actions,
)
from mien_trainer.bundled.archives import read_archive
from mien_trainer.bundled.rendered_samples import IMAGE_SIZE, sample_cue
from mien_trainer.evaluation.action_scores import compute_correlations
from mien_trainer.render import draw_subject, film, load_kit

RENDERED_SEEDS, IMAGES_PER_SUBJECT = range(920_000, 920_030), 30


def predict_actions(model: mien.Model, faces: Iterable[AnnotatedFace]) -> np.ndarray:
    """Return faces × ACTION_NAMES, with 0 for an action that the model lacks. Landmarks give only the initial box."""
    results = (model.analyze(face.pixels, [face.box])[0] for face in faces)
    return np.array([[result.actions.get(name, 0) for name in ACTION_NAMES] for result in results])


def read_labelled_faces(data: Path, name: str, split: str | None) -> tuple[list[AnnotatedFace], np.ndarray]:
    archive = read_archive(data, name, split)
    targets = convert_mediapipe_actions(read_mediapipe_actions(data, name)[archive.indices])
    is_profile = np.array(["profile" in row.get("view", "") for row in archive.rows])
    rows = np.flatnonzero(archive.has_landmarks & np.isfinite(targets[:, 0]) & ~is_profile)
    return [AnnotatedFace(archive.images[row], archive.landmarks[row]) for row in rows], targets[rows]


def render_labelled_faces(data: Path, seeds: Sequence[int]) -> tuple[list[AnnotatedFace], np.ndarray]:
    kit, frames = load_kit(data / "ict_facekit.npz"), []
    for seed in seeds:
        subject, rng = draw_subject(kit, seed), np.random.default_rng(seed)
        for index in range(IMAGES_PER_SUBJECT):
            frames += film(
                subject, [sample_cue(rng)], seed=index, fps=1, size=IMAGE_SIZE, face_px=64, blinks=False
            )
    targets = convert_blendshapes(np.array([frame.weights for frame in frames]))
    return [AnnotatedFace(frame.image, frame.landmarks) for frame in frames], targets


def report_correlations(model: mien.Model, data: Path, seeds: Sequence[int]) -> None:
    sets = {
        "FairFace val": read_labelled_faces(data, "fairface", "val"),
        "London": read_labelled_faces(data, "london", None),
        "Synthetic": render_labelled_faces(data, seeds),
    }
    predictions = {name: predict_actions(model, faces) for name, (faces, _) in sets.items()}
    table = np.array(
        [compute_correlations(predictions[name], targets) for name, (_, targets) in sets.items()]
    ).T
    rows = [
        [name, *(f"{value:.2f}" if np.isfinite(value) else "-" for value in values)]
        for name, values in zip(ACTION_NAMES, table, strict=True)
        if name not in EYE_ACTION_NAMES  # benchmarks/eyes.py measures those
    ]
    header = ["Action", *(f"{name} ({len(faces)})" for name, (faces, _) in sets.items())]
    print_table(
        "Correlation with MediaPipe's outputs, and with the true weights of synthetic heads", header, rows
    )
    mirrored = predict_actions(model, map(mirror_face, sets["FairFace val"][0]))[:, MIRRORED_COLUMNS]
    print(
        f"\nMirroring changes an action by {np.abs(mirrored - predictions['FairFace val']).mean():.3f} on average."
    )


def report_smiles(model: mien.Model, data: Path) -> None:
    genki, scores = read_archive(data, "genki"), []
    for image in genki.images:
        faces = model.analyze(image) or model.analyze(image, [(0, 0, *image.shape[::-1])])
        actions = max(faces, key=lambda face: face.box.w).actions
        scores.append((actions["mouthSmileLeft"] + actions["mouthSmileRight"]) / 2)
    thresholds = np.linspace(0, 1, 201)
    accuracies = ((np.array(scores) > thresholds[:, None]) == (genki.get_columns("smile")[:, 0] == 1)).mean(
        axis=1
    )
    print(f"GENKI smiles: {accuracies.max():.1%} of {len(scores)} at the best threshold.")


if __name__ == "__main__":
    args = create_parser(__doc__).parse_args()
    tested = mien.load(args.model)
    report_correlations(tested, args.data, RENDERED_SEEDS[: 1 if args.smoke else None])
    report_smiles(tested, args.data)
