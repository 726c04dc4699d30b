"""What a worker process keeps open between bundles."""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Self

from threadpoolctl import threadpool_limits

from ..ledger.ledger import Ledger
from ..ledger.stores.extraction import SqlExtraction
from ..ledger.stores.memory import MemoryBudget
from ..ledger.stores.shards import SqlShards
from ..ledger.stores.streams import SqlStreams
from ..messaging.edits.journal import send_edits
from ..messaging.housekeeping import Housekeeping
from ..messaging.outbox_sender import OutboxSender
from ..messaging.recovery import recover
from ..messaging.rereader import Rereader
from ..messaging.retry import with_retries
from ..messaging.router import Router
from ..messaging.source import Source
from ..messaging.topics import open_topics
from ..schemas.errors import LabelsieveError, NotAuthorized, Outage
from ..schemas.partition import Shard
from ..schemas.settings import SECRETS, Settings, load_settings
from ..stages.decide.stage import DecideStage
from ..stages.extract.stage import ExtractStage
from ..stages.score.stage import ScoreStage
from ..stages.train.stage import TrainStage
from .open_batches import SlotWindows

_lock = threading.Lock()
_workers: dict[str, "Worker"] = {}
_lent: Settings | None = None


def lend_secrets(settings: Settings) -> None:
    """Workers in this process take their secrets from these settings, and not from the environment."""
    global _lent
    _lent = settings


class Slot:
    """Holds the stages' state for the shards and streams that fall to one of the job's parallel workers.

    A job of parallelism n has n slots, as on Flink. One process may run several, which then share a `Worker`.
    """

    def __init__(self, worker: "Worker", number: int) -> None:
        ledger, memory = worker.ledger, MemoryBudget(worker.ledger.settings.worker_memory_mb)
        self.windows = SlotWindows(ledger.settings_of)
        self.streams = SqlStreams(ledger, worker.clock, as_job=True, memory=memory)
        self.shards = SqlShards(ledger, self.streams.loaded, worker.clock, memory)
        extraction = SqlExtraction(ledger, number, worker.slot_count)
        self.extract = ExtractStage(extraction, self.streams, ledger.settings_of, worker.topics.send)
        self.score = ScoreStage(self.shards, worker.clock)
        self.rereader = Rereader(worker.topics, self.score)
        self.decide = DecideStage(self.streams, live=worker.live)
        self.train = TrainStage(self.streams, self.score.save_stream, background=worker.live)
        self.housekeeping = worker.housekeeping
        self.sender = OutboxSender(worker.topics, ledger)
        self.labels_waiting: Counter[Shard] = Counter()
        """Of the shards whose last batch had labels, the rows since Decide last took any in."""


@dataclass
class ReadAttempt:
    """One pass over a reader's partitions from the committed offsets. `sent` counts its events by slot."""

    source: Source
    router: Router
    token: int = -1
    attempt: str = field(default_factory=lambda: uuid.uuid4().hex)
    sent: dict[int, int] = field(default_factory=dict)


class Worker:
    """Holds one process's ledger, topics, readers and slots. Opening it takes back what a restored ledger lacks.

    A `live` worker fits in the background. Any other fits in line, so that the same input gives the same result.
    """

    def __init__(self, settings: Settings, slots: int, clock: Callable[[], float], *, live: bool) -> None:
        self.slot_count, self.clock, self.live = slots, clock, live
        with ExitStack() as undo:
            self.ledger = undo.enter_context(Ledger(settings, create=True))
            self.topics = undo.enter_context(open_topics(settings, self.ledger))
            for topic in settings.raw_topics:
                try:
                    self.topics.create(topic)
                except NotAuthorized:
                    # A job that reads someone else's topic may have no right to one of its own.
                    if topic not in settings.inputs:
                        raise
            recover(self.topics, SqlStreams(self.ledger, clock, as_job=True), slots)
            send_edits(self.ledger, self.topics)
            self.housekeeping = Housekeeping(self.topics, self.ledger)
            undo.pop_all()
        self.finished = False
        self.readers: dict[str, ReadAttempt] = {}
        self._slots: dict[str, Slot] = {}

    def slot(self, name: str) -> Slot:
        return self._slots.get(name) or self._slots.setdefault(name, Slot(self, int(name.partition("/")[0])))

    @property
    def commits(self) -> int:
        """How much work all stages have done. A run ends once a heartbeat leaves it unchanged."""
        return sum(slot.extract.sends + slot.shards.commits + slot.streams.commits for slot in self._slots.values())

    @property
    def fitting(self) -> bool:
        return any(slot.train.busy for slot in self._slots.values())

    def close(self) -> None:
        for slot in self._slots.values():
            slot.train.close()
            slot.rereader.close()
        for reader in self.readers.values():
            with suppress(Outage):
                self.ledger.note_stop(reader.source.partitions)
            reader.source.close()
        self.topics.close()
        self.ledger.database.close()


@dataclass(frozen=True)
class WorkerHandle:
    """Gives the job's transforms one shared `Worker` in each process. Make one, and pass it to them all.

    The worker holds the ledger, the topics and the stages' state, since DoFn instances come and go too often for that.

    Attributes:
        settings: The job's settings.
        slots: A name for each of the job's parallel workers, as `number/count/suffix`, numbered from 0. The suffix may
            be any text, and only steers where a runner places the slot.
        live: Whether the job decides and fits while it reads. Otherwise the same input gives the same result.
        remote: Whether the workers run in other processes, which then supply the `ledger` and `kafka` settings.
        name: What tells this job's worker from any other's in the same process.
    """

    settings: Settings
    slots: tuple[str, ...] = ("0/1/0",)
    live: bool = True
    remote: bool = False
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def without_secrets(cls, settings: Settings, slots: tuple[str, ...]) -> Self:
        """Return a handle for a cluster, which stores and shows its job graph. Each worker supplies the secrets."""
        blank = Settings()
        return cls(settings.model_copy(update={name: getattr(blank, name) for name in SECRETS}), slots, remote=True)

    def open(self, clock: Callable[[], float] | None = None) -> Worker:
        """Return this process's Worker, opening it if need be. Raises Outage where `get` would wait."""
        with _lock:
            if self.name not in _workers:
                settings = self._with_own_secrets() if self.remote else self.settings
                _workers[self.name] = Worker(settings, len(self.slots), clock or time.time, live=self.live)
                if self.remote:
                    threadpool_limits(1)
            return _workers[self.name]

    def get(self) -> Worker:
        """Return this process's Worker, waiting out any outage while it is opened."""
        return _workers.get(self.name) or with_retries(self.open)

    def close(self) -> None:
        """Close this process's Worker, if it is open."""
        if worker := _workers.pop(self.name, None):
            worker.close()

    def _with_own_secrets(self) -> Settings:
        local = _lent or load_settings()
        if local.ledger is None:
            raise LabelsieveError("a worker has no ledger; set LABELSIEVE_LEDGER where the workers run")
        return self.settings.model_copy(update={name: getattr(local, name) for name in SECRETS})
