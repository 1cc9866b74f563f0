"""Faces with landmarks from the clips of PEDFE and GRID, for the tracker's components."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mien.image import Image
from mien.landmarks import Aligner, LandmarkFitter
from mien.results import Box
from mien_trainer.augmentation import AnnotatedFace
from mien_trainer.bundled.pedfe import list_clips

HELD_OUT_FOLD = 0  # the benchmarks report on this fold's subjects


class SubjectClip(NamedTuple):
    subject: str
    faces: list[AnnotatedFace]


def track_pedfe_faces(data_directory: Path, aligner: Aligner, frame_step: int) -> list[SubjectClip]:
    """Return every `frame_step`th frame of each clip of the training subjects."""
    fitter = LandmarkFitter(aligner)
    return [
        SubjectClip(clip.subject, list(_align_frames(fitter, clip.read_frames()[0][::frame_step])))
        for clip in list_clips(data_directory)
        if clip.fold != HELD_OUT_FOLD
    ]


def _align_frames(fitter: LandmarkFitter, frames: list[np.ndarray]) -> Iterable[AnnotatedFace]:
    for pixels in frames:
        height, width = pixels.shape
        box = Box(0.15 * width, 0.15 * height, 0.7 * width, 0.7 * height)
        if (alignment := fitter.align_multistart(Image(pixels), box)).logit > 0:
            yield AnnotatedFace(pixels, alignment.landmarks)
