"""One transaction on a stream, in which Decide, Train and the commands change it."""

from collections import Counter
from collections.abc import Collection, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from ..labeling.classes import NO_CLASSES, Classes, classes_of
from ..labeling.kinds import TaskKind, task_kind
from ..labeling.stats import StreamStats
from ..labeling.stats.record import added
from ..learning.columns.task_columns import TaskColumns
from ..learning.data.validation import WidthCounts, add_widths, commonest_widths
from ..schemas.arrays import Keys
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
from .score.offset_ranges import with_all


@dataclass
class StreamWork:
    """Holds one stream's state and stores for the length of a transaction, which commits all changes or none.

    `now` is the transaction's time in seconds. `job` has the job's settings and `settings` the stream's. `progress`
    says which records of the labels topic are done.
    """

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
        """Each task's number of features: the final one, or else the commonest so far."""
        return commonest_widths(self.stats.intake.widths) | self.final_widths

    @property
    def task_columns(self) -> dict[TaskKey, TaskColumns]:
        """The named columns of each task whose samples come as tables."""
        return self.columns.read().at(self.widths)

    def classes(self, task: str) -> Classes:
        """Return a task's classes. Changes to them go into `stats`."""
        classes = self._classes.get(task)
        if classes is None or classes.table is not self.stats.classes.get(task, NO_CLASSES):
            classes = self._classes[task] = classes_of(task, self.stats, self.settings)
        return classes

    def kind(self, task: str) -> TaskKind:
        """Return what reads and compares a task's labels, which are single classes or sets."""
        return task_kind(self.classes(task))

    def refuse(self, letters: Sequence[DeadLetter]) -> None:
        """Send dead letters with the commit, and count them by reason."""
        if letters:
            self.outbox.outputs.letters += letters
            self.stats.dead_letters = added(self.stats.dead_letters, Counter(letter["reason"] for letter in letters))

    def erase_sources(self, keys: Collection[int] | None = None) -> None:
        """Delete the open readings of some sources, or of all, and end their problems."""
        totals, stored = deepcopy(self.stats.readings), self.sources.progress(keys).values()
        if erased := sum(source.counts.open for source in stored):
            totals.note(ERASED, erased)
        self.stats.readings = totals
        ended = [
            (
                source.name,
                problem._replace(end=max(self.now, problem.start) if problem.start >= FIRST_DATE else problem.start),
            )
            for source in stored
            for problem in source.problems
            if problem.end is None
        ]
        if ended and self.settings.events:
            self.outbox.outputs.events.append(without_source(problem_events(self.name, ended)))
        self.sources.delete(keys)

    def count_candidates(self) -> None:
        """Record how many candidates are free to be picked. Call it after changing the pool."""
        self.stats.picking = self.stats.picking.candidates_counted(int(self.candidates.pool.free.sum()))

    def fit_soon(self) -> None:
        """Have the next fit begin at once, however few labels are new."""
        self.stats.backlog = self.stats.backlog.fit_wanted()

    def note_removal(self, *, must_serve: bool = False) -> None:
        """Void the fit that may be under way, and have the next begin at once."""
        self.stats.changes = self.stats.changes.labels_removed()
        if must_serve:
            self.stats.backlog = self.stats.backlog.serving_outdated()
        self.stats.review = self.stats.review.labels_removed(holdout_samples=len(self.labels.held_out()))
        self.fit_soon()

    def expect_features(self) -> None:
        """Have Score look out for samples whose label or request is stored without their features."""
        self.stats.changes = self.stats.changes.features_awaited()

    def count_widths(self, more: WidthCounts) -> None:
        """Add to the stream's counts of samples by task and width."""
        counts = {task: dict(by_width) for task, by_width in self.stats.intake.widths.items()}
        add_widths(counts, more, self.final_widths)
        self.stats.intake = self.stats.intake.widths_counted(counts)

    def read_samples_again(self, purpose: Literal["backfill", "labelled"]) -> None:
        """Have every shard go through all the records that it has read of the samples topic once more."""
        for shard in self.shards.lock():
            shard.owed_ranges = with_all(shard.owed_ranges, purpose, shard.progress.ends())

    def labelled_places(self) -> tuple[Keys, Sequence[str | None], Sequence[float | None]]:
        """Return the keys, the sources and the times of the samples that have a label or a request."""
        keys, sources, times = list(zip(*self.labels.places(), strict=True)) or ((), (), ())
        return np.array(keys, np.int64), sources, times
