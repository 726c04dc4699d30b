"""A request, and how its status follows from its votes."""

from dataclasses import dataclass, fields
from enum import IntEnum
from operator import attrgetter

from .history import Act, History, latest_votes, standing_votes
from .stats.labels import Status
from .targets import Target

TIE_BREAK = "tie_break"


class TieBreak(IntEnum):
    """Ledgers store these numbers."""

    NONE = 0
    WANTED = 1
    BOUGHT = 2


@dataclass(slots=True)
class Request:
    """Records the purchase of a label for one sample.

    `number` counts a stream's requests from 0, and `content` is the key of the features that were picked.

    Its vendor saw the class names of `edition`, and in a set the classes whose bits are `offered`. `label` and `tied`
    are what its votes give. It shows the time from `shown_from` to `shown_to`.
    It is `cancelled` once its sample is erased or removed, and then only records a purchase.
    """

    key: int
    sample_id: str
    task: str
    reason: str
    requested_at: float
    due_at: float
    votes_wanted: int
    price: float | None
    edition: int
    offered: int = 0
    batch: str = ""
    predicted: Target | None = None
    confidence: float | None = None
    model_version: int = 0
    content: int | None = None
    number: int = 0
    status: Status = "pending"
    label: Target | None = None
    tied: bool = False
    tie_break: int = TieBreak.NONE
    cancelled: bool = False
    shown_from: float | None = None
    shown_to: float | None = None

    @property
    def is_open_tie_break(self) -> bool:
        return self.status == "pending" and self.tie_break == TieBreak.BOUGHT

    @property
    def stretch(self) -> tuple[float, float] | None:
        """The start and end of the time that it shows, if it shows any."""
        return None if self.shown_from is None or self.shown_to is None else (self.shown_from, self.shown_to)

    def copy(self) -> "Request":
        return Request(*request_values(self))


REQUEST_FIELDS = [field.name for field in fields(Request)]
request_values = attrgetter(*REQUEST_FIELDS)
"""Far quicker than `dataclasses.astuple` and `replace`."""


def votes_given(history: History) -> int:
    """Return how many annotators have voted or skipped, and not withdrawn."""
    return sum(vote.act == Act.VOTE for vote in latest_votes(history).values())


def follow_votes(request: Request, before: History, history: History, *, labelled: bool) -> None:
    """Bring the status up to date. A tie wants one more vote, unless the sample is `labelled` some other way."""
    undecided = request.tied and not labelled
    votes_needed = request.votes_wanted
    if request.tie_break == TieBreak.BOUGHT and not undecided:
        # The tie has ended without the vote that was bought for it.
        votes_needed -= 1
    is_complete, new_entries = votes_given(history) >= votes_needed, history[len(before) :]
    was_closed = request.status in ("answered", "skipped")
    is_answered_late = request.status == "expired" and bool(latest_votes(new_entries))
    if not is_complete and any(entry.act == Act.WITHDRAWAL for entry in new_entries):
        request.status = "pending"
    elif is_complete or was_closed or is_answered_late:
        request.status = "answered" if standing_votes(history) else "skipped"
    _want_tie_break(request, undecided=undecided)


def _want_tie_break(request: Request, *, undecided: bool) -> None:
    if request.tie_break != TieBreak.BOUGHT:
        request.tie_break = TieBreak.WANTED if undecided and request.status != "pending" else TieBreak.NONE


def open_tie_break(request: Request, history: History, extra: Request) -> None:
    """Open a tied request again for one more vote, on the terms of the `extra` request."""
    request.status, request.tie_break = "pending", TieBreak.BOUGHT
    request.due_at, request.edition, request.price = extra.due_at, extra.edition, extra.price
    request.votes_wanted = max(request.votes_wanted, votes_given(history)) + 1


def expire(request: Request, history: History) -> None:
    """Close a request that is overdue. One that has some of its votes counts as answered."""
    request.status = "answered" if standing_votes(history) else "expired"


def cancel(request: Request) -> None:
    """Close a request whose sample is gone, and leave of it only the record of a purchase."""
    request.status = "skipped" if request.status != "expired" else request.status
    request.cancelled, request.tied, request.label, request.predicted = True, False, None, None
    request.shown_from = request.shown_to = None
    request.tie_break = TieBreak.NONE if request.tie_break == TieBreak.WANTED else request.tie_break
