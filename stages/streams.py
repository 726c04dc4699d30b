"""How Extract, Decide and Train reach a stream's state. `ledger/stores/streams.py` does it in SQL."""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar

from ..labeling.spending import Claim
from ..labeling.stats import StreamStats
from ..schemas.partition import Partition
from ..schemas.settings import StreamSettings
from .work import StreamWork

_Result = TypeVar("_Result")


class Streams(Protocol):
    """Runs transactions on a worker's streams."""

    clock: Callable[[], float]

    def run(self, name: str, act: Callable[[StreamWork], _Result]) -> _Result: ...
    def read(self, name: str, act: Callable[[StreamWork], _Result]) -> _Result:
        """With no lock, and storing nothing. Any thread may call it."""

    def last_seen(self, name: str) -> tuple[int, StreamStats, StreamSettings] | None:
        """As this worker's last transaction left it. The number rises with each change."""

    def sequences(self) -> dict[str, int]:
        """Those numbers as they are now."""

    def waiting(self) -> dict[str, tuple[int, int]]:
        """The samples that each stream's shortlists stand for, and their bytes."""

    def claims(self, now: float) -> dict[str, Claim]:
        """Return those of all the job's streams that may buy, whichever worker has them."""

    def advance(self, positions: Mapping[str, Mapping[Partition, int]]) -> None:
        """Raise these streams' committed offsets on the labels topic."""
