"""Imports the periods of a log into a stream, and labels the samples that the job has already met inside them."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial

from ..datasets.columns import listed
from ..labeling.history import Act, Sample
from ..labeling.periods import INSTANT
from ..messaging.edits.editor import Editor
from ..schemas.edits import Change
from ..schemas.errors import LabelsieveError
from ..schemas.extraction import OBJECT, SCENE
from ..schemas.label_sets import members
from ..stages.edits import periods, retraction
from ..stages.edits.periods import GivenPeriod
from ..stages.label_update import label_by_periods
from ..stages.periods.covers import merged
from ..stages.periods.windows import longest_sample
from ..stages.work import StreamWork
from .answer_files import FileLabel
from .period_export import standing_rows
from .sample_times import SampleTimes, last_readings, read_sample_times

_LATER_RECORDING = re.compile(r"(.*)#\d+", re.DOTALL)


@dataclass
class LogImport:
    """A stream's share of a log, from its checks to its result.

    The `unended` rows have an open end and no reading after their start, and are left out. The `standing` ones are
    rows of an export that nobody has changed.
    """

    stream: str
    samples: SampleTimes
    periods: list[GivenPeriod] = field(default_factory=list)
    unended: list[GivenPeriod] = field(default_factory=list)
    standing: int = 0
    _labels_before: dict[int, object] = field(default_factory=dict)

    def propose(self, work: StreamWork) -> list[Change]:
        """Return the changes. Any bad row is an error."""
        if not self.periods:
            return []
        self._labels_before = {each.key: _classes_of(work, each) for each in self._stored_samples(work)}
        return [*self._shortened(work), *periods.propose(work, self.periods)[0]]

    def label_earlier_samples(self, work: StreamWork) -> tuple[int, int]:
        """Label the samples that only their topic holds. Return how many labels have changed, and how many not."""
        for source, start, end in self._ranges(gap=longest_sample(work)):
            if others := self.samples.only_on_topic(work, source, start, end):
                label_by_periods(work, source, start, end, others)
        stored = self._stored_samples(work)
        self.samples.add(stored)
        changed = [each for each in stored if _classes_of(work, each) != self._labels_before.get(each.key)]
        in_periods = {each.key for each in stored if any(e.act == Act.IN_IMPORTED_PERIOD for e in each.history)}
        return len(changed), len(in_periods - {each.key for each in changed})

    @property
    def rows(self) -> list[GivenPeriod]:
        """The periods, with one for a row that applies to several tasks."""
        return list({each._replace(task=""): each for each in self.periods}.values())

    def empty_periods(self) -> list[GivenPeriod]:
        return [each for each in self.rows if not self.samples.any_between(each.source, each.start, each.end)]

    def unnamed_recordings(self) -> list[str]:
        """Return the later recordings of the log's sources, such as `pump#2`, that have samples in their periods."""
        by_source = self._by_source()
        return [
            name
            for name in self.samples.sources
            if name not in by_source and (later := _LATER_RECORDING.fullmatch(name))
            if any(self.samples.any_between(name, each.start, each.end) for each in by_source.get(later[1], ()))
        ]

    def _by_source(self) -> dict[str, list[GivenPeriod]]:
        by_source = defaultdict(list)
        for period in self.periods:
            by_source[period.source].append(period)
        return by_source

    def _ranges(self, gap: float = 0) -> list[tuple[str, float, float]]:
        return [
            (source, start, end)
            for source, own in self._by_source().items()
            for start, end in merged([(each.start, max(each.end, each.start + INSTANT)) for each in own], gap)
        ]

    def _stored_samples(self, work: StreamWork) -> list[Sample]:
        """Return those in the ledger that reach into a period."""
        found = {
            each.key: each
            for source, start, end in self._ranges()
            for each in work.labels.between(source, start - longest_sample(work), end)
            if each.time is not None and start - (each.seconds or INSTANT) < each.time < end
        }
        return [each for each in found.values() if not each.is_imported_period]

    def _shortened(self, work: StreamWork) -> Sequence[Change]:
        """Retract the periods to which the log now gives an earlier end, as when an open one has been closed."""
        ends: defaultdict[tuple[object, ...], list[float]] = defaultdict(list)
        for each in self.periods:
            ends[each.source, each.task, each.start, members(each.label.casefold())].append(each.end + INSTANT)
        too_long = [
            row.key
            for row in standing_rows(work, self._by_source())
            if row.is_from_log
            and row.end > max(ends.get((row.source, row.task, row.start, members(row.label.casefold())), [math.inf]))
        ]
        return retraction.propose(work, None, too_long)[0] if too_long else []


def plan_log_import(editor: Editor, stream: str, rows: Sequence[FileLabel], source: str | None) -> LogImport:
    """Give each row its source, its task and its end. `source` is for the rows that name none."""
    samples = read_sample_times(editor.topics, stream, [row.period for row in rows if row.period])
    return editor.streams.read(stream, partial(_plan, rows=rows, source=source, samples=samples))


def _plan(work: StreamWork, rows: Sequence[FileLabel], source: str | None, samples: SampleTimes) -> LogImport:
    plan, latest = LogImport(work.name, samples), last_readings(work, samples)
    tasks_of, standing = cache(partial(_tasks_of, work, samples)), set()
    if any(row.period and row.period.exported_id for row in rows):
        standing = {_as_written(each.id, each.source, each.start, each.end, each.label) for each in standing_rows(work)}
    for _, given, period in rows:
        if period is None:
            continue
        own = period.source or source or _only_source(work.name, sorted(latest), given.place)
        if _as_written(period.exported_id, own, period.start, period.end, given.label) in standing:
            plan.standing += 1
            continue
        end = latest.get(own, -math.inf) if period.end == math.inf else period.end
        row = GivenPeriod(given.place, own, period.start, end, given.label, "", given.annotator, given.unknown_classes)
        if end < period.start:
            plan.unended.append(row)
        else:
            plan.periods += [row._replace(task=task) for task in ([given.task] if given.task else tasks_of(own))]
    return plan


def _as_written(period_id: str | None, source: str, start: float, end: float, label: str) -> tuple[object, ...]:
    return period_id, source, round(start, 5), round(end, 5), members(label)


def _only_source(stream: str, sources: list[str], place: str) -> str:
    if len(sources) != 1:
        has = f"has {listed(sources)}" if sources else "has none yet"
        raise LabelsieveError(f"{place}: names no source, and {stream!r} {has}; give --source or --source-column")
    return sources[0]


def _tasks_of(work: StreamWork, samples: SampleTimes, source: str) -> list[str]:
    """Of a scene and its objects, a row means the scene unless it names a task."""
    for tasks in samples.tasks_of(source), set(work.stats.intake.tasks):
        if tasks - {OBJECT}:
            return sorted(tasks - {OBJECT})
    return [SCENE if work.settings.video and not work.settings.sensor else "default"]


def _classes_of(work: StreamWork, sample: Sample) -> object:
    return work.kind(sample.task).current_ids(sample.label.target)
