"""Train the landmark aligner on your own points.

DATA is a directory or zip with an iBUG .pts file beside each image, or a CSV manifest with a path column and either
a points column that names .pts files or the columns x0, y0, x1, y1 and so on. With the 68 iBUG points the new
model keeps the base model's pose and expressions; with other points it finds landmarks only.

examples:
  mien train-landmarks 300w/ --backgrounds rooms/ --out own.mien
  mien train-landmarks points.csv --base signs.mien --out signs-with-corners.mien
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import mien
from mien.errors import InputError, require
from mien.features import POINTS
from mien.files import check_outputs
from mien.image import Image
from mien.landmarks import Aligner, LandmarkFitter
from mien_export.provenance import copy_components, set_components
from mien_trainer.augmentation import AnnotatedFace

MIN_FACES, MAX_HELD_OUT = 10, 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA")
    add("--out", type=Path, required=True, metavar="MODEL", help="the .mien file to write")
    add(
        "--base",
        type=Path,
        metavar="MODEL",
        help="take the other components from it (default: the bundled model)",
    )
    add(
        "--backgrounds",
        type=Path,
        metavar="DIR",
        help="images without faces, which improve the alignment score",
    )
    add("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    require("scipy", "train")
    import mien_export
    from mien_trainer.cascade.sources import read_backgrounds
    from mien_trainer.landmarks.points import read_annotated_faces
    from mien_trainer.landmarks.samples import synthesize_backgrounds
    from mien_trainer.landmarks.training import train_aligner

    check_outputs([args.out], [args.data, args.backgrounds, args.base])
    base, faces = mien.load(args.base), read_annotated_faces(args.data)
    if len(faces) < MIN_FACES:
        raise InputError(
            f"{args.data} has {len(faces)} faces, expected at least {MIN_FACES}, and ideally hundreds"
        )
    rng = np.random.default_rng(abs(args.seed))
    faces = [faces[index] for index in rng.permutation(len(faces))]
    held_out_count = min(len(faces) // 10, MAX_HELD_OUT)
    held_out, training = faces[:held_out_count], faces[held_out_count:]
    if args.backgrounds:
        backgrounds = [background.pixels for background in read_backgrounds(args.backgrounds)]
    else:
        backgrounds = synthesize_backgrounds(training, rng)

    aligner = train_aligner(
        training, backgrounds, abs(args.seed), _get_shared_mean_shape(base.aligner, faces[0])
    )
    if len(aligner.mean_shape) == POINTS:
        aligner = replace(aligner, head=base.aligner.head if base.aligner else None)
    else:
        base = copy_components(mien.Model(), base, "detector", "appearance_matcher")
        print(f"Pose and expressions need the {POINTS} iBUG points, so this model will find landmarks only.")
    mien_export.save(
        set_components(base, f"mien train-landmarks: {len(training)} faces", aligner=aligner), args.out
    )
    error = _compute_mean_error(aligner, held_out)
    print(f"{args.out}: mean error of {error:.1%} of the face's size on {held_out_count} held-out images")
    return 0


def _get_shared_mean_shape(base: Aligner | None, face: AnnotatedFace) -> np.ndarray | None:
    """Return the mean shape of `base` if it has the same points, so that other components still share its crop."""
    from mien_trainer.landmarks.sdm import CROP_SIZE

    if base and base.crop_size == CROP_SIZE and len(base.mean_shape) == len(face.landmarks) == POINTS:
        return base.mean_shape
    return None


def _compute_mean_error(aligner: Aligner, faces: list[AnnotatedFace]) -> float:
    fitter = LandmarkFitter(aligner)
    errors = [
        face.compute_error(fitter.align_multistart(Image(face.pixels), face.box).landmarks) for face in faces
    ]
    return float(np.mean(errors))
