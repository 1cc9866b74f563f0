"""Reads the layout [SPLIT/]LABEL/[SUBJECT/[CLIP/]]FILE, where FILE is a photo, a frame or a video."""

import re

from mien.errors import InputError
from mien.labels import EXPRESSIONS, fold_text, normalize_label
from mien_trainer.data.files import Files
from mien_trainer.data.rows import SPLITS, Row, is_media

_GENERIC_NAME = re.compile(
    r"(image|img|photo|picture|frame|video|clip|face|crop|original)s?"
    r"|data(set)?|aligned|cropped|raw"
)
_NUMBERED_NAME = re.compile(r"(s|p|id|sub|subject|person|actor|class|label|fold|session)?[ _-]?\d+")

type Parents = dict[str, list[str]]  # each file's parent directories, outermost first


def read_label_directories(files: Files) -> list[Row]:
    parents = {name: name.split("/")[:-1] for name in files.names if is_media(name) and "/" in name}
    if not parents:
        raise InputError(
            f"{files.root} has no index.csv and no directories of images or videos; "
            "give a manifest, or sort the files into a directory for each label"
        )
    while _has_wrapper_directory(parents):
        parents = {name: parts[1:] for name, parts in parents.items()}
    has_splits = all(fold_text(parts[0]) in SPLITS and parts[1:] for parts in parents.values())
    splits = {name: SPLITS[fold_text(parts.pop(0))] if has_splits else "" for name, parts in parents.items()}
    label_depth = _find_label_depth(parents)
    if label_depth > 1:
        raise InputError(
            f"{files.root} has expressions {label_depth + 1} directories deep, expected 1 or 2; "
            "give an inner directory, or a manifest"
        )
    if label_depth:  # SUBJECT/LABEL is as common
        parents = {name: [*parts[1::-1], *parts[2:]] for name, parts in parents.items()}
    labels, subjects = _collect_names(parents, 0), _collect_names(parents, 1)
    invalid_names = {label for label in labels if is_generic_name(label) or _NUMBERED_NAME.fullmatch(label)}
    if all(map(is_generic_name, subjects)):  # one of several people may be called Val
        invalid_names |= subjects
    if invalid_names:
        raise InputError(
            f"the directory {min(invalid_names)!r} in {files.root} names no label or person; "
            "name the directories for their labels, or give a manifest"
        )
    return [
        Row(
            name,
            normalize_label(parts[0]),
            subject=fold_text(parts[1]) if parts[1:] else "",
            clip=name.rpartition("/")[0] if parts[2:] else "",
            split=splits[name],
        )
        for name, parts in parents.items()
    ]


def is_generic_name(directory: str) -> bool:
    """Return True for a name such as "images" or "train", which describes the layout and not the content."""
    return fold_text(directory) in SPLITS or bool(_GENERIC_NAME.fullmatch(fold_text(directory)))


def _has_wrapper_directory(parents: Parents) -> bool:
    """Return True if every file is inside one extra directory, as after unpacking a download."""
    top, *others = _collect_names(parents, 0)
    if others or top in SPLITS or not all(parts[1:] for parts in parents.values()):
        return False
    return (
        is_generic_name(top) or _find_label_depth(parents) > 1 or _collect_names(parents, 1) <= SPLITS.keys()
    )


def _find_label_depth(parents: Parents) -> int:
    """Return the least depth that names the most basic expressions."""
    depths = range(max(map(len, parents.values())))
    return max(depths, key=lambda depth: len(_collect_names(parents, depth).intersection(EXPRESSIONS)))


def _collect_names(parents: Parents, depth: int) -> set[str]:
    return set(map(normalize_label, {parts[depth] for parts in parents.values() if parts[depth:]}))
