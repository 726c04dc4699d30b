"""The label that a request's votes add up to, and what they say of each annotator."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import log1p

from .classes import LATEST
from .history import AUDIT, BOUGHT, Act, Entry, History, Label, latest_votes, standing_votes
from .kinds import Ballot, TaskKind
from .requests import Request
from .stats.labels import Annotator
from .targets import ClassBits, ClassId, Target


def count_votes(
    request: Request, history: History, kind: TaskKind, annotators: Mapping[str, Annotator]
) -> tuple[Target | None, bool]:
    """Return the label with most weight, and whether the votes are tied, which gives none.

    Votes count by the classes that they were cast among, so no later edit changes the winner; a merge can only end a
    tie. Where one vote was asked for, a second is a reviewer's: all weigh the same, and the later one stands.
    """
    votes = standing_votes(history)
    newest_first = sorted(votes.items(), key=lambda item: item[1].given, reverse=True)
    targets = {who: vote.target for who, vote in newest_first if vote.target is not None}
    if len(targets) < 2:
        return next(iter(targets.values()), None), False
    for edition in (_edition(votes), LATEST):
        ballots = kind.ballots(targets, edition)
        if request.votes_wanted < 2 or not any(map(_is_tied, ballots)):
            records = annotators if request.votes_wanted > 1 else {}
            return kind.consensus([_winner(ballot, records) for ballot in ballots], targets.values()), False
    return None, True


def bought_label(request: Request, history: History, kind: TaskKind) -> Label:
    """Return a request's label, with the votes behind it. A set may come from votes none of which equals it."""
    if request.label is None:
        return Label()
    votes = standing_votes(history)
    if len(votes) > 1 and not (isinstance(request.label, ClassBits) and request.votes_wanted > 1):
        votes = {who: vote for who, vote in votes.items() if kind.choice(vote.target) == kind.choice(request.label)}
    origin, at = AUDIT if request.reason == AUDIT else BOUGHT, max(vote.given[0] for vote in votes.values())
    return Label(request.label, origin, ", ".join(filter(None, votes)) or None, len(votes), at)


def tally(request: Request, history: History, kind: TaskKind) -> dict[str, Annotator]:
    """Return this request's part in each annotator's record."""
    first_at = {entry.who: entry.given[0] for entry in reversed(history) if entry.act == Act.VOTE}
    records = {
        who: Annotator(
            labels=vote.stands,
            skips=vote.is_skip,
            retracted=vote.retracted is not None,
            waited=max(first_at[who] - request.requested_at, 0),
        )
        for who, vote in latest_votes(history).items()
        if vote.act == Act.VOTE
    }
    if len(records) > 1 and len(votes := standing_votes(history)) > 1:
        choices = {who: kind.choice(vote.target, _edition(votes)) for who, vote in votes.items()}
        counts, label = Counter(choices.values()), kind.choice(request.label, _edition(votes))
        for who, choice in choices.items():
            records[who] = records[who]._replace(
                agreed=counts[choice] - 1, compared=len(votes) - 1, upheld=choice == label, decided=label is not None
            )
    return records


def _edition(votes: Mapping[str, Entry]) -> int:
    return max(vote.edition for vote in votes.values())


def _is_tied(ballot: Ballot) -> bool:
    top = Counter(ballot.values()).most_common(2)
    return len(top) == 2 and top[0][1] == top[1][1]


def _winner(ballot: Ballot, annotators: Mapping[str, Annotator]) -> ClassId | None:
    """Return the choice with most weight. A vote weighs by the odds that its annotator agrees with others."""
    weights: defaultdict[ClassId | None, float] = defaultdict(float)
    for who, choice in ballot.items():
        record = annotators.get(who, Annotator())
        weights[choice] += log1p((record.agreed + 2) / (record.compared - record.agreed + 1))
    return max(weights, key=weights.__getitem__)
