"""How answers, retractions and expiry change a case, and the counts that follow from it."""

from collections.abc import Iterable

from ..schemas import limits
from ..schemas.tally import Agreement, Status, Tally
from .cases import Case, Vote, agreements, consensus
from .selection import AUDIT

_AUDITS_KEPT = 200


def cast_vote(case: Case, annotator: str, vote: Vote, tally: Tally, now: float) -> bool:
    """Apply an answer. Returns False if it repeats, or is older than, that annotator's standing answer."""
    earlier = case.votes.get(annotator)
    newer = earlier is None or (vote.at, vote.offset) > (earlier.at, earlier.offset)
    if earlier and (not newer or earlier.label == vote.label):
        if newer:
            case.votes[annotator] = vote._replace(retracted=earlier.retracted, first=earlier.given)
        tally.repeated_answers += 1
        return False
    if not case.votes:
        tally.vendor_seconds.observe(max(min(vote.at, now) - case.requested_at, 0))
    tally.answers += 1
    tally.pace.last_answer_at, tally.pace.silent = now, False
    _replace_vote(case, annotator, vote, tally, now)
    return True


def retract_vote(case: Case, annotator: str, tally: Tally, now: float) -> None:
    """The vote stays on record, so that the same answer sent again does not bring it back."""
    tally.retracted_answers += 1
    _replace_vote(case, annotator, case.votes[annotator]._replace(retracted=True), tally, now)


def reweigh(cases: Iterable[Case], tally: Tally) -> list[Case]:
    """Settle disputed cases again by their annotators' agreement as it now stands. Returns those that changed."""
    changed = []
    for case in cases:
        if (label := consensus(case, tally.annotators)) != case.label:
            _settle(case, label, tally)
            changed.append(case)
    return changed


def expire(case: Case, tally: Tally, now: float) -> None:
    """Free the slot. A request that has some of its votes counts as answered."""
    _move(case, "answered" if case.label is not None else "expired", tally, now)
    last_answer = tally.pace.last_answer_at
    if last_answer is None or last_answer < case.requested_at:
        tally.pace.silent = True


def _replace_vote(case: Case, annotator: str, vote: Vote, tally: Tally, now: float) -> None:
    _count_agreement(case, tally, -1)
    case.votes[annotator] = vote
    _count_agreement(case, tally, 1)
    _settle(case, consensus(case, tally.annotators), tally)
    if case.status != "pending" or len(case.votes) >= case.votes_wanted:
        _move(case, "skipped" if case.label is None else "answered", tally, now)


def _settle(case: Case, label: str | None, tally: Tally) -> None:
    case.label = label
    if case.reason == AUDIT and case.predicted is not None:
        tally.audit.pop(case.number, None)
        if case.label is not None:
            tally.audit[case.number] = case.label == case.predicted
        if len(tally.audit) > _AUDITS_KEPT:
            del tally.audit[min(tally.audit)]


def _count_agreement(case: Case, tally: Tally, sign: int) -> None:
    for who, agreed, compared in agreements(case):
        if who in tally.annotators or len(tally.annotators) < limits.ANNOTATORS:
            record = tally.annotators.setdefault(who, Agreement())
            record.agreed += sign * agreed
            record.compared += sign * compared


def _move(case: Case, status: Status, tally: Tally, now: float) -> None:
    if case.status == "pending" and case.requested_at <= tally.pace.cleared_at:
        tally.pace.passed_over = max(tally.pace.passed_over - 1, 0)
    tally.statuses[case.status] -= 1
    tally.statuses[status] += 1
    case.status = status
    case.closed_at = now if case.closed_at is None else case.closed_at
