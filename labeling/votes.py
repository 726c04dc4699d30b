"""How answers, retractions and expiry change a request, and the counts that follow from it."""

from collections.abc import Iterable, Mapping

from ..schemas import limits
from ..schemas.label_sets import is_set, members
from ..schemas.stats import Agreement, Status, StreamStats
from .requests import Request, TieBreak, Vote, agreements, consensus

_FUTURE_TIMES_KEPT = 20
"""A wrong clock must not grow a vote without bound."""


def cast_vote(request: Request, annotator: str, vote: Vote, stats: StreamStats, now: float) -> bool:
    """Apply an answer. Returns False if it repeats, or is older than, that annotator's standing answer."""
    if earlier := request.votes.get(annotator):
        claimed = list(map(tuple, earlier.future))
        newer = (vote.at, vote.offset) > (earlier.at, earlier.offset) and not set(vote.future) & set(claimed)
        vote = vote._replace(future=[*earlier.future, *vote.future][-_FUTURE_TIMES_KEPT:])
        if not newer or (earlier.label, earlier.withdrawn) == (vote.label, vote.withdrawn):
            if newer:
                request.votes[annotator] = earlier._replace(
                    at=vote.at, offset=vote.offset, future=vote.future, first=earlier.given
                )
            stats.repeated_answers += 1
            return False
    if not request.votes:
        stats.vendor_seconds.observe(max(vote.at - request.requested_at, 0))
    stats.answers += 1
    stats.pace.last_answer_at, stats.pace.silent = now, False
    was_open = request.status == "pending"
    replace_votes(request, {annotator: vote}, stats, now)
    stats.pace.cleared += was_open and request.status != "pending"
    return True


def retract_vote(request: Request, annotator: str, stats: StreamStats, now: float) -> None:
    """The vote stays on record, so that the same answer sent again does not bring it back."""
    stats.retracted_answers += 1
    replace_votes(request, {annotator: request.votes[annotator]._replace(retracted=True)}, stats, now)


def replace_votes(request: Request, votes: Mapping[str, Vote], stats: StreamStats, now: float) -> None:
    _count(request, stats, -1)
    request.votes |= votes
    _note_abstentions(request, stats)
    _count(request, stats, 1)
    request.label = consensus(request, stats.annotators)

    given = sum(not each.withdrawn for each in request.votes.values())
    # A tie also ends when one of the first annotators changes their mind.
    complete = given >= request.votes_wanted - (request.tie_break == TieBreak.BOUGHT and not request.tied)
    if not complete and any(vote.withdrawn for vote in votes.values()):
        _move(request, "pending", stats, now)
    elif request.status != "pending" or complete:
        _move(request, "answered" if request.standing else "skipped", stats, now)
    _note_tie(request)


def reweigh(requests: Iterable[Request], stats: StreamStats) -> list[Request]:
    """Settle split votes again by their annotators' agreement as it now stands. Returns those that changed."""
    changed = []
    for request in requests:
        if (label := consensus(request, stats.annotators)) != request.label:
            request.label = label
            changed.append(request)
    return changed


def expire(request: Request, stats: StreamStats, now: float) -> None:
    """Free the slot. A request that has some of its votes counts as answered."""
    _move(request, "answered" if request.standing else "expired", stats, now)
    _note_tie(request)
    last_answer = stats.pace.last_answer_at
    if last_answer is None or last_answer < request.requested_at:
        stats.pace.silent = True


def cancel(request: Request, stats: StreamStats, now: float) -> None:
    """For a sample that is gone. It says nothing of the vendor."""
    request.tie_break = TieBreak.NONE if request.tie_break == TieBreak.WANTED else request.tie_break
    if request.status == "pending":
        _move(request, "skipped", stats, now)


def open_tie_break(request: Request, stats: StreamStats, now: float, due_at: float) -> None:
    request.tie_break, request.due_at = TieBreak.BOUGHT, due_at
    request.votes_wanted = max(request.votes_wanted, sum(not each.withdrawn for each in request.votes.values())) + 1
    _move(request, "pending", stats, now)


def _note_abstentions(request: Request, stats: StreamStats) -> None:
    named = {name for vote in request.votes.values() for name in members(vote.label)}
    for who, vote in request.votes.items():
        if len(request.votes) > 1 and is_set(vote.label):
            unknown = stats.classes[request.task].unknown_to(vote.label, vote.known)
            request.votes[who] = vote._replace(abstains=sorted(named.intersection(unknown)))


def _note_tie(request: Request) -> None:
    if request.tie_break != TieBreak.BOUGHT:
        request.tie_break = TieBreak.WANTED if request.tied and request.status != "pending" else TieBreak.NONE


def _count(request: Request, stats: StreamStats, sign: int) -> None:
    if len(request.votes) < 2:
        return
    stats.disputed += sign * request.tied
    for who, agreed, compared in agreements(request):
        if who in stats.annotators or len(stats.annotators) < limits.ANNOTATORS:
            record = stats.annotators.setdefault(who, Agreement())
            record.agreed += sign * agreed
            record.compared += sign * compared


def _move(request: Request, status: Status, stats: StreamStats, now: float) -> None:
    if request.status == "pending" and request.requested_at <= stats.pace.cleared_at:
        stats.pace.passed_over = max(stats.pace.passed_over - 1, 0)
    stats.statuses[request.status] -= 1
    stats.statuses[status] += 1
    request.status = status
    request.closed_at = now if request.closed_at is None else request.closed_at
