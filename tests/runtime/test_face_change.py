import math

import numpy as np

import oracles
import toys
from mien import Box
from mien.image import Image
from mien.observation import FaceObserver
from mien.tracking.change import MAX_REUSE_S, MAX_THUMBNAIL_DIFFERENCE, FaceChangeDetector

GREY, OBSERVER = toys.create_image(), FaceObserver(toys.create_aligner())
FACE = OBSERVER.observe_candidate(Image(GREY), Box(30, 20, 50, 50))


def test_a_slow_local_change_accumulates_as_in_the_oracle():
    detector, reference, outcomes = FaceChangeDetector(), None, []
    x, y, size = int(FACE.centroid.real), int(FACE.centroid.imag), math.sqrt(FACE.box.w * FACE.box.h)
    for weight in np.linspace(1, 0.2, 40):
        grey = GREY.copy()
        grey[y : y + 6, x : x + 6] = weight * grey[y : y + 6, x : x + 6]
        thumbnail = oracles.compute_thumbnail(grey, FACE.centroid, size)
        difference = (
            math.inf if reference is None else oracles.compute_thumbnail_difference(reference, thumbnail)
        )
        outcomes.append(detector.is_unchanged(Image(grey), FACE, 0))
        assert outcomes[-1] == (difference < MAX_THUMBNAIL_DIFFERENCE)
        reference = reference if outcomes[-1] else thumbnail
    assert 20 < sum(outcomes) < 38


def test_an_unchanged_face_expires():
    detector, times_s = FaceChangeDetector(), np.array([0, 0.9, 1.1, 2, 2.2]) * MAX_REUSE_S
    outcomes = [detector.is_unchanged(Image(GREY), FACE, time_s) for time_s in times_s]
    assert outcomes == [False, True, False, True, False]


def test_the_thumbnail_follows_the_face():
    detector, moved = FaceChangeDetector(), OBSERVER.observe_candidate(Image(GREY), Box(60, 20, 50, 50))
    outcomes = [detector.is_unchanged(Image(GREY), face, 0) for face in (FACE, FACE, moved, moved)]
    assert outcomes == [False, True, False, True]


def test_a_blank_image_never_counts_as_unchanged():
    detector, blank = FaceChangeDetector(), Image(np.zeros_like(GREY))
    assert not any(detector.is_unchanged(blank, FACE, 0) for _ in range(3))
