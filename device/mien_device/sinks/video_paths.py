"""The file names of `--video`."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from mien import InputError
from mien_device.sources.source import Source

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm", ".avi")


def assign_video_paths(target: Path, sources: Sequence[Source]) -> list[Path]:
    """Return each source's output path: `target`, or if that is a directory, a path in the sources' layout."""
    if target.is_dir() or not target.suffix:
        return [target / path for path in _generate_relative_paths(sources)]
    if len(sources) > 1:
        raise InputError(
            f"--video writes a copy of each of the {len(sources):,} sources; "
            f"give a directory, such as {target.with_suffix('')}"
        )
    suffixes = IMAGE_SUFFIXES if sources[0].kind == "image" else VIDEO_SUFFIXES
    if target.suffix.lower() not in suffixes:
        raise InputError(f"--video {target} must end in {' or '.join(suffixes)}")
    return [target]


def _generate_relative_paths(sources: Sequence[Source]) -> Iterator[Path]:
    directories = {source.name: _get_directory(source) for source in sources}
    root = os.path.commonpath([*filter(None, directories.values())] or [Path()])
    used_names = set()
    for source in sources:
        path, directory = Path(source.name), directories[source.name]
        if directory:
            stem = str(directory.relative_to(root) / path.stem)
        else:
            name = source.name.split("://")[-1] if source.kind == "live" else path.stem
            stem = re.sub(r"[^\w.-]", "_", name).strip("._") or "stream"
        suffix = ".mp4" if source.kind != "image" else ".png" if path.suffix.lower() == ".png" else ".jpg"
        candidates = (f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in count(1))
        name = next(candidate for candidate in candidates if candidate.casefold() not in used_names)
        used_names.add(name.casefold())
        yield Path(name)


def _get_directory(source: Source) -> Path | None:
    """Return None for a URL, a camera and the demo."""
    is_file = isinstance(source.location, Path) and source.name != "demo"
    return Path(source.name).parent.resolve() if is_file else None
