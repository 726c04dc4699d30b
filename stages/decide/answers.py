"""Applies answers and expiry to a stream's requests."""

from collections.abc import Sequence

import numpy as np

from ...labeling import budget, requests
from ...labeling.classes import LATEST, Naming
from ...labeling.history import Act, Entry, Sample, latest_votes, with_vote
from ...labeling.kinds import TaskKind
from ...labeling.requests import Request
from ...labeling.targets import Target, classes_in
from ...schemas.codecs.answers import unknown_request
from ...schemas.errors import BadRecord
from ...schemas.events import Reply, dead_letter
from ..label_update import LabelUpdate
from ..work import StreamWork


def take_replies(work: StreamWork, replies: Sequence[Reply]) -> None:
    """Records that are already committed are left out, so any may come again."""
    records = [reply.record for reply in replies if reply.record]
    new = {
        (partition, offset)
        for partition in {record.partition for record in records}
        for offset in work.progress.claim(
            partition, np.array([record.offset for record in records if record.partition == partition])
        ).tolist()
    }
    unhandled = {reply.record[:2]: reply for reply in replies if reply.record and reply.record[:2] in new}
    work.refuse(
        [
            dead_letter(error.reason, error.detail, record.partition, record.offset, record.value, stream=work.name)
            for reply, error in apply_replies(work, list(unhandled.values()))
            if (record := reply.record)
        ]
    )


def apply_replies(work: StreamWork, replies: Sequence[Reply]) -> list[tuple[Reply, BadRecord]]:
    """Returns the replies that were refused."""
    if not replies:
        return []
    update, stats = LabelUpdate(work, {reply.key for reply in replies}), work.stats
    were_open = [request for request in update.requests.values() if request.status == "pending"]
    read, refused = [], []
    for reply in replies:
        try:
            if found := _read(work, update, reply):
                read.append((reply, *found))
        except BadRecord as error:
            refused.append((reply, error))
    # Classes that these answers bring are known to all of them.
    applied, waits, first = 0, [], stats.requests.answers + stats.requests.repeated_answers
    for number, (reply, request, target, edition) in enumerate(read, first):
        sample, kind = update.change(reply.key), work.kind(request.task)
        vote = _vote(work, reply, request, target, edition, number)
        before, sample.history = sample.history, with_vote(sample.history, vote, kind, _sent(work, reply))
        if len(sample.history) > len(before):
            applied += 1
            waits += [] if latest_votes(before) else [max(vote.given[0] - request.requested_at, 0)]
    update.save()
    counts = stats.requests.plus(answers=applied, repeated_answers=len(replies) - len(refused) - applied)
    stats.requests = counts.but(vendor_seconds=counts.vendor_seconds.observed(waits))
    if applied:
        cleared = sum(request.status != "pending" for request in were_open)
        stats.pace = stats.pace.plus(cleared=cleared).but(last_answer_at=work.now, silent=False)
    stats.pace = budget.follow_vendor(stats.pace, stats.requests.pending, work.now)
    return refused


def read_label(reply: Reply, request: Request, sample: Sample, kind: TaskKind, sent: int) -> tuple[Target | None, int]:
    """What an answer means, and the edition of the names that its annotator was offered. Raises BadRecord."""
    votes = latest_votes(sample.history)
    last = votes.get(reply.annotator)
    offered = reply.class_version if reply.class_version is not None else last.edition if last else request.edition
    target = None if reply.label is None else kind.parse(reply.label, Naming(offered, sent, reply.arrived))
    first_voter = reply.annotator in list(votes)[: request.votes_wanted - 1]
    unmoved = last and not reply.withdrawn and kind.choice(target) in (None, kind.choice(last.target))
    if reply.tie_break and request.is_open_tie_break and first_voter and unmoved:
        raise BadRecord("bad_answer", f"{reply.annotator!r} voted in this tie, so someone else must break it")
    return target, offered


def expire(work: StreamWork, until: float) -> None:
    """Free the slots of the open requests that were due by then."""
    while overdue := work.requests.overdue(until):
        update = LabelUpdate(work, overdue)
        for key in overdue:
            history = update.change(key).history
            requests.expire(update.requests[key], history)
        update.save()
        work.stats.pace = budget.after_expiry(work.stats.pace, [each.requested_at for each in update.requests.values()])


def _read(work: StreamWork, update: LabelUpdate, reply: Reply) -> tuple[Request, Target | None, int] | None:
    """None for an answer about a sample that is gone, if it is nobody's mistake."""
    if (request := update.requests.get(reply.key)) is None:
        raise unknown_request()
    sent = _sent(work, reply)
    if not request.cancelled:
        return request, *read_label(reply, request, update.samples[reply.key], work.kind(request.task), sent)
    if request.edition < work.journal.rules().removed_at(request.task) <= sent:
        raise BadRecord("unknown_request", "the sample that was asked about has been removed with its stream or task")
    return None


def _sent(work: StreamWork, reply: Reply) -> int:
    """The edition in which an answer was published."""
    return work.journal.rules().edition(reply.record.partition, reply.record.offset) if reply.record else LATEST


def _vote(work: StreamWork, reply: Reply, request: Request, target: Target | None, edition: int, number: int) -> Entry:
    """An annotator can rule out the classes on offer, and those that they have named since.

    Where none was on offer, they were asked to name every class that they see.
    """
    kind = work.kind(request.task)
    if target is not None and kind.classes.table.multi_label:
        named = kind.classes.note_named(reply.annotator, classes_in(target))
        target = kind.ruling_out(target, request.offered | named if request.offered else kind.classes.known_by(np.inf))
    given = min(reply.at, work.now), reply.record.offset if reply.record else number
    act, future = Act.WITHDRAWAL if reply.withdrawn else Act.VOTE, () if reply.future_at is None else (reply.future_at,)
    return Entry(act, target, reply.annotator, given, reply.arrived, edition, future=future)
