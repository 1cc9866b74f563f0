"""Runs independent jobs in order: on this machine's cores or a Dask cluster, and resumably."""

import argparse
import os
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from mien.errors import InputError, require
from mien.files import replace_atomically
from mien.messages import report

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Workers:
    """Where jobs run. The results are the same wherever that is, provided that each job has its own seed.

    `jobs` counts local cores (-1 is all), `dask` is a scheduler's address, and `cache` is a directory that
    keeps each finished result. A result's key is the content of its item and of its function, so bind shared
    arguments with `functools.partial`, and put a file's size and time in an item that only names the file.
    """

    jobs: int = -1
    dask: str | None = None
    cache: Path | None = None

    def __post_init__(self) -> None:
        if self.jobs == 0:
            raise InputError("--jobs is 0, expected a number of cores, or -1 for all")

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        description: str,
        threads: bool = False,
    ) -> list[Result]:
        """Return `function` of each item. Threads suit jobs that spend their time in C on a big shared matrix."""
        return list(self.stream(function, items, description, threads))

    def stream(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        description: str,
        threads: bool = False,
    ) -> Generator[Result]:
        """Like `map`, but yields each result as it is ready, for results that do not all fit in memory."""
        items = list(items)
        cache_paths = self._compute_cache_paths(function, items)
        cached = [cache_path if cache_path and cache_path.exists() else None for cache_path in cache_paths]
        pending = [item for item, cached_path in zip(items, cached, strict=True) if not cached_path]
        with (
            closing(self._compute_results(function, pending, threads)) as computed,
            tqdm(total=len(items), desc=description, disable=None, leave=False) as progress,
        ):
            for cache_path, cached_path in zip(cache_paths, cached, strict=True):
                result = pickle.loads(cached_path.read_bytes()) if cached_path else next(computed)
                if cache_path and not cached_path:  # written here, so that a cluster needs no shared disk
                    with replace_atomically(cache_path) as temporary_path:
                        temporary_path.write_bytes(pickle.dumps(result))
                progress.update()
                yield result
            next(computed, None)  # lets joblib finish, where closing it would count as an abort

    def _compute_cache_paths(
        self, function: Callable[[Item], Result], items: list[Item]
    ) -> list[Path | None]:
        if self.cache is None:
            return [None] * len(items)
        digest = require("joblib", "train").hash
        directory = Path(self.cache) / digest((version("mien"), function), coerce_mmap=True)
        return [directory / f"{digest(item, coerce_mmap=True)}.pickle" for item in items]

    def _compute_results(
        self, function: Callable[[Item], Result], items: list[Item], threads: bool
    ) -> Generator[Result]:
        if not items:
            return
        joblib = require("joblib", "train")
        # BLAS sums in an order that depends on its thread count, so every job gets one thread.
        with (
            require("threadpoolctl", "train").threadpool_limits(1),
            self._open_backend(function, threads) as backend_options,
        ):
            with joblib.parallel_config(**backend_options):
                parallel = joblib.Parallel(return_as="generator")
            yield from parallel(joblib.delayed(_call_function)(function, item) for item in items)

    @contextmanager
    def _open_backend(self, function: object, threads: bool) -> Iterator[dict[str, Any]]:
        if self.dask:
            try:
                client = require("distributed", "dask").Client(self.dask)
            except (OSError, ValueError) as error:
                raise InputError(f"no Dask scheduler answers at {self.dask}; check --dask") from error
            with client:
                yield {"backend": "dask", "n_jobs": -1, "client": client, "scatter": [function]}
        elif threads:
            yield {"backend": "threading", "n_jobs": self.jobs}
        else:
            yield {"backend": "loky", "n_jobs": self.jobs, "inner_max_num_threads": 1}


def _call_function[Item, Result](function: Callable[[Item], Result], item: Item) -> Result:
    """Makes the function an argument, which Dask then sends to each worker only once."""
    return function(item)


def add_worker_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("parallelism")
    group.add_argument("--jobs", type=int, default=-1, metavar="N", help="cores to use (default: all)")
    group.add_argument("--dask", metavar="ADDRESS", help="run on the Dask cluster with this scheduler")
    group.add_argument(
        "--cache", type=Path, metavar="DIR", help="keep finished work here, to resume from after Ctrl-C"
    )


def create_workers(args: argparse.Namespace, default_cache: Path | None = None) -> Workers:
    """A default cache is only a convenience, so the work goes on without one that cannot be written."""
    if args.cache and not _is_writable(args.cache):
        raise InputError(f"{args.cache} cannot be written; give --cache a writable directory")
    if not args.cache and default_cache and not _is_writable(default_cache):
        report(
            f"{default_cache} cannot be written, so nothing is kept for the next run; --cache names another directory"
        )
        default_cache = None
    return Workers(args.jobs, args.dask, args.cache or default_cache)


def _is_writable(directory: Path) -> bool:
    nearest = next(filter(os.path.exists, (directory, *directory.absolute().parents)))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
