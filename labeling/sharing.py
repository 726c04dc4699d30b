"""How the streams share what the job's caps leave."""

from collections.abc import Mapping

import numpy as np

from ..schemas.arrays import Indices
from ..schemas.settings import Settings, StreamSettings
from .budget import Caps
from .spending import DAY, Claim, Spending

_COLUMNS = np.dtype(
    [("bought", np.int64), ("labels", np.int64), ("wants_from", float), ("wants_until", float), ("undecided", bool)]
)
_MOST_SHARED = 2**53
"""A cap may be any integer, but those of the arrays are bounded."""


class Shares:
    """The streams' claims during one round of picks. They are read once, and each pick then updates its own.

    They only divide what is left, which each pick reads afresh. So a claim that another worker has changed meanwhile
    cannot break a cap.
    """

    def __init__(self, claims: Mapping[str, Claim], now: float) -> None:
        self._day = now // DAY
        self._places = {stream: place for place, stream in enumerate(claims)}
        self._claims = np.array([_row(claim) for claim in claims.values()], _COLUMNS)

    def note(self, stream: str, claim: Claim) -> None:
        """Replace a stream's claim. One that had none, as it is paused, gets none."""
        if stream in self._places:
            self._claims[self._places[stream]] = _row(claim)

    def note_decided(self, stream: str) -> None:
        """Note that a stream found nothing to pick from."""
        if stream in self._places:
            self._claims["undecided"][self._places[stream]] = False

    def of_stream(self, stream: str, spending: Spending, job: Settings, settings: StreamSettings) -> Caps:
        """Return the labels that each of the job's caps leaves a stream, once the others' shares are kept back."""
        if spending.now // DAY > self._day:
            self._day, self._claims["bought"] = spending.now // DAY, 0
        caps = spending.of_job(job, settings.price)
        if min(caps.values()) <= 0:
            return caps
        others = np.delete(self._claims, self._places.get(stream, []))
        for cap in caps:
            left = min(caps[cap], _MOST_SHARED)
            share = _fair_share(left, spending.labels.get(stream, 0), others["bought"], _wanted(others, left, spending))
            # Whole requests, or small shares would buy nothing at all.
            requests = -(-share // settings.votes)
            caps[cap] = min(requests * settings.votes, left)
        return caps


def _row(claim: Claim) -> tuple[float, ...]:
    return claim.bought, *claim.demand, claim.undecided


def _wanted(others: np.ndarray, left: int, spending: Spending) -> Indices:
    """Return how many of the labels that are `left` each other stream may still want today.

    One that is likely to want more keeps an even share, less of it as the day goes by.
    """
    now = spending.now
    even_share, rest_of_day = (left + spending.today) / (len(others) + 1), 1 - now % DAY / DAY
    kept = np.rint(np.maximum(even_share - others["bought"], 0) * rest_of_day).astype(np.int64)
    is_likely = (others["wants_from"] <= now) & (now < others["wants_until"])
    return np.where(others["undecided"], left, np.maximum(others["labels"], kept * is_likely))


def _fair_share(left: int, bought: int, others_bought: Indices, others_wanted: Indices) -> int:
    """Return a stream's part of what is `left` today, given what it has `bought`.

    All that want more are brought to one level (max-min fairness), so what one leaves goes to the rest.
    """
    low, high = bought, bought + left
    while low < high:
        level = (low + high) // 2
        to_others = np.minimum(np.maximum(level - others_bought, 0), others_wanted).sum(dtype=float)
        if level - bought + to_others >= left:
            high = level
        else:
            low = level + 1
    return low - bought
