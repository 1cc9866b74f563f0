"""Reading a user's images of an object and of backgrounds."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np
from tqdm import tqdm

from mien.errors import InputError
from mien.imagefile import IMAGE_SUFFIXES
from mien.opencv import cv2
from mien.results import Box
from mien_trainer.cascade.window import AnnotatedImage
from mien_trainer.data.files import DirectoryFiles, Files, open_files
from mien_trainer.data.manifest import read_manifest

MAX_OBJECTS, MAX_BACKGROUNDS = 50_000, 5_000
OBJECT_PX, BACKGROUND_PX = 128, 1024  # larger ones are downscaled as they are read
MIN_OBJECT_PX, MIN_BACKGROUND_PX = 8, 48
CONTEXT_FRACTION = 0.4  # kept around a box, relative to its longer side


def read_objects(path: Path) -> list[list[AnnotatedImage]]:
    """Return the objects of each image: tight crops in a directory or zip, or the boxes of a manifest."""
    if path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt"):
        files: Files = DirectoryFiles(path.absolute().parent)
        manifest: str | None = path.name
    else:
        files = open_files(path)
        manifest = files.find_file("index.csv")
    boxes: dict[str, list[Box | None]] = defaultdict(list)
    if manifest:
        for row in read_manifest(files, manifest, required=("path", "x", "y")):
            boxes[row.path].append(row.box)
    else:
        boxes.update((name, [None]) for name in _list_images(files))
    _expect_count(path, sum(map(len, boxes.values())), MAX_OBJECTS)
    objects = []
    for name in tqdm(boxes, "Reading objects", disable=None, leave=False):
        grey = _read_grey_image(files, name)
        objects.append([_crop_object(files.root / name, grey, box) for box in boxes[name]])
    return objects


def read_backgrounds(path: Path) -> list[AnnotatedImage]:
    files = open_files(path)
    names = _list_images(files)
    _expect_count(path, len(names), MAX_BACKGROUNDS)
    backgrounds = []
    for name in tqdm(names, "Reading backgrounds", disable=None, leave=False):
        grey = _read_grey_image(files, name)
        if min(grey.shape) < MIN_BACKGROUND_PX:
            raise InputError(
                f"{path / name} is {grey.shape[1]}×{grey.shape[0]}, expected at least {MIN_BACKGROUND_PX} px a side; "
                "give whole scenes as backgrounds"
            )
        backgrounds.append(AnnotatedImage(_downscale_image(grey, BACKGROUND_PX / max(grey.shape))))
    return backgrounds


def _list_images(files: Files) -> list[str]:
    return [name for name in files.names if PurePosixPath(name).suffix.lower() in IMAGE_SUFFIXES]


def _expect_count(path: Path, count: int, limit: int) -> None:
    if not count:
        raise InputError(f"{path} has no images; give JPEG, PNG or WebP files")
    if count > limit:
        raise InputError(f"{path} has {count:,} images, past the limit of {limit:,}; give a sample of them")


def _read_grey_image(files: Files, name: str) -> np.ndarray:
    return cv2.cvtColor(files.read_image(name), cv2.COLOR_BGR2GRAY)


def _crop_object(source: Path, grey: np.ndarray, box: Box | None) -> AnnotatedImage:
    image_box = Box(0, 0, *grey.shape[::-1])
    x, y, w, h = box = box or image_box
    if min(w, h) < MIN_OBJECT_PX:
        raise InputError(
            f"{source} has an object of {w:g}×{h:g}; give sizes in pixels, from {MIN_OBJECT_PX} up"
        )
    if box.overlap(image_box) * min(w * h, image_box.w * image_box.h) < 0.5 * w * h:
        raise InputError(
            f"{source} is {image_box.w}×{image_box.h}, and most of the box {tuple(box)} is outside it; check x, y, w, h"
        )
    context = CONTEXT_FRACTION * max(w, h)
    left, top = max(0, int(x - context)), max(0, int(y - context))
    region = grey[top : int(y + h + context), left : int(x + w + context)]
    pixels = _downscale_image(region, OBJECT_PX / max(w, h))
    scale_y, scale_x = np.divide(pixels.shape, region.shape)
    return AnnotatedImage.from_box(
        pixels, Box((x - left) * scale_x - 0.5, (y - top) * scale_y - 0.5, w * scale_x, h * scale_y)
    )


def _downscale_image(grey: np.ndarray, factor: float) -> np.ndarray:
    size = np.ceil(np.array(grey.shape[::-1]) * min(factor, 1)).astype(int)
    return cv2.resize(grey, size.tolist(), interpolation=cv2.INTER_AREA)
