"""One transaction on a stream, in which Decide, Train and the commands change it."""

from collections import Counter
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from ..labeling.classes import NO_CLASSES, Classes, classes_of
from ..labeling.kinds import TaskKind, task_kind
from ..labeling.stats import StreamStats
from ..labeling.stats.record import added
from ..learning.columns.task_columns import TaskColumns
from ..learning.data.validation import commonest_widths
from ..schemas.codecs.outputs import problem_events, without_source
from ..schemas.extraction import FIRST_DATE
from ..schemas.reading_counts import ERASED
from ..schemas.records import DeadLetter
from ..schemas.settings import Settings, StreamSettings
from ..schemas.tasks import TaskKey
from .ports import (
    CandidateStore,
    ChunkStore,
    ColumnStore,
    Journal,
    LabelStore,
    Outbox,
    RequestStore,
    ShardStore,
    SourceStore,
    SpendingStore,
    VersionStore,
)
from .progress import Progress


@dataclass
class StreamWork:
    """`job` has the job's settings, and `progress` is that on the labels topic."""

    name: str
    now: float
    job: Settings
    settings: StreamSettings
    stats: StreamStats
    progress: Progress
    labels: LabelStore
    requests: RequestStore
    candidates: CandidateStore
    versions: VersionStore
    spending: SpendingStore
    shards: ShardStore
    journal: Journal
    outbox: Outbox
    columns: ColumnStore
    sources: SourceStore
    chunks: ChunkStore
    _classes: dict[str, Classes] = field(default_factory=dict)

    @property
    def final_widths(self) -> dict[TaskKey, int]:
        """The widths that no count of samples can overrule."""
        return self.stats.training.final_widths | self.settings.fixed_widths

    @property
    def widths(self) -> dict[TaskKey, int]:
        return commonest_widths(self.stats.intake.widths) | self.final_widths

    @property
    def task_columns(self) -> dict[TaskKey, TaskColumns]:
        return self.columns.read().at(self.widths)

    def classes(self, task: str) -> Classes:
        held = self._classes.get(task)
        if held is None or held.table is not self.stats.classes.get(task, NO_CLASSES):
            held = self._classes[task] = classes_of(task, self.stats, self.settings)
        return held

    def kind(self, task: str) -> TaskKind:
        return task_kind(self.classes(task))

    def refuse(self, letters: Sequence[DeadLetter]) -> None:
        if letters:
            self.outbox.outputs.letters += letters
            self.stats.dead_letters = added(self.stats.dead_letters, Counter(each["reason"] for each in letters))

    def erase_sources(self, keys: Collection[int] | None = None) -> None:
        """Delete the open readings of some sources, or of all, and end their problems."""
        totals, stored = deepcopy(self.stats.readings), self.sources.progress(keys).values()
        if erased := sum(each.counts.open for each in stored):
            totals.note(ERASED, erased)
        self.stats.readings = totals
        ended = [
            (source.name, each._replace(end=max(self.now, each.start) if each.start >= FIRST_DATE else each.start))
            for source in stored
            for each in source.problems
            if each.end is None
        ]
        if ended and self.settings.events:
            self.outbox.outputs.events.append(without_source(problem_events(self.name, ended)))
        self.sources.delete(keys)

    def count_candidates(self) -> None:
        self.stats.picking = self.stats.picking.candidates_counted(int(self.candidates.pool.free.sum()))

    def fit_soon(self) -> None:
        self.stats.backlog = self.stats.backlog.fit_wanted()

    def note_removal(self, *, must_serve: bool = False) -> None:
        """Void the fit that may be under way, and have the next begin at once."""
        self.stats.changes = self.stats.changes.labels_removed()
        if must_serve:
            self.stats.backlog = self.stats.backlog.serving_outdated()
        self.stats.review = self.stats.review.labels_removed(holdout_samples=len(self.labels.held_out()))
        self.fit_soon()

    def expect_features(self) -> None:
        self.stats.changes = self.stats.changes.features_awaited()
