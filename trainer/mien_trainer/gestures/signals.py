"""The inputs of the fitted gesture detectors, computed by the runtime's kernels."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, cast

import numpy as np

from mien import Face, Model
from mien._kernels import ffi, lib
from mien.gesture_model import MOTION_FEATURE_COUNT, MOUTH_DISTANCE_COUNT
from mien.pipeline import ObservedFace


class SignalSequence(NamedTuple):
    """One row per frame. `is_speaking` is the truth at each of `times_s`."""

    times_s: np.ndarray
    signals: np.ndarray
    is_speaking: np.ndarray


def extract_signals(face: Face, action_names: Sequence[str]) -> list[float]:
    distances = ffi.new("float[]", MOUTH_DISTANCE_COUNT)
    lib.mien_measure_mouth(cast(ObservedFace, face).observation.c.landmarks, distances)
    return [*distances, *(face.actions[name] ** 0.5 for name in action_names)]


def record_signals(
    model: Model, frames: Iterable[tuple[np.ndarray, float]], action_names: Sequence[str]
) -> SignalSequence:
    """Return the signals of the first face in each frame that has one, labelled as silent."""
    stream, times_s, rows = model.stream(), [], []
    for image, time_s in frames:
        for face in stream.update(image, time_s)[:1]:
            times_s.append(time_s)
            rows.append(extract_signals(face, action_names))
    signals = np.array(rows, np.float32).reshape(-1, MOUTH_DISTANCE_COUNT + len(action_names))
    return SignalSequence(np.array(times_s), signals, np.zeros(len(rows), bool))


def compute_motion_features(times_s: np.ndarray, signals: np.ndarray) -> np.ndarray:
    """Return frames × MOTION_FEATURE_COUNT, as a stream computes them."""
    signals = np.ascontiguousarray(signals, np.float32)
    features, motion_filter = (
        np.empty((len(signals), MOTION_FEATURE_COUNT), np.float32),
        ffi.new("mien_motion_filter *"),
    )
    inputs, outputs = ffi.from_buffer("float[]", signals), ffi.from_buffer("float[]", features)
    for index, time_s in enumerate(times_s.tolist()):
        lib.mien_update_motion_filter(
            motion_filter, inputs + index * signals.shape[1], time_s, outputs + index * MOTION_FEATURE_COUNT
        )
    return features
