"""The inputs, stopping criteria and result of a cascade trainer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mien.detection import Cascade
from mien_trainer.cascade.features import FeatureType
from mien_trainer.cascade.negatives import MiningResult, NegativeMiner

MIN_NEGATIVE_FRACTION = 0.1  # of the required count; with fewer, a stage would overfit


@dataclass(frozen=True)
class StoppingCriteria:
    """Rates are per window. An object appears in several windows, so recall per object is higher."""

    detection_rate: float = 0.9  # of the whole cascade, on held-out windows
    false_rate: float = 1e-5
    max_learners: int = 1000
    negative_count: int = 10_000  # in the pool at a time

    def get_stop_reason(
        self, mined: MiningResult, required_count: int, remaining_learner_count: int
    ) -> str | None:
        if mined.false_rate <= self.false_rate:
            return f"the target false rate of {self.false_rate:g} is met"
        if remaining_learner_count <= 0:
            return "the cascade has the maximum number of learners"
        if len(mined.windows) < MIN_NEGATIVE_FRACTION * required_count:
            return (
                f"the negatives ran out: the backgrounds gave {len(mined.windows)} false windows, "
                f"expected {required_count}; add more, or more varied, backgrounds to train further"
            )
        return None


@dataclass(frozen=True, eq=False)
class TrainingTask:
    """`positives` train the learners, and `held_out`, from other objects, sets the stage thresholds."""

    feature: FeatureType
    positives: np.ndarray
    held_out: np.ndarray
    miner: NegativeMiner
    criteria: StoppingCriteria


class TrainedCascade(NamedTuple):
    cascade: Cascade
    detection_rate: float  # on the held-out windows
    false_rate: float  # on variations of the training backgrounds
    stop_reason: str


CascadeTrainer = Callable[[TrainingTask, np.random.Generator], TrainedCascade]
