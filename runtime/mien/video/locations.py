"""Telling URLs from paths, and naming them without their credentials."""

import os
import re
from pathlib import Path

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".dv", ".f4v", ".flv", ".m2t", ".m2ts", ".m2v", ".m4v", ".mkv", ".mov"}
    | {".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
    | {".264", ".265", ".h264", ".h265", ".hevc", ".mjpeg", ".mjpg"}
)

Location = str | os.PathLike[str]


def is_url(source: Location) -> bool:
    return isinstance(source, str) and "://" in source


def redact_location(source: Location) -> str:
    """Return the name for messages and results: of a URL, only the scheme, host, port and video file name."""
    if not is_url(source) or str(source).startswith("file://"):
        return str(source)
    scheme, _, remainder = str(source).partition("://")
    # A later @ may end a password that contains / or ?, and then the apparent host is part of the password.
    match = re.fullmatch(r"(?:[^/?#]*@)?([\w.-]+|\[[\w:]+\])(:\d+)?(/[^@?#]*)?([?#][^@]*)?", remainder)
    if not match:
        return f"{scheme}://..."
    *directories, file_name = (match[3] or "/")[1:].split("/")
    if re.fullmatch(r"[\w.-]+", file_name) and Path(file_name).suffix.lower() in VIDEO_SUFFIXES:
        segments = ["..."] * bool(directories) + [file_name]
    else:
        segments = ["..."] * bool(directories or file_name)
    return "/".join([f"{scheme}://{match[1]}{match[2] or ''}", *segments])
