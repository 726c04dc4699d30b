"""Non-uniform subset selection (Paul, Bappy and Roy-Chowdhury, CVPR 2017)."""

from dataclasses import dataclass

import numpy as np

from ....schemas.arrays import Indices, largest, no_indices
from ....schemas.learning_settings import SfmSettings
from ...graph.variables import task_of_variable
from .min_cut import CutProblem
from .protocol import Pool, Quota


@dataclass(frozen=True)
class Sfm:
    """The strategy `sfm`. It solves the paper's Eq. 6 exactly, so the count follows the information in each batch."""

    settings: SfmSettings

    def select(self, pool: Pool, quota: Quota, rng: np.random.Generator) -> Indices:
        """Return the best subset of the size that a rate asks for, or else the one that is worth its price λ."""
        problem = objective(pool)
        if quota.fill:
            return best_of_size(problem, quota.limit)
        price = max(trade_off(problem, self.settings.alpha), self.settings.lambda_floor)
        picks = np.flatnonzero(problem.priced(price).solve())
        count = quota.count(len(picks))
        return picks if count == len(picks) else best_of_size(problem, count)


def objective(pool: Pool) -> CutProblem:
    """Return Eq. 6 without λ, −½·xᵀMx + xᵀ(M·1 − h), over the candidates. Other rows of the graph stay at 0.

    h is each row's entropy, and M the mutual information along each edge, both in bits.
    """
    scores, size = pool.scores, len(pool.scores.graph)
    members, inference = scores.graph.rows.members, scores.inference
    start, end, shared = [no_indices()], [no_indices()], [np.empty(0)]
    for relation, (start_places, end_places) in inference.edges.items():
        start.append(members[task_of_variable(relation[1])][start_places])
        end.append(members[task_of_variable(relation[2])][end_places])
        shared.append(inference.mutual_information(relation).astype(np.float64))
    whole = CutProblem(np.zeros(size), np.concatenate(start), np.concatenate(end), np.concatenate(shared))
    whole.cost[:] = whole.bonds_at(np.ones(size, bool))
    whole.cost[pool.candidates] -= pool.measure(lambda task: scores.entropy(task, of_beliefs=True))
    free = np.zeros(size, bool)
    free[pool.candidates] = True
    return whole.given(np.zeros(size, bool), free)


def trade_off(problem: CutProblem, alpha: float) -> float:
    """Return Eq. 10's λ: α times the objective's best value per row."""
    return -alpha * problem.value(problem.solve()) / max(len(problem.cost), 1)


def best_of_size(problem: CutProblem, count: int) -> Indices:
    """Return the best `count` nodes. Solutions are nested in λ, so it is bisected, settling more nodes each time."""
    rows = np.arange(len(problem.cost))
    picks = [no_indices()]
    low, high = -problem.cost.max(initial=0) - 1, (problem.bonds_at(rows >= 0) - problem.cost).max(initial=0) + 1
    while 0 < count < len(rows) and len(problem.bond) and high - low > 1e-4:
        price = (low + high) / 2
        chosen = problem.priced(price).solve()
        if chosen.sum() > count:
            low, rows, problem = price, rows[chosen], problem.given(np.zeros_like(chosen), chosen)
        else:
            picks.append(rows[chosen])
            count -= int(chosen.sum())
            high, rows, problem = price, rows[~chosen], problem.given(chosen, ~chosen)
    return np.concatenate([*picks, rows[largest(-problem.cost, count)]])
