"""What the benchmarks of accuracy share: their options, the models that they compare, and their tables."""

import argparse
import atexit
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import peers
from mien_trainer.augmentation import AnnotatedFace
from mien_trainer.bundled.archives import read_archive


class _BenchmarkParser(argparse.ArgumentParser):
    def parse_args(self, *arguments: Any, **options: Any) -> Any:
        args = super().parse_args(*arguments, **options)
        if args.smoke:
            from smoke_data import write_smoke_data

            args.data, args.peers = Path(tempfile.mkdtemp()), peers.FAKE_PEERS
            atexit.register(shutil.rmtree, args.data)
            write_smoke_data(args.data)
            print("Smoke run on toy data with fake peers: the figures mean nothing.")
        return args


def create_parser(
    description: str | None, *, tune: bool = False, peer: bool = False
) -> argparse.ArgumentParser:
    options = _BenchmarkParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    inputs = options.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--data", type=Path, help="the directory that docs/model-card.md describes")
    inputs.add_argument(
        "--smoke", action="store_true", help="only check that the benchmark runs, on toy data"
    )
    options.add_argument("--model", type=Path, help="default: the bundled model")
    if tune:
        options.add_argument(
            "--tune", action="store_true", help="use the tuning data in place of the test data"
        )
    if peer:
        peers.add_argument(options)
    return options


def load_london_people(data: Path, tune: bool) -> list[dict[tuple[str, str], AnnotatedFace]]:
    """Return each person's photos, by view and label."""
    archive, people = read_archive(data, "london"), defaultdict(dict)
    for row, pixels, landmarks in zip(archive.rows, archive.images, archive.landmarks, strict=True):
        people[row["subject"]][row["view"], row["label"]] = AnnotatedFace(pixels, landmarks)
    ordered = [people[subject] for subject in sorted(people)]
    return ordered[: len(ordered) // 2] if tune else ordered[len(ordered) // 2 :]


def format_percent(hits: Sequence[bool] | np.ndarray) -> str:
    return f"{100 * np.mean(hits):.1f}" if len(hits) else "-"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
