"""Synthetic eyes: photographs with warped lids and cheeks, and rendered heads."""

import numpy as np

from mien.opencv import cv2
from mien_trainer.augmentation import AnnotatedFace, apply_gaussian_blur
from mien_trainer.eyes.examples import crop_to_eyes
from mien_trainer.eyes.labels import (
    CLOSURE,
    EYE_POINTS,
    GAZE,
    LOOK,
    LabelledEyes,
    build_targets,
    estimate_closures,
    measure_eye_distance,
)
from mien_trainer.landmarks.eyelids import close_eye
from mien_trainer.render import EXPRESSIONS, SHAPES, Cue, Pose, Rig, draw_subject, film

FRAMES_PER_HEAD = 25
# How much of the remaining aperture each rendered shape closes at full weight.
PARTIAL_CLOSURES = {"eyeSquint": 0.25, "cheekSquint": 0.12, "eyeLookDown": 0.45}


def synthesize_closure(eyes: LabelledEyes, rng: np.random.Generator) -> LabelledEyes:
    """Close or narrow each of two open eyes, mostly with a raised cheek, as both sides of a real wink have."""
    face, targets = eyes.face, eyes.targets.copy()
    for side in range(2):
        is_closed = rng.random() < 0.55
        fraction = rng.uniform(0.92, 1.15) if is_closed else rng.uniform(0.05, 0.4)
        face = close_eye(face, 1 - side, fraction, rng.uniform(0, 0.6) + 0.3 * (not is_closed))
        targets[side, CLOSURE] = 1 if is_closed else estimate_closures(face.landmarks)[side]
    targets[:, LOOK] = targets[:, GAZE] = np.nan
    closed = LabelledEyes(face, eyes.head_deg, targets)
    return squeeze_eyes(closed, rng) if rng.random() < 0.6 else closed


def measure_sharpness(face: AnnotatedFace) -> float:
    """Return the ratio of fine to coarse detail. Warping the lids of a blurred eye leaves it looking open."""
    pixels, sigma_px = face.pixels.astype(np.float32), measure_eye_distance(face.landmarks) / 40
    fine, coarse = (apply_gaussian_blur(pixels, factor * sigma_px) for factor in (1, 4))
    return float((pixels - fine).std() / ((fine - coarse).std() + 1))


def squeeze_eyes(eyes: LabelledEyes, rng: np.random.Generator) -> LabelledEyes:
    """Raise the cheeks and lower the brows, leaving the lids in place, and bend the line of the lashes."""
    face = eyes.face
    distance, centres = (
        measure_eye_distance(face.landmarks),
        face.landmarks[EYE_POINTS].mean(axis=1) @ (1, 1j),
    )
    axis = distance * np.exp(1j * np.angle(centres[0] - centres[1]))
    rows, columns = np.indices(face.pixels.shape)
    positions = columns + 1j * rows
    sources = positions.copy()
    for centre in centres:
        offsets = (positions - centre) / axis
        brow, cheek, arch = rng.uniform((0, 0, -0.01), (0.12, 0.12, 0.045))
        shifts = np.interp(offsets.imag, (-0.7, -0.25, -0.04, 0.04, 0.2, 0.7), (0, -brow, 0, 0, cheek, 0))
        shifts = shifts * np.exp(-((offsets.real / 0.4) ** 2)) + arch * np.exp(-(np.abs(offsets / 0.2) ** 2))
        sources += 1j * shifts * axis
    source_map = np.asarray(sources, np.complex64)[..., None].view(np.float32)
    pixels = cv2.remap(face.pixels, source_map, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
    targets = eyes.targets.copy()
    targets[:, LOOK] = targets[:, GAZE] = np.nan
    return LabelledEyes(face.with_pixels(pixels), eyes.head_deg, targets)


def render_eyes(rig: Rig, seeds: range) -> list[LabelledEyes]:
    """Render FRAMES_PER_HEAD images of one head per seed, with true closure and gaze."""
    labelled = []
    for seed in seeds:
        subject, rng = draw_subject(rig, seed), np.random.default_rng(seed)
        for _ in range(FRAMES_PER_HEAD):
            face_px = rng.uniform(70, 125)
            (frame,) = film(
                subject,
                [_sample_cue(rng)],
                seed=int(rng.integers(2**31)),
                fps=1,
                size=(round(1.1 * face_px), round(0.9 * face_px)),
                face_px=face_px,
                blinks=False,
                exact_gaze=True,
            )
            head_deg = np.array((frame.yaw_deg, frame.pitch_deg), np.float32)
            gaze_deg = np.array((frame.gaze_yaw_deg, frame.gaze_pitch_deg))
            targets = build_targets(compute_true_closures(frame.weights), gaze_deg - head_deg, gaze_deg)
            face = crop_to_eyes(AnnotatedFace(frame.image, frame.landmarks.astype(np.float32)))
            labelled.append(LabelledEyes(face, head_deg, targets))
    return labelled


def compute_true_closures(weights: np.ndarray) -> np.ndarray:
    """Return the closure of the left and the right eye from the `weights` of the renderer's SHAPES."""

    def get_weights(shape: str) -> np.ndarray:
        return weights[[SHAPES.index(f"{shape}_{side}") for side in "LR"]].clip(0, 1)

    partial = sum(factor * get_weights(shape) for shape, factor in PARTIAL_CLOSURES.items())
    return 1 - (1 - get_weights("eyeBlink")) * (1 - partial)


def sample_wink_shapes(side: str, rng: np.random.Generator) -> dict[str, float]:
    """Return shape weights for a wink of `side` ("L" or "R") that raises the cheek and narrows the other eye."""
    other, effort = "R" if side == "L" else "L", rng.uniform(0.2, 1)
    return {
        f"eyeBlink_{side}": rng.uniform(0.85, 1),
        f"eyeSquint_{side}": effort,
        f"cheekSquint_{side}": effort,
        f"browDown_{side}": effort * rng.random(),
        f"noseSneer_{side}": 0.5 * effort * rng.random(),
        f"mouthSmile_{side}": 0.6 * effort * rng.random(),
        f"eyeSquint_{other}": effort * rng.uniform(0.2, 0.9),
        f"eyeBlink_{other}": effort * rng.uniform(0, 0.25),
    }


def _sample_cue(rng: np.random.Generator) -> Cue:
    kind, pose = rng.random(), Pose(*rng.normal(0, (18, 11, 6)).tolist())
    look_deg, shapes = rng.normal(0, (15, 10)).clip(-33, 33), {}
    if kind < 0.12:
        shapes = sample_wink_shapes(str(rng.choice(("L", "R"))), rng)
    elif kind < 0.24:
        shapes = {"eyeBlink": min(1, rng.uniform(0.2, 1.8))}
    elif kind < 0.38:
        look_deg[1] = rng.uniform(-38, -15)
    label = str(rng.choice(list(EXPRESSIONS))) if rng.random() < 0.25 else "neutral"
    gaze_deg = pose.yaw_deg + look_deg[0], pose.pitch_deg + look_deg[1]
    return Cue(label, 1, rng.uniform(0.3, 1), pose=pose, gaze_deg=gaze_deg, shapes=shapes)
