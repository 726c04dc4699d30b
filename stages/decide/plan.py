"""How much one round may pick, and from which candidates."""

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
    """The most to pick from a fixed set of rows before learning from the answers."""
    return max(FIRST_ROUND, labels // 2)


@dataclass(frozen=True)
class _Round:
    """`batches` have come since the last round, with the rows that `arrived`. No strategy has seen the `new` rows."""

    stats: StreamStats
    scores: Scores
    batches: int
    follows_vendor: bool
    modelled: Mask
    arrived: Mask
    new: Mask
    likely_skips: Mask

    def doubtful(self, rows: Mask) -> int:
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
    candidates, last = pool.all, stats.picking.last_pick
    modelled = np.zeros(len(free), bool)
    for task in scores.probabilities:
        modelled[candidates.rows.members[task]] = True
    new, arrived = free & modelled & (pool.status == Status.NEW), free & (candidates.seen_at >= last.samples)
    now = _Round(
        stats,
        scores,
        stats.intake.batches - last.batches,
        paced and settings.max_open is None,
        modelled,
        arrived,
        new,
        likely_skips,
    )
    sampled = (candidates.draws < candidates.odds) & (new if new.any() else free)
    share = budget.spending_share(stats, follows_gain=settings.strategy not in _WITH_OWN_STOPPING_RULE)
    quota = Quota(_limit(now, free, caps), settings.rate is not None, share, bought=last.bought)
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
    plan = _cold_start_of_batches(plan, now, caps) if now.batches else _cold_start_of_backlog(plan, now)
    return _choice(_in_rounds(plan, now), now)


def _limit(now: _Round, free: Mask, caps: Caps) -> int:
    """A backlog is bought a round at a time, however quick the vendor is."""
    limit, stats = min([int(free.sum()), *caps.values()]), now.stats
    if now.follows_vendor and not now.batches:
        return max(min(limit, round_size(stats.own_labels) - stats.requests.pending + stats.pace.passed_over), 0)
    return limit


def _cold_start_of_batches(plan: Plan, now: _Round, caps: Caps) -> Plan:
    """Each new batch leaves half the free slots to later ones, which may hold other classes."""
    return replace(
        plan,
        cold=now.arrived if (now.arrived & ~now.modelled).any() else plan.free,
        fewest_cold=FEWEST_COLD if now.stats.requests.requested < FIRST_ROUND else 0,
        most_cold=min(caps["max_open"] - (caps["max_open"] >> now.batches), MOST_COLD)
        if now.follows_vendor
        else MOST_COLD,
    )


def _cold_start_of_backlog(plan: Plan, now: _Round) -> Plan:
    """Rows that keep giving one class are not bought to the last."""
    if plan.quota.fill:
        return plan
    bought = now.stats.purchases.reasons.get(COLD_START, 0)
    allowed = max(FIRST_ROUND, 2 * COLD_SHARE * now.stats.intake.samples) - bought
    return replace(plan, most_cold=max(min(int(plan.quota.share * allowed), FIRST_ROUND), 0))


def _in_rounds(plan: Plan, now: _Round) -> Plan:
    """Rows that waited for a model are bought a round at a time, since the next model will doubt fewer."""
    waited, fresh = now.new & ~now.arrived, now.new & now.arrived
    if plan.quota.fill or not (now.batches and waited.any() and fresh.any()):
        return plan
    most = max(round_size(now.stats.own_labels), now.doubtful(fresh))
    return replace(plan, quota=replace(plan.quota, limit=min(plan.quota.limit, most)))


def _choice(plan: Plan, now: _Round) -> Plan:
    """A strategy that decides how many to buy sees each row once. After that only what the model doubts is bought."""
    if now.new.any() and (now.stats.training.drifting or not plan.quota.fill):
        return replace(plan, free=now.new)
    if plan.quota.fill or not (passed := plan.free & now.modelled).any():
        return plan
    wanted = replace(plan.quota, bought=int(plan.asked.sum())).count(now.doubtful(passed & ~now.likely_skips))
    if (plan.cold & ~now.modelled).any():
        return plan if wanted else replace(plan, free=now.new)
    return replace(plan, quota=Quota(wanted, fill=True))
