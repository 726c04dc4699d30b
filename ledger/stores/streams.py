"""A stream's own state, and the transaction in which Decide, Train and the commands change it."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import TypeVar

import sqlalchemy as sql
from sqlalchemy import Connection

from ...labeling.classes import classes_of
from ...labeling.labels import IMPORTED, PUBLISHED, Label
from ...labeling.requests import Request
from ...learning.models.model import Model
from ...learning.selection.candidate_pool import CandidatePool, PoolStatus
from ...schemas.errors import LedgerRestored
from ...schemas.events import Outputs
from ...schemas.records import DeadLetter
from ...schemas.settings import Settings
from ...schemas.stats import StreamStats
from ...stages.decide.decider import Decider
from ...stages.progress import Progress
from ..database.tables import streams
from ..ledger import Ledger, stored_settings
from . import outbox
from .labels import LabelStore
from .outbox import OutboxEntry
from .parts import Parts
from .requests import RequestStore
from .spending import Overspent, spend
from .versions import Versions

_Result = TypeVar("_Result")
_THIS_STREAM = streams.c.name == sql.bindparam("stream")
_LOCK = sql.select(streams.c.sequence, streams.c.committed, streams.c.done).where(_THIS_STREAM).with_for_update()
_UPDATE = streams.update().where(_THIS_STREAM)


class StoredStream:
    """Only a cache: it is good while `sequence` matches the ledger's, and is dropped when a transaction fails."""

    def __init__(self, connection: Connection, name: str, job: Settings | None) -> None:
        """Without `job`, the settings are those that the job last ran with."""
        row = connection.execute(sql.select(streams).where(streams.c.name == name)).one()
        self.name = name
        self.sequence: int = row.sequence
        self.paused: bool = row.paused
        self.pinned: int | None = row.pinned
        self.job = job or Settings.model_validate_json(row.settings)
        self.settings = self.job.for_stream(name)
        self.stats = StreamStats.model_validate_json(row.stats)
        current = stored_settings(job, name) if job else row.settings
        self.columns = {} if current == row.settings else {"settings": current}
        """What is to be written with the next change."""
        self.training = Parts(name, [row.training] if row.training else [])
        self.pool_parts = Parts(name, json.loads(row.layout))
        self.pool: CandidatePool | None = None


class StreamTransaction:
    def __init__(
        self, connection: Connection, stream: StoredStream, progress: Progress, versions: Versions, now: float
    ) -> None:
        self.connection = connection
        self.stream = stream
        self.name, self.stats, self.settings = stream.name, stream.stats, stream.settings
        self.now = now
        self.labels = LabelStore(connection, stream.name)
        self.requests = RequestStore(connection, stream.name)
        self.classes = cache(lambda task: classes_of(task, self.stats, self.settings))
        self.outputs = Outputs()
        self.columns: dict[str, object] = dict(stream.columns)
        self.changed = bool(self.columns)
        self.bought = 0
        self.progress = progress
        self._versions = versions

    @cached_property
    def pool(self) -> CandidatePool:
        if self.stream.pool is None:
            *segments, status = self.stream.pool_parts.load(self.connection) or [None]
            self.stream.pool = CandidatePool(segments, status)
        return self.stream.pool

    @property
    def model(self) -> Model:
        """The version that serves."""
        return self._versions.get(self.connection, self.name, self.stream.pinned or self.stats.model_version)

    @cached_property
    def decider(self) -> Decider:
        return Decider(self.settings, self.stats, lambda: self.pool, self.model)

    @cached_property
    def revision(self) -> int:
        """Read it before changing any label."""
        self.stats.revision += 1
        self.changed = True
        return self.stats.revision

    def put_labels(self, changed: Iterable[Label]) -> None:
        changed = list(changed)
        self.labels.put(changed)
        unfitted = sum(each.revision == self.revision and each.origin is not None for each in changed)
        self.stats.note_unfitted(unfitted, self.now)

    def follow(self, requests: Sequence[Request], *, answered: bool = False) -> None:
        """Store these requests, and give their samples the labels that their votes now add up to.

        Unless they were just `answered`, the votes are old ones, which must not undo a correction.
        """
        if requests and self.revision:
            self.requests.put(requests)
            labels = self.labels.find([request.key for request in requests])
            for request in requests:
                label = labels[request.key]
                if label.task == request.task and (answered or label.origin not in (PUBLISHED, IMPORTED)):
                    label.follow(request, self.stats, self.now)
            self.put_labels(labels.values())

    def pay(self, count: int) -> None:
        stats, self.changed = self.stats, True
        self.bought += count
        stats.spent += count
        if self.settings.price is not None:
            stats.priced, stats.cost = stats.priced + count, stats.cost + count * self.settings.price

    def refuse(self, letters: Sequence[DeadLetter]) -> None:
        self.outputs.letters += letters
        counts = Counter(self.stats.dead_letters) + Counter(letter["reason"] for letter in letters)
        self.stats.dead_letters = dict(counts)

    def save(self) -> None:
        stream = self.stream
        if "pool" in vars(self):
            parts = [*self.pool.segments, PoolStatus(self.pool.status.copy())] if len(self.pool) else []
            self.columns["layout"] = json.dumps(stream.pool_parts.save(self.connection, parts))
            self.stats.candidates = int(self.pool.free.sum())
            self.pool.release()
        stream.sequence, stream.columns = stream.sequence + 1, {}
        row = {"sequence": stream.sequence, "updated_at": self.now, "version": self.stats.model_version}
        row |= {"stream": self.name, "stats": self.stats.model_dump_json(), **self.progress.columns()}  # type: ignore[dict-item]
        self.connection.execute(_UPDATE, row | self.columns)


class StreamStore:
    """Locks a stream's row, reloads its state if anyone else has changed it, acts, and commits.

    A command leaves `as_job` off, and so acts with the job's settings and not its own. `commits` counts the changes.
    """

    def __init__(
        self,
        ledger: Ledger,
        versions: Versions | None = None,
        clock: Callable[[], float] = time.time,
        *,
        as_job: bool = False,
    ) -> None:
        self.ledger = ledger
        self.versions = versions or Versions()
        self.clock = clock
        self.commits = 0
        self.cached: dict[str, StoredStream] = {}
        self._job = ledger.settings if as_job else None
        self._unsent: list[OutboxEntry] = []

    def run(self, name: str, act: Callable[[StreamTransaction], _Result]) -> _Result:
        return self.run_together({name: act})[0]

    def run_together(self, acts: Mapping[str, Callable[[StreamTransaction], _Result]]) -> list[_Result]:
        """One transaction over several streams, in the order of their names."""
        while True:
            try:
                with self.ledger.database.writing() as connection:
                    steps = [self._lock(connection, name) for name in sorted(acts)]
                    results = [acts[step.name](step) for step in steps]
                    entries = [entry for step in steps if step.changed for entry in self._finish(step)]
            except Overspent:
                continue
            self.cached |= {step.name: step.stream for step in steps}
            self.commits += any(step.changed for step in steps)
            self._unsent += entries
            return results

    def check_not_restored(self, name: str, sequence: int) -> None:
        if name in self.cached and sequence < self.cached[name].sequence:
            raise LedgerRestored

    def take_entries(self) -> list[OutboxEntry]:
        """What has been committed for sending since the last call."""
        entries, self._unsent = self._unsent, []
        return entries

    def _lock(self, connection: Connection, name: str) -> StreamTransaction:
        if (row := connection.execute(_LOCK, {"stream": name}).first()) is None:
            raise LedgerRestored
        self.check_not_restored(name, row.sequence)
        # Out of the cache until the commit, so that a failure leaves nothing half changed behind.
        stream = self.cached.pop(name, None)
        if stream is None or stream.sequence != row.sequence:
            stream = StoredStream(connection, name, self._job)
        return StreamTransaction(connection, stream, Progress(row.committed, row.done), self.versions, self.clock())

    def _finish(self, step: StreamTransaction) -> list[OutboxEntry]:
        step.save()
        entries = outbox.put(self.ledger, step.connection, step.name, step.outputs, step.now)
        if step.bought:
            money = step.bought * (step.settings.price or 0)
            spend(self.ledger.database, step.connection, step.name, step.now, step.bought, money, step.stream.job)
        return entries
