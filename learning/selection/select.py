"""One round of picks: a cold start for tasks without a model, a random audit, and the strategy's choice."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...schemas.arrays import Floats, Indices, Mask, largest, no_indices
from ...schemas.errors import LabelsieveError
from ..data.scaling import Scaler
from ..models.scores import Scores
from .strategies.coverage import covering
from .strategies.protocol import Pool, Quota, Strategy, share_of
from .strategies.spread import evenly_in_time, is_recording

COLD_START = "cold_start"
AUDIT = "audit"
INFORMATIVE = "informative"

MOST_COLD = 200
"""Enough for a first model, which picks better than any cold start."""
COLD_SHARE = 0.1
FEWEST_COLD = 10
"""A cold start takes this share of the rows, and at least enough to meet a second class."""
_AUDIT_SHARE_OF_QUOTA = 0.1
"""Audits teach less than picks do, so they get little of a tight budget."""


@dataclass(frozen=True, eq=False)
class Plan:
    """What one round may pick from, as masks over the rows of the graph.

    A cold start takes from `cold` at least `fewest_cold` rows and at most `most_cold`. `weights` say how many new
    samples each row stands for in an audit, and are 0 for rows that are no random sample. Only audits take the
    `likely_skips`.
    """

    quota: Quota
    free: Mask
    cold: Mask
    asked: Mask
    weights: Floats
    most_cold: int = MOST_COLD
    fewest_cold: int = FEWEST_COLD
    audit_share: float = 0
    most_audits: float = math.inf
    audit_boost: float = 1
    audits_only: bool = False
    likely_skips: Mask | None = None


def select(scores: Scores, strategy: Strategy, plan: Plan, rng: np.random.Generator) -> dict[str, Indices]:
    """Return the rows of the graph to ask about, by the reason for asking: COLD_START, AUDIT or INFORMATIVE."""
    modelled = np.zeros(len(plan.free), bool)
    for task in scores.probabilities:
        modelled[scores.graph.rows.members[task]] = True
    warm = np.flatnonzero(plan.free & modelled)
    picks = {COLD_START: _cold_start(scores, plan, plan.cold & ~modelled, len(warm), rng)}

    limit = min(plan.quota.limit - len(picks[COLD_START]), len(warm))
    if not limit:
        return picks
    picks[AUDIT] = _audits(warm, plan, limit, rng)

    left = limit - len(picks[AUDIT])
    if plan.audits_only or not left:
        return picks
    rows = np.setdiff1d(warm, picks[AUDIT], assume_unique=True)
    pool = Pool(scores, rows if plan.likely_skips is None else rows[~plan.likely_skips[rows]], plan.asked)
    quota = replace(plan.quota, limit=min(left, len(pool)), rounding=rng.random())
    if len(pool):
        picks[INFORMATIVE] = pool.candidates[_checked(strategy.select(pool, quota, rng), pool, quota)]
    return picks


def _checked(picks: Indices, pool: Pool, quota: Quota) -> Indices:
    """Return a strategy's picks, or raise an error. A user's strategy must not be able to overspend."""
    picks = np.asarray(picks)
    are_integers = picks.ndim == 1 and (picks.dtype.kind in "iu" or not len(picks))
    are_few_and_distinct = are_integers and len(np.unique(picks)) == len(picks) <= quota.limit
    if not (are_few_and_distinct and ((picks >= 0) & (picks < len(pool))).all()):
        raise LabelsieveError(f"a strategy must return at most {quota.limit} distinct positions below {len(pool)}")
    return picks.astype(np.int64)


def _audits(warm: Indices, plan: Plan, limit: int, rng: np.random.Generator) -> Indices:
    """Return a random sample of the `warm` rows, which have a model, each drawn by the samples that it stands for."""
    rows = warm[plan.weights[warm] > 0]
    boost = plan.audit_boost
    most = min(limit * _AUDIT_SHARE_OF_QUOTA, plan.most_audits) * max(boost, 1)
    count = int(max(min(plan.audit_share * boost * float(plan.weights[rows].sum()), most), 0) + rng.random())
    # The largest weights over exponential draws are a weighted sample without replacement.
    return rows[largest(plan.weights[rows] / rng.exponential(size=len(rows)), min(count, limit, len(rows)))]


def _cold_start(scores: Scores, plan: Plan, cold: Mask, warm: int, rng: np.random.Generator) -> Indices:
    """Return the first picks of tasks without a model: evenly in time in a recording, and otherwise typical rows.

    Each task gets its share by rows, so that stray task names take little.
    """
    graph, picks = scores.graph, [no_indices()]
    by_task = {task: rows[cold[rows]] for task, rows in graph.rows.members.items() if cold[rows].any()}
    waiting = int(cold.sum())
    left = min(plan.most_cold, -(-plan.quota.limit * waiting // max(waiting + warm, 1)))
    for task, rows in sorted(by_task.items(), key=lambda item: -len(item[1])):
        deserved = max(share_of(len(rows), COLD_SHARE * plan.quota.share, rng), plan.fewest_cold)
        count = min(Quota(round(left * len(rows) / waiting), plan.quota.fill).count(deserved), len(rows))
        left, waiting = left - count, waiting - len(rows)
        if is_recording(graph):
            picks.append(rows[evenly_in_time(graph, rows, plan.asked, count, rng)])
        elif count:
            unscaled = graph.rows.features[task]
            features = Scaler.of(unscaled).apply(unscaled)
            asked, doubt = features[plan.asked[graph.rows.members[task]]], np.ones(len(rows), np.float32)
            picks.append(rows[covering(features[graph.places[rows]], doubt, asked, count, rng)])
    return np.concatenate(picks)
