"""Train a detector for your own object, or import one of OpenCV's Haar cascades.

OBJECTS is a directory or zip of tight crops, or a CSV manifest with the columns path, x, y, w and h.
BACKGROUNDS is a directory or zip of scenes that do not show the object. The new model keeps the base model's
landmarks and expressions if those fit the objects, and otherwise holds the detector alone.

examples:
  mien train-detector signs/ streets/ --out signs.mien
  mien train-detector boxes.csv rooms/ --trainer last-stage --eta 0.002 --out own.mien
  mien train-detector --from-opencv haarcascade_frontalface_alt2.xml --out haar.mien
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import mien
from mien.detection import Verifier
from mien.detection.cascade import MAX_LEARNERS, Cascade
from mien.errors import InputError
from mien.files import check_outputs
from mien.image import Image
from mien.landmarks import Aligner, LandmarkFitter
from mien_export.provenance import set_components
from mien_trainer.cascade.window import AnnotatedImage

TRAINERS = ("chain", "viola-jones", "last-stage", "multiplicative")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("objects", nargs="?", type=Path, metavar="OBJECTS")
    add("backgrounds", nargs="?", type=Path, metavar="BACKGROUNDS")
    add("--from-opencv", type=Path, metavar="XML", help="import this upright Haar cascade, and train nothing")
    add("--out", type=Path, required=True, metavar="MODEL", help="the .mien file to write")
    add_exclusive = parser.add_mutually_exclusive_group().add_argument
    add_exclusive(
        "--base",
        type=Path,
        metavar="MODEL",
        help="take the other components from it (default: the bundled model)",
    )
    add_exclusive("--alone", action="store_true", help="write the detector with no other component")
    add(
        "--trainer", choices=TRAINERS, default="chain", help="the last two are FCBoost (default: %(default)s)"
    )
    add(
        "--feature",
        choices=("pixel", "haar"),
        default="pixel",
        help="of the weak learners (default: %(default)s)",
    )
    add(
        "--eta",
        type=float,
        help="FCBoost's cost of one test per window; larger is faster (default: 0.001)",
    )
    add(
        "--detection-rate",
        type=float,
        default=0.9,
        help="fraction of object windows to accept (default: %(default)s)",
    )
    add(
        "--false-rate",
        type=float,
        default=5e-6,
        help="stop at this fraction of other windows accepted (default: %(default)s)",
    )
    add("--max-learners", type=int, default=600, metavar="N", help="stop at this size (default: %(default)s)")
    add(
        "--roll",
        type=float,
        default=10,
        metavar="DEGREES",
        help="maximum roll to detect (default: %(default)s)",
    )
    add("--mirror", action="store_true", help="also detect the mirror image")
    add("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    import mien_export
    from mien_trainer.cascade.opencv_xml import read_opencv_cascade
    from mien_trainer.cascade.sources import read_backgrounds, read_objects

    _check_arguments(args)
    base = mien.Model() if args.alone else mien.load(args.base)
    if args.from_opencv:
        cascade, training_data = (
            read_opencv_cascade(args.from_opencv),
            f"imported from {args.from_opencv.name}",
        )
        if base.aligner:
            print(
                "The base model's landmarks must fit each detection; for another kind of object, add --alone."
            )
    else:
        objects, backgrounds = read_objects(args.objects), read_backgrounds(args.backgrounds)
        if base.aligner and not _can_align_objects(base.aligner, [group[0] for group in objects]):
            print(
                "The base model's landmarks do not fit these objects, so the model will hold the detector alone."
            )
            base = mien.Model()
        cascade = _train_cascade(args, objects, backgrounds)
        training_data = f"mien train-detector: {args.trainer}, {sum(map(len, objects))} objects"
    # The base verifier's stages weigh another cascade's scores, but its network serves any.
    verifier = Verifier.from_face_logit(base.verifier) if base.verifier else None
    mien_export.save(
        set_components(replace(base, verifier=verifier), training_data, detector=cascade), args.out
    )
    print(f"{args.out}: {len(cascade.stages)} stages, {len(cascade.votes):,} learners")
    return 0


def _check_arguments(args: argparse.Namespace) -> None:
    if args.objects if args.from_opencv else not args.backgrounds:
        raise InputError("give OBJECTS and BACKGROUNDS to train on, or else --from-opencv XML")
    if args.eta is not None and args.trainer not in TRAINERS[2:]:
        raise InputError(
            "--eta applies only to FCBoost; add --trainer last-stage or --trainer multiplicative"
        )
    limits = {
        "eta": (0, 1),
        "detection_rate": (0.1, 0.999),
        "false_rate": (1e-8, 0.5),
        "max_learners": (1, MAX_LEARNERS),
        "roll": (0, 180),
        "seed": (0, 2**63),
    }
    for name, (low, high) in limits.items():
        if (value := getattr(args, name)) is not None and not low <= value <= high:
            raise InputError(f"--{name.replace('_', '-')} is {value:g}, expected {low:g} to {high:g}")
    check_outputs([args.out], (args.objects, args.backgrounds, args.from_opencv, args.base))


def _can_align_objects(aligner: Aligner, objects: list[AnnotatedImage]) -> bool:
    """From a part of a face, such as its eyes, an aligner may fit the whole face, which is not the object."""
    fitter = LandmarkFitter(aligner)

    def can_align(annotated: AnnotatedImage) -> bool:
        landmarks, logit = fitter.align_from_box(Image(annotated.pixels), annotated.box)
        return logit > 0 and np.ptp(landmarks[:, 1]) < 1.6 * annotated.box.h

    return bool(np.mean([can_align(annotated) for annotated in objects[:: 1 + len(objects) // 200]]) > 0.5)


def _train_cascade(
    args: argparse.Namespace, objects: list[list[AnnotatedImage]], backgrounds: list[AnnotatedImage]
) -> Cascade:
    from mien_trainer.cascade.fcboost import FCBoost
    from mien_trainer.cascade.features import FEATURES
    from mien_trainer.cascade.positives import PoseRange
    from mien_trainer.cascade.stagewise import Stagewise
    from mien_trainer.cascade.task import CascadeTrainer, StoppingCriteria
    from mien_trainer.cascade.training import train_cascade

    trainer: CascadeTrainer = Stagewise(chained=args.trainer == "chain")
    if args.trainer in TRAINERS[2:]:
        trainer = FCBoost(args.trainer == "multiplicative", FCBoost.eta if args.eta is None else args.eta)
    criteria, pose_range = (
        StoppingCriteria(args.detection_rate, args.false_rate, args.max_learners),
        PoseRange(args.roll, args.mirror),
    )
    trained = train_cascade(
        objects, backgrounds, trainer, FEATURES[args.feature], pose_range, criteria, args.seed
    )
    if not len(trained.cascade.votes):
        raise InputError(f"no learner was trained, because {trained.stop_reason}")
    print(f"Training stopped because {trained.stop_reason}.")
    print(
        f"It accepts {trained.detection_rate:.1%} of held-out object windows, and {trained.false_rate:.1e} of others."
    )
    return trained.cascade
