"""Listing the files of a directory tree, on the device and in the trainer."""

import os
import re
from collections.abc import Iterator
from pathlib import Path


def list_files(directory: Path) -> list[str]:
    """Return the relative path of every file below `directory`, except hidden ones, in natural sort order."""
    return sorted(_walk_directory(directory, "", ()), key=get_natural_sort_key)


def is_hidden(name: str) -> bool:
    """macOS writes a `._x.jpg`, which is not an image, beside each file it copies; a NAS writes thumbnails."""
    return name in ("__MACOSX", "@eaDir") or (name.startswith(".") and name != ".")


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a sort key that puts 2.jpg before 10.jpg."""
    tokens = re.split(r"([0-9]{1,18})", name)
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def _walk_directory(directory: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[str]:
    """Follow symbolic links, except those that form a cycle."""
    resolved = directory.resolve()
    if any(ancestor.is_relative_to(resolved) for ancestor in ancestors):
        return
    with os.scandir(directory) as entries:
        for entry in (entry for entry in entries if not is_hidden(entry.name)):
            if entry.is_dir():
                yield from _walk_directory(
                    directory / entry.name, f"{prefix}{entry.name}/", (*ancestors, resolved)
                )
            else:
                yield prefix + entry.name
