"""Picks among a stream's candidates, within the caps that `purchases` has worked out. Nothing is bought here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...labeling.audits import target_is_met
from ...labeling.budget import Caps
from ...labeling.kinds import TaskKind
from ...labeling.stats import StreamStats
from ...labeling.stats.decide import Blocker, LastPick
from ...labeling.targets import Target
from ...learning.graph.context import BELIEF, PRIOR
from ...learning.models.model import Model
from ...learning.models.scores import Scores
from ...learning.models.task_model import TaskModel
from ...learning.selection import duplicates
from ...learning.selection.candidate_pool import Status
from ...learning.selection.candidates import Candidates
from ...learning.selection.select import AUDIT, Plan, select
from ...learning.selection.skips import likely_skips
from ...learning.selection.strategies.protocol import Strategy
from ...schemas.arrays import Floats, Indices, Keys, Mask, no_indices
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
    """Return, by key, each audit's confidence less the mean of the rows that it was drawn from."""
    if not len(audits):
        return {}
    confidence, weights = np.zeros(len(plan.free)), np.zeros(len(plan.free))
    for task, probabilities in scores.probabilities.items():
        members = scores.graph.rows.members[task]
        confidence[members] = scores.model.tasks[task].kind.confidence(probabilities)
        weights[members] = (plan.weights * plan.free)[members]
    offsets = confidence[audits] - np.average(confidence, weights=weights)
    return dict(zip(scores.graph.rows.keys[audits].tolist(), offsets.round(3).tolist(), strict=True))


def _picked(candidates: Candidates, scores: Scores, rows: Indices) -> Candidates:
    """Return the candidates at these rows, with the serving model's view of them in their context.

    Where a batch was shortlisted whole, the pool holds a row's neighbours. Otherwise their messages from when it was
    scored have to serve.
    """
    rows = np.sort(rows)
    taken = candidates.take(rows)
    for task in taken.context.keys() & scores.probabilities.keys():
        blocks, members = taken.context[task], taken.rows.members[task]
        places = scores.graph.places[rows[members]]
        prior = scores.probabilities[task][places]
        if BELIEF in blocks:
            blocks[BELIEF] = _with_old_messages(scores.model.tasks[task], prior, blocks[PRIOR], blocks[BELIEF])
        has_neighbours = taken.odds[members] >= 1
        if has_neighbours.any() and scores.inference.edges:
            blocks[BELIEF] = np.where(has_neighbours[:, None], scores.beliefs[task][places], blocks.get(BELIEF, np.nan))
        blocks[PRIOR] = prior
    return taken


def _with_old_messages(model: TaskModel, prior: Floats, old_prior: Floats, old_beliefs: Floats) -> Floats:
    """Return a new prior, moved as far as the neighbours moved the old one. A class that is newer is not moved."""
    old_classes = min(old_beliefs.shape[1], prior.shape[1])
    messages = np.ones_like(prior)
    messages[:, :old_classes] = (model.kind.odds(old_beliefs) / model.kind.odds(old_prior))[:, :old_classes]
    return model.kind.tilted(prior, messages)


def suggestions(
    samples: Candidates, model: Model, kinds: Callable[[str], TaskKind]
) -> tuple[list[Target | None], list[float | None]]:
    """Return the label and confidence that Score would now give each of the picked samples."""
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
    """Return whether picking again could give anything. While `fitting`, only new samples are worth a pick."""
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
    """Picks from one stream's pool, within one transaction. With `paced`, rounds follow the vendor's speed."""

    work: StreamWork
    paced: bool = True

    def trim(self, *, before_pick: bool) -> None:
        """Cut the pool back to its size. It may stay larger `before_pick`, when a pick only waits for a fit."""
        settings, pool = self.work.settings, self.work.candidates.pool
        pool.trim(settings.pool_rows * (_WAITING_POOLS if before_pick else 1), uniform=settings.strategy == "random")
        self.work.count_candidates()

    def pick(self, strategy: Strategy, caps: Caps, open_keys: Keys, taken: Callable[[Keys, Keys], Mask]) -> Picks:
        """Return one round's picks, and mark them in the pool as asked.

        `caps` count requests, and `open_keys` are the samples that await an answer. `taken` tells, from keys and
        content keys, which samples have had a request or a label already.
        """
        work = self.work
        pool, stats, settings, model = work.candidates.pool, work.stats, work.settings, work.versions.serving()
        scores, candidates = pool.scores(model), pool.all
        is_eligible = ~duplicates.near(scores, np.isin(candidates.rows.keys, open_keys), pool.free)
        is_covered = self._covered(candidates)
        is_eligible &= ~(is_covered | holdout_copies(work, candidates.rows, candidates.contents))
        note_levels(work, candidates, scores)
        skips = self._likely_skips(scores)
        is_met = target_is_met(stats, settings.target_accuracy, settings.votes)
        stats.picking = stats.picking.target_checked(settings.target_accuracy, is_met=is_met)
        while True:
            free = pool.free & is_eligible
            plan = plan_round(pool, scores, free, caps, stats, settings, paced=self.paced, likely_skips=skips)
            picks = self._select(scores, strategy, plan)
            rows = np.concatenate([no_indices(), *picks.values()])
            if not taken(candidates.rows.keys[rows], candidates.contents[rows]).any():
                break
            # The pool forgets, but the record of requests does not.
            pool.status[pool.free & taken(candidates.rows.keys, candidates.contents)] = Status.LABELLED

        pool.mark(candidates.rows.keys[rows], Status.ASKED)
        held_by = None
        if (pool.free & is_eligible).any():
            held_by = next((cap for cap, left in caps.items() if left <= len(rows)), None)
        is_cut_short = held_by not in (None, "rate") or (len(rows) >= plan.quota.limit and not plan.quota.fill)
        if not is_cut_short:
            self._pass_over_new(candidates, scores, is_covered)
        self._record_pick(picks, model.version, held_by, is_cut_short=is_cut_short)
        samples = {reason: _picked(candidates, scores, chosen) for reason, chosen in picks.items() if len(chosen)}
        return Picks(samples, model, _confidence_offsets(scores, plan, picks.get(AUDIT, no_indices())))

    def _pass_over_new(self, candidates: Candidates, scores: Scores, is_covered: Mask) -> None:
        """Mark the new candidates that the strategy has seen with a model and not wanted."""
        status = self.work.candidates.pool.status
        for task in scores.probabilities:
            members = candidates.rows.members[task]
            status[members[(status[members] == Status.NEW) & ~is_covered[members]]] = Status.PASSED

    def _record_pick(
        self, picks: dict[str, Indices], version: int, held_by: Blocker | None, *, is_cut_short: bool
    ) -> None:
        """Store how things stand after this pick, by which `pick_is_due` judges the next."""
        stats, pool = self.work.stats, self.work.candidates.pool
        last, count = stats.picking.last_pick, sum(map(len, picks.values()))
        pick = LastPick(
            number=last.number + 1,
            samples=stats.intake.samples,
            batches=stats.intake.batches,
            version=version,
            closed=stats.requests.closed,
            bought=min(last.bought + count, len(pool)) if is_cut_short else 0,
            wanted=count > len(picks.get(AUDIT, ())),
        )
        stats.picking = stats.picking.picked(pick, held_by, int(pool.free.sum()))

    def _covered(self, candidates: Candidates) -> Mask:
        """Return which candidates lie in a stretch that is open or labelled."""
        work = self.work
        if not work.stats.periods.covers_time:
            return np.zeros(len(candidates), bool)
        return free_time(work.labels, work.chunks, candidates.rows, candidates.fields["source"]).is_covered

    def _likely_skips(self, scores: Scores) -> Mask:
        """Return the candidates that look more like those which the vendor skipped than those it answered."""
        pool, keys = self.work.candidates.pool, scores.graph.rows.keys
        if not self.work.stats.requests.statuses["skipped"]:
            return np.zeros(len(pool), bool)
        requests = self.work.requests.find(keys[pool.status == Status.ASKED].tolist()).values()
        skipped = [request.key for request in requests if request.status == "skipped"]
        answered = [request.key for request in requests if request.status == "answered"]
        return likely_skips(scores, np.isin(keys, skipped), np.isin(keys, answered))

    def _select(self, scores: Scores, strategy: Strategy, plan: Plan) -> dict[str, Indices]:
        """Return the strategy's picks by reason, spaced out in time if the vendor may label whole stretches."""
        stats, settings, rows = self.work.stats, self.work.settings, scores.graph.rows
        rng = np.random.default_rng([settings.seed, stats.picking.last_pick.number])
        if not settings.shown_each_way or stats.periods.vendor_labels_windows:
            return select(scores, strategy, plan, rng)
        seconds = (settings.shown_each_way + 0.5) * usual_step(self.work, rows)
        return spaced(rows, plan, lambda spaced_plan: select(scores, strategy, spaced_plan, rng), seconds)
