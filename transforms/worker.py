"""What a worker process keeps open between bundles."""

import threading
import uuid
from dataclasses import dataclass, field

from ..connectors.ledger.ledger import Ledger
from ..connectors.ledger.stepper import Stepper
from ..connectors.patience import patiently
from ..connectors.postman import Postman
from ..connectors.router import Router
from ..connectors.source import Source
from ..connectors.topics import open_topics
from ..schemas.settings import Settings

_lock = threading.Lock()
_workers: dict[str, "Worker"] = {}


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.ledger = Ledger(settings, create=True)
        self.topics = open_topics(settings)
        self.router = Router(self.ledger)
        self.stepper = Stepper(self.ledger)
        self.postman = Postman(self.topics, self.ledger)
        self.drained = False
        self.sources: dict[int, tuple[int, Source]] = {}
        """Each lane's source, and the position that its next bundle must start from."""

    def close(self) -> None:
        for _, source in self.sources.values():
            source.close()
        self.topics.close()
        self.ledger.database.close()


@dataclass(frozen=True)
class WorkerHandle:
    """Travels with the transforms, which share one Worker in each process. DoFn instances come and go too often."""

    settings: Settings
    name: str = field(default_factory=lambda: uuid.uuid4().hex)

    def open(self) -> Worker:
        """Raises Outage where `get` would wait."""
        with _lock:
            if self.name not in _workers:
                _workers[self.name] = Worker(self.settings)
            return _workers[self.name]

    def get(self) -> Worker:
        return _workers.get(self.name) or patiently(self.open)

    def close(self) -> None:
        if worker := _workers.pop(self.name, None):
            worker.close()
