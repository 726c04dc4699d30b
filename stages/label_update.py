"""The one way in which labels and requests change.

Answers, published labels and edits all add to samples' histories through a `LabelUpdate`. Its `save` works out what
follows: each standing label and request status, the stream's counts, and the labels of windows under changed periods.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache
from operator import add, sub
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..labeling import votes
from ..labeling.history import (
    HELD_OUT,
    IMPORTED,
    PERIOD,
    PUBLISHED,
    Act,
    History,
    Label,
    Sample,
    own_entries,
    retracted_period_entries,
    standing_label,
    with_period_entry,
)
from ..labeling.periods import covered_time, standing_periods
from ..labeling.requests import Request, cancel, follow_votes
from ..labeling.stats.labels import Annotator, Status
from ..labeling.targets import Target
from ..learning.selection.candidate_pool import Status as PoolStatus
from ..learning.selection.candidates import Candidates
from ..schemas import limits
from ..schemas.extraction import window_seconds
from ..schemas.identity import text_key
from .periods import kept
from .periods.covers import merged
from .periods.windows import has_several_recipes, longest_sample, period_entries
from .work import StreamWork


class _Before(NamedTuple):
    """Holds a sample's state before the update. One that is new has no `label`."""

    label: Label | None
    history: History
    request: Request | None


_NEW = _Before(None, (), None)


class LabelUpdate:
    """Loads some samples and their requests by key, for changing.

    Take a sample with `change` or `add` before touching it or its request, and call `save` once at the end.
    """

    def __init__(self, work: StreamWork, keys: Collection[int]) -> None:
        self.samples = work.labels.find(keys)
        self.requests = work.requests.find(keys) if work.stats.requests.requested else {}
        self._work = work
        self._stored = set(self.samples)
        self._kind = cache(work.kind)
        self._before: dict[int, _Before] = {}
        self._with_features: set[int] = set()
        self._deleted: set[int] = set()
        self._changed_times: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
        """By source, the times whose periods have changed."""
        self._settled: dict[tuple[str, History, str | None], Label] = {}

    def request_of(self, key: int) -> Request | None:
        """Return a sample's request, unless it was cancelled: that one is about an earlier sample with this id."""
        request = self.requests.get(key)
        return request if request and not request.cancelled else None

    def change(self, key: int) -> Sample:
        """Return a loaded sample, and remember how it and its request stand, so that `save` can count the change."""
        sample = self.samples[key]
        if key not in self._before:
            request = self.requests.get(key)
            self._before[key] = _Before(sample.label, sample.history, request and request.copy())
        return sample

    def add(self, sample: Sample) -> Sample:
        """Add a sample unless its key is taken, and return the one that has the key, ready for changing."""
        if self.samples.setdefault(sample.key, sample) is sample:
            request = self.requests.get(sample.key)
            self._before[sample.key] = _Before(None, (), request.copy()) if request else _NEW
            return sample
        return self.change(sample.key)

    def describe(self, sample: Sample) -> None:
        """Let a label that was imported by id alone learn what its sample looks like."""
        stored = self.samples.get(sample.key)
        if stored and not (stored.source or stored.uri or stored.text) and (sample.source or sample.uri or sample.text):
            self.change(stored.key)
            stored.source, stored.time, stored.uri, stored.text = sample.source, sample.time, sample.uri, sample.text

    def delete(self, key: int) -> None:
        """Delete a sample.

        Its request stays, so that the id is not bought again.
        """
        self.change(key).history = ()
        self._deleted.add(key)
        if request := self.request_of(key):
            cancel(request)

    def add_features(self, candidates: Candidates) -> None:
        """Store the candidates' features for the samples that lack them, so that Train takes those up."""
        new = self._work.labels.add_features(candidates, self.samples.keys(), self._stored | self._with_features)
        if not new:
            return
        self._with_features |= new
        for key in sorted(new - self._before.keys()):
            self.change(key)
        contents = dict(zip(candidates.rows.keys.tolist(), candidates.contents.tolist(), strict=True))
        for key in new & self.requests.keys():
            request = self.request_of(key)
            if request and request.content is None:
                request.content = contents[key]
        for task, members in candidates.rows.members.items():
            if seconds := window_seconds(task.extractor):
                self._set_end_times(new.intersection(candidates.rows.keys[members].tolist()), seconds)

    def _set_end_times(self, keys: Iterable[int], seconds: float) -> None:
        for key in keys:
            sample = self.samples[key]
            if sample.time is not None:
                sample.end_time = sample.time + seconds

    def save(self) -> None:
        """Work out the changed samples' labels and requests, count the changes, and store it all."""
        if not self._before:
            return
        work, samples = self._work, [self.samples[key] for key in self._before]
        for sample in samples:
            self._settle(sample)
            if sample.source is not None:
                self._settle_periods(sample, sample.source)
                self._note_retracted_time(sample, sample.source)
        self._count_annotators()
        self._count_requests()
        self._count_labels(samples)
        work.labels.put(sample for sample in samples if sample.key not in self._deleted)
        work.labels.delete(self._deleted)
        work.requests.put(self.requests[key] for key in self._asked())
        self._keep_readings()
        for source, times in self._changed_times.items():
            for start, end in merged(times, longest_sample(work)):
                label_by_periods(work, source, start, end)

    def _asked(self) -> Iterator[int]:
        """Return the keys of the changed samples that have a request."""
        return filter(self.requests.__contains__, self._before)

    def _settle(self, sample: Sample) -> None:
        """Bring a sample's label and request into line with its history. Samples that are alike share the work."""
        request, consensus = self.request_of(sample.key), Label()
        alike = sample.task, sample.history, sample.label.origin
        if not request and (label := self._settled.get(alike)):
            sample.label = label
            return
        kind = self._kind(sample.task)
        if request:
            request.label, request.tied = votes.count_votes(
                request, sample.history, kind, self._work.stats.requests.annotators
            )
            consensus = votes.bought_label(request, sample.history, kind)
        label = standing_label(sample.history, kind, consensus) if sample.history else Label()
        if label.origin:
            sample.label = label
        else:
            # Train takes a label back by the origin that it had.
            sample.label = Label(origin=IMPORTED if sample.label.origin == HELD_OUT else sample.label.origin)
        if request:
            labelled = kind.current(label.target) is not None or label.origin == HELD_OUT
            follow_votes(request, self._before[sample.key].history, sample.history, labelled=labelled)
        else:
            self._settled[alike] = sample.label

    def _settle_periods(self, sample: Sample, source: str) -> None:
        """Bring the sample's periods and covered time up to date, and note where other samples must follow."""
        work, before, request = self._work, self._before[sample.key], self.request_of(sample.key)
        has_periods = any(entry.periods for entry in (*before.history, *sample.history))
        if not (has_periods or request or sample.end_time is not None):
            return
        periods_before, covered_before = sample.periods, (sample.covers_from, sample.covers_to)
        self._refresh_periods(sample, request)
        if (
            (periods_before or sample.periods)
            and self._says_otherwise(sample, periods_before)
            and (has_periods or has_several_recipes(work))
        ):
            self._note_changed_time(source, *covered_before)
            self._note_changed_time(source, sample.covers_from, sample.covers_to)

    def _refresh_periods(self, sample: Sample, request: Request | None) -> None:
        """Work out the time that a sample covers, and how many periods stand because of it."""
        stats = self._work.stats
        covers = covered_time(sample, request, vendor_marks_periods=stats.periods.vendor_marks_periods)
        sample.covers_from, sample.covers_to = covers or (None, None)
        if covers:
            stats.periods = stats.periods.time_covered()
        if own_entries(sample.history):
            sample.periods = len(standing_periods(sample, request, self._kind(sample.task), stats.requests.annotators))
        else:
            sample.periods = 0

    def _says_otherwise(self, sample: Sample, periods_before: int) -> bool:
        """Return whether this update has changed what people say of a sample's time."""
        before, request = self._before[sample.key], self.request_of(sample.key)
        if own_entries(sample.history) != own_entries(before.history) or periods_before != sample.periods:
            return True
        return (request and request.label) != (before.request and before.request.label)

    def _note_changed_time(self, source: str, start: float | None, end: float | None) -> None:
        if start is not None and end is not None:
            self._changed_times[source].append((start, end))

    def _note_retracted_time(self, sample: Sample, source: str) -> None:
        """Note a window whose label from a period was taken back, since that goes for other recipes' windows too."""
        if not (retracted := retracted_period_entries(sample.history)):
            return
        # After a restore the retraction comes first, and the window's time only with its features.
        is_new = sample.key in self._with_features or retracted != retracted_period_entries(
            self._before[sample.key].history
        )
        if is_new and sample.time is not None and sample.end_time is not None and has_several_recipes(self._work):
            self._changed_times[source].append((sample.time, sample.end_time))

    def _keep_readings(self) -> None:
        """Keep the readings of the windows that have just got their features, so that they can be cut anew."""
        margin = kept.readings_margin(self._work)
        if not margin:
            return
        samples, times = [self.samples[key] for key in self._with_features], defaultdict(list)
        for sample in samples:
            if sample.source is not None and sample.time is not None and sample.end_time is not None:
                times[sample.source].append((sample.time - margin, sample.end_time + margin))
        with_new_readings = set()
        for source, ranges in times.items():
            for start, end in merged(ranges):
                if kept.keep_readings(self._work, source, start, end):
                    with_new_readings.add(source)
        self._note_readings_back(with_new_readings, samples)

    def _note_readings_back(self, sources: set[str], samples: list[Sample]) -> None:
        """Count the periods without readings again, now that more readings of these sources are kept."""
        counts = self._work.stats.periods
        if sources and counts.without_readings:
            # New requests keep readings too, but only a period's bring labels back.
            came_back = sources & {sample.source for sample in samples if sample.label.target is not None}
            still_lacking = [source for source in counts.without_channels if source not in came_back]
            self._work.stats.periods = counts.lacking_channels(still_lacking)
            kept.count_without_readings(self._work)

    def _count_annotators(self) -> None:
        """Take each request's old part out of the annotators' records, and put its new part in."""
        stats = self._work.stats
        records = dict(stats.requests.annotators)
        for key in self._asked():
            before = self._before[key]
            for who, part in self._tally(before.request, before.history).items():
                if who in records:
                    records[who] = Annotator._make(map(sub, records[who], part))
            for who, part in self._tally(self.requests[key], self.samples[key].history).items():
                if who in records or len(records) < limits.ANNOTATORS:
                    records[who] = Annotator._make(map(add, records.get(who, Annotator()), part))
        stats.requests = stats.requests.annotators_tallied(records)

    def _tally(self, request: Request | None, history: History) -> dict[str, Annotator]:
        if request and history and not request.cancelled:
            return votes.tally(request, history, self._kind(request.task))
        return {}

    def _count_requests(self) -> None:
        """Move each changed request from the counts of its old state to those of its new one."""
        stats, statuses = self._work.stats, Counter[Status]()
        disputed = tie_breaks = left_behind = 0
        for key in self._asked():
            before, after = self._before[key].request, self.requests[key]
            for request, sign in ((before, -1), (after, 1)):
                if request:
                    statuses[request.status] += sign
                    disputed, tie_breaks = disputed + sign * request.tied, tie_breaks + sign * request.is_open_tie_break
            if before and before.status == "pending" != after.status:
                left_behind += before.requested_at <= stats.pace.cleared_at
        stats.requests = stats.requests.statuses_changed(statuses, disputed=disputed, open_tie_breaks=tie_breaks)
        stats.pace = stats.pace.passed_over_closed(left_behind)

    def _count_labels(self, samples: list[Sample]) -> None:
        """Move each changed label between the classes' counts, give audits their labels, and tell Train."""
        work, stats, revision = self._work, self._work.stats, self._work.stats.changes.revision + 1
        count_changes: defaultdict[str, Counter[Target | None]] = defaultdict(Counter)
        unfitted, audited, from_periods = Counter[str | None](), {}, 0
        for sample in samples:
            before, after = self._before[sample.key].label, sample.label.target
            from_periods += _is_from_period(sample.label) - _is_from_period(before)
            was = before.target if before else None
            changed = was != after
            if changed:
                count_changes[sample.task][was] -= 1
                count_changes[sample.task][after] += 1
                if sample.key in stats.audits:
                    label = work.kind(sample.task).current_ids(after)
                    audited[sample.key] = stats.audits[sample.key]._replace(label=label)
            if changed or before is None or sample.key in self._with_features:
                sample.revision = revision
                unfitted[sample.label.origin] += 1
        for task, by_target in count_changes.items():
            count_labels(work, task, by_target.items())
        stats.periods = stats.periods.windows_labelled(from_periods)
        stats.audits = stats.audits | audited if audited else stats.audits
        self._tell_train(samples, unfitted)

    def _tell_train(self, samples: list[Sample], unfitted: Counter[str | None]) -> None:
        """Raise the revision and add to the backlog. `unfitted` counts the changed samples by their labels' origin."""
        work, stats = self._work, self._work.stats
        if unfitted:
            stats.changes = stats.changes.revised()
        if any(sample.label.origin == HELD_OUT and sample.key in self._with_features for sample in samples):
            # A version is scored on the holdout set as it is published, and the last one could not be on these.
            work.fit_soon()
        if count := unfitted.total() - unfitted[None] - unfitted[HELD_OUT]:
            stats.backlog = stats.backlog.labels_arrived(count, published=unfitted[PUBLISHED], now=work.now)


def label_covered(work: StreamWork, met: Candidates) -> None:
    """Give samples that have just been met the labels of the periods over them. Keep the others for later answers."""
    names, keys = met.fields["source"], met.rows.sources
    for key in np.unique(keys).tolist():
        of_source = met.take(rows := np.flatnonzero(keys == key))
        source = names[rows[0]].as_py()
        _follow_periods(work, source, list(samples_of(of_source)), [of_source])
        if work.settings.shown_each_way and not (is_stored := work.labels.among(of_source.rows.keys)).all():
            kept.keep_samples(work, source, of_source.take(np.flatnonzero(~is_stored)))


def label_by_periods(work: StreamWork, source: str, start: float, end: float, others: Sequence[Sample] = ()) -> None:
    """Bring the labels of a source's samples from `start` to `end` into line with the periods that stand there.

    Those are the samples that the ledger holds in any form, and some `others` that the caller knows of.
    """
    start -= longest_sample(work)
    met, pool = [], work.candidates.pool
    if len(pool):
        rows = pool.all.rows
        is_inside = (rows.sources == text_key(source)) & (rows.times >= start) & (rows.times <= end)
        if is_inside.any():
            met.append(pool.all.take(np.flatnonzero(is_inside)))
    met += [kept.with_context(work, series) for series in kept.kept_samples(work, source, start, end)]
    stored = [sample for sample in work.labels.between(source, start, end) if not sample.is_imported_period]
    _follow_periods(
        work, source, [*(sample for candidates in met for sample in samples_of(candidates)), *others, *stored], met
    )


def _follow_periods(work: StreamWork, source: str, samples: Sequence[Sample], met: Sequence[Candidates]) -> None:
    """Write what the periods now say into the samples' histories. `met` has features for some of them."""
    if not (by_key := {sample.key: sample for sample in samples}):
        return
    update, entries = LabelUpdate(work, by_key), period_entries(work, source, list(by_key.values()))
    imported = 0
    for key, entry in entries.items():
        before = update.samples[key].history if key in update.samples else ()
        if (history := with_period_entry(before, entry)) != before:
            imported += key not in update.samples and history[-1].act == Act.IN_IMPORTED_PERIOD
            update.add(by_key[key]).history = history
    for candidates in met:
        update.add_features(candidates)
    update.save()
    work.stats.intake = work.stats.intake.labelled_for_free(imported)
    work.candidates.pool.mark(np.array(list(update.samples), np.int64), PoolStatus.LABELLED)
    work.count_candidates()


def _is_from_period(label: Label | None) -> bool:
    return label is not None and label.origin == PERIOD and label.target is not None


def count_labels(work: StreamWork, task: str, counts: Iterable[tuple[Target | None, int]]) -> None:
    """Add so many of each label to the task's classes."""
    kind, labels, by_class = work.kind(task), 0, Counter[int]()
    for target, count in counts:
        if (ids := kind.current_ids(target)) is not None:
            labels += count
            by_class.update(dict.fromkeys(ids, count))
    kind.classes.count(labels, by_class)


def samples_of(candidates: Candidates) -> Iterator[Sample]:
    """Return a `Sample` for each candidate, still with no history."""
    rows, fields = candidates.rows, candidates.fields
    tasks, ends = np.empty(len(candidates), object), np.full(len(candidates), np.nan)
    for task, members in rows.members.items():
        tasks[members] = task.task
        ends[members] = rows.times[members] + (window_seconds(task.extractor) or np.nan)
    # This turns NaN into None.
    times, end_times = pa.array(rows.times, from_pandas=True), pa.array(ends, from_pandas=True)
    described = (column.to_pylist() for column in (fields["source"], times, fields["uri"], fields["text"], end_times))
    return map(Sample, rows.keys.tolist(), rows.ids.to_pylist(), tasks, candidates.seen_at.tolist(), *described)
