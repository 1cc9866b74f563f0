"""Training one stage after another, each until it rejects a fixed fraction of the negatives that reach it."""

import math
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from mien_trainer.cascade.learners import (
    VOTE_UNIT,
    Learner,
    Stage,
    WindowSet,
    assemble_cascade,
    count_remaining_learners,
)
from mien_trainer.cascade.task import TrainedCascade, TrainingTask

POSITIVE, HELD_OUT, NEGATIVE = 1, 0, -1  # as a label, 0 also gives a window no weight


@dataclass(frozen=True)
class Stagewise:
    """Viola and Jones start each stage at zero. With `chained`, each stage continues the previous stage's sum.

    `miss_cost` is the positives' fraction of a stage's initial weights. The stages' detection rates multiply to the
    target. A `miss_schedule_exponent` below 1 allows more misses in early stages, which see every window.
    """

    chained: bool
    stage_false_rate: float = 0.5
    miss_cost: float = 0.5
    shrinkage: float = 0.7
    miss_schedule_exponent: float = 0.65

    def __call__(self, task: TrainingTask, rng: np.random.Generator) -> TrainedCascade:
        feature, criteria = task.feature, task.criteria
        planned_stage_count = math.ceil(math.log(criteria.false_rate) / math.log(self.stage_false_rate))
        rows = feature.prepare_windows(np.concatenate((task.positives, task.held_out)))
        labels = np.repeat(np.array([POSITIVE, HELD_OUT], np.int8), (len(task.positives), len(task.held_out)))
        sums = np.zeros(len(rows), np.int32)
        stages: list[Stage] = []
        learners: list[Learner] = []
        with tqdm(
            total=planned_stage_count, desc="Training", unit="stage", disable=None, leave=False
        ) as progress:
            while True:
                cascade, remaining_learner_count = (
                    assemble_cascade(feature, stages),
                    count_remaining_learners(learners, criteria.max_learners),
                )
                required_count = criteria.negative_count - int(np.count_nonzero(labels == NEGATIVE))
                mined = task.miner.mine_negatives(cascade, max(required_count, 1), criteria.false_rate)
                progress.set_postfix(learners=len(learners), false_rate=f"{mined.false_rate:.1e}")
                if reason := criteria.get_stop_reason(mined, required_count, remaining_learner_count):
                    detection_rate = np.count_nonzero(labels == HELD_OUT) / len(task.held_out)
                    return TrainedCascade(cascade, float(detection_rate), mined.false_rate, reason)

                new_windows = WindowSet(feature, feature.prepare_windows(mined.windows))
                pool = WindowSet(feature, np.concatenate((rows, new_windows.rows)))
                labels = np.concatenate((labels, np.full(len(new_windows.rows), NEGATIVE, np.int8)))
                sums = (
                    np.concatenate((sums, new_windows.sum_votes(learners)))
                    if self.chained
                    else pool.sum_votes([])
                )
                # The miss budget grows with the stage count, or with the learner count if that limit is nearer.
                sizes = len(learners) + np.arange(1, remaining_learner_count + 1)
                budget_fractions = np.maximum(
                    (len(stages) + 1) / planned_stage_count, sizes / criteria.max_learners
                )
                required_counts = np.ceil(
                    len(task.held_out)
                    * criteria.detection_rate ** (budget_fractions.clip(0, 1) ** self.miss_schedule_exponent)
                ).astype(int)
                added, threshold = self._boost_stage(pool, labels, sums, required_counts, rng)
                learners += added
                stages.append(Stage(added, [], threshold) if self.chained else Stage([], added, threshold))
                is_accepted = sums >= threshold
                rows, labels, sums = pool.rows[is_accepted], labels[is_accepted], sums[is_accepted]
                progress.update()

    def _boost_stage(
        self,
        pool: WindowSet,
        labels: np.ndarray,
        sums: np.ndarray,
        required_counts: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[list[Learner], int]:
        """Add learners to `sums` until `stage_false_rate` is met.

        With i + 1 learners, the threshold accepts `required_counts[i]` held-out windows.
        """
        held_out, negative = np.flatnonzero(labels == HELD_OUT), labels == NEGATIVE
        exponents = labels * np.float32(-VOTE_UNIT)
        weights = np.exp(sums * exponents.astype(np.float64))
        for is_class, cost in ((labels == POSITIVE, self.miss_cost), (negative, 1 - self.miss_cost)):
            weights[is_class] *= cost / weights[is_class].sum()
        negative_gradients = (weights * labels).astype(np.float32)
        learners: list[Learner] = []
        for count in np.minimum(required_counts, len(held_out)):
            direction, leaf_indices = pool.fit_learner(negative_gradients, rng)
            learners.append(direction.quantize_votes(self.shrinkage))
            votes = learners[-1].votes.take(leaf_indices)
            sums += votes
            negative_gradients *= np.exp(votes * exponents)
            threshold = int(np.partition(sums[held_out], -count)[-count])
            if (sums[negative] >= threshold).mean() <= self.stage_false_rate:
                break
        return learners, threshold
