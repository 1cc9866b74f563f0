"""Writing files without data loss from a mistyped path, a crash or a full disk."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mien.errors import InputError

PathLike = str | os.PathLike[str]


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None] = ()) -> None:
    """Raise InputError if one of `outputs` is not writable, or is the same file as an input or another output.

    Files are compared by identity, so links count. A directory in `inputs` stands for its index.csv.
    """
    outputs_by_identity: dict[object, Path] = {}
    for path in map(Path, filter(None, outputs)):
        if not _is_writable(path):
            raise InputError(f"{path} cannot be written; expected a file in a writable directory")
        if _get_file_identity(path) in outputs_by_identity:
            raise InputError(f"{path} is given for two outputs; give each its own name")
        outputs_by_identity[_get_file_identity(path)] = path
    if any(path.exists() for path in outputs_by_identity.values()):  # otherwise, skip a stat of every input
        for input_path in map(Path, filter(None, inputs)):
            path = input_path / "index.csv" if input_path.is_dir() else input_path
            if (output := outputs_by_identity.get(_get_file_identity(path))) and output.exists():
                raise InputError(f"{output} is an input; give the output another name")


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` if the block succeeds.

    An existing file keeps its mode and owner. What cannot be replaced, such as a pipe, is written directly.
    """
    target, existed = Path(path).resolve(), Path(path).exists()
    if existed and not (target.is_file() and os.access(target.parent, os.W_OK)):
        yield Path(path)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{target.stem}.{os.getpid()}.part{target.suffix}")
    try:
        if existed:
            temporary_path.touch(0o600)  # private while it is written
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        if existed:
            _copy_permissions(target, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    with suppress(OSError):  # FAT has no permissions
        status = source.stat()
        target.chmod(status.st_mode & 0o777)
        if hasattr(os, "chown"):
            os.chown(target, status.st_uid, status.st_gid)


def _is_writable(path: Path) -> bool:
    if path.exists():
        return not path.is_dir() and os.access(path, os.W_OK)
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    return directory.is_dir() and os.access(directory, os.W_OK)


def _get_file_identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
