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
"""The source in the name of a later recording, such as `pump#2`."""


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
        self._labels_before = {sample.key: _classes_of(work, sample) for sample in self._stored_samples(work)}
        return [*self._shortened(work), *periods.propose(work, self.periods)[0]]

    def label_earlier_samples(self, work: StreamWork) -> tuple[int, int]:
        """Label the samples that only their topic holds. Return how many labels have changed, and how many not."""
        for source, start, end in self._ranges(gap=longest_sample(work)):
            if others := self.samples.only_on_topic(work, source, start, end):
                label_by_periods(work, source, start, end, others)
        stored = self._stored_samples(work)
        self.samples.add(stored)
        changed = [sample for sample in stored if _classes_of(work, sample) != self._labels_before.get(sample.key)]
        in_periods = {
            sample.key for sample in stored if any(entry.act == Act.IN_IMPORTED_PERIOD for entry in sample.history)
        }
        return len(changed), len(in_periods - {sample.key for sample in changed})

    @property
    def rows(self) -> list[GivenPeriod]:
        """The periods, with one for a row that applies to several tasks."""
        return list({period._replace(task=""): period for period in self.periods}.values())

    def empty_periods(self) -> list[GivenPeriod]:
        """Return the rows into which no sample reaches."""
        return [row for row in self.rows if not self.samples.any_between(row.source, row.start, row.end)]

    def unnamed_recordings(self) -> list[str]:
        """Return the later recordings of the log's sources, such as `pump#2`, that have samples in their periods."""
        by_source = self._by_source()
        return [
            name
            for name in self.samples.sources
            if name not in by_source and (later := _LATER_RECORDING.fullmatch(name))
            if any(self.samples.any_between(name, row.start, row.end) for row in by_source.get(later[1], ()))
        ]

    def _by_source(self) -> dict[str, list[GivenPeriod]]:
        by_source = defaultdict(list)
        for period in self.periods:
            by_source[period.source].append(period)
        return by_source

    def _ranges(self, gap: float = 0) -> list[tuple[str, float, float]]:
        """Return each source's periods, merged where they are within `gap` seconds of each other."""
        return [
            (source, start, end)
            for source, rows in self._by_source().items()
            for start, end in merged([(row.start, max(row.end, row.start + INSTANT)) for row in rows], gap)
        ]

    def _stored_samples(self, work: StreamWork) -> list[Sample]:
        """Return those in the ledger that reach into a period."""
        by_key = {
            sample.key: sample
            for source, start, end in self._ranges()
            for sample in work.labels.between(source, start - longest_sample(work), end)
            if sample.time is not None and start - (sample.seconds or INSTANT) < sample.time < end
        }
        return [sample for sample in by_key.values() if not sample.is_imported_period]

    def _shortened(self, work: StreamWork) -> Sequence[Change]:
        """Retract the periods to which the log now gives an earlier end, as when an open one has been closed."""
        ends: defaultdict[tuple[object, ...], list[float]] = defaultdict(list)
        for period in self.periods:
            ends[period.source, period.task, period.start, members(period.label.casefold())].append(
                period.end + INSTANT
            )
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
    """Sort a log's rows into the periods to import, those that stand already, and those that have no end yet."""
    plan, latest = LogImport(work.name, samples), last_readings(work, samples)
    tasks_of, standing = cache(partial(_tasks_of, work, samples)), set()
    # Only a file from `labels export --periods` can hold rows that stand already.
    if any(row.period and row.period.exported_id for row in rows):
        standing = {
            _as_written(exported.id, exported.source, exported.start, exported.end, exported.label)
            for exported in standing_rows(work)
        }
    for _, label, period in rows:
        if period is None:
            continue
        row_source = period.source or source or _only_source(work.name, sorted(latest), label.place)
        if _as_written(period.exported_id, row_source, period.start, period.end, label.label) in standing:
            plan.standing += 1
            continue
        end = latest.get(row_source, -math.inf) if period.end == math.inf else period.end
        row = GivenPeriod(
            label.place, row_source, period.start, end, label.label, "", label.annotator, label.unknown_classes
        )
        if end < period.start:
            plan.unended.append(row)
        else:
            plan.periods += [row._replace(task=task) for task in ([label.task] if label.task else tasks_of(row_source))]
    return plan


def _as_written(period_id: str | None, source: str, start: float, end: float, label: str) -> tuple[object, ...]:
    """Return what is compared to tell whether a row of an export has been changed."""
    return period_id, source, round(start, 5), round(end, 5), members(label)


def _only_source(stream: str, sources: list[str], place: str) -> str:
    if len(sources) != 1:
        has = f"has {listed(sources)}" if sources else "has none yet"
        raise LabelsieveError(f"{place}: names no source, and {stream!r} {has}; give --source or --source-column")
    return sources[0]


def _tasks_of(work: StreamWork, samples: SampleTimes, source: str) -> list[str]:
    """Return the tasks that a row of this source labels if it names none.

    Of a scene and its objects, that is the scene.
    """
    for tasks in samples.tasks_of(source), set(work.stats.intake.tasks):
        if tasks - {OBJECT}:
            return sorted(tasks - {OBJECT})
    return [SCENE if work.settings.video and not work.settings.sensor else "default"]


def _classes_of(work: StreamWork, sample: Sample) -> object:
    return work.kind(sample.task).current_ids(sample.label.target)
