"""Numbers what a reader sends to a worker, so that a heartbeat counts only if all before it has arrived."""

from collections import defaultdict
from typing import NamedTuple

from ..schemas.elements import Heartbeat, Piece, Raw, Replies

_MOST_DROPPED = 40
_LONGEST_DROPPING_SECONDS = 20
"""A checkpoint holds one bundle's heartbeats. More than this, over longer than this, come from a reader that runs."""


class Delivery(NamedTuple):
    """The `number`th event that one attempt of a reader has sent to a slot."""

    attempt: str
    number: int
    event: Piece | Replies | Raw | Heartbeat


class DeliveryCheck:
    """Drops the rest of an attempt once one of its events comes out of turn.

    That is usual after a restore: Flink's checkpoint holds the output of the reader's last bundle, and sends it
    again before the reader starts a new attempt from the ledger.
    """

    def __init__(self) -> None:
        self._expected: defaultdict[str, int] = defaultdict(int)
        self._dropped: dict[str, list[float]] = {}

    @property
    def attempts(self) -> int:
        """How many attempts have had an event admitted."""
        return sum(map(bool, self._expected.values()))

    def admit(self, delivery: Delivery) -> bool:
        """Return whether a delivery is the next of its attempt. Raises if a live reader's keep being dropped."""
        attempt, number, event = delivery
        if attempt not in self._dropped and number == self._expected[attempt]:
            self._expected[attempt] += 1
            return True
        times = self._dropped.setdefault(attempt, [])
        if isinstance(event, Heartbeat):
            times.append(event.now)
            if len(times) > _MOST_DROPPED and times[-1] - times[0] > _LONGEST_DROPPING_SECONDS:
                raise RuntimeError("a worker has lost records that it held, so the job must read them again")
        return False
