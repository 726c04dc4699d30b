"""Applies answers and expiry to a stream's requests."""

from collections.abc import Sequence

import numpy as np

from ..labeling import budget, votes
from ..labeling.requests import Request, Vote
from ..schemas import limits
from ..schemas.codecs.answers import unknown_request
from ..schemas.errors import BadRecord
from ..schemas.events import Reply, dead_letter
from ..schemas.label_sets import is_set, members
from .stores.streams import StreamTransaction


def take_replies(step: StreamTransaction, replies: Sequence[Reply]) -> None:
    """Records that are already committed are left out, so any may come again."""
    records = [reply.record for reply in replies if reply.record]
    new = {
        (partition, offset)
        for partition in {record.partition for record in records}
        for offset in step.progress.claim(
            partition, np.array([record.offset for record in records if record.partition == partition])
        ).tolist()
    }
    unhandled = {reply.record[:2]: reply for reply in replies if reply.record and reply.record[:2] in new}
    for reply, error in apply_replies(step, list(unhandled.values())):
        if record := reply.record:
            where = record.partition, record.offset, record.value
            step.refuse([dead_letter(error.reason, error.detail, *where, stream=step.name)])


def apply_replies(step: StreamTransaction, replies: Sequence[Reply]) -> list[tuple[Reply, BadRecord]]:
    """Returns the replies that were refused."""
    requests = step.requests.find({reply.key for reply in replies})
    taken, applied, refused, repeated = [], [], [], {}
    for reply in replies:
        step.changed = True
        try:
            if (request := requests.get(reply.key)) is None:
                raise unknown_request()
            label = None if reply.label is None else step.classes(request.task).label(reply.label)
            taken.append((reply, request, label))
        except BadRecord as error:
            refused.append((reply, error))
    for reply, request, label in taken:
        known = _known(step, request, reply.annotator, label) if is_set(label) else 0
        offset = reply.record.offset if reply.record else step.stats.answers
        future = () if reply.future_at is None else [(reply.future_at, label)]
        vote = Vote(label, min(reply.at, step.now), offset, withdrawn=reply.withdrawn, future=future, known=known)
        if votes.cast_vote(request, reply.annotator, vote, step.stats, step.now):
            applied.append((request, reply.annotator, vote))
        else:
            repeated[request.key] = request
    step.requests.put(repeated.values())
    step.follow(list({request.key: request for request, *_ in applied}.values()), answered=True)
    step.requests.log(applied, step.now)
    budget.follow_vendor(step.stats.pace, step.stats.pending, step.now)
    return refused


def _known(step: StreamTransaction, request: Request, annotator: str, label: str | None) -> int:
    """An annotator can rule out the classes on offer, and those that they have named since.

    Where none was on offer, they were asked to name every class that they see.
    """
    state = step.classes(request.task).state
    named = max([state.named.get(annotator, 0), *(state.arrivals.get(name, 0) for name in members(label))])
    if annotator in state.named or len(state.named) < limits.ANNOTATORS:
        state.named[annotator] = named
    return max(request.offered, named) if request.offered else state.latest


def expire(step: StreamTransaction, until: float) -> None:
    """Free the slots of the open requests that were due by then."""
    while overdue := step.requests.overdue(until):
        for request in overdue:
            votes.expire(request, step.stats, step.now)
        step.requests.put(overdue)
        budget.note_expired(step.stats.pace, len(overdue))
        step.changed = True
