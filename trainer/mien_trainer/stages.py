"""Training stages that depend on data files and on each other, with a cache keyed on those inputs."""

import fcntl
import hashlib
import json
import pickle
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import mien_export
from mien.component import ModelComponent
from mien.errors import InputError
from mien.files import replace_atomically
from mien.messages import report
from mien.storage import modelfile
from mien_trainer.parallel import Workers


@dataclass(frozen=True)
class StageContext:
    """`data_directory` holds only the files that the stage declares, so none can be missing from its cache key."""

    data_directory: Path
    seed: int
    workers: Workers


@dataclass(frozen=True)
class Stage:
    """`build(context, *upstream_results)` returns a `result_type`: a model component, or anything picklable.

    `data_patterns` are glob patterns in the data directory, and `upstream` names other stages. The cache key
    covers the contents of both, the seed, the values in `settings` and `version`. It does not cover source code:
    increment `version` after a change to the code that alters the result.
    """

    name: str
    build: Callable[..., Any]
    result_type: type
    data_patterns: tuple[str, ...] = ()
    upstream: tuple[str, ...] = ()
    settings: Any = ()
    version: int = 1


@dataclass(frozen=True)
class StageRunner:
    """Runs `stages`, which list each stage after its upstream. Several processes may share `cache_directory`."""

    stages: Sequence[Stage]
    data_directory: Path
    cache_directory: Path
    seed: int = 0
    workers: Workers = field(default_factory=Workers)

    def get_stage(self, name: str) -> Stage:
        for stage in self.stages:
            if stage.name == name:
                return stage
        raise InputError(
            f"stage is {name!r}, expected one of {', '.join(stage.name for stage in self.stages)}"
        )

    def resolve_dependencies(self, names: Iterable[str]) -> list[str]:
        """Return `names` and all stages upstream of them, in the order of `stages`."""
        required = {self.get_stage(name).name for name in names}
        for stage in reversed(self.stages):
            if stage.name in required:
                required.update(stage.upstream)
        return [stage.name for stage in self.stages if stage.name in required]

    def run_stages(self, names: Sequence[str]) -> None:
        """Build those of `names` that are not cached. Other stages upstream of them must be cached."""
        for name in self.resolve_dependencies(names):
            self._find_data_files(self.get_stage(name))  # fail before any training starts
            if name not in names:
                self._require_result(name)
        while pending := [self.get_stage(name) for name in names if not self.find_result(name)]:
            ready = [stage for stage in pending if all(map(self.find_result, stage.upstream))]
            # Prefer a stage that no other process is building; wait only when there is none.
            if not any(self._build_exclusively(stage, blocking=False) for stage in ready):
                report(f"{ready[0].name}: waiting for another process")
                self._build_exclusively(ready[0], blocking=True)

    def find_result(self, name: str) -> Path | None:
        """Return the file that holds the stage's result for the current inputs, or None if there is none."""
        stage = self.get_stage(name)
        if not all(map(self.find_result, stage.upstream)):
            return None
        path = self._compute_result_path(stage)
        return path if path.exists() else None

    def load_result(self, name: str) -> Any:
        path, result_type = self._require_result(name), self.get_stage(name).result_type
        if issubclass(result_type, ModelComponent):
            return modelfile.read_component(path, result_type)
        with path.open("rb") as file:
            return pickle.load(file)

    def _require_result(self, name: str) -> Path:
        if path := self.find_result(name):
            return path
        raise InputError(
            f"{self.cache_directory} has no result of stage {name!r} for these inputs; build it with --until {name}"
        )

    def _build_exclusively(self, stage: Stage, blocking: bool) -> bool:
        """Return False if another process holds the stage's lock and `blocking` is false."""
        path = self._compute_result_path(stage)
        self.cache_directory.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if blocking else fcntl.LOCK_NB))
            except BlockingIOError:
                return False
            if not path.exists():
                self._build_stage(stage, path)
        return True

    def _build_stage(self, stage: Stage, path: Path) -> None:
        start_s = time.monotonic()
        # BLAS sums in an order that depends on its thread count.
        with self._link_data_files(stage) as data_directory, threadpool_limits(1):
            context = StageContext(data_directory, self.seed, self.workers)
            result = stage.build(context, *map(self.load_result, stage.upstream))
        if issubclass(stage.result_type, ModelComponent):
            mien_export.save(result, path)
        else:
            with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                pickle.dump(result, file)
        report(f"{stage.name}: built in {time.monotonic() - start_s:.0f} s")

    def _compute_result_path(self, stage: Stage) -> Path:
        inputs = (
            {name: _hash_file(self.data_directory / name) for name in self._find_data_files(stage)},
            [_hash_file(self._compute_result_path(self.get_stage(name))) for name in stage.upstream],
            self.seed,
            stage.settings,
            stage.version,
        )
        key = hashlib.sha256(json.dumps(inputs, default=_encode_setting).encode()).hexdigest()[:16]
        suffix = "mien" if issubclass(stage.result_type, ModelComponent) else "pickle"
        return self.cache_directory / f"{stage.name}-{key}.{suffix}"

    def _find_data_files(self, stage: Stage) -> list[str]:
        if not self.data_directory.is_dir():
            raise InputError(f"data directory {self.data_directory} does not exist; see docs/model-card.md")
        names: set[str] = set()
        for pattern in stage.data_patterns:
            paths = [path for path in self.data_directory.glob(pattern) if path.is_file()]
            if not paths:
                raise InputError(
                    f"stage {stage.name!r} needs {self.data_directory / pattern}, which does not exist; "
                    "docs/model-card.md gives the source of each input"
                )
            names.update(path.relative_to(self.data_directory).as_posix() for path in paths)
        return sorted(names)

    @contextmanager
    def _link_data_files(self, stage: Stage) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix=f"data-of-{stage.name}-") as directory:
            for name in self._find_data_files(stage):
                link = Path(directory, name)
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to((self.data_directory / name).resolve())
            yield Path(directory)


def _hash_file(path: Path) -> str:
    status = path.stat()
    return _hash_file_version(path, status.st_size, status.st_mtime_ns)


@cache
def _hash_file_version(path: Path, size: int, modified_ns: int) -> str:
    """`size` and `modified_ns` only distinguish versions of the file in this function's cache."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _encode_setting(value: Any) -> Any:
    """Reduce `value` to JSON types. Field names are dropped, so that renaming one keeps the key."""
    if is_dataclass(value):
        return [getattr(value, member.name) for member in fields(value)]
    if isinstance(value, np.ndarray | np.generic | range):
        return np.asarray(value).tolist()
    raise TypeError(
        f"settings contain a {type(value).__name__}, expected numbers, text, arrays or dataclasses"
    )
