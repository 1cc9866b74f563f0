"""The files of a data set, in a directory or a zip. Names are relative, with forward slashes."""

import io
import os
import shutil
import tempfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, NamedTuple

import numpy as np

from mien.directories import get_natural_sort_key, is_hidden, list_files
from mien.errors import InputError
from mien.imagefile import MAX_FILE_BYTES, read_frames
from mien.labels import fold_text

MAX_UNPACKED_BYTES = 50 * 10**9


class FileStamp(NamedTuple):
    size: int
    version: int  # changes when the content does


@dataclass(frozen=True)
class Files(ABC):
    root: Path

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.root,)  # omits the cached listings

    @cached_property
    def names(self) -> list[str]:
        """All files except hidden ones, in natural order: frame 9 precedes frame 10."""
        return self._list_names()

    def find_file(self, manifest_path: str) -> str | None:
        """Resolve a path from a manifest, which may have another case, or be an absolute Windows path."""
        if self._has_file(manifest_path):
            return manifest_path
        path = PureWindowsPath(manifest_path)
        suffixes = [path.parts[start:] for start in range(1, len(path.parts))] if path.drive else [path.parts]
        for name in map("/".join, suffixes):
            if (
                actual_name := name
                if self._has_file(name)
                else self._names_by_folded_name.get(fold_text(name))
            ):
                return actual_name
        return None

    @cached_property
    def _names_by_folded_name(self) -> dict[str, str]:
        return {fold_text(name): name for name in self.names}

    @contextmanager
    def open_text(self, name: str) -> Iterator[IO[str]]:
        try:
            with self.open_binary(name) as file:
                yield io.TextIOWrapper(file, "utf-8-sig", newline="")
        except UnicodeDecodeError:
            raise InputError(f"{self.root / name} is not UTF-8 text; save it as CSV UTF-8") from None

    def read_image(self, name: str) -> np.ndarray:
        with self._open_image_source(name) as source:
            (pixels, _), *others = islice(read_frames(source), 2)
        if others:
            raise InputError(
                f"{self.root / name} holds several images, expected one; save it as a video, or as separate files"
            )
        return pixels

    def _open_image_source(self, name: str) -> AbstractContextManager[Path | bytes]:
        return self.open_on_disk(name)

    @abstractmethod
    def get_stamp(self, name: str) -> FileStamp: ...

    @abstractmethod
    def open_on_disk(self, name: str) -> AbstractContextManager[Path]: ...

    @abstractmethod
    def open_binary(self, name: str) -> AbstractContextManager[IO[bytes]]: ...

    @abstractmethod
    def _has_file(self, name: str) -> bool: ...

    @abstractmethod
    def _list_names(self) -> list[str]: ...


class DirectoryFiles(Files):
    def get_stamp(self, name: str) -> FileStamp:
        status = (self.root / name).stat()
        return FileStamp(status.st_size, status.st_mtime_ns)

    def open_on_disk(self, name: str) -> AbstractContextManager[Path]:
        return nullcontext(self.root / name)

    def open_binary(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return (self.root / name).open("rb")

    def _has_file(self, name: str) -> bool:
        return os.path.isfile(self.root / name)  # noqa: PTH113 (Path.is_file raises on a name that is too long)

    def _list_names(self) -> list[str]:
        return list_files(self.root)


class ZipFiles(Files):
    """A zip. If everything in it is inside one directory, that directory is the root."""

    def get_stamp(self, name: str) -> FileStamp:
        return FileStamp(self._members[name].file_size, self._members[name].CRC)

    @contextmanager
    def _open_image_source(self, name: str) -> Iterator[bytes]:
        with self.open_binary(name) as file:
            content = file.read()
        try:
            yield content
        except InputError as error:
            raise InputError(f"{self.root / name}: {error}") from error

    @contextmanager
    def open_on_disk(self, name: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, PurePosixPath(name).name)
            with self.open_binary(name) as source, path.open("wb") as destination:
                shutil.copyfileobj(source, destination)
            yield path

    @contextmanager
    def open_binary(self, name: str) -> Iterator[IO[bytes]]:
        try:
            with self._archive_and_members[0].open(self._members[name]) as file:
                yield file
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(
                f"{self.root / name} cannot be destination ({error}); unzip the data yourself"
            ) from error

    def _has_file(self, name: str) -> bool:
        return name in self._members

    def _list_names(self) -> list[str]:
        return sorted(self._members, key=get_natural_sort_key)

    @cached_property
    def _archive_and_members(self) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
        return _open_zip(self.root, self.root.stat().st_mtime_ns)

    @property
    def _members(self) -> dict[str, zipfile.ZipInfo]:
        return self._archive_and_members[1]


def open_files(path: Path) -> Files:
    if path.is_dir():
        return DirectoryFiles(path)
    if not path.exists():
        raise InputError(f"{path} is missing; give a directory or a zip of images")
    if path.suffix.lower() != ".zip":
        raise InputError(f"{path} is neither a directory nor a zip of images")
    return ZipFiles(path)


@lru_cache(maxsize=2)  # a worker gets many jobs from one zip
def _open_zip(path: Path, _modified_ns: int) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is truncated or not a zip; copy it again") from error
    sizes = [member.file_size for member in archive.infolist()]
    if sum(sizes) > MAX_UNPACKED_BYTES or max(sizes, default=0) > MAX_FILE_BYTES:
        raise InputError(
            f"{path} unpacks past the limit of {MAX_UNPACKED_BYTES // 10**9} GB, or {MAX_FILE_BYTES // 10**9} GB "
            "a file; unzip it yourself, and give the directory"
        )
    members = {member.filename.replace("\\", "/"): member for member in archive.infolist()}
    names = [name for name in members if not name.endswith("/") and not any(map(is_hidden, name.split("/")))]
    top_directories = {name[: name.find("/") + 1] for name in names}
    prefix = top_directories.pop() if len(top_directories) == 1 else ""
    return archive, {name.removeprefix(prefix): members[name] for name in names}
