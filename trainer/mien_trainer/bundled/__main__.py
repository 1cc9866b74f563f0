"""Rebuild the bundled model from the data directory that docs/model-card.md describes.

Each stage is cached under a key made of its data files, upstream results, seed and settings, so an interrupted
run resumes. Several runs may share one cache; they divide the stages between them.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import mien_export
from mien import MienError
from mien.files import check_outputs
from mien.storage import BUNDLED
from mien_trainer.bundled.recipe import STAGES, assemble_model, create_runner

STAGE_NAMES = [stage.name for stage in STAGES]


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m mien_trainer.bundled",
        description=__doc__,
        epilog=f"Stages: {', '.join(STAGE_NAMES)}.",
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument(
        "--cache", type=Path, default=Path(".cache/bundled"), metavar="DIR", help="default: %(default)s"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=-1, metavar="N", help="cores to use (default: all)")
    add_mode = parser.add_mutually_exclusive_group().add_argument
    add_mode("--out", type=Path, default=BUNDLED, metavar="MODEL", help="default: replace the bundled model")
    add_mode(
        "--until", nargs="+", metavar="STAGE", help="build these stages and their upstream; write no model"
    )
    add_mode(
        "--only", nargs="+", metavar="STAGE", help="build these stages from cached upstream; write no model"
    )
    add_mode("--list", action="store_true", help="print each stage's cached result")
    return parser


def run_recipe(args: argparse.Namespace) -> None:
    runner = create_runner(args.data, args.cache, args.seed, args.jobs)
    if args.list:
        for name in STAGE_NAMES:
            print(f"{name:<24}{runner.find_result(name) or 'not built'}")
    elif args.only or args.until:
        runner.run_stages(args.only or runner.resolve_dependencies(args.until))
    else:
        check_outputs([args.out])
        runner.run_stages(STAGE_NAMES)
        mien_export.save(assemble_model(runner), args.out)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        run_recipe(create_parser().parse_args(arguments))
    except (MienError, OSError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
