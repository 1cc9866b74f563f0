"""Clips as the forests see them, and running a classifier over them as a stream would."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mien._kernels import ffi, lib
from mien.expression import Classifier, ExpressionState, Predictor, encode_rows
from mien.features import FeaturePool
from mien.occlusion import MOUTH, compute_occluded_features


@dataclass(frozen=True, eq=False)
class Clip:
    """Consecutive frames of one face; a photograph is a clip of one frame. Each array has one row per frame.

    `inputs` are from `encode_features`. A row of `targets` is a distribution over the labels, or zeros if the frame
    is unlabelled. Augmented copies of one recording share `recording`, which is unique among the subject's clips.
    """

    inputs: np.ndarray
    poses_deg: np.ndarray  # yaw and pitch
    times_s: np.ndarray
    targets: np.ndarray
    mouth_openings: np.ndarray
    occlusion_masks: np.ndarray
    occlusion_scores: np.ndarray
    subject: str
    recording: int
    weight: float = 1.0

    def __post_init__(self) -> None:
        lengths = {name: len(value) for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        if set(lengths.values()) != {len(self)} or not len(self):
            raise ValueError(f"the arrays have lengths {lengths}, expected one positive length")

    def __len__(self) -> int:
        return len(self.times_s)

    def select_frames(self, frames: np.ndarray | slice) -> Clip:
        names = [name for name in self.__dataclass_fields__ if isinstance(getattr(self, name), np.ndarray)]
        return replace(self, **{name: getattr(self, name)[frames] for name in names})

    @cached_property
    def speech_levels(self) -> np.ndarray:
        """Each frame's speech level from 0 to 255, as the runtime computes it."""
        speech, levels = ffi.new("mien_speech *", {"opening": self.mouth_openings[0]}), []
        steps_s = np.diff(self.times_s, prepend=self.times_s[0]).tolist()
        for opening, step_s, mask in zip(
            self.mouth_openings.tolist(), steps_s, self.occlusion_masks, strict=True
        ):
            if mask & MOUTH:
                speech[0] = (opening, 0, 0, 0)
            levels.append(lib.mien_update_speech(speech, opening, step_s))
        return 255 * np.array(levels, np.float32)


class StreamOutputs(NamedTuple):
    probabilities: np.ndarray
    label_indices: np.ndarray


def mask_occluded_features(
    pool: FeaturePool, features: np.ndarray, occlusion_masks: np.ndarray, neutral_features: np.ndarray
) -> np.ndarray:
    """Return `features` with each row's occluded regions replaced by `neutral_features`, as the runtime does."""
    return np.where(compute_occluded_features(pool).take(occlusion_masks, axis=0), neutral_features, features)


def encode_features(classifier: Classifier, features: np.ndarray, occlusion_masks: np.ndarray) -> np.ndarray:
    """Return the forests' inputs for each row of `features`, with occluded regions masked."""
    if classifier.neutral_features is not None and occlusion_masks.any():
        features = mask_occluded_features(
            classifier.pool, features, occlusion_masks, classifier.neutral_features
        )
    return encode_rows(classifier.encoder, features)


def run_clips(classifier: Classifier, clips: Sequence[Clip]) -> list[StreamOutputs]:
    """Run a new stream over each clip, without the prediction cache."""
    predictor, outputs = Predictor(classifier), []
    for clip in clips:
        state, inputs = ExpressionState(predictor), np.array(clip.inputs, np.uint8, order="C")
        c_inputs, width = ffi.from_buffer("uint8_t[]", inputs), classifier.input_count
        if inputs.shape[1] != width:
            raise ValueError(f"inputs has {inputs.shape[1]} columns, expected {width}")
        columns = (
            *clip.poses_deg.T,
            clip.times_s,
            clip.occlusion_masks,
            clip.occlusion_scores,
            clip.mouth_openings,
        )
        probabilities, label_indices = [], []
        for frame, values in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
            probabilities.append(state.update_encoded(c_inputs[frame * width : (frame + 1) * width], *values))
            label_indices.append(state.label_index)
        outputs.append(StreamOutputs(np.array(probabilities), np.array(label_indices)))
    return outputs


def compute_static_scores(classifier: Classifier, inputs: np.ndarray, poses_deg: np.ndarray) -> np.ndarray:
    """Return the static forest's log probabilities for each row of `inputs`."""
    predictor, label_count = Predictor(classifier), len(classifier.labels)
    rows = zip(np.ascontiguousarray(inputs, np.uint8), poses_deg.tolist(), strict=True)
    return np.array(
        [
            ffi.unpack(predictor.predict_scores(ffi.from_buffer(row), *pose), label_count)
            for row, pose in rows
        ],
        np.float32,
    )
