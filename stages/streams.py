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

    def run(self, name: str, act: Callable[[StreamWork], _Result]) -> _Result:
        """Call `act` in a transaction that locks the stream, and commit. After a conflict it is called again."""

    def read(self, name: str, act: Callable[[StreamWork], _Result]) -> _Result:
        """Call `act` on the stream as it is at one moment, with no lock, and store nothing. Any thread may do so."""

    def last_seen(self, name: str) -> tuple[int, StreamStats, StreamSettings] | None:
        """Return the stream as this worker's last transaction left it, after a number that rises with each change."""

    def sequences(self) -> dict[str, int]:
        """Return that number for each stream, as the ledger has it now."""

    def waiting(self) -> dict[str, tuple[int, int]]:
        """Return, by stream, the samples that its waiting shortlists stand for, and their bytes."""

    def claims(self, now: float) -> dict[str, Claim]:
        """Return the claim on the job's caps of each stream that may buy, whichever worker has it."""

    def advance(self, positions: Mapping[str, Mapping[Partition, int]]) -> None:
        """Raise these streams' committed offsets on the labels topic."""
