"""How much one round may pick, and from which candidates. The decider hands this plan to the strategy.

A cold start is the picking for tasks that have no model yet. A backlog is a pool to which no new batch has come.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...labeling import budget
from ...labeling.audit_pace import audit_pace
from ...labeling.budget import Caps
from ...labeling.stats import StreamStats
from ...learning.models.scores import Scores
from ...learning.selection.candidate_pool import CandidatePool, Status
from ...learning.selection.select import COLD_SHARE, COLD_START, FEWEST_COLD, MOST_COLD, Plan
from ...learning.selection.strategies.baselines import doubtful, margins
from ...learning.selection.strategies.protocol import Pool, Quota
from ...schemas.arrays import Mask
from ...schemas.settings import StreamSettings

FIRST_ROUND = 50
"""Until a stream has asked this often, even a small batch gets several picks."""
_WITH_OWN_STOPPING_RULE = ("sfm", "typicality")


def round_size(labels: int) -> int:
    """Return the most to pick from a fixed set of rows before learning from the answers."""
    return max(FIRST_ROUND, labels // 2)


@dataclass(frozen=True)
class _Round:
    """Holds what a round is planned from. Each mask is over the pool.

    `batches` have come since the last round, with the rows that `arrived`. `modelled` rows are of a task that has a
    model, and no strategy has seen the `new` ones among them. With `follows_vendor`, the vendor's speed sets the limit.
    """

    stats: StreamStats
    scores: Scores
    batches: int
    follows_vendor: bool
    modelled: Mask
    arrived: Mask
    new: Mask
    likely_skips: Mask

    def doubtful(self, rows: Mask) -> int:
        """Return how many of these rows the model doubts."""
        return doubtful(margins(Pool(self.scores, np.flatnonzero(rows))))


def plan_round(
    pool: CandidatePool,
    scores: Scores,
    free: Mask,
    caps: Caps,
    stats: StreamStats,
    settings: StreamSettings,
    *,
    paced: bool,
    likely_skips: Mask,
) -> Plan:
    """Return the plan for picking among the `free` rows of the pool, within `caps` that count requests."""
    candidates, last = pool.all, stats.picking.last_pick
    modelled = np.zeros(len(free), bool)
    for task in scores.probabilities:
        modelled[candidates.rows.members[task]] = True
    new, arrived = free & modelled & (pool.status == Status.NEW), free & (candidates.seen_at >= last.samples)
    this_round = _Round(
        stats=stats,
        scores=scores,
        batches=stats.intake.batches - last.batches,
        follows_vendor=paced and settings.max_open is None,
        modelled=modelled,
        arrived=arrived,
        new=new,
        likely_skips=likely_skips,
    )
    sampled = (candidates.draws < candidates.odds) & (new if new.any() else free)
    share = budget.spending_share(stats, follows_gain=settings.strategy not in _WITH_OWN_STOPPING_RULE)
    quota = Quota(_limit(this_round, free, caps), settings.rate is not None, share, bought=last.bought)
    audits = audit_pace(stats, settings, budget.spending_share(stats, follows_gain=False))
    plan = Plan(
        quota,
        free,
        cold=free,
        asked=pool.status == Status.ASKED,
        weights=np.where(sampled, 1 / candidates.odds.clip(1e-9), np.float32(0)),
        audit_share=audits.share,
        most_audits=audits.most,
        audit_boost=audits.boost,
        likely_skips=likely_skips,
        audits_only=stats.picking.target_met is not None,
    )
    plan = (
        _cold_start_of_batches(plan, this_round, caps)
        if this_round.batches
        else _cold_start_of_backlog(plan, this_round)
    )
    return _choice(_in_rounds(plan, this_round), this_round)


def _limit(this_round: _Round, free: Mask, caps: Caps) -> int:
    """Return the most that this round may pick. A backlog is bought a round at a time, however quick the vendor is."""
    limit, stats = min([int(free.sum()), *caps.values()]), this_round.stats
    if this_round.follows_vendor and not this_round.batches:
        return max(min(limit, round_size(stats.own_labels) - stats.requests.pending + stats.pace.passed_over), 0)
    return limit


def _cold_start_of_batches(plan: Plan, this_round: _Round, caps: Caps) -> Plan:
    """Return the plan with the cold start for new batches."""
    most_cold = MOST_COLD
    if this_round.follows_vendor:
        # Each new batch leaves half the room for open requests to later ones, which may hold other classes.
        most_cold = min(caps["max_open"] - (caps["max_open"] >> this_round.batches), MOST_COLD)
    return replace(
        plan,
        cold=this_round.arrived if (this_round.arrived & ~this_round.modelled).any() else plan.free,
        fewest_cold=FEWEST_COLD if this_round.stats.requests.requested < FIRST_ROUND else 0,
        most_cold=most_cold,
    )


def _cold_start_of_backlog(plan: Plan, this_round: _Round) -> Plan:
    """Return the plan with a limit on the cold start, so that rows which keep giving one class are not all bought."""
    if plan.quota.fill:
        return plan
    bought = this_round.stats.purchases.reasons.get(COLD_START, 0)
    allowed = max(FIRST_ROUND, 2 * COLD_SHARE * this_round.stats.intake.samples) - bought
    return replace(plan, most_cold=max(min(int(plan.quota.share * allowed), FIRST_ROUND), 0))


def _in_rounds(plan: Plan, this_round: _Round) -> Plan:
    """Return the plan with a limit on the rows that waited for a model, since the next model will doubt fewer."""
    waited, fresh = this_round.new & ~this_round.arrived, this_round.new & this_round.arrived
    if plan.quota.fill or not (this_round.batches and waited.any() and fresh.any()):
        return plan
    most = max(round_size(this_round.stats.own_labels), this_round.doubtful(fresh))
    return replace(plan, quota=replace(plan.quota, limit=min(plan.quota.limit, most)))


def _choice(plan: Plan, this_round: _Round) -> Plan:
    """Return the plan with the rows that the strategy may choose from.

    A strategy that decides how many to buy sees each row once. After that only what the model doubts is bought.
    """
    if this_round.new.any() and (this_round.stats.training.drifting or not plan.quota.fill):
        return replace(plan, free=this_round.new)
    passed = plan.free & this_round.modelled
    if plan.quota.fill or not passed.any():
        return plan
    wanted = replace(plan.quota, bought=int(plan.asked.sum())).count(
        this_round.doubtful(passed & ~this_round.likely_skips)
    )
    if (plan.cold & ~this_round.modelled).any():
        return plan if wanted else replace(plan, free=this_round.new)
    return replace(plan, quota=Quota(wanted, fill=True))
