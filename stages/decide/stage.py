"""When each of a worker's streams takes in its shortlists and buys."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...labeling.sharing import Shares
from ...learning.selection.candidate_pool import POOL_BYTES
from ...learning.selection.strategies.protocol import Strategy
from ...learning.selection.strategies.registry import strategy_for
from ...schemas.elements import Heartbeat
from ...schemas.partition import Partition
from ...schemas.settings import StreamSettings
from ..streams import Streams
from ..train.schedule import fit_is_due
from ..work import StreamWork
from .answers import expire
from .decider import Decider
from .intake import take_shortlists
from .purchases import SHARED_CAPS, buy

_MOST_SAMPLES = 1_000_000
_MOST_BYTES = 64 * 2**20
"""Shortlists are taken in once they stand for this much, however busy the job is."""
_LEAST_GROWTH = 0.25
"""Of a stream's labels. Keys are hashes, so even a small intake rewrites much of their index."""
_REST = 3
_REST_WHEN_BEHIND = 50
"""Decide cannot be spread over workers, so after working for a time it leaves this many times as long to Score."""
_BURST_SECONDS = 2
_SHORTEST_REST_WHEN_BEHIND = 3
_LONGEST_REST = 15
_QUIET_SECONDS = 5
"""A stream with nothing due reaches the ledger this often at most, which keeps an idle job cheap."""


class _Look(NamedTuple):
    """How a stream stood when Decide last looked. Losing it costs one more look."""

    sequence: int = -1
    at: float = 0
    next_due: float = math.inf
    held: bool = False
    """Whether a cap that can lift by itself, or a tie, kept it from buying."""


class DecideStage:
    """Gives a worker's streams their turns, on its heartbeats.

    A `live` job decides whenever it has the time. Any other decides once its input is used up.
    """

    def __init__(
        self,
        streams: Streams,
        *,
        live: bool,
        paced: bool = True,
        strategies: Callable[[StreamSettings], Strategy] = strategy_for,
    ) -> None:
        self.live = live
        self._streams = streams
        self._paced = paced
        self._strategy_for = strategies
        self._strategies: dict[str, Strategy] = {}
        self._looks: dict[str, _Look] = {}
        self._rest_until = 0.0
        self._positions: dict[str, dict[Partition, int]] = {}
        self._committed: dict[str, dict[Partition, int]] = {}
        self._advanced_at = 0.0

    def is_worth_taking(self, stream: str, rows: int) -> bool:
        """Return whether so many labelled rows are worth an intake, while more are coming."""
        seen = self._streams.last_seen(stream)
        return not seen or rows >= _LEAST_GROWTH * seen[1].labels

    def take_in(self, stream: str) -> None:
        """Take in a stream's shortlists, so that their labels can be fitted."""

        def act(work: StreamWork) -> None:
            take_shortlists(work)
            Decider(work).trim(before_pick=True)

        self._streams.run(stream, act)

    def decide(self, names: Sequence[str], answered_until: float = -math.inf, *, hurry: bool = False) -> None:
        """Give each of these streams its turn in one round of picks."""
        if names:
            now = self._streams.clock()
            shares = Shares(self._streams.claims(now), now)
            for name in names:
                self._take_turn(name, shares, answered_until, hurry=hurry)

    def _take_turn(self, stream: str, shares: Shares, answered_until: float, *, hurry: bool) -> None:
        """Take in shortlists, expire what was due before the answers that have been read, and buy."""

        def act(work: StreamWork) -> float:
            stats, decider = work.stats, Decider(work, self._paced)
            # A pick makes several copies of the pool.
            taken = take_shortlists(work)
            if taken and work.candidates.pool.nbytes > POOL_BYTES:
                decider.trim(before_pick=True)
            if stats.requests.pending:
                expire(work, answered_until)
            stalled, last = stats.controls.pinned or stats.training.fit_error, stats.picking.last_pick
            fitting = not stalled and fit_is_due(stats, work.settings, work.now, hurry=hurry)
            waits = buy(work, decider, self._strategy(work), shares, fitting=fitting)
            if taken or stats.picking.last_pick is not last or stats.picking.candidates > work.settings.pool_rows:
                decider.trim(before_pick=waits)
            return work.requests.next_due() or math.inf

        next_due = self._streams.run(stream, act)
        if seen := self._streams.last_seen(stream):
            sequence, stats, _ = seen
            may_be_freed = stats.picking.held_by in SHARED_CAPS or stats.requests.disputed > 0
            self._looks[stream] = _Look(sequence, self._streams.clock(), next_due, may_be_freed)

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        """Give the streams that are due their turn, and set how long Decide then leaves the worker to Score."""
        self._advance(heartbeat)
        due, started = self._due(heartbeat), time.monotonic()
        self.decide(due, heartbeat.labels_until, hurry=heartbeat.drain)
        now = time.monotonic()
        worked = now - started
        if not due:
            self._rest_until = min(self._rest_until, math.inf if heartbeat.behind else now + _BURST_SECONDS)
        elif heartbeat.behind:
            self._rest_until = now + min(max(_REST_WHEN_BEHIND * worked, _SHORTEST_REST_WHEN_BEHIND), _LONGEST_REST)
        else:
            until = max(self._rest_until, now - _BURST_SECONDS) + _REST * worked
            self._rest_until = min(until, now + _LONGEST_REST)

    def _due(self, heartbeat: Heartbeat) -> list[str]:
        """Return the streams that have anything to decide. During a rest, only those whose shortlists are too large."""
        waiting = self._streams.waiting()
        if heartbeat.finish or heartbeat.last or (self.live and time.monotonic() >= self._rest_until):
            sequences = self._streams.sequences()
            return [
                name
                for name in heartbeat.streams
                if name in waiting or self._has_changed(name, sequences.get(name), heartbeat)
            ]
        full = {name for name, (rows, size) in waiting.items() if rows >= _MOST_SAMPLES or size >= _MOST_BYTES}
        return [name for name in heartbeat.streams if name in full]

    def _has_changed(self, stream: str, sequence: int | None, heartbeat: Heartbeat) -> bool:
        """Return whether a stream has changed since the last look, has an overdue request, or may be free of a cap."""
        look = self._looks.get(stream, _Look())
        rested = heartbeat.finish or heartbeat.now - look.at >= _QUIET_SECONDS
        return look.sequence != sequence or look.next_due <= heartbeat.labels_until or (look.held and rested)

    def _advance(self, heartbeat: Heartbeat) -> None:
        """Now and then, raise the streams' committed offsets on the labels topic, in one transaction."""
        positions = heartbeat.label_positions
        for name in heartbeat.streams:
            self._positions[name] = self._positions.get(name, {}) | positions
        if heartbeat.finish or heartbeat.last or heartbeat.now - self._advanced_at >= _QUIET_SECONDS:
            self._streams.advance({n: read for n, read in self._positions.items() if read != self._committed.get(n)})
            self._committed, self._advanced_at = dict(self._positions), heartbeat.now

    def _strategy(self, work: StreamWork) -> Strategy:
        if work.name not in self._strategies:
            self._strategies[work.name] = self._strategy_for(work.settings)
        return self._strategies[work.name]
