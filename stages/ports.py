"""What the stages need of storage. `ledger.stores` has one store for each."""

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

    def find(self, keys: Collection[int]) -> dict[int, Sample]: ...
    def put(self, samples: Iterable[Sample]) -> None: ...
    def delete(self, keys: Collection[int]) -> None: ...
    def among(self, keys: Keys) -> Mask: ...
    def keys_of(self, *, task: str | None = None, sources: Collection[str] | None = None) -> list[int]: ...
    def places(self) -> Iterable[tuple[int, str | None, float | None]]:
        """Each sample's key, source and time."""

    def between(self, source: str, start: float, end: float) -> list[Sample]:
        """Return the samples whose `time` lies in this range, ends included."""

    def covers(self, sources: Collection[str], start: float, end: float) -> list[Cover]:
        """Return those that touch this range."""

    def held_out(self) -> list[int]: ...
    def held_out_samples(self) -> Sequence[HeldOutSample]:
        """Return those whose features have come."""

    def standing(self) -> Iterable[tuple[int, str, Target]]:
        """Return the key, task and label of each labelled sample that has a source."""

    def annotators(self, most: int) -> list[tuple[int, str]]:
        """The keys of the latest labels, oldest first, with who gave each."""

    def extractors(self) -> list[tuple[str, str | None]]:
        """Return the extractors, the one with most labels first, each with the `uri` of one of its samples."""

    def own_features(self, keys: list[int], extractor: str) -> dict[int, Floats]: ...
    def touched_by(self, annotator: str) -> list[int]:
        """The keys of the samples that may have this name in their history."""

    def counts(self, task: str | None) -> Iterable[tuple[Target, str, int]]:
        """How many samples have each label and origin."""

    def add_features(self, samples: Candidates, keys: Collection[int], may_have: Collection[int]) -> set[int]:
        """Store what these keys lack, and return those that lacked any. Those not in `may_have` lack all."""

    def drop_context(self, keys: Collection[int]) -> None:
        """Leave these samples only their own features."""

    def changes(self, after: int, until: int) -> Iterator[LabelRows]:
        """Those between two revisions, a few at a time."""


class RequestStore(Protocol):
    def find(self, keys: Collection[int]) -> dict[int, Request]: ...
    def put(self, requests: Iterable[Request]) -> None: ...
    def were_made(self, keys: Keys, contents: Keys) -> Mask:
        """Which of these samples have been asked about, by their id or their vector."""

    def newest_open_keys(self) -> Keys: ...
    def next_due(self) -> float | None: ...
    def overdue(self, now: float) -> list[int]: ...
    def tied(self) -> list[int]: ...
    def wanting_tie_break(self, limit: int) -> list[int]: ...
    def of_several_votes(self, first_number: int) -> list[int]:
        """The labelled requests from that one on whose votes could be split."""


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
        """Return those that fall to one of several workers."""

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
    @property
    def pool(self) -> CandidatePool: ...
    def take_shortlists(self) -> Iterator[Shortlist]:
        """Each is given once."""


class VersionStore(Protocol):
    def serving(self) -> Model: ...
    def newest(self) -> Model: ...
    def get(self, number: int) -> Model: ...
    def note(self, number: int) -> VersionNote: ...
    def last_number(self) -> int: ...
    def kept(self) -> list[int]:
        """The numbers of those that still have weights."""

    def add(self, note: VersionNote, model: Model | None) -> None: ...
    def rewrite(self, model: Model) -> None: ...
    def prune(self, numbers: Collection[int]) -> None: ...
    def training(self) -> TrainState: ...
    def save_training(self, state: TrainState) -> None: ...


class SpendingStore(Protocol):
    demand: Demand
    """The stream's, which the commit stores."""

    def read(self) -> Spending:
        """Return what the job and this stream have spent."""

    def pay(self, at: float, labels: int, money: float, *, capped: bool) -> None:
        """If others have used up a cap meanwhile, a `capped` payment makes the transaction start again."""


class ColumnStore(Protocol):
    def read(self) -> StreamColumns: ...
    def change(self, change: Callable[[StreamColumns], StreamColumns]) -> StreamColumns:
        """From what they are once no other shard is changing them. Others then wait for the commit."""


class StoredShard(Protocol):
    progress: Progress
    owed_ranges: list[OffsetRange]

    @property
    def state(self) -> ShardState: ...


class ShardStore(Protocol):
    """A stream's shards, as its own transaction sees them."""

    def recent_rows(self) -> list[Rows]: ...
    def have_seen(self, keys: Keys) -> Mask: ...
    def has_had_links(self) -> bool: ...
    def lock(self) -> Sequence[StoredShard]:
        """Score waits until the commit, which stores their changes."""


class Journal(Protocol):
    def rules(self) -> Rules: ...
    def has(self, edit: Edit) -> bool: ...
    def add(self, edit: Edit, *, sent: bool) -> None: ...


class Outbox(Protocol):
    outputs: Outputs
    """What this transaction has to send."""

    def rewrite(self, change: Callable[[Message], Message | None]) -> None:
        """Change or drop what was committed earlier, and has not been sent yet."""

    def drop_letters(self, unwanted: Callable[[DeadLetter], bool]) -> None:
        """From the dead letters that the ledger keeps."""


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
        """Which have a label or a request."""

    def standing_labels(self, keys: Keys) -> dict[int, Target | None]:
        """For those of them that have a history."""


class ShardOutput(NamedTuple):
    shortlist: Shortlist
    outputs: Outputs


class Shards(Protocol):
    """Runs transactions on a worker's shards. Nothing is done for one of an earlier generation."""

    def run(self, shard: Shard, act: Callable[[StreamView, StoredShard], ShardOutput]) -> None: ...
    def read(self, shard: Shard, act: Callable[[StreamView, StoredShard], _Result]) -> _Result: ...
    def save(self, positions: Mapping[Shard, Mapping[Partition, int]]) -> int:
        """With their offsets raised, and with their recent rows, whose bytes it returns.

        No other commit saves those, since most of a fast stream's are soon forgotten.
        """

    def owed(self, shards: Collection[Shard]) -> dict[Shard, tuple[list[OffsetRange], Collection[TaskKey]]]:
        """Their ranges, if any, and the tasks that have a model."""

    def silent(self, now: float) -> list[Shard]:
        """Those in which the silence of a source may have ended an event."""

    def held(self) -> list[Shard]: ...
    def forget_older(self, current: Collection[Shard]) -> None: ...
