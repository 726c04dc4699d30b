"""Decide: keeps a stream's candidates, and picks among them whenever the budget allows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...labeling import budget
from ...labeling.accuracy import target_is_met
from ...labeling.budget import Caps
from ...learning.data import validation
from ...learning.graph.context import BELIEF, PRIOR
from ...learning.models.model import Model, Scores
from ...learning.selection import duplicates
from ...learning.selection.candidate_pool import CandidatePool, Status
from ...learning.selection.candidates import Candidates
from ...learning.selection.select import AUDIT, COLD_SHARE, COLD_START, FEWEST_COLD, MOST_COLD, Plan, select
from ...learning.selection.strategies.baselines import doubtful, margins
from ...learning.selection.strategies.protocol import Pool, Quota, Strategy
from ...schemas.arrays import Indices, Keys, Mask, no_indices
from ...schemas.settings import StreamSettings
from ...schemas.stats import LastPick, StreamStats
from ...schemas.tasks import TaskKey
from ..score.scorer import Shortlist, final_widths

FIRST_ROUND = 50
"""Until a stream has asked this often, even a small batch gets several picks."""
_WAITING_POOLS = 10
"""While a pick waits for a fit, the pool may be this many times its size, so the new model chooses."""


class Picks(NamedTuple):
    """The samples to ask about, by the reason for asking. Their PRIOR and BELIEF blocks are the `model`'s.

    `surplus` has, by key, how far the confidence in each audit is above the mean of the rows that it was drawn from.
    """

    samples: dict[str, Candidates]
    model: Model
    surplus: dict[int, float]


def _surplus(scores: Scores, plan: Plan, audits: Indices) -> dict[int, float]:
    if not len(audits):
        return {}
    confidence, weights = np.zeros(len(plan.free)), np.zeros(len(plan.free))
    for task, probabilities in scores.probabilities.items():
        members = scores.graph.rows.members[task]
        confidence[members], weights[members] = (
            scores.model.tasks[task].kind.confidence(probabilities),
            (plan.weights * plan.free)[members],
        )
    surplus = confidence[audits] - np.average(confidence, weights=weights)
    return dict(zip(scores.graph.rows.keys[audits].tolist(), surplus.round(3).tolist(), strict=True))


def _picked(candidates: Candidates, scores: Scores, rows: Indices) -> Candidates:
    """With the newest model's view of them.

    Where a batch was shortlisted whole, the pool holds a row's neighbours. Otherwise their messages from when it was
    scored have to serve.
    """
    taken = candidates.take(rows := np.sort(rows))
    for task in taken.context.keys() & scores.probabilities.keys():
        blocks, members = taken.context[task], taken.rows.members[task]
        places = scores.graph.places[rows[members]]
        prior = scores.probabilities[task][places]
        if BELIEF in blocks:
            kind, shared = scores.model.tasks[task].kind, min(blocks[BELIEF].shape[1], prior.shape[1])
            messages = np.ones_like(prior)
            messages[:, :shared] = (kind.odds(blocks[BELIEF]) / kind.odds(blocks[PRIOR]))[:, :shared]
            blocks[BELIEF] = kind.tilted(prior, messages)
        if (whole := taken.odds[members] >= 1).any() and scores.inference.edges:
            blocks[BELIEF] = np.where(whole[:, None], scores.beliefs[task][places], blocks.get(BELIEF, np.nan))
        blocks[PRIOR] = prior
    return taken


def suggestions(samples: Candidates, model: Model) -> tuple[list[str | None], list[float | None]]:
    """The label and confidence that Score would now give each of the picked samples."""
    names, confidences = np.full(len(samples), None), np.full(len(samples), None)
    for task, blocks in samples.context.items():
        if PRIOR in blocks and task in model.tasks:
            predicted, members = blocks[PRIOR], samples.rows.members[task]
            if BELIEF in blocks and model.tasks[task].context_gain > 0:
                predicted = np.where(np.isnan(blocks[BELIEF]), predicted, blocks[BELIEF])
            kind = model.tasks[task].kind
            names[members] = kind.texts(kind.decide(predicted), model.tasks[task].classes).to_pylist()
            confidences[members] = kind.confidence(predicted).astype(np.float64).round(4).tolist()
    return names.tolist(), confidences.tolist()


def round_size(labels: int) -> int:
    """The most to pick from a fixed set of rows before learning from the answers."""
    return max(FIRST_ROUND, labels // 2)


def pick_is_due(stats: StreamStats, version: int, caps: Caps, *, fitting: bool) -> bool:
    """Whether picking again could give anything. While a fit is due, only new samples are worth not waiting for it."""
    last = stats.last_pick
    if not stats.candidates or min(caps.values(), default=1) < 1:
        return False
    if stats.batches != last.batches:
        return not fitting or version > 0
    return not fitting and (
        version != last.version or stats.requested - stats.pending != last.closed or stats.held_by is not None
    )


@dataclass
class Decider:
    """With `paced`, rounds follow the vendor's speed."""

    settings: StreamSettings
    stats: StreamStats
    load_pool: Callable[[], CandidatePool]
    model: Model
    paced: bool = True

    @property
    def pool(self) -> CandidatePool:
        return self.load_pool()

    @property
    def widths(self) -> dict[TaskKey, int]:
        return validation.commonest_widths(self.stats.widths) | final_widths(self.model, self.settings)

    def take_in(self, shortlist: Shortlist, now: float) -> None:
        stats = self.stats
        stats.samples += shortlist.samples
        stats.labelled_samples += shortlist.labelled_samples
        stats.reextracted_samples += shortlist.reextracted
        stats.repeated_samples += shortlist.repeats
        stats.unpredicted_samples += shortlist.unpredicted
        stats.batches += shortlist.batches
        stats.note_shared_batches(shortlist.shared_batches)
        stats.last_batch_at = now if shortlist.batches else stats.last_batch_at
        stats.dead_letters = dict(Counter(stats.dead_letters) + Counter(shortlist.dead_letters))
        for seconds in shortlist.seconds:
            stats.step_seconds.observe(seconds)
        before = self.widths
        validation.add_widths(stats.widths, shortlist.widths, final_widths(self.model, self.settings))
        # Samples that were asked about at the wrong width may come again at the right one.
        stats.awaits_features |= any(before.get(task, width) != width for task, width in self.widths.items())
        self.pool.keep_widths(self.widths)
        for candidates in shortlist.candidates:
            if len(fitting := candidates.of_widths(self.widths)):
                self.pool.add(fitting)
        stats.candidates = int(self.pool.free.sum())

    def trim(self, *, before_pick: bool) -> None:
        """A large shortlist is kept for a pick that only waits for a fit."""
        self.pool.trim(
            self.settings.pool_rows * (_WAITING_POOLS if before_pick else 1), uniform=self.settings.strategy == "random"
        )
        self.stats.candidates = int(self.pool.free.sum())

    def pick(self, strategy: Strategy, caps: Caps, open_keys: Keys, taken: Callable[[Keys, Keys], Mask]) -> Picks:
        """`caps` count requests. `taken` tells which keys or content keys have had a request or a label already."""
        pool, stats, last = self.pool, self.stats, self.stats.last_pick
        scores, candidates = pool.scores(self.model), pool.all
        unlike = ~duplicates.near(scores, np.isin(candidates.rows.keys, open_keys), pool.free)
        target, pinned = self.settings.target_accuracy, self.model.version != stats.model_version
        met = target_is_met(stats, target, self.settings.votes, self.model.version if pinned else None)
        stats.target_met = target if met else None
        while True:
            plan = self._plan(scores, pool.free & unlike, caps)
            picks = select(scores, strategy, plan, np.random.default_rng([self.settings.seed, last.number]))
            rows = np.concatenate([no_indices(), *picks.values()])
            if not taken(candidates.rows.keys[rows], candidates.contents[rows]).any():
                break
            # The pool forgets, but the record of requests does not.
            pool.status[pool.free & taken(candidates.rows.keys, candidates.contents)] = Status.LABELLED

        pool.mark(candidates.rows.keys[rows], Status.ASKED)
        left_over = (pool.free & unlike).any()
        stats.held_by = next((cap for cap, left in caps.items() if left <= len(rows) and left_over), None)
        cut_short = stats.held_by not in (None, "rate") or (len(rows) >= plan.quota.limit and not plan.quota.fill)
        for task in () if cut_short else scores.probabilities:
            members = candidates.rows.members[task]
            pool.status[members[pool.status[members] == Status.NEW]] = Status.PASSED
        stats.candidates = int(pool.free.sum())
        stats.last_pick = LastPick(
            number=last.number + 1,
            samples=stats.samples,
            batches=stats.batches,
            version=self.model.version,
            closed=stats.requested - stats.pending,
            bought=min(last.bought + len(rows), len(pool)) if cut_short else 0,
            wanted=len(rows) > len(picks.get(AUDIT, ())),
        )
        samples = {why: _picked(candidates, scores, own) for why, own in picks.items() if len(own)}
        return Picks(samples, self.model, _surplus(scores, plan, picks.get(AUDIT, no_indices())))

    def _plan(self, scores: Scores, free: Mask, caps: Caps) -> Plan:
        settings, stats, last, candidates = self.settings, self.stats, self.stats.last_pick, self.pool.all
        batches, asked = stats.batches - last.batches, self.pool.status == Status.ASKED
        share, follows_vendor = budget.spending_share(stats), self.paced and settings.max_open is None
        limit = min([int(free.sum()), *caps.values()])
        if follows_vendor and not batches:
            limit = max(min(limit, round_size(stats.labels) - stats.pending + stats.pace.passed_over), 0)
        quota = Quota(limit, settings.rate is not None, share, bought=last.bought)

        modelled = np.zeros(len(free), bool)
        for task in scores.probabilities:
            modelled[candidates.rows.members[task]] = True
        new = free & modelled & (self.pool.status == Status.NEW)
        sampled = (candidates.draws < candidates.odds) & (new if new.any() else free)
        plan = Plan(
            quota,
            free,
            cold=free,
            asked=asked,
            weights=np.where(sampled, 1 / candidates.odds.clip(1e-9), np.float32(0)),
            fewest_cold=FEWEST_COLD if stats.requested < FIRST_ROUND or not batches else 0,
            audit_share=settings.audit_share,
            most_audits=settings.audit_share * stats.samples - stats.reasons.get(AUDIT, 0),
            drifting=stats.drifting,
            audits_only=stats.target_met is not None,
        )

        if batches:
            arrived = free & (candidates.seen_at >= last.samples)
            plan = replace(plan, cold=arrived if (arrived & ~modelled).any() else free)
            if follows_vendor:
                # Each batch leaves half the free slots to later ones, which may hold other classes.
                plan = replace(plan, most_cold=min(caps["max_open"] - (caps["max_open"] >> batches), MOST_COLD))
        elif not quota.fill:
            # Rows that keep giving one class are not bought to the last.
            allowed = max(FIRST_ROUND, 2 * COLD_SHARE * stats.samples) - stats.reasons.get(COLD_START, 0)
            plan = replace(plan, most_cold=max(min(int(share * allowed), FIRST_ROUND), 0))

        if batches and not quota.fill and (new & ~arrived).any() and (new & arrived).any():
            # Rows that waited for a model are bought a round at a time, since the next model will doubt fewer.
            fresh = doubtful(margins(Pool(scores, np.flatnonzero(new & arrived))))
            plan = replace(plan, quota=replace(quota, limit=min(limit, max(round_size(stats.labels), fresh))))
        if new.any() and (stats.drifting or not quota.fill):
            return replace(plan, free=new)
        if quota.fill or not (free & modelled).any():
            return plan
        # The strategy has passed over all these rows before, so only what the model now doubts is worth more.
        wanted = replace(quota, bought=int(asked.sum())).count(
            doubtful(margins(Pool(scores, np.flatnonzero(free & modelled))))
        )
        if (plan.cold & ~modelled).any():
            return plan if wanted else replace(plan, free=new)
        return replace(plan, quota=Quota(wanted, fill=True))
