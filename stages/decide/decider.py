"""Picks among a stream's candidates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...labeling.audits import target_is_met
from ...labeling.budget import Caps
from ...labeling.kinds import TaskKind
from ...labeling.stats import StreamStats
from ...labeling.stats.decide import LastPick
from ...labeling.targets import Target
from ...learning.graph.context import BELIEF, PRIOR
from ...learning.models.model import Model
from ...learning.models.scores import Scores
from ...learning.selection import duplicates
from ...learning.selection.candidate_pool import Status
from ...learning.selection.candidates import Candidates
from ...learning.selection.select import AUDIT, Plan, select
from ...learning.selection.skips import likely_skips
from ...learning.selection.strategies.protocol import Strategy
from ...schemas.arrays import Indices, Keys, Mask, no_indices
from ..holdout_copies import holdout_copies
from ..periods.covers import free_time
from ..periods.stretches import usual_step
from ..targets import as_targets
from ..work import StreamWork
from .plan import plan_round
from .spacing import spaced
from .watch import note_levels

_WAITING_POOLS = 10
"""While a pick waits for a fit, the pool may be this many times its size, so the new model chooses."""


class Picks(NamedTuple):
    """The samples to ask about, by the reason for asking. Their PRIOR and BELIEF blocks are the `model`'s.

    `confidence_offsets` has, by key, each audit's confidence less the mean of the rows that it was drawn from.
    """

    samples: dict[str, Candidates]
    model: Model
    confidence_offsets: dict[int, float]


def _confidence_offsets(scores: Scores, plan: Plan, audits: Indices) -> dict[int, float]:
    if not len(audits):
        return {}
    confidence, weights = np.zeros(len(plan.free)), np.zeros(len(plan.free))
    for task, probabilities in scores.probabilities.items():
        members = scores.graph.rows.members[task]
        confidence[members], weights[members] = (
            scores.model.tasks[task].kind.confidence(probabilities),
            (plan.weights * plan.free)[members],
        )
    offsets = confidence[audits] - np.average(confidence, weights=weights)
    return dict(zip(scores.graph.rows.keys[audits].tolist(), offsets.round(3).tolist(), strict=True))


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


def suggestions(
    samples: Candidates, model: Model, kinds: Callable[[str], TaskKind]
) -> tuple[list[Target | None], list[float | None]]:
    """The label and confidence that Score would now give each of the picked samples."""
    guesses: dict[int, Target | None] = {}
    confidences = np.full(len(samples), None)
    for task, blocks in samples.context.items():
        if PRIOR in blocks and task in model.tasks:
            members = samples.rows.members[task]
            predicted = model.tasks[task].served(samples.blocks(task), blocks[PRIOR], blocks.get(BELIEF))
            kind, labels = model.tasks[task].kind, kinds(task.task)
            ids = [labels.classes.exactly(name, model.edition) for name in model.tasks[task].classes]
            guesses |= zip(members.tolist(), as_targets(kind.decide(predicted), labels, ids), strict=True)
            confidences[members] = kind.confidence(predicted).astype(np.float64).round(4).tolist()
    return list(map(guesses.get, range(len(samples)))), confidences.tolist()


def pick_is_due(stats: StreamStats, caps: Caps, *, fitting: bool) -> bool:
    """Whether picking again could give anything. While a fit is due, only new samples are worth not waiting for it."""
    last, version, requests = stats.picking.last_pick, stats.controls.serving, stats.requests
    if not stats.picking.candidates or min(caps.values(), default=1) < 1:
        return False
    if stats.intake.batches != last.batches:
        # An urgent fit may bring a first model for a new recipe.
        return not fitting or (version > 0 and not stats.backlog.urgent)
    closed = requests.closed
    return not fitting and (version != last.version or closed != last.closed or stats.picking.held_by is not None)


@dataclass
class Decider:
    """With `paced`, rounds follow the vendor's speed."""

    work: StreamWork
    paced: bool = True

    def trim(self, *, before_pick: bool) -> None:
        """A large shortlist is kept for a pick that only waits for a fit."""
        settings, pool = self.work.settings, self.work.candidates.pool
        pool.trim(settings.pool_rows * (_WAITING_POOLS if before_pick else 1), uniform=settings.strategy == "random")
        self.work.count_candidates()

    def pick(self, strategy: Strategy, caps: Caps, open_keys: Keys, taken: Callable[[Keys, Keys], Mask]) -> Picks:
        """`caps` count requests. `taken` tells which keys or content keys have had a request or a label already."""
        pool, stats, settings, model = (
            self.work.candidates.pool,
            self.work.stats,
            self.work.settings,
            self.work.versions.serving(),
        )
        scores, candidates = pool.scores(model), pool.all
        unlike = ~duplicates.near(scores, np.isin(candidates.rows.keys, open_keys), pool.free)
        is_covered = self._covered(candidates)
        unlike &= ~(is_covered | holdout_copies(self.work, candidates.rows, candidates.contents))
        note_levels(self.work, candidates, scores)
        skips = self._likely_skips(scores)
        met = target_is_met(stats, settings.target_accuracy, settings.votes)
        stats.picking = stats.picking.target_checked(settings.target_accuracy, is_met=met)
        while True:
            plan = plan_round(
                pool, scores, pool.free & unlike, caps, stats, settings, paced=self.paced, likely_skips=skips
            )
            picks = self._select(scores, strategy, plan)
            rows = np.concatenate([no_indices(), *picks.values()])
            if not taken(candidates.rows.keys[rows], candidates.contents[rows]).any():
                break
            # The pool forgets, but the record of requests does not.
            pool.status[pool.free & taken(candidates.rows.keys, candidates.contents)] = Status.LABELLED
        pool.mark(candidates.rows.keys[rows], Status.ASKED)
        left_over = (pool.free & unlike).any()
        held_by = next((cap for cap, left in caps.items() if left <= len(rows) and left_over), None)
        cut_short = held_by not in (None, "rate") or (len(rows) >= plan.quota.limit and not plan.quota.fill)
        if not cut_short:
            for task in scores.probabilities:
                members = candidates.rows.members[task]
                pool.status[members[(pool.status[members] == Status.NEW) & ~is_covered[members]]] = Status.PASSED
        last = stats.picking.last_pick
        this = LastPick(
            number=last.number + 1,
            samples=stats.intake.samples,
            batches=stats.intake.batches,
            version=model.version,
            closed=stats.requests.closed,
            bought=min(last.bought + len(rows), len(pool)) if cut_short else 0,
            wanted=len(rows) > len(picks.get(AUDIT, ())),
        )
        stats.picking = stats.picking.picked(this, held_by, int(pool.free.sum()))
        samples = {why: _picked(candidates, scores, own) for why, own in picks.items() if len(own)}
        return Picks(samples, model, _confidence_offsets(scores, plan, picks.get(AUDIT, no_indices())))

    def _covered(self, candidates: Candidates) -> Mask:
        """Return which candidates lie in a stretch that is open or labelled."""
        work = self.work
        if not work.stats.periods.covers_time:
            return np.zeros(len(candidates), bool)
        return free_time(work.labels, work.chunks, candidates.rows, candidates.fields["source"]).is_covered

    def _likely_skips(self, scores: Scores) -> Mask:
        pool, keys = self.work.candidates.pool, scores.graph.rows.keys
        if not self.work.stats.requests.statuses["skipped"]:
            return np.zeros(len(pool), bool)
        requests = self.work.requests.find(keys[pool.status == Status.ASKED].tolist()).values()
        skipped, answered = ([each.key for each in requests if each.status == own] for own in ("skipped", "answered"))
        return likely_skips(scores, np.isin(keys, skipped), np.isin(keys, answered))

    def _select(self, scores: Scores, strategy: Strategy, plan: Plan) -> dict[str, Indices]:
        """Picks are spaced out for a vendor who may label whole stretches."""
        stats, settings, rows = self.work.stats, self.work.settings, scores.graph.rows
        rng = np.random.default_rng([settings.seed, stats.picking.last_pick.number])
        if not settings.shown_each_way or stats.periods.vendor_labels_windows:
            return select(scores, strategy, plan, rng)
        seconds = (settings.shown_each_way + 0.5) * usual_step(self.work, rows)
        return spaced(rows, plan, lambda each: select(scores, strategy, each, rng), seconds)
