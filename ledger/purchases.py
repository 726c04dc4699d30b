"""The one place where labels are bought."""

from ..labeling import budget, votes
from ..labeling.budget import Caps
from ..labeling.labels import Label
from ..labeling.messages import RequestWriter
from ..labeling.requests import Request, TieBreak
from ..learning.selection.select import TIE_BREAK
from ..learning.selection.strategies.protocol import Strategy
from ..schemas.arrays import Keys, Mask
from ..schemas.label_sets import renamed_label
from ..stages.decide.decider import Decider, Picks, pick_is_due, suggestions
from .intake import new_labels
from .stores.spending import DAY, Spending
from .stores.streams import StreamTransaction

SHARED_CAPS = ("paused", "restore_gap", "max_spend_per_month", "max_per_day")
"""These can lift with no change to the stream itself."""


def buy(step: StreamTransaction, decider: Decider, strategy: Strategy, *, fitting: bool) -> bool:
    """Settle ties first, then pick. Returns whether a pick is only waiting for the fit that is due."""
    stats, settings = step.stats, step.settings
    if not (stats.candidates or stats.disputed):
        return False
    spending = Spending.read(step.connection, step.now)
    of_job = spending.shared_out(step.connection, step.name, step.stream.job, settings)
    shared = spending.caps(step.name, settings, of_job, paused=step.stream.paused)

    def room() -> Caps:
        return budget.room(stats, settings, {cap: n - step.bought for cap, n in shared.items()}, paced=decider.paced)

    if stats.disputed:
        _break_ties(step, room())
    caps, version = budget.in_requests(room(), settings.votes), decider.model.version
    waits = False
    if pick_is_due(stats, version, caps, fitting=fitting):

        def taken(keys: Keys, contents: Keys) -> Mask:
            return step.labels.among(keys) | step.requests.with_contents(contents)

        _ask(step, decider.pick(strategy, caps, step.requests.newest_open_keys(), taken))
        step.changed = True
    elif pick_is_due(stats, version, {}, fitting=False):
        held_by = next((cap for cap, left in caps.items() if not left), stats.held_by)
        step.changed |= held_by != stats.held_by
        stats.held_by, waits = held_by, all(caps.values())
    if step.bought:
        stats.pace.cleared = 0
    if step.changed:
        budget.follow_vendor(stats.pace, stats.pending, step.now)
    own_caps = [left - step.bought for left in spending.of_stream(step.name, settings).values()]
    _note_demand(step, max(min([stats.candidates * settings.votes, *own_caps]), 0), waits=waits)
    return waits


def _break_ties(step: StreamTransaction, caps: Caps) -> None:
    tied = step.requests.wanting_tie_break(min(caps.values()))
    labels, writer = step.labels.find([each.key for each in tied]), RequestWriter(step.name, step.stats, step.settings)
    if settled := [each for each in tied if labels[each.key].erased or labels[each.key].label is not None]:
        for request in settled:
            request.tie_break = TieBreak.NONE
        step.requests.put(settled)
        tied, step.changed = [each for each in tied if each.tie_break], True
    for request in tied:
        votes.open_tie_break(request, step.stats, step.now, step.now + step.settings.expire_after)
        step.outputs.requests.append(writer.message(request, label := labels[request.key]))
        label.price = None if step.settings.price is None else (label.price or 0) + step.settings.price
    if tied:
        step.requests.put(tied)
        step.labels.put(labels.values())
        step.stats.reasons[TIE_BREAK] = step.stats.reasons.get(TIE_BREAK, 0) + len(tied)
        step.pay(len(tied))


def _ask(step: StreamTransaction, picks: Picks) -> None:
    stats, settings = step.stats, step.settings
    writer, due_at = RequestWriter(step.name, stats, settings), step.now + settings.expire_after
    requests = []
    labels: dict[int, Label] = {}
    for reason, samples in picks.samples.items():
        each = samples.fields["batch"].to_pylist(), samples.contents.tolist(), *suggestions(samples, picks.model)
        for label, batch, content, guess, confidence in zip(new_labels(samples, step.revision), *each, strict=True):
            # The same sample may be a candidate under two extractors.
            if labels.setdefault(label.key, label) is label:
                label.price = None if settings.price is None else settings.price * settings.votes
                # The version that serves may be from before a class was renamed.
                classes = step.classes(label.task).state
                suggested = renamed_label(guess, classes.renamed)
                request = Request(
                    stats.requested, label.key, label.sample_id, label.task, reason, label.seen_at, step.now, due_at,
                    settings.votes, suggested, batch, confidence, picks.model.version, content, settings.price,
                    offered=classes.latest,
                )  # fmt: skip
                requests.append(request)
                step.outputs.requests.append(writer.message(request, label))
                if label.key in picks.surplus:
                    stats.add_audit(label.key, label.task, picks.model.version, suggested, picks.surplus[label.key])
                stats.statuses["pending"] += 1
                stats.reasons[reason] = stats.reasons.get(reason, 0) + 1
        step.labels.add_features(samples, labels.keys(), first=True)
    if requests:
        step.requests.put(requests)
        step.labels.put(labels.values())
        if len({key.task for key in step.pool.all.context}) < len(step.pool.all.context):
            step.labels.add_features(step.pool.all, labels.keys())
        step.pay(len(requests) * settings.votes)


def _note_demand(step: StreamTransaction, most: int, *, waits: bool) -> None:
    """Tell the other streams how much of the job's allowance to leave to this one, which could buy `most` today."""
    stats, today = step.stats, step.now - step.now % DAY
    wanting = waits or stats.held_by in ("max_per_day", "max_spend_per_month")
    # A stream that waits for its vendor will be back today, and one that is content will be back tomorrow.
    waiting = stats.held_by == "max_open" or (not stats.model_version and stats.candidates > 10 * stats.pending)
    lasting = stats.held_by == "max_labels" or step.settings.rate == 0
    step.columns |= {
        "demand": most if wanting else 0,
        "wants_from": today if waiting and most and stats.held_by != "rate" else today + DAY,
        "wants_until": 0 if lasting else (stats.last_batch_at or 0) + DAY,
    }
