"""The one way in which labels and requests change."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from operator import add, sub
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..labeling import votes
from ..labeling.history import HELD_OUT, IMPORTED, PUBLISHED, History, Label, Sample, standing_label
from ..labeling.requests import Request, cancel, follow_votes
from ..labeling.stats import Annotator, Status, added
from ..labeling.targets import Target
from ..learning.selection.candidates import Candidates
from ..schemas import limits
from .work import StreamWork


class _Before(NamedTuple):
    """A sample that is new has no `label`."""

    label: Label | None
    history: History
    request: Request | None


_NEW = _Before(None, (), None)


class LabelUpdate:
    """Some samples and their requests. Take one with `change` before touching either; `save` works out what follows."""

    def __init__(self, work: StreamWork, keys: Collection[int]) -> None:
        self.samples = work.labels.find(keys)
        self.requests = work.requests.find(keys) if work.stats.requests.requested else {}
        self._work = work
        self._stored = set(self.samples)
        self._kind = cache(work.kind)
        self._before: dict[int, _Before] = {}
        self._with_features: set[int] = set()
        self._deleted: set[int] = set()
        self._settled: dict[tuple[str, History, str | None], Label] = {}

    def request_of(self, key: int) -> Request | None:
        """One that was cancelled is about a sample which is gone, whatever has its id now."""
        request = self.requests.get(key)
        return request if request and not request.cancelled else None

    def change(self, key: int) -> Sample:
        sample = self.samples[key]
        if key not in self._before:
            request = self.requests.get(key)
            self._before[key] = _Before(sample.label, sample.history, request and request.copy())
        return sample

    def add(self, sample: Sample) -> Sample:
        """Returns the sample that is held under its key, which is this one if there was none."""
        if self.samples.setdefault(sample.key, sample) is sample:
            request = self.requests.get(sample.key)
            self._before[sample.key] = _Before(None, (), request.copy()) if request else _NEW
            return sample
        return self.change(sample.key)

    def delete(self, key: int) -> None:
        """Its request stays, so that the id is not bought again."""
        self.change(key).history = ()
        self._deleted.add(key)
        if request := self.request_of(key):
            cancel(request)

    def add_features(self, candidates: Candidates) -> None:
        """Give the samples those that they lack, so that Train takes them up."""
        if new := self._work.labels.add_features(candidates, self.samples.keys(), self._stored | self._with_features):
            self._with_features |= new
            for key in sorted(new - self._before.keys()):
                self.change(key)
            contents = dict(zip(candidates.rows.keys.tolist(), candidates.contents.tolist(), strict=True))
            for key in new & self.requests.keys():
                if (request := self.request_of(key)) and request.content is None:
                    request.content = contents[key]

    def save(self) -> None:
        if not self._before:
            return
        work, samples = self._work, [self.samples[key] for key in self._before]
        for sample in samples:
            self._settle(sample)
        self._count_annotators()
        self._count_requests()
        self._count_labels(samples)
        work.labels.put(sample for sample in samples if sample.key not in self._deleted)
        work.labels.delete(self._deleted)
        work.requests.put(self.requests[key] for key in self._asked())

    def _asked(self) -> Iterator[int]:
        """The changed samples that have a request."""
        return filter(self.requests.__contains__, self._before)

    def _settle(self, sample: Sample) -> None:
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
        # Train takes a label back by the origin that it had.
        sample.label = (
            label
            if label.origin
            else Label(origin=IMPORTED if sample.label.origin == HELD_OUT else sample.label.origin)
        )
        if request:
            labelled = kind.current(label.target) is not None or label.origin == HELD_OUT
            follow_votes(request, self._before[sample.key].history, sample.history, labelled=labelled)
        else:
            self._settled[alike] = sample.label

    def _count_annotators(self) -> None:
        stats, records = self._work.stats, None
        for key in self._asked():
            before = self._before[key]
            for request, history, sign in (
                (before.request, before.history, -1),
                (self.requests[key], self.samples[key].history, 1),
            ):
                if request and history and not request.cancelled:
                    records = dict(stats.requests.annotators) if records is None else records
                    for who, part in votes.tally(request, history, self._kind(request.task)).items():
                        if who in records or (sign > 0 and len(records) < limits.ANNOTATORS):
                            total = records.get(who, Annotator())
                            records[who] = Annotator._make(map(add if sign > 0 else sub, total, part))
        if records is not None:
            stats.requests = stats.requests.but(annotators=records)

    def _count_requests(self) -> None:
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
        counts = stats.requests.plus(disputed=disputed, open_tie_breaks=tie_breaks)
        stats.requests = counts.but(statuses=added(counts.statuses, statuses))
        stats.pace = stats.pace.but(passed_over=max(stats.pace.passed_over - left_behind, 0))

    def _count_labels(self, samples: list[Sample]) -> None:
        """Also keeps the audits, and tells Train what has changed."""
        work, stats, revision = self._work, self._work.stats, self._work.stats.changes.revision + 1
        steps: defaultdict[str, Counter[Target | None]] = defaultdict(Counter)
        unfitted, audited = Counter[str | None](), {}
        for sample in samples:
            before, after = self._before[sample.key].label, sample.label.target
            if changed := (was := before.target if before else None) != after:
                steps[sample.task][was] -= 1
                steps[sample.task][after] += 1
                if sample.key in stats.audits:
                    label = work.kind(sample.task).current_ids(after)
                    audited[sample.key] = stats.audits[sample.key]._replace(label=label)
            if changed or before is None or sample.key in self._with_features:
                sample.revision = revision
                unfitted[sample.label.origin] += 1
        for task, own in steps.items():
            count_labels(work, task, own.items())
        stats.audits = stats.audits | audited if audited else stats.audits
        if unfitted:
            stats.changes = stats.changes.but(revision=revision)
        if count := unfitted.total() - unfitted[None] - unfitted[HELD_OUT]:
            backlog = stats.backlog.plus(unfitted=count, published=unfitted[PUBLISHED])
            stats.backlog = backlog.but(since=work.now if backlog.since is None else backlog.since)


def count_labels(work: StreamWork, task: str, counts: Iterable[tuple[Target | None, int]]) -> None:
    """Add so many of each label to the task's classes."""
    kind, labels, by_class = work.kind(task), 0, Counter[int]()
    for target, count in counts:
        if (ids := kind.current_ids(target)) is not None:
            labels += count
            by_class.update(dict.fromkeys(ids, count))
    kind.classes.count(labels, by_class)


def samples_of(candidates: Candidates) -> Iterator[Sample]:
    """Still with no history."""
    tasks = np.empty(len(candidates), object)
    for task, members in candidates.rows.members.items():
        tasks[members] = task.task
    fields, times = candidates.fields, pa.array(candidates.rows.times, from_pandas=True)
    shown = (each.to_pylist() for each in (fields["source"], times, fields["uri"], fields["text"]))
    keys, ids = candidates.rows.keys.tolist(), candidates.rows.ids.to_pylist()
    return map(Sample, keys, ids, tasks, candidates.seen_at.tolist(), *shown)
