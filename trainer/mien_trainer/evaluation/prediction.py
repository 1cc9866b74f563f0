"""Runs a classifier over a frame table, as the runtime would run it over the images."""

import numpy as np

from mien.component import get_pointer
from mien.expression import Classifier, ExpressionState, Predictor
from mien.tracking import FrameClock
from mien_trainer.data import FrameTable


def predict_probabilities(classifier: Classifier, frames: FrameTable, mask: np.ndarray) -> np.ndarray:
    """Return the probabilities of the unmirrored frames under `mask`. Each clip is a new stream."""
    predictor, probabilities = Predictor(classifier), []
    for rows in frames.group_by_sequence(mask):
        if frames.is_in_clip[rows[0]]:
            probabilities += _predict_clip(predictor, frames.select_rows(rows))
        else:
            (row,) = rows
            yaw_deg, pitch_deg = frames.poses_deg[row].tolist()
            occlusion_mask = int(frames.occlusion_masks[row])
            probabilities.append(
                predictor(frames.features[row], yaw_deg, pitch_deg, occlusion_mask=occlusion_mask).tolist()
            )
    return np.array(probabilities, np.float32).reshape(-1, len(classifier.labels))


def _predict_clip(predictor: Predictor, clip: FrameTable) -> list[list[float]]:
    clock = FrameClock()
    probabilities: list[list[float]] = []
    columns = clip.times_s, clip.poses_deg, clip.occlusion_masks, clip.occlusion_scores, clip.mouth_openings
    for features, time_s, (yaw_deg, pitch_deg), mask, score, mouth_opening in zip(
        clip.features, *(column.tolist() for column in columns), strict=True
    ):
        if clock.advance(time_s):
            state = ExpressionState(predictor)
        if state.is_cache_valid(get_pointer(features), time_s):
            probabilities.append(probabilities[-1])
        else:
            probabilities.append(
                state.update(features, yaw_deg, pitch_deg, time_s, mask, score, mouth_opening)
            )
    return probabilities
