"""The records that Decide owns: what it has bought, how fast, and how its last pick went."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, Self

from .record import Record, added

Blocker = Literal[
    "paused", "restore_gap", "max_labels", "max_spend_per_month", "max_per_day", "vendor_silent", "max_open", "rate"
]
MOST_OPEN = 1_000
"""A longer queue fills with the picks of a model that is out of date by the time they are answered."""
_FEWEST_OPEN = 10
"""One round of answers is then still enough for a fit."""
_SHRINK = 0.9
_SHRINK_SECONDS = 60
"""While requests wait, the open limit loses a tenth each minute."""


class Purchases(Record):
    """Counts what a stream has bought. `stages.decide.purchases` owns it."""

    spent: int = 0
    """Labels bought: requests times their votes."""
    priced: int = 0
    cost: float = 0
    """Of the `priced` labels, which were bought while a price was set."""
    reasons: dict[str, int] = {}
    recovered_requests: int = 0
    """Taken back from their topic after the ledger was restored."""

    def paid(self, labels: int, price: float | None) -> Self:
        priced = 0 if price is None else labels
        return self._plus(spent=labels, priced=priced, cost=labels * (price or 0))

    def opened(self, reasons: Iterable[str]) -> Self:
        """Count new requests, given the reason for each."""
        return self._but(reasons=added(self.reasons, Counter(reasons)))

    def recovered(self, requests: int) -> Self:
        return self._plus(recovered_requests=requests)


class Pace(Record):
    """Says how many requests the vendor is trusted to have open. Decide owns it."""

    limit: float = 50
    cleared: int = 0
    """Requests that the vendor has closed since the last ones were made."""
    passed_over: int = 0
    """Open requests from before `cleared_at`, which the vendor left behind when it cleared the rest."""
    cleared_at: float = 0
    waiting_since: float | None = None
    last_answer_at: float | None = None
    silent: bool = False

    def vendor_answered(self, cleared: int, now: float) -> Self:
        """Note answers, which have closed so many requests."""
        return self._plus(cleared=cleared)._but(last_answer_at=now, silent=False)

    def requests_opened(self) -> Self:
        return self._but(cleared=0)

    def passed_over_closed(self, requests: int) -> Self:
        return self._but(passed_over=max(self.passed_over - requests, 0))

    def following_vendor(self, pending: int, now: float) -> Self:
        """Allow twice what the vendor clears between picks, and less for each minute that requests wait.

        Most of the queue counts as all of it: otherwise a few requests that nobody answers would use up the limit.
        """
        pace = self
        if pace.cleared >= max(pending - pace.passed_over, 1):
            pace = pace._but(limit=min(max(pace.limit, 2 * pace.cleared), MOST_OPEN))
            if pending != pace.passed_over:
                pace = pace._but(passed_over=pending, cleared_at=now)
        if pending <= pace.passed_over:
            return pace._but(waiting_since=None)
        if pace.waiting_since is None:
            return pace._but(waiting_since=now)
        if now - pace.waiting_since >= _SHRINK_SECONDS:
            return pace._but(limit=max(pace.limit * _SHRINK, _FEWEST_OPEN), waiting_since=now)
        return pace

    def requests_expired(self, requested_at: Sequence[float]) -> Self:
        """Lower the limit by two for each request that was paid for in vain, as an answered one can add two."""
        silent = self.silent or self.last_answer_at is None or self.last_answer_at < max(requested_at)
        return self._but(limit=max(self.limit - 2 * len(requested_at), _FEWEST_OPEN), cleared=0, silent=silent)


class LastPick(Record):
    """Says how things stood at the last pick, which tells whether another is worth it. `Picking` holds it."""

    number: int = 0
    samples: int = 0
    batches: int = 0
    version: int = 0
    closed: int = 0
    bought: int = 0
    """Requests made from the candidates that a cap has kept waiting."""
    wanted: bool = False
    """Whether any candidate was worth a label."""


class Picking(Record):
    """Says what there is to pick from, and how the last pick went. `Decider` owns it."""

    candidates: int = 0
    last_pick: LastPick = LastPick()
    held_by: Blocker | None = None
    """The cap that cut the last requests short."""
    target_met: float | None = None
    """The `target_accuracy` that held at the last pick, if it did."""

    def candidates_counted(self, count: int) -> Self:
        return self._but(candidates=count)

    def target_checked(self, target: float | None, *, is_met: bool) -> Self:
        return self._but(target_met=target if is_met else None)

    def held(self, cap: Blocker | None) -> Self:
        return self._but(held_by=cap)

    def picked(self, pick: LastPick, held_by: Blocker | None, candidates_left: int) -> Self:
        return self._but(last_pick=pick, held_by=held_by, candidates=candidates_left)
