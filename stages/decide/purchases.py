"""The one place where labels are bought.

`buy` works out the caps and has the decider pick within them. `open_requests` records each request, its cost and its
message in the same transaction, so no vendor sees a request that the ledger lacks.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from ...labeling import budget
from ...labeling.audits import with_audits
from ...labeling.budget import Caps
from ...labeling.history import AUDIT, Sample
from ...labeling.messages import RequestWriter
from ...labeling.requests import TIE_BREAK, Request, open_tie_break
from ...labeling.sharing import Shares
from ...labeling.spending import DAY, Claim, Demand
from ...labeling.stats.audits import Audit
from ...learning.selection.candidates import Candidates
from ...learning.selection.strategies.protocol import Strategy
from ...schemas.arrays import Keys, Mask
from ...schemas.records import SuggestedPeriod
from ..label_update import LabelUpdate, samples_of
from ..periods.chunks import KeptSamples
from ..periods.showing import shown_stretch
from ..periods.stretches import choose_stretches, suggested_periods, usual_step
from ..work import StreamWork
from .decider import Decider, Picks, pick_is_due, suggestions

SHARED_CAPS = ("paused", "restore_gap", "max_spend_per_month", "max_per_day")
"""These can lift with no change to the stream itself."""


def buy(work: StreamWork, decider: Decider, strategy: Strategy, shares: Shares, *, fitting: bool) -> bool:
    """Buy what the caps allow: tie-breaks first, then picks. Return whether a pick only waits for a fit."""
    stats, settings, before = work.stats, work.settings, work.stats.model_copy()
    if not (stats.picking.candidates or stats.requests.disputed):
        shares.note_decided(work.name)
        return False
    spending = work.spending.read()
    of_job = shares.of_stream(work.name, spending, work.job, settings)
    shared = spending.caps(work.name, settings, of_job, paused=stats.controls.paused)

    def less_bought(caps: Caps) -> Caps:
        return {cap: left - (stats.purchases.spent - before.purchases.spent) for cap, left in caps.items()}

    def room() -> Caps:
        return budget.room(stats, settings, less_bought(shared), paced=decider.paced)

    if stats.requests.disputed:
        _break_ties(work, budget.tie_break_room(stats, settings, room()))
    waits = _pick_if_due(work, decider, strategy, budget.in_requests(room(), settings.votes), fitting=fitting)
    if stats.purchases is not before.purchases:
        stats.pace = stats.pace.requests_opened()
    stats.pace = stats.pace.following_vendor(stats.requests.pending, work.now)

    # The other streams may have what this one cannot use of the job's caps.
    stream_caps = less_bought(spending.of_stream(work.name, settings)).values()
    most = max(min([stats.picking.candidates * settings.votes, *stream_caps]), 0)
    work.spending.demand = _demand(work, most, waits=waits)
    bought_today = spending.labels.get(work.name, 0) + stats.purchases.spent - before.purchases.spent
    shares.note(work.name, Claim(bought_today, work.spending.demand))
    return waits


def _pick_if_due(work: StreamWork, decider: Decider, strategy: Strategy, caps: Caps, *, fitting: bool) -> bool:
    """Pick and ask within the caps, or note the cap that holds a pick back. Return whether only a fit does."""
    stats = work.stats

    def taken(keys: Keys, contents: Keys) -> Mask:
        return work.labels.among(keys) | work.requests.were_made(keys, contents)

    if pick_is_due(stats, caps, fitting=fitting):
        _ask(work, decider.pick(strategy, caps, work.requests.newest_open_keys(), taken))
        return False
    if not pick_is_due(stats, {}, fitting=False):
        return False
    held_by = next((cap for cap, left in caps.items() if not left), stats.picking.held_by)
    stats.picking = stats.picking.held(held_by)
    return all(caps.values())


def open_requests(
    work: StreamWork,
    update: LabelUpdate,
    new: Sequence[Request],
    suggested: Mapping[int, list[SuggestedPeriod] | None] | None = None,
    *,
    recovered: bool = False,
) -> None:
    """Record and pay for picks, tie-breaks, or requests that were `recovered` from their topic.

    `update` holds their samples, and `suggested` the model's periods by key.
    Recovered requests have been sent, and no cap can undo what they cost.
    """
    stats, number, paid = work.stats, work.stats.requests.requested, Counter[tuple[float, float | None]]()
    for request in new:
        sample = update.change(request.key)
        if request.reason == TIE_BREAK:
            open_tie_break(update.requests[request.key], sample.history, request)
        else:
            update.requests[request.key] = request
            request.number = number
            number += 1
        sample.price = None if request.price is None else (sample.price or 0) + request.price * request.votes_wanted
        paid[request.requested_at - request.requested_at % DAY, request.price] += request.votes_wanted
    for (day, price), labels in paid.items():
        stats.purchases = stats.purchases.paid(labels, price)
        work.spending.pay(day, labels, labels * (price or 0), capped=not recovered)
    stats.purchases = stats.purchases.opened(request.reason for request in new)
    if not recovered:
        _send(work, update, new, suggested or {})


def _send(
    work: StreamWork, update: LabelUpdate, new: Sequence[Request], suggested: Mapping[int, list[SuggestedPeriod] | None]
) -> None:
    """Put each request's message, with its stretch, into the outbox."""
    writer = RequestWriter(work.name, work.stats, work.settings)
    for key in (request.key for request in new):
        message = writer.message(update.requests[key], update.samples[key])
        if periods := suggested.get(key):
            message["suggested_periods"] = periods
        if stretch := shown_stretch(work, update.requests[key], update.samples[key]):
            message["stretch"] = stretch
        work.outbox.outputs.requests.append(message)


def _request(work: StreamWork, sample: Sample, reason: str, votes: int) -> Request:
    """Return a new request for a sample, at today's price and with today's classes on offer."""
    table = work.classes(sample.task).table
    return Request(
        key=sample.key,
        sample_id=sample.sample_id,
        task=sample.task,
        reason=reason,
        requested_at=work.now,
        due_at=work.now + work.settings.expire_after,
        votes_wanted=votes,
        price=work.settings.price,
        edition=work.stats.controls.edition,
        offered=(1 << len(table.entries)) - 1 if table.multi_label else 0,
    )


def _break_ties(work: StreamWork, most: int) -> None:
    """Buy one more vote for at `most` so many tied requests."""
    if tied := work.requests.wanting_tie_break(most):
        update = LabelUpdate(work, tied)
        open_requests(work, update, [_request(work, update.samples[key], TIE_BREAK, 1) for key in tied])
        update.save()


def _ask(work: StreamWork, picks: Picks) -> None:
    """Open a request for each pick, store its features, and note the audits among them."""
    stats, update, new, audits = work.stats, LabelUpdate(work, ()), [], {}
    version, labels = stats.controls.pinned or picks.model.version, stats.fitted_labels
    for reason, picked in picks.samples.items():
        columns = (
            picked.fields["batch"].to_pylist(),
            picked.contents.tolist(),
            *suggestions(picked, picks.model, work.kind),
        )
        for sample, batch, content, guess, confidence in zip(samples_of(picked), *columns, strict=True):
            # The same sample may be a candidate under two extractors.
            if update.add(sample) is sample:
                request = _request(work, sample, reason, work.settings.votes)
                new.append(request)
                request.batch, request.content, request.model_version = batch, content, picks.model.version
                request.predicted, request.confidence = guess, confidence
                if (offset := picks.confidence_offsets.get(sample.key)) is not None:
                    ids = work.kind(sample.task).current_ids(guess)
                    audits[sample.key] = Audit(sample.task, version, labels, ids, offset)
        update.add_features(picked)
    if new:
        has_several_extractors = len({key.task for key in work.widths}) < len(work.widths)
        if has_several_extractors:
            update.add_features(work.candidates.pool.all)
        stats.audits = with_audits(stats.audits, audits)
        open_requests(work, update, new, _show_stretches(work, picks, new))
        update.save()


def _show_stretches(work: StreamWork, picks: Picks, new: Sequence[Request]) -> dict[int, list[SuggestedPeriod] | None]:
    """Give the requests their stretches, and return the model's periods in those. An audit gets none."""
    if not work.settings.shown_each_way:
        return {}
    picked = Candidates.concat([KeptSamples.of(candidates).samples for candidates in picks.samples.values()])
    stretches, suggested = choose_stretches(work, picked, usual_step(work, work.candidates.pool.all.rows)), {}
    for request in new:
        if stretch := stretches.get(request.key):
            request.shown_from, request.shown_to = stretch.start, stretch.end
            if request.reason != AUDIT:
                suggested[request.key] = suggested_periods(work, picks.model, stretch)
    return suggested


def _demand(work: StreamWork, most: int, *, waits: bool) -> Demand:
    """Return how much of the job's allowance the others should leave to this stream, which could buy `most` today."""
    stats, held_by, today = work.stats, work.stats.picking.held_by, work.now - work.now % DAY
    wants_now = waits or held_by in ("max_per_day", "max_spend_per_month")
    # A stream that waits for its vendor will be back today, and one that is content will be back tomorrow.
    is_in_cold_start = not stats.controls.serving and stats.picking.candidates > 10 * stats.requests.pending
    back_today = (held_by == "max_open" or is_in_cold_start) and most and held_by != "rate"
    has_stopped = held_by == "max_labels" or work.settings.rate == 0
    until = 0 if has_stopped else (stats.intake.last_batch_at or 0) + DAY
    return Demand(most if wants_now else 0, today if back_today else today + DAY, until)
