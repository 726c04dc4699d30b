"""When each of a worker's shards commits."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from ...schemas.elements import Batch, Heartbeat
from ...schemas.partition import NO_STREAM, Partition, Shard
from ..listening import Listening
from ..ports import ShardOutput, Shards, StoredShard, StreamView
from .scorer import Scorer
from .work import ShardWork

_Result = TypeVar("_Result")
_ROWS_A_COMMIT = 20_000
_BYTES_A_COMMIT = 16 * 2**20
"""While a backlog is worked off, batches share a commit, whose cost is much the same at any size."""
_BYTES_WAITING = 64 * 2**20
_WAIT_SECONDS = 1
_WAIT_A_SHARD = 0.05
"""In a backlog over many shards, commits would otherwise be all that the worker does."""
_SAVE_SECONDS = 5
_SAVED_BYTES_A_SECOND = 2 * 2**20
_LONGEST_SAVE_SECONDS = 60
"""Recent rows are saved, and the offsets that a restart reads from are raised, less often if they are large."""


class ScoreStage:
    """Holds a worker's closed batches until their shards commit, so that small batches share a transaction."""

    def __init__(self, shards: Shards, clock: Callable[[], float]) -> None:
        self.shards = shards
        self._clock = clock
        self._waiting: dict[Shard, list[Batch]] = {}
        self._waiting_since: dict[Shard, float] = {}
        self._sizes: defaultdict[Shard, Counter[str]] = defaultdict(Counter)
        self._bytes = 0
        self._positions: dict[Shard, dict[Partition, int]] = {}
        self._save_at = 0.0
        self._caught_up_at = math.inf
        self._listening = Listening()
        self._silent: list[Shard] = []

    def add(self, shard: Shard, batch: Batch) -> list[Shard]:
        """Hold a batch for the next commit. Returns the shards that are now due one."""
        self._waiting.setdefault(shard, []).append(batch)
        self._waiting_since.setdefault(shard, self._clock())
        size = self._sizes[shard]
        for piece in batch.pieces:
            size.update(rows=len(piece.samples) + len(piece.rejects), bytes=piece.nbytes)
            self._bytes += piece.nbytes
        if self._bytes > _BYTES_WAITING:
            return list(self._waiting)
        return [shard] if size["rows"] >= _ROWS_A_COMMIT or size["bytes"] >= _BYTES_A_COMMIT else []

    def note(self, heartbeat: Heartbeat) -> list[Shard]:
        """Note how far the topics have been read, and return the shards that are due a commit."""
        of_samples = heartbeat.sample_positions
        for shard in heartbeat.shards:
            # The reserved stream takes the records that were refused on either topic.
            positions = of_samples | heartbeat.label_positions if shard.stream == NO_STREAM else of_samples
            self._positions[shard] = self._positions.get(shard, {}) | positions
        self.shards.forget_older(heartbeat.shards)
        self._listening.note(heartbeat)
        if not heartbeat.behind:
            self._caught_up_at = min(self._caught_up_at, heartbeat.now)
        self._silent = [] if heartbeat.behind else self.shards.silent(heartbeat.now)
        # Which batches are scored together must not depend on the clock in a run that ends.
        wait = math.inf if heartbeat.to_drain else max(_WAIT_SECONDS, _WAIT_A_SHARD * len(self._waiting))
        waited = (shard for shard, since in self._waiting_since.items() if heartbeat.now - since >= wait)
        return list(waited if heartbeat.behind else dict.fromkeys([*self._waiting, *self._silent]))

    def commit(self, shard: Shard) -> None:
        """Score the batches that are waiting."""

        def act(work: ShardWork) -> None:
            work.take(self._waiting.get(shard, []))
            if shard in self._silent:
                work.end_silent_events(max(self._caught_up_at, self._listening.since(work.settings.event_gap)))

        self._run(shard, act, self._positions.get(shard, {}))
        self._silent = [silent for silent in self._silent if silent != shard]
        self._bytes -= self._sizes[shard]["bytes"]
        for by_shard in (self._waiting, self._waiting_since, self._sizes):
            by_shard.pop(shard, None)

    def run(self, shard: Shard, act: Callable[[ShardWork], None]) -> None:
        """Call `act` in a transaction of its own on a shard."""
        self._run(shard, act, self._passed(shard))

    def save(self, heartbeat: Heartbeat) -> None:
        """Now and then, save the recent rows and raise the offsets of all the shards, in one transaction."""
        if heartbeat.finish or heartbeat.last or heartbeat.now >= self._save_at:
            seconds = self._save(heartbeat.shards) / _SAVED_BYTES_A_SECOND
            self._save_at = heartbeat.now + min(max(seconds, _SAVE_SECONDS), _LONGEST_SAVE_SECONDS)

    def save_stream(self, stream: str) -> None:
        """Let Train see the newest rows of this worker's shards."""
        self._save(shard for shard in self.shards.held() if shard.stream == stream)

    def look(self, shard: Shard, act: Callable[[Scorer], _Result]) -> _Result:
        """Call `act` with a scorer whose work is not stored, to score rows without taking them in."""
        return self.shards.read(shard, lambda stream, stored: act(Scorer(stream, stored.state, shard.of)))

    def _run(self, shard: Shard, act: Callable[[ShardWork], None], positions: dict[Partition, int]) -> None:
        def transaction(stream: StreamView, stored: StoredShard) -> ShardOutput:
            work = ShardWork(stream, stored, shard.of, self._clock())
            act(work)
            stored.progress.pass_over(positions)
            return work.finish()

        self.shards.run(shard, transaction)

    def _passed(self, shard: Shard) -> dict[Partition, int]:
        """Return the offsets that a shard is done up to. It has none while batches from before them wait."""
        return {} if shard in self._waiting else self._positions.get(shard, {})

    def _save(self, shards: Iterable[Shard]) -> int:
        return self.shards.save({shard: self._passed(shard) for shard in shards})
