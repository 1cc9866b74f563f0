"""The bundled model's actions, and their targets from MediaPipe's outputs, FER+ votes and rendered heads."""

import re
from pathlib import Path

import numpy as np

from mien.actions import expand_sides
from mien_trainer.render import SHAPES

# Of MediaPipe's 51, jawForward and mouthClose are left out: it hardly moves them, and the renderer lacks them.
UPPER_FACE_ACTIONS = (
    *expand_sides("eyeBlink", "eyeSquint", "eyeWide", "eyeLookDown", "eyeLookUp", "eyeLookIn", "eyeLookOut"),
    *expand_sides("browDown", "browOuterUp"), "browInnerUp",
)  # fmt: skip
LOWER_FACE_ACTIONS = (
    *expand_sides("noseSneer", "cheekSquint"), "cheekPuff", "jawOpen", *expand_sides("jaw", "mouth"),
    *expand_sides("mouthSmile", "mouthFrown", "mouthDimple", "mouthStretch", "mouthPress"),
    *expand_sides("mouthUpperUp", "mouthLowerDown"), "mouthPucker", "mouthFunnel",
    "mouthRollLower", "mouthRollUpper", "mouthShrugLower", "mouthShrugUpper",
)  # fmt: skip
ACTION_NAMES = UPPER_FACE_ACTIONS + LOWER_FACE_ACTIONS
_OPPOSITE_SIDE = {"Left": "Right", "Right": "Left"}
MIRRORED_COLUMNS = [
    ACTION_NAMES.index(re.sub("Left|Right", lambda side: _OPPOSITE_SIDE[side[0]], name))
    for name in ACTION_NAMES
]
# Gains for actions that MediaPipe reports at a fraction of their range.
GAINS = {"eyeWide": 3.0, "mouthFrown": 2.0, "mouthFunnel": 2.0, "mouthLeft": 2.5, "mouthRight": 2.5}
BLINK_CURVE = (0, 0.25, 0.4, 0.55, 0.68), (0, 0.2, 0.44, 0.85, 1)  # MediaPipe gives a closed eye about 0.6
NEUTRAL_SQUINT = 0.2  # MediaPipe's eyeSquint on a neutral face
SMILE_VOTE_WEIGHT = 0.5


def find_columns(*prefixes: str) -> np.ndarray:
    return np.flatnonzero([name.startswith(prefixes) for name in ACTION_NAMES])


def read_mediapipe_actions(data_directory: Path, archive_name: str) -> np.ndarray:
    """Return MediaPipe's outputs for every row of an archive's index: rows × ACTION_NAMES."""
    with np.load(data_directory / "actions.npz") as labels:
        columns = [labels["names"].tolist().index(name) for name in ACTION_NAMES]
        return labels[archive_name][:, columns].astype(np.float32)


def convert_mediapipe_actions(outputs: np.ndarray) -> np.ndarray:
    """Return targets from 0 to 1. They are NaN for the actions that MediaPipe never reports."""
    targets, blink = outputs.copy(), find_columns("eyeBlink")
    targets[:, blink] = np.interp(targets[:, blink], *BLINK_CURVE)
    for prefix, gain in GAINS.items():
        targets[:, find_columns(prefix)] *= gain
    targets[:, find_columns("cheekSquint", "noseSneer")] = np.nan
    return targets.clip(0, 1)


def apply_votes(targets: np.ndarray, disgust: np.ndarray, anger: np.ndarray, happiness: np.ndarray) -> None:
    """Add the sneers and faint smiles that raters saw and MediaPipe misses. Votes are fractions, one per row."""
    smile = find_columns("mouthSmile")
    targets[:, smile] += SMILE_VOTE_WEIGHT * (0.9 * happiness[:, None] - targets[:, smile])
    sneer = np.select([disgust >= 0.4, disgust + anger >= 0.2], [0.7, np.nan], 0)
    targets[:, find_columns("noseSneer")] = sneer[:, None]


def convert_blendshapes(weights: np.ndarray) -> np.ndarray:
    """Return targets from the weights of the renderer's SHAPES; NaN for an action that it has no shape for."""
    targets = np.full((len(weights), len(ACTION_NAMES)), np.nan, np.float32)
    for column, name in enumerate(ACTION_NAMES):
        prefix = name if name in SHAPES else name.replace("Left", "_L").replace("Right", "_R")
        if any(matches := [shape.startswith(prefix) for shape in SHAPES]):
            targets[:, column] = weights[:, matches].mean(axis=1)
    targets[:, find_columns("eyeSquint")] += NEUTRAL_SQUINT
    return targets.clip(0, 1)
