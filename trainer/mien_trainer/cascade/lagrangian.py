"""FCBoost's objective, L = R_E + η R_C (Saberian and Vasconcelos, 2014), and its gradient.

Stage k has the score f_k and costs Ω_k. With s a smooth step, the cascade's predictor F_1 and its cost K_1 are

    last-stage      F_k = f_k (1 − s(f_k)) + s(f_k) F_{k+1}           F_m = f_m
    multiplicative  F_k = f_k (1 − s(f_k)) + s(f_k) f_k F_{k+1}       F_m = f_m
    both            K_k = Ω_k + s(f_k) K_{k+1}                        K_m = Ω_m
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

SHARPNESS = 5.0  # μ in s(f) = (1 + tanh μf) / 2
MAX_MARGIN = 20.0  # products of scores would overflow the exponential


@dataclass(frozen=True, eq=False)
class Lagrangian:
    """R_E is the sum of `costs` × exp(−label × F_1) over the windows, and R_C the sum of `window_frequencies` × K_1."""

    multiplicative: bool
    eta: float
    labels: np.ndarray
    costs: np.ndarray
    window_frequencies: np.ndarray

    def create_stage_views(self, scores: np.ndarray, stage_costs: Sequence[float]) -> list[StageView]:
        """Return L as a function of each stage's scores alone. `scores` has a row for each stage."""
        steps = _compute_soft_step(scores)
        gates = steps * scores if self.multiplicative else steps
        exits = scores * (1 - steps)
        later: list[tuple[np.ndarray, np.ndarray] | None] = [None]
        predictor, cost = scores[-1], np.full_like(scores[-1], stage_costs[-1])
        for k in reversed(range(len(scores) - 1)):
            later.append((predictor, cost))
            predictor, cost = exits[k] + gates[k] * predictor, stage_costs[k] + steps[k] * cost

        views = []
        prefix_score, gain, cost_weights = (
            np.zeros_like(cost),
            np.ones_like(cost),
            self.eta * self.window_frequencies,
        )
        prefix_cost = 0.0
        for k, suffix in enumerate(reversed(later)):
            prefix_cost += stage_costs[k] * float(cost_weights.sum())
            views.append(StageView(self, scores[k], prefix_score, gain, cost_weights, prefix_cost, suffix))
            prefix_score, gain, cost_weights = (
                prefix_score + gain * exits[k],
                gain * gates[k],
                cost_weights * steps[k],
            )
        return views


@dataclass(frozen=True, eq=False)
class StageView:
    """The objective as a function of stage k.

    F_1 = prefix_score + gain F_k, and η R_C = prefix_cost + Σ cost_weights s(f_k) K_{k+1}.
    """

    objective: Lagrangian
    scores: np.ndarray
    prefix_score: np.ndarray
    gain: np.ndarray  # γ_k for last-stage cascades, ξ_k for multiplicative ones
    cost_weights: np.ndarray  # η × window_frequencies × γ_k
    prefix_cost: float
    suffix: tuple[np.ndarray, np.ndarray] | None  # F_{k+1} and K_{k+1}

    def compute_loss(self, scores: np.ndarray, extra_cost: float = 0.0) -> float:
        """Return L if this stage had `scores`, and cost `extra_cost` more."""
        total = self.prefix_cost + extra_cost * float(self.cost_weights.sum())
        if self.suffix is None:
            return total + float(self._compute_risks(scores).sum())
        step = _compute_soft_step(scores)
        return total + float(
            self._compute_risks(self._compute_predictor(scores, step)).sum()
            + self.cost_weights @ (step * self.suffix[1])
        )

    def compute_negative_gradients(self) -> np.ndarray:
        """Return −∂L/∂f_k for each window. Its sign need not be the label's."""
        labels, scores = self.objective.labels, self.scores
        if self.suffix is None:
            return self._compute_risks(scores) * labels * self.gain
        (later, later_cost), step = self.suffix, _compute_soft_step(scores)
        slope = 2 * SHARPNESS * step * (1 - step)
        if self.objective.multiplicative:
            derivative = 1 + (later - 1) * (step + scores * slope)
        else:
            derivative = 1 - step + slope * (later - scores)
        risks = self._compute_risks(self._compute_predictor(scores, step))
        return risks * labels * self.gain * derivative - self.cost_weights * slope * later_cost

    def _compute_predictor(self, scores: np.ndarray, step: np.ndarray) -> np.ndarray:
        assert self.suffix is not None
        return scores * (1 - step) + step * (
            scores * self.suffix[0] if self.objective.multiplicative else self.suffix[0]
        )

    def _compute_risks(self, predictor: np.ndarray) -> np.ndarray:
        margins = self.objective.labels * (self.prefix_score + self.gain * predictor)
        return self.objective.costs * np.exp(-margins.clip(-MAX_MARGIN, MAX_MARGIN))


def _compute_soft_step(scores: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(SHARPNESS * scores)
