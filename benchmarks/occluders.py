"""Test occluders, in shapes unlike those that training uses."""

from collections.abc import Callable

import cv2
import numpy as np

from mien_trainer.augmentation import AnnotatedFace


def draw_sunglasses(face: AnnotatedFace) -> AnnotatedFace:
    pixels, eyes = face.pixels.copy(), face.landmarks[36:48].reshape(2, 6, 2).mean(axis=1)
    for eye in eyes:
        cv2.ellipse(pixels, (eye.tolist(), (0.36 * face.size, 0.28 * face.size), 0), (18,), cv2.FILLED)
    cv2.line(pixels, *eyes.astype(int).tolist(), (18,), max(1, round(0.03 * face.size)))
    return face.with_pixels(pixels)


def draw_mask(face: AnnotatedFace) -> AnnotatedFace:
    outline = face.landmarks[[*range(2, 15), 29]].astype(np.int32)
    return face.with_pixels(cv2.fillPoly(face.pixels.copy(), [outline], (215,)))


def draw_hand(face: AnnotatedFace) -> AnnotatedFace:
    pixels, size, mouth = face.pixels.copy(), face.size, face.landmarks[48:].mean(axis=0)
    skin = float(np.median(cv2.getRectSubPix(pixels, (9, 9), face.landmarks[29].tolist())))
    for finger in range(4):
        ends = (
            (mouth + size * np.array([[-0.3, 0.13 * finger - 0.12], [0.6, 0.13 * finger]]))
            .astype(int)
            .tolist()
        )
        for shade, width in ((0.55 * skin, 0.14), (0.95 * skin, 0.11)):
            cv2.line(pixels, *ends, (shade,), round(width * size))
    return face.with_pixels(pixels)


def draw_mug(face: AnnotatedFace) -> AnnotatedFace:
    corners = face.landmarks[33] + face.size * np.array([[-0.3, 0], [0.3, 0.7]])
    pixels = cv2.rectangle(face.pixels.copy(), *corners.astype(int).tolist(), (235,), cv2.FILLED)
    return face.with_pixels(pixels)


OCCLUDERS: tuple[Callable[[AnnotatedFace], AnnotatedFace], ...] = (
    draw_sunglasses,
    draw_mask,
    draw_hand,
    draw_mug,
)
