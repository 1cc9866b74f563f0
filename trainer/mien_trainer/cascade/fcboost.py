"""FCBoost: each round adds one weak learner to whichever stage, old or new, lowers the Lagrangian most."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from mien.detection.cascade import MAX_FERN_VOTE
from mien_trainer.cascade.lagrangian import Lagrangian, StageView
from mien_trainer.cascade.learners import (
    VOTE_UNIT,
    Learner,
    Stage,
    WindowSet,
    assemble_cascade,
    count_remaining_learners,
)
from mien_trainer.cascade.task import TrainedCascade, TrainingTask

POSITIVE, HELD_OUT, UNIFORM, HARD = range(4)
MIN_HARD_ACCEPTANCE = 0.8  # the pool is refilled once a smaller fraction of its hard negatives is accepted
MAX_IDLE_ROUNDS = 20  # consecutive rounds in which no learner lowers the Lagrangian
SEARCHED_STAGE_COUNT = 6  # in one round, beside the last stage and the neutral one
INITIAL_MISS_ODDS = 10.0
# A multiplicative stage 1 + αg rejects nothing until α passes 1, so the search must go that far.
STEP_SIZES = MAX_FERN_VOTE * VOTE_UNIT * 0.7 ** np.arange(10)


@dataclass(frozen=True)
class FCBoost:
    """Last-stage cascades are embedded, and multiplicative ones independent. A larger `eta` is faster.

    The cost of a miss is adapted toward the target detection rate, and a last common shift of the thresholds
    meets it exactly.
    """

    multiplicative: bool
    eta: float = 0.001

    def __call__(self, task: TrainingTask, rng: np.random.Generator) -> TrainedCascade:
        criteria, state = task.criteria, _BoostingState(task, self)
        miss_odds, idle_rounds, reason = INITIAL_MISS_ODDS, 0, state.initialize_pool()
        with tqdm(
            total=criteria.max_learners, desc="Training", unit="learner", disable=None, leave=False
        ) as progress:
            while not reason:
                was_added = state.add_best_learner(miss_odds, rng)
                idle_rounds = 0 if was_added else idle_rounds + 1
                # Early rounds may use only part of the allowed misses, so that some are left for later ones.
                allowed = (1 - criteria.detection_rate) * (0.3 + 0.7 * state.compute_progress())
                miss_odds *= math.exp(0.3 * min(1, (1 - state.compute_acceptance(HELD_OUT)) / allowed - 1))
                if idle_rounds == MAX_IDLE_ROUNDS:
                    reason = f"no learner lowers the loss at eta {self.eta:g}; lower eta to train further"
                elif (
                    state.compute_acceptance(HARD) < MIN_HARD_ACCEPTANCE
                    or not state.count_available_learners()
                ):
                    reason = state.refill_negatives()
                progress.update(was_added)
                progress.set_postfix(stages=len(state.stages), false_rate=f"{state.false_rate:.1e}")
        return state.finalize_cascade(reason)


class _Update(NamedTuple):
    loss: float
    stage: int
    learner: Learner


class _BoostingState:
    """The stages, and their margins on a pool of windows.

    Bootstrapped negatives are all hard, and say nothing of what a scan costs. So the pool also keeps windows
    that were drawn uniformly, and R_C is measured on those.
    """

    def __init__(self, task: TrainingTask, options: FCBoost) -> None:
        self._task, self._options = task, options
        self.stages: list[Stage] = []
        self.false_rate = 1.0

    def initialize_pool(self) -> str | None:
        task, count = self._task, self._task.criteria.negative_count
        uniform = task.miner.mine_negatives(assemble_cascade(task.feature, []), count // 2, 0).windows
        windows = task.positives, task.held_out, uniform
        self._pool = WindowSet(task.feature, task.feature.prepare_windows(np.concatenate(windows)))
        self._kinds = np.repeat((POSITIVE, HELD_OUT, UNIFORM), [len(group) for group in windows])
        self._margins = self._pool.compute_stage_margins([])
        return self.refill_negatives()

    def compute_acceptance(self, kind: int) -> float:
        return float((self._margins[:, self._kinds == kind] >= 0).all(axis=0).mean())

    def count_available_learners(self) -> int:
        return count_remaining_learners(
            [learner for stage in self.stages for learner in stage.learners], self._task.criteria.max_learners
        )

    def compute_progress(self) -> float:
        criteria = self._task.criteria
        by_size = sum(len(stage.learners) for stage in self.stages) / criteria.max_learners
        return min(1, max(by_size, math.log(self.false_rate) / math.log(criteria.false_rate)))

    def refill_negatives(self) -> str | None:
        """Replace the hard negatives that are now rejected. Return a reason to stop, if there is one."""
        feature, criteria = self._task.feature, self._task.criteria
        is_retained = (self._kinds != HARD) | (self._margins >= 0).all(axis=0)
        required_count = max(
            1, criteria.negative_count - int(np.count_nonzero(self._kinds[is_retained] == HARD))
        )
        mined = self._task.miner.mine_negatives(
            assemble_cascade(feature, self.stages), required_count, criteria.false_rate
        )
        new_windows = WindowSet(feature, feature.prepare_windows(mined.windows))
        self._pool = WindowSet(feature, np.concatenate((self._pool.rows[is_retained], new_windows.rows)))
        self._kinds = np.concatenate((self._kinds[is_retained], np.full(len(new_windows.rows), HARD)))
        self._margins = np.hstack(
            (self._margins[:, is_retained], new_windows.compute_stage_margins(self.stages))
        )
        self.false_rate = mined.false_rate
        return criteria.get_stop_reason(mined, required_count, self.count_available_learners())

    def add_best_learner(self, miss_odds: float, rng: np.random.Generator) -> bool:
        """Run one round. Return whether a learner lowered the Lagrangian."""
        objective, depth = self._create_objective(miss_odds), self._task.feature.depth
        neutral, neutral_margins = self._create_neutral_stage()
        margins = np.vstack((self._margins, neutral_margins))
        scores, costs = (
            margins * np.float32(VOTE_UNIT),
            [depth * len(stage.learners) for stage in self.stages],
        )
        views = objective.create_stage_views(scores, [*costs, 0])
        if self.stages:  # the neutral stage stays only if it wins, so the others are evaluated without it
            views[:-1] = objective.create_stage_views(scores[:-1], costs)
        negative_gradients = [view.compute_negative_gradients() for view in views]
        updates = (
            self._find_best_update(k, views[k], negative_gradients[k], rng)
            for k in _select_stages_to_search(negative_gradients, rng)
        )
        best = min(updates, key=lambda update: update.loss)
        if self.stages and best.loss >= views[-1].compute_loss(views[-1].scores):
            return False

        if best.stage == len(self.stages):
            if self.stages and not self._options.multiplicative:
                last = self.stages[-1]
                last.shared, last.local = last.learners, []
            self.stages.append(neutral)
            self._margins = margins
        self.stages[best.stage].local.append(best.learner)
        self._margins[best.stage] += self._pool.sum_votes([best.learner])
        return True

    def finalize_cascade(self, reason: str) -> TrainedCascade:
        task, stages, detection_rate = self._task, self.stages, 1.0
        if stages:
            min_margins = np.sort(self._margins[:, self._kinds == HELD_OUT].min(axis=0))
            shift = int(min_margins[-math.ceil(task.criteria.detection_rate * len(min_margins))])
            stages = [replace(stage, threshold=stage.threshold + shift) for stage in stages]
            detection_rate = float((min_margins >= shift).mean())
        cascade = assemble_cascade(task.feature, stages)
        return TrainedCascade(
            cascade,
            detection_rate,
            task.miner.mine_negatives(cascade, task.criteria.negative_count // 10, 0).false_rate,
            reason,
        )

    def _create_objective(self, miss_odds: float) -> Lagrangian:
        positive, negative, uniform = self._kinds == POSITIVE, self._kinds >= UNIFORM, self._kinds == UNIFORM
        miss_cost = miss_odds / (1 + miss_odds)
        costs = miss_cost * positive / positive.sum() + (1 - miss_cost) * negative / negative.sum()
        arrays = (
            array.astype(np.float32) for array in (1.0 * positive - negative, costs, uniform / uniform.sum())
        )
        return Lagrangian(self._options.multiplicative, self._options.eta, *arrays)

    def _create_neutral_stage(self) -> tuple[Stage, np.ndarray]:
        """Return a stage that changes nothing when appended, and its margins: the constant 1, or the last one again."""
        if self._options.multiplicative:
            unit_score = round(1 / VOTE_UNIT)
            return Stage(threshold=-unit_score), self._pool.sum_votes([]) + unit_score
        return Stage(), self._margins[-1] if self.stages else self._pool.sum_votes([])

    def _find_best_update(
        self, k: int, view: StageView, negative_gradients: np.ndarray, rng: np.random.Generator
    ) -> _Update:
        direction, leaf_indices = self._pool.fit_learner(negative_gradients, rng)
        max_vote = max(1e-9, np.abs(direction.votes).max())
        updates = []
        for step in STEP_SIZES:
            learner = direction.quantize_votes(step / max_vote)
            scores = view.scores + (learner.votes * np.float32(VOTE_UNIT)).take(leaf_indices)
            updates.append(_Update(view.compute_loss(scores, self._task.feature.depth), k, learner))
        return min(updates, key=lambda update: update.loss)


def _select_stages_to_search(negative_gradients: list[np.ndarray], rng: np.random.Generator) -> list[int]:
    """Return the last two stages and a sample of the others, weighted by gradient norm, to bound a round's time."""
    earlier = np.array([abs(gradient).sum() for gradient in negative_gradients[:-2]])
    sampled = np.argsort(rng.exponential(size=len(earlier)) / (earlier + 1e-30))[:SEARCHED_STAGE_COUNT]
    return [*sampled.tolist(), *range(len(earlier), len(negative_gradients))]
