"""Applies answers and expiry to a stream's requests."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...labeling import requests
from ...labeling.classes import LATEST, Naming
from ...labeling.history import Act, Entry, Period, Sample, latest_votes, with_vote
from ...labeling.kinds import TaskKind
from ...labeling.periods import INSTANT, target_of_answer
from ...labeling.requests import Request
from ...labeling.targets import Target, classes_in
from ...schemas.clock import rfc3339
from ...schemas.codecs.answers import unknown_request
from ...schemas.elements import NamedPeriod, Reply, dead_letter
from ...schemas.errors import BadRecord
from ...schemas.extraction import FIRST_DATE
from ..label_update import LabelUpdate
from ..work import StreamWork


class ParsedAnswer(NamedTuple):
    """An answer's `target` for its sample, its `periods`, and the `edition` of the names that its annotator saw."""

    target: Target | None
    periods: tuple[Period, ...]
    edition: int


def take_replies(work: StreamWork, replies: Sequence[Reply]) -> None:
    """Apply records of the labels topic, and refuse the bad ones. Those already committed are left out."""
    refused = apply_replies(work, _claim(work, replies))
    letters = []
    for reply, error in refused:
        if record := reply.record:
            letters.append(
                dead_letter(error.reason, error.detail, record.partition, record.offset, record.value, stream=work.name)
            )
    work.refuse(letters)


def _claim(work: StreamWork, replies: Sequence[Reply]) -> list[Reply]:
    """Mark the replies' records as done, and return the replies whose records were not yet."""
    records = [reply.record for reply in replies if reply.record]
    new = set()
    for partition in {record.partition for record in records}:
        offsets = np.array([record.offset for record in records if record.partition == partition])
        new.update([(partition, offset) for offset in work.progress.claim(partition, offsets).tolist()])
    return list({reply.record[:2]: reply for reply in replies if reply.record and reply.record[:2] in new}.values())


def apply_replies(work: StreamWork, replies: Sequence[Reply]) -> list[tuple[Reply, BadRecord]]:
    """Add each reply to its sample's history as a vote. Return those that were refused, with the reasons."""
    if not replies:
        return []
    update, stats = LabelUpdate(work, {reply.key for reply in replies}), work.stats
    were_open = [request for request in update.requests.values() if request.status == "pending"]
    # All are read before any is applied, so that the classes which they bring are known to all of them.
    answers, refused = [], []
    for reply in replies:
        try:
            if parsed := _read(work, update, reply):
                answers.append((reply, *parsed))
        except BadRecord as error:
            refused.append((reply, error))
    applied, waits = _add_votes(work, update, answers)
    update.save()
    stats.requests = stats.requests.answers_taken(applied, repeated=len(replies) - len(refused) - applied, waits=waits)
    if applied:
        cleared = sum(request.status != "pending" for request in were_open)
        stats.pace = stats.pace.vendor_answered(cleared, work.now)
    stats.pace = stats.pace.following_vendor(stats.requests.pending, work.now)
    return refused


def _add_votes(
    work: StreamWork, update: LabelUpdate, answers: Sequence[tuple[Reply, Request, ParsedAnswer]]
) -> tuple[int, list[float]]:
    """Return how many votes were new, and the seconds that each request waited for its first."""
    applied, waits = 0, []
    first_number = work.stats.requests.answers + work.stats.requests.repeated_answers
    for number, (reply, request, answer) in enumerate(answers, first_number):
        sample, kind = update.change(reply.key), work.kind(request.task)
        vote = _vote(work, reply, request, answer, number)
        before = sample.history
        sample.history = with_vote(before, vote, kind, _sent(work, reply))
        if len(sample.history) > len(before):
            applied += 1
            _count_periods(work, vote)
            if not latest_votes(before):
                waits.append(max(vote.given[0] - request.requested_at, 0))
    return applied, waits


def read_label(reply: Reply, request: Request, sample: Sample, kind: TaskKind, sent: int) -> ParsedAnswer:
    """Return what an answer means, given the edition in which it was `sent`. Raises BadRecord."""
    votes = latest_votes(sample.history)
    last_vote = votes.get(reply.annotator)
    offered = reply.class_version
    if offered is None:
        offered = last_vote.edition if last_vote else request.edition
    naming = Naming(offered, sent, reply.arrived)
    named_periods = _within_stretch(reply, request, sample)
    periods = tuple(Period(start, end, kind.parse(label, naming)) for start, end, label in named_periods)
    if periods:
        target = target_of_answer(periods, sample, request, kind)
    else:
        target = None if reply.label is None else kind.parse(reply.label, naming)
    if reply.tie_break and request.is_open_tie_break:
        _check_tie_breaker(reply, request, votes, target, kind)
    return ParsedAnswer(target, periods, offered)


def _check_tie_breaker(
    reply: Reply, request: Request, votes: dict[str, Entry], target: Target | None, kind: TaskKind
) -> None:
    """Refuse an answer to a tie-break from one of those who tied, unless it changes or withdraws their vote."""
    voted_in_tie = reply.annotator in list(votes)[: request.votes_wanted - 1]
    if not voted_in_tie or reply.withdrawn:
        return
    if kind.choice(target) in (None, kind.choice(votes[reply.annotator].target)):
        raise BadRecord("bad_answer", f"{reply.annotator!r} voted in this tie, so someone else must break it")


def _within_stretch(reply: Reply, request: Request, sample: Sample) -> list[NamedPeriod]:
    """Return the answer's periods, cut to what the request showed. A `label` beside them is that of its window."""
    if not reply.periods:
        return []
    if sample.source is None or sample.time is None:
        raise BadRecord("bad_answer", "this sample has no source and time, so it takes a label and no periods")
    window = sample.time, sample.time + (sample.seconds or INSTANT)
    first, last = request.stretch or window
    periods = []
    for start, end, label in reply.periods:
        # A sheet rounds its times, which must not leave a sliver at an edge unlabelled.
        end = max(end, start + INSTANT)
        if start < first + INSTANT:
            start = first
        if end > last - INSTANT:
            end = last
        if start >= end:
            shown = f"{_time_text(first)} to {_time_text(last)}"
            raise BadRecord("bad_answer", f"the period of {label!r:.80} lies outside the request's stretch, {shown}")
        periods.append(NamedPeriod(start, end, label))
    return periods if reply.label is None else [*periods, NamedPeriod(*window, reply.label)]


def _time_text(seconds: float) -> str:
    return rfc3339(seconds) if seconds >= FIRST_DATE else f"{seconds:g}"


def _count_periods(work: StreamWork, vote: Entry) -> None:
    counts = work.stats.periods
    if vote.periods:
        work.stats.periods = counts.answered_with_periods(len(vote.periods))
    elif vote.target is not None and work.settings.shown_each_way:
        work.stats.periods = counts.answered_plainly()


def expire(work: StreamWork, until: float) -> None:
    """Close the open requests that were due by then, which makes room for new ones."""
    while overdue := work.requests.overdue(until):
        update = LabelUpdate(work, overdue)
        for key in overdue:
            history = update.change(key).history
            requests.expire(update.requests[key], history)
        update.save()
        work.stats.pace = work.stats.pace.requests_expired(
            [request.requested_at for request in update.requests.values()]
        )


def _read(work: StreamWork, update: LabelUpdate, reply: Reply) -> tuple[Request, ParsedAnswer] | None:
    """Return a reply's request and meaning, or None if its sample is gone by nobody's mistake. Raises BadRecord."""
    if (request := update.requests.get(reply.key)) is None:
        raise unknown_request()
    sent = _sent(work, reply)
    if not request.cancelled:
        return request, read_label(reply, request, update.samples[reply.key], work.kind(request.task), sent)
    if request.edition < work.journal.rules().removed_at(request.task) <= sent:
        raise BadRecord("unknown_request", "the sample that was asked about has been removed with its stream or task")
    return None


def _sent(work: StreamWork, reply: Reply) -> int:
    """Return the edition in which an answer was published."""
    return work.journal.rules().edition(reply.record.partition, reply.record.offset) if reply.record else LATEST


def _vote(work: StreamWork, reply: Reply, request: Request, answer: ParsedAnswer, number: int) -> Entry:
    """Return an answer as an entry of a history. `number` orders the answers that came by no topic."""
    kind = work.kind(request.task)
    if kind.classes.table.multi_label:
        answer = _with_absent_classes(answer, reply.annotator, request, kind)
    return Entry(
        act=Act.WITHDRAWAL if reply.withdrawn else Act.VOTE,
        target=answer.target,
        who=reply.annotator,
        given=(min(reply.at, work.now), reply.record.offset if reply.record else number),
        arrived=reply.arrived,
        edition=answer.edition,
        future=() if reply.future_at is None else (reply.future_at,),
        periods=answer.periods,
    )


def _with_absent_classes(answer: ParsedAnswer, annotator: str, request: Request, kind: TaskKind) -> ParsedAnswer:
    """Return an answer whose sets rule out the other classes that its annotator knew of.

    Those are the classes on offer, and any that they have named since. Where none was on offer, they were asked to
    name every class that they see.
    """
    target, periods, edition = answer
    sets = [period.target for period in periods] or ([] if target is None else [target])
    if not sets:
        return answer
    named = kind.classes.note_named(annotator, [class_id for target in sets for class_id in classes_in(target)])
    known = request.offered | named if request.offered else kind.classes.known_by(np.inf)
    if target is not None:
        target = kind.ruling_out(target, known)
    periods = tuple(period._replace(target=kind.ruling_out(period.target, known)) for period in periods)
    return ParsedAnswer(target, periods, edition)
