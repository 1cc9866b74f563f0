"""Render 3D faces into a data set of clips from 15 head poses.

SOURCE is either ICT-FaceKit, whose heads are animated with six expressions, or a
directory of scans: SUBJECT/LABEL/000.obj, 001.obj and so on (or .glb, or
BU-4DFE's .wrl). After Ctrl-C, the same command resumes.

Example:
  mien render ICT-FaceKit --out corpus --subjects 100
  mien train corpus --out multiview.mien
"""

import argparse
import csv
import shutil
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import mien
from mien.errors import InputError, require
from mien.files import replace_atomically
from mien.messages import report
from mien_trainer.parallel import add_worker_arguments, create_workers

if TYPE_CHECKING:
    from mien_trainer.render.corpus import RenderJobResult

FACE_WIDTH_FRACTION = 0.56  # of the image side; keeps the chin and the forehead visible in every pose bin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="ICT-FaceKit, or a directory of scans")
    add("--out", type=Path, required=True, metavar="DIR", help="a new directory for index.csv and the frames")
    add("--size", type=int, default=160, metavar="PX", help="the side of a frame (default: 160)")
    add("--subjects", type=int, default=100, metavar="N", help="ICT-FaceKit: subjects (default: 100)")
    add("--frames", type=int, default=6, metavar="N", help="ICT-FaceKit: frames per clip (default: 6)")
    add("--seed", type=int, default=0, help="for the subjects, angles and backgrounds (default: 0)")
    add("--base", type=Path, metavar="MODEL", help="tracks the faces (default: the bundled model)")
    add_worker_arguments(parser)


def run(args: argparse.Namespace) -> int:
    require("scipy", "train")
    from mien_trainer.render.camera import Camera
    from mien_trainer.render.corpus import render_job
    from mien_trainer.render.kit import is_kit, load_kit
    from mien_trainer.render.sources import ScanSource, SyntheticSource

    _check_arguments(args)
    camera = Camera((args.size, args.size), FACE_WIDTH_FRACTION * args.size)
    tracker = replace(mien.load(args.base), classifier=None)
    source = (
        SyntheticSource(load_kit(args.source), args.subjects, args.frames, args.seed)
        if is_kit(args.source)
        else ScanSource(args.source.resolve())
    )
    cache_directory = args.out / ".unfinished"
    job = partial(render_job, source, tracker, camera, args.seed)
    results = create_workers(args, cache_directory).stream(job, source.list_jobs(), "rendering")
    # index.csv appears last, so that an incomplete corpus cannot be read as a data set.
    with replace_atomically(args.out / "index.csv") as index_path:
        counts = _write_corpus(results, index_path)
        shutil.rmtree(cache_directory, ignore_errors=True)
        if not counts["frames"]:
            raise InputError(
                f"no frame of SOURCE {args.source} has a tracked face, expected at least 1; check SOURCE and --base"
            )
    print(
        f"{args.out}: {counts['frames']:,} frames in {counts['clips']:,} clips; left out {counts['no_face']:,} with "
        f"no tracked face and {counts['off_mesh']:,} with landmarks off the mesh"
    )
    return 1 if counts["errors"] else 0


def _check_arguments(args: argparse.Namespace) -> None:
    for name, minimum in ("size", 80), ("subjects", 1), ("frames", 3), ("seed", 0):
        if (value := getattr(args, name)) < minimum:
            raise InputError(f"--{name} is {value}, expected at least {minimum}")
    if not args.source.exists():
        raise InputError(f"SOURCE {args.source} does not exist, expected ICT-FaceKit or a directory of scans")
    if args.out.resolve() == args.source.resolve():
        raise InputError(f"--out {args.out} is the same as SOURCE, expected a new directory")
    if (args.out / "index.csv").exists():
        raise InputError(
            f"--out {args.out} already contains index.csv; delete the data set, or specify a new directory"
        )


def _write_corpus(results: Iterable[RenderJobResult], index_path: Path) -> Counter[str]:
    from mien_trainer.render.corpus import IndexRow

    counts: Counter[str] = Counter()
    with index_path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(IndexRow._fields)
        for result in results:
            clips = {row.clip for row, _ in result.frames}
            for clip in clips:
                (index_path.parent / clip).mkdir(parents=True, exist_ok=True)
            for row, jpeg in result.frames:
                (index_path.parent / row.path).write_bytes(jpeg)
                writer.writerow(row)
            for error in result.errors:
                report(error)
            counts.update(
                {"frames": len(result.frames), "clips": len(clips), "no_face": result.no_face_count}
            )
            counts.update({"off_mesh": result.off_mesh_count, "errors": len(result.errors)})
    return counts
