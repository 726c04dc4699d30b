"""Decide's store: when each of a worker's streams takes in its shortlists and buys."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import sqlalchemy as sql

from ..learning.selection.candidate_pool import POOL_BYTES
from ..learning.selection.strategies.protocol import Strategy
from ..learning.selection.strategies.registry import strategy_for
from ..schemas.events import Heartbeat
from ..schemas.partition import Partition
from ..schemas.settings import StreamSettings
from ..stages.progress import Progress
from ..stages.train.schedule import fit_is_due
from .answers import expire
from .database.tables import shortlists, streams
from .intake import take_shortlists
from .purchases import SHARED_CAPS, buy
from .stores.streams import StreamStore, StreamTransaction

_MOST_SAMPLES = 1_000_000
_MOST_BYTES = 64 * 2**20
"""Shortlists are taken in once they stand for this much, however busy the job is."""
_REST = 5
_REST_WHEN_BEHIND = 50
"""Decide cannot be spread over workers, so after working for a time it leaves this many times as long to Score."""
_BURST_SECONDS = 2
_SHORTEST_REST_WHEN_BEHIND = 3
_LONGEST_REST = 15
_QUIET_SECONDS = 5
"""A stream with nothing due reaches the ledger this often at most, which keeps an idle job cheap."""

_WAITING = sql.select(
    shortlists.c.stream, sql.func.sum(shortlists.c.samples), sql.func.sum(shortlists.c.bytes)
).group_by(shortlists.c.stream)


class _Look(NamedTuple):
    """How a stream stood when Decide last looked. Losing it costs one more look."""

    sequence: int = -1
    at: float = 0
    next_due: float = math.inf
    held: bool = False


class DecideStore:
    """A `live` job decides whenever it has the time. Any other decides once its input is used up."""

    def __init__(
        self,
        store: StreamStore,
        *,
        live: bool,
        paced: bool = True,
        strategies: Callable[[StreamSettings], Strategy] = strategy_for,
    ) -> None:
        self._store = store
        self.live = live
        self._paced = paced
        self._strategy_for = strategies
        self._strategies: dict[str, Strategy] = {}
        self._looks: dict[str, _Look] = {}
        self._rest_until = 0.0
        self._positions: dict[str, dict[Partition, int]] = {}
        self._committed: dict[str, dict[Partition, int]] = {}
        self._advanced_at = 0.0

    def take_in(self, stream: str) -> None:
        """Take in a stream's shortlists, so that their labels can be fitted."""

        def act(step: StreamTransaction) -> None:
            take_shortlists(step)
            step.decider.trim(before_pick=True)

        self._store.run(stream, act)

    def decide(self, stream: str, answered_until: float = -math.inf, *, hurry: bool = False) -> None:
        """Take in shortlists, expire what was due before the answers that have been read, and buy."""

        def act(step: StreamTransaction) -> float:
            stats, decider = step.stats, step.decider
            decider.paced = self._paced
            take_shortlists(step)
            # A pick makes several copies of the pool.
            if step.changed and step.stream.pool and step.stream.pool.nbytes > POOL_BYTES:
                decider.trim(before_pick=True)
            if stats.pending:
                expire(step, answered_until)
            stalled = step.stream.pinned or stats.fit_error
            fitting = not stalled and fit_is_due(stats, step.settings, step.now, hurry=hurry)
            waits = buy(step, decider, self._strategy(step), fitting=fitting)
            if (pool := step.stream.pool) and (size := len(pool)):
                decider.trim(before_pick=waits)
                step.changed |= len(pool) != size
            return step.requests.next_due() or math.inf

        next_due = self._store.run(stream, act)
        stored = self._store.cached[stream]
        held = stored.stats.held_by in SHARED_CAPS or stored.stats.disputed > 0
        self._looks[stream] = _Look(stored.sequence, self._store.clock(), next_due, held)

    def on_heartbeat(self, heartbeat: Heartbeat) -> None:
        self._advance(heartbeat)
        final = heartbeat.finish or heartbeat.last
        with self._store.ledger.database.reading() as connection:
            waiting = {stream: (samples, size) for stream, samples, size in connection.execute(_WAITING)}
            if final or (self.live and time.monotonic() >= self._rest_until):
                sequences = dict(connection.execute(sql.select(streams.c.name, streams.c.sequence)).all())
                due = [
                    name
                    for name in heartbeat.streams
                    if name in waiting or self._is_due(name, sequences.get(name), heartbeat)
                ]
            else:
                full = {name for name, (rows, size) in waiting.items() if rows >= _MOST_SAMPLES or size >= _MOST_BYTES}
                due = [name for name in heartbeat.streams if name in full]

        started = time.monotonic()
        for name in due:
            self.decide(name, heartbeat.labels_until, hurry=heartbeat.drain)
        if due:
            now = time.monotonic()
            if heartbeat.behind:
                until = now + max(_REST_WHEN_BEHIND * (now - started), _SHORTEST_REST_WHEN_BEHIND)
            else:
                until = max(self._rest_until, now - _BURST_SECONDS) + _REST * (now - started)
            self._rest_until = min(until, now + _LONGEST_REST)
        elif not heartbeat.behind:
            self._rest_until = min(self._rest_until, time.monotonic() + _BURST_SECONDS)

    def _is_due(self, stream: str, sequence: int | None, heartbeat: Heartbeat) -> bool:
        look = self._looks.get(stream, _Look())
        rested = heartbeat.finish or heartbeat.now - look.at >= _QUIET_SECONDS
        return look.sequence != sequence or look.next_due <= heartbeat.labels_until or (look.held and rested)

    def _advance(self, heartbeat: Heartbeat) -> None:
        """Now and then, raise the streams' committed offsets on the labels topic, in one transaction."""
        for name in heartbeat.streams:
            self._positions[name] = self._positions.get(name, {}) | heartbeat.label_positions
        if not (heartbeat.finish or heartbeat.last or heartbeat.now - self._advanced_at >= _QUIET_SECONDS):
            return
        if due := [name for name, positions in self._positions.items() if positions != self._committed.get(name)]:
            columns = streams.c.name, streams.c.sequence, streams.c.committed, streams.c.done
            query = sql.select(*columns).where(streams.c.name.in_(due)).order_by(streams.c.name).with_for_update()
            with self._store.ledger.database.writing() as connection:
                for row in connection.execute(query).all():
                    self._store.check_not_restored(row.name, row.sequence)
                    progress = Progress(row.committed, row.done)
                    progress.advance(self._positions[row.name])
                    connection.execute(streams.update().where(streams.c.name == row.name), progress.columns())
        self._committed, self._advanced_at = dict(self._positions), heartbeat.now

    def _strategy(self, step: StreamTransaction) -> Strategy:
        if step.name not in self._strategies:
            self._strategies[step.name] = self._strategy_for(step.settings)
        return self._strategies[step.name]
