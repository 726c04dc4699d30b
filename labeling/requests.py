"""A request, its votes, and the label that they add up to."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from math import log1p
from typing import NamedTuple

from ..schemas.label_sets import is_set, members, set_text
from ..schemas.stats import Agreement, Status


class Vote(NamedTuple):
    """An annotator's latest answer. `label` is None for a skip; `at` and `offset` order answers.

    If the answer has been repeated, `first` holds the time and offset at which it was first given. `future` lists
    the times to come that this annotator's answers have claimed, by which a second delivery is recognised.
    A set rules out classes up to the arrival `known`; `abstains` has the later ones that other votes name.
    """

    label: str | None
    at: float
    offset: int
    retracted: bool = False
    first: Sequence[float] = ()
    withdrawn: bool = False
    future: Sequence[tuple[float, str | None]] = ()
    known: int = 0
    abstains: Sequence[str] = ()

    @property
    def given(self) -> tuple[float, ...]:
        return tuple(self.first) or (self.at, self.offset)


class TieBreak(IntEnum):
    """Ledgers store these numbers."""

    NONE = 0
    WANTED = 1
    BOUGHT = 2


@dataclass(slots=True)
class Request:
    """`number` counts a stream's requests from 0, and `content` is the key of the features that were picked.

    `offered` is the latest arrival among the classes of a multi-label task when the request was made.
    """

    number: int
    key: int
    sample_id: str
    task: str
    reason: str
    seen_at: int
    requested_at: float
    due_at: float
    votes_wanted: int
    predicted: str | None
    batch: str
    confidence: float | None
    model_version: int
    content: int | None
    price: float | None
    status: Status = "pending"
    label: str | None = None
    closed_at: float | None = None
    tie_break: int = TieBreak.NONE
    offered: int = 0
    votes: dict[str, Vote] = field(default_factory=dict)

    @property
    def standing(self) -> dict[str, Vote]:
        return standing(self.votes)

    @property
    def tied(self) -> bool:
        """Where one vote was asked for, a second is a reviewer's, and the later one stands."""
        if self.votes_wanted < 2:
            return False
        tops = (Counter(ballot.values()).most_common(2) for ballot in _ballots(self.standing))
        return any(len(top) == 2 and top[0][1] == top[1][1] for top in tops)


def standing(votes: Mapping[str, Vote]) -> dict[str, Vote]:
    """The votes that are neither skips nor retracted."""
    return {who: vote for who, vote in votes.items() if vote.label is not None and not vote.retracted}


def consensus(request: Request, annotators: Mapping[str, Agreement]) -> str | None:
    """The label with most weight, where a vote weighs the odds that its annotator agrees with others.

    A tie gives none. Where one vote was asked for, all weigh the same, since a reviewer disagrees by trade.
    """
    votes = request.standing
    if len(votes) < 2:
        return next((vote.label for vote in votes.values()), None)
    if request.tied:
        return None
    winners = []
    for ballot in _ballots(dict(sorted(votes.items(), key=lambda item: item[1].given, reverse=True))):
        weights: defaultdict[str | None, float] = defaultdict(float)
        for who, choice in ballot.items():
            record = annotators.get(who, Agreement()) if request.votes_wanted > 1 else Agreement()
            weights[choice] += log1p((record.agreed + 2) / (record.compared - record.agreed + 1))
        winners.append(max(weights, key=weights.__getitem__))
    return set_text(filter(None, winners)) if any(is_set(vote.label) for vote in votes.values()) else winners[0]


def _ballots(votes: Mapping[str, Vote]) -> list[dict[str, str | None]]:
    """Each annotator's choice on each question: which class it is, or for sets whether each class is there."""
    if not any(is_set(vote.label) for vote in votes.values()):
        return [{who: vote.label for who, vote in votes.items()}]
    return [
        {who: name if name in members(vote.label) else None for who, vote in votes.items() if name not in vote.abstains}
        for name in {name for vote in votes.values() for name in members(vote.label)}
    ]


def agreements(request: Request) -> Iterator[tuple[str, int, int]]:
    """Each annotator, how many of the other votes match theirs, and how many others there are."""
    votes = request.standing
    labels = [vote.label for vote in votes.values()]
    for who, vote in votes.items() if len(votes) > 1 else ():
        yield who, labels.count(vote.label) - 1, len(labels) - 1
