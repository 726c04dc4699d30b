"""What the stages need of storage, as protocols. `ledger.stores` has one store for each.

A store belongs to one transaction on one stream. A `key` is the 64-bit hash of a sample's id or a source's name.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

from ..labeling.history import Sample
from ..labeling.requests import Request
from ..labeling.spending import Demand, Spending
from ..labeling.stats import StreamStats
from ..labeling.targets import Target
from ..learning.columns.stream_columns import StreamColumns
from ..learning.data.rows import Rows
from ..learning.models.model import Model
from ..learning.selection.candidate_pool import CandidatePool
from ..learning.selection.candidates import Candidates
from ..learning.training.state import TrainState
from ..schemas.arrays import Floats, Keys, Mask
from ..schemas.edits import Edit
from ..schemas.elements import Message, Outputs
from ..schemas.partition import Partition, Shard
from ..schemas.problems import Problem
from ..schemas.reading_counts import ReadingCounts
from ..schemas.records import DeadLetter, VersionNote
from ..schemas.settings import StreamSettings
from ..schemas.tasks import TaskKey
from .edits.rules import Rules
from .periods.chunks import Chunk
from .progress import Progress
from .score.offset_ranges import OffsetRange
from .score.state import ShardState, Shortlist

_Result = TypeVar("_Result")
_Chunk = TypeVar("_Chunk", bound=Chunk)


class LabelRows(NamedTuple):
    """Samples of one task, with their labels and features."""

    task: TaskKey
    keys: Sequence[int]
    ids: Sequence[str]
    targets: Sequence[Target | None]
    origins: Sequence[str]
    seen_at: Sequence[int]
    sources: Sequence[str | None]
    times: Sequence[float | None]
    blocks: dict[str, Floats]


class Cover(NamedTuple):
    """The time that a sample's request or labels are about."""

    key: int
    sample_id: str
    task: str
    source: str
    end_time: float | None
    covers_from: float
    covers_to: float


class HeldOutSample(NamedTuple):
    """Where a sample of the holdout set lies, and the `content` key of its features under one extractor.

    It `is_measured` if several features have too many digits to be counts, grades or categories.
    """

    sample_id: str
    source: str | None
    time: float | None
    end_time: float | None
    content: int
    is_measured: bool


class LabelStore(Protocol):
    """The samples that have had a request or a label, and their features."""

    def find(self, keys: Collection[int]) -> dict[int, Sample]:
        """Return the samples that have these keys, by key."""

    def put(self, samples: Iterable[Sample]) -> None: ...
    def delete(self, keys: Collection[int]) -> None: ...
    def among(self, keys: Keys) -> Mask:
        """Return which of these keys are stored."""

    def keys_of(self, *, task: str | None = None, sources: Collection[str] | None = None) -> list[int]:
        """Return the keys of all samples, or of those of a task or of some sources."""

    def places(self) -> Iterable[tuple[int, str | None, float | None]]:
        """Return each sample's key, source and time."""

    def between(self, source: str, start: float, end: float) -> list[Sample]:
        """Return the samples whose `time` lies in this range, ends included."""

    def covers(self, sources: Collection[str], start: float, end: float) -> list[Cover]:
        """Return the covered times of these sources that touch this range."""

    def held_out(self) -> list[int]:
        """Return the keys of the holdout set."""

    def held_out_samples(self) -> Sequence[HeldOutSample]:
        """Return the samples of the holdout set whose features have come."""

    def standing(self) -> Iterable[tuple[int, str, Target]]:
        """Return the key, task and label of each labelled sample that has a source."""

    def annotators(self, most: int) -> list[tuple[int, str]]:
        """Return the keys of the latest labels, oldest first, with who gave each."""

    def extractors(self) -> list[tuple[str, str | None]]:
        """Return the extractors, the one with most labels first, each with the `uri` of one of its samples."""

    def own_features(self, keys: list[int], extractor: str) -> dict[int, Floats]:
        """Return, by key, the samples' features under one extractor, without their context."""

    def touched_by(self, annotator: str) -> list[int]:
        """Return the keys of the samples that may have this name in their history."""

    def counts(self, task: str | None) -> Iterable[tuple[Target, str, int]]:
        """Return each label and origin, with how many samples have them."""

    def add_features(self, samples: Candidates, keys: Collection[int], may_have: Collection[int]) -> set[int]:
        """Store what these keys lack, and return those that lacked any. Those not in `may_have` lack all."""

    def drop_context(self, keys: Collection[int]) -> None:
        """Leave these samples only their own features."""

    def changes(self, after: int, until: int) -> Iterator[LabelRows]:
        """Yield the samples that changed between two revisions, a few at a time."""


class RequestStore(Protocol):
    """A stream's requests, by the keys of their samples."""

    def find(self, keys: Collection[int]) -> dict[int, Request]: ...
    def put(self, requests: Iterable[Request]) -> None: ...
    def were_made(self, keys: Keys, contents: Keys) -> Mask:
        """Return which of these samples have been asked about, by their id or their vector."""

    def newest_open_keys(self) -> Keys: ...
    def next_due(self) -> float | None:
        """Return when the first open request expires, if any is open."""

    def overdue(self, now: float) -> list[int]:
        """Return the keys of some of the open requests that were due by then."""

    def tied(self) -> list[int]: ...
    def wanting_tie_break(self, limit: int) -> list[int]: ...
    def of_several_votes(self, first_number: int) -> list[int]:
        """Return the keys of the labelled requests from that one on whose votes could be split."""


class StoredSource(NamedTuple):
    """A source of readings. `read` has, by partition, the offset below which its records have been taken in."""

    name: str
    read: dict[str, int]
    counts: ReadingCounts
    problems: list[Problem]
    state: bytes


class SourceStore(Protocol):
    """The sources of readings, by the keys of their names. Without keys, a method is about all of them."""

    def of_slot(self, slot: int, slots: int) -> list[StoredSource]:
        """Return the sources that fall to the worker number `slot` out of `slots`."""

    def progress(self, keys: Collection[int] | None = None) -> dict[str, StoredSource]:
        """Return them by name, without their `state`."""

    def put(self, changed: Iterable[StoredSource]) -> None: ...
    def delete(self, keys: Collection[int] | None = None) -> None: ...


class ChunkStore(Protocol):
    """Readings and samples, kept by source and time, so that stretches can be shown, labelled and cut anew.

    Recent chunks make room for newer ones. Labelled chunks last, until they pass a limit of their own.
    """

    def add_recent(self, chunk: Chunk) -> None: ...
    def add_labelled(self, source: str, chunk: Chunk) -> None: ...
    def recent(self, kind: type[_Chunk], source: str, start: float, end: float) -> Iterator[_Chunk]:
        """Return the rows of a source in this range of time, ends included."""

    def labelled(self, kind: type[_Chunk], source: str, start: float, end: float) -> Iterator[_Chunk]: ...
    def all_labelled(self, kind: type[_Chunk]) -> Iterator[tuple[str, _Chunk]]:
        """Yield them with their sources, by source and then by time."""

    def all_recent(self, kind: type[_Chunk], newest: int | None = None) -> Iterator[_Chunk]:
        """Yield them oldest first, perhaps only so many of the `newest`."""

    def every(self, kind: type[_Chunk]) -> Iterator[_Chunk]: ...
    def rewrite(
        self, kind: type[_Chunk], kept_rows: Callable[[_Chunk], Mask], sources: Collection[int] | None = None
    ) -> None:
        """Delete all other rows from the chunks that may hold these sources, or from every chunk."""

    def periods_without_readings(self, unusable: Collection[str]) -> int:
        """Count the standing periods that have no kept readings. Those of the `unusable` sources count as none."""

    def recordings(self, tags: Collection[str]) -> dict[str, str]:
        """Return the recording that each of these tags of undated windows stands for. An unknown one is its own."""

    def tags_of(self, recording: str) -> list[str]: ...
    def note_recordings(self, by_tag: Mapping[str, str]) -> None: ...


class CandidateStore(Protocol):
    """The pool of candidates that a stream picks from, and the shortlists that wait to join it."""

    @property
    def pool(self) -> CandidatePool: ...
    def take_shortlists(self) -> Iterator[Shortlist]:
        """Yield the waiting shortlists and delete them, so that each is taken once."""


class VersionStore(Protocol):
    """A stream's model versions, each with a note and perhaps still its weights, and the state of its last fit."""

    def serving(self) -> Model: ...
    def newest(self) -> Model: ...
    def get(self, number: int) -> Model: ...
    def note(self, number: int) -> VersionNote: ...
    def last_number(self) -> int: ...
    def kept(self) -> list[int]:
        """Return the numbers of the versions that still have weights, in order."""

    def add(self, note: VersionNote, model: Model | None) -> None: ...
    def rewrite(self, model: Model) -> None: ...
    def prune(self, numbers: Collection[int]) -> None:
        """Drop these versions' weights. Their notes stay."""

    def training(self) -> TrainState: ...
    def save_training(self, state: TrainState) -> None: ...


class SpendingStore(Protocol):
    """What has been bought by day, across all streams, which the daily and monthly caps limit."""

    demand: Demand
    """The stream's, which the commit stores."""

    def read(self) -> Spending:
        """Return what the job and this stream have spent."""

    def pay(self, at: float, labels: int, money: float, *, capped: bool) -> None:
        """Record a purchase.

        If others have used up a cap meanwhile, a `capped` payment makes the transaction start again.
        """


class ColumnStore(Protocol):
    """The names and categories of the columns of a stream's tables, which all its shards share."""

    def read(self) -> StreamColumns: ...
    def change(self, change: Callable[[StreamColumns], StreamColumns]) -> StreamColumns:
        """Apply a change once no other shard is making one, and return the result. Others wait for the commit."""


class StoredShard(Protocol):
    """One shard's row: the samples records that are done, those to read again, and what it remembers."""

    progress: Progress
    owed_ranges: list[OffsetRange]

    @property
    def state(self) -> ShardState: ...


class ShardStore(Protocol):
    """A stream's shards, as its own transaction sees them."""

    def recent_rows(self) -> list[Rows]: ...
    def have_seen(self, keys: Keys) -> Mask:
        """Return which of these samples any shard remembers."""

    def has_had_links(self) -> bool: ...
    def lock(self) -> Sequence[StoredShard]:
        """Return the shards for changing. Score waits until the commit, which stores their changes."""


class Journal(Protocol):
    """A stream's edits, in order."""

    def rules(self) -> Rules: ...
    def has(self, edit: Edit) -> bool: ...
    def add(self, edit: Edit, *, sent: bool) -> None:
        """Store an edit. Unless it was `sent` already, it still has to go to the edits topic."""


class Outbox(Protocol):
    """The messages that are committed with a transaction, and sent to their topics afterwards."""

    outputs: Outputs
    """What this transaction has to send."""

    def rewrite(self, change: Callable[[Message], Message | None]) -> None:
        """Change or drop what was committed earlier, and has not been sent yet."""

    def drop_letters(self, unwanted: Callable[[DeadLetter], bool]) -> None:
        """Delete some of the dead letters that the ledger keeps."""


class Extraction(Protocol):
    """How far the worker `slot` out of `slots` has got with the readings and frames."""

    slot: int
    slots: int

    def rules(self, stream: str) -> Rules: ...
    def streams(self) -> list[str]:
        """Return those that have sources of readings."""

    def counted(self) -> dict[str, int]:
        """Return, by partition, how far it had read when it last saved."""

    def save(self, read: Mapping[Partition, int]) -> None:
        """Note that every record below these offsets is in a sample that was sent, or in a stored source."""


class StreamView(Protocol):
    """A stream as Decide last left it, with the version that serves."""

    name: str
    settings: StreamSettings
    stats: StreamStats
    model: Model
    rules: Rules
    columns: ColumnStore
    labels: LabelStore
    chunks: ChunkStore

    def has_samples(self, keys: Keys) -> Mask:
        """Return which of these samples have a label or a request."""

    def standing_labels(self, keys: Keys) -> dict[int, Target | None]:
        """Return, by key, the label of those samples that have a history."""


class ShardOutput(NamedTuple):
    """What one commit of a shard gives: a shortlist for Decide, and the messages to send."""

    shortlist: Shortlist
    outputs: Outputs


class Shards(Protocol):
    """Runs transactions on a worker's shards. Nothing is done for one of an earlier generation."""

    def run(self, shard: Shard, act: Callable[[StreamView, StoredShard], ShardOutput]) -> None: ...
    def read(self, shard: Shard, act: Callable[[StreamView, StoredShard], _Result]) -> _Result: ...
    def save(self, positions: Mapping[Shard, Mapping[Partition, int]]) -> int:
        """Save the shards' recent rows and raise their offsets. Return the bytes of rows that were written.

        No other commit saves recent rows, since most of a fast stream's are soon forgotten.
        """

    def owed(self, shards: Collection[Shard]) -> dict[Shard, tuple[list[OffsetRange], Collection[TaskKey]]]:
        """Return, for each shard that has records to read again, their ranges and the tasks that have a model."""

    def silent(self, now: float) -> list[Shard]:
        """Return the shards in which the silence of a source may have ended an event."""

    def held(self) -> list[Shard]:
        """Return the shards whose state this worker has in memory."""

    def forget_older(self, current: Collection[Shard]) -> None:
        """Drop from memory the shards of streams that have since been divided anew."""
