"""Which periods stand, and what they say of each window.

A period is a class for a span of a source's time. It comes from an answer, from an imported log, or from the label
of one window. A window's label is a pure function of the periods over it and of its own history.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..schemas.arrays import Doubles, Indices, Mask
from .history import (
    AUDIT,
    BOUGHT,
    IMPORTED,
    Act,
    Entry,
    Label,
    Period,
    Sample,
    is_same_act,
    last_import,
    own_entries,
    retracted_period_entries,
    standing_entries,
    standing_label,
    standing_votes,
)
from .kinds import TaskKind
from .requests import Request
from .stats.labels import Annotator
from .targets import ClassId, Target, classes_in
from .votes import bought_label, count_votes

INSTANT = 1e-3
"""In seconds: how long an instant, a frame or any other sample without a length is taken to last."""
_ROUNDING = 1e-6
"""Dates in seconds are no finer than this."""


class StandingPeriod(NamedTuple):
    """A period, with the `entry` that it gives the windows inside it, and the id of the sample whose history has it.

    One that `is_window` is the label of that sample alone. One that `is_cut` reaches the edge of what was shown, so
    its true length is unknown.
    """

    start: float
    end: float
    entry: Entry
    sample_id: str
    is_window: bool = False
    is_cut: bool = False

    @property
    def target(self) -> Target:
        return self.entry.target or 0

    @property
    def rank(self) -> tuple[bool, float, float, tuple[float, int]]:
        """Imports overrule all else, and later acts earlier ones. Within one the shorter wins, then the later row."""
        return self._is_imported, self.entry.arrived, round(self.start - self.end, 5), self.entry.given

    @property
    def statement(self) -> Hashable:
        """The same for all periods of one import, or of one answer."""
        return self.entry.arrived if self._is_imported else self.sample_id

    @property
    def _is_imported(self) -> bool:
        return self.entry.act == Act.IN_IMPORTED_PERIOD


def standing_periods(
    sample: Sample, request: Request | None, kind: TaskKind, annotators: Mapping[str, Annotator]
) -> list[StandingPeriod]:
    """Return the periods that stand because of what people have said about one sample."""
    history = own_entries(sample.history)
    entries = standing_entries(history)
    if imported := _imported_periods(entries, sample):
        return imported
    periods = []
    if request and any(vote.periods for vote in standing_votes(history).values()):
        periods = _agreed_periods(sample, request, kind, annotators)
    if sample.time is None or sample.end_time is None:
        return periods
    label = standing_label(history, kind, bought_label(request, history, kind) if request else Label())
    comes_from_periods = periods and label.origin in (BOUGHT, AUDIT)
    if label.target is not None and not comes_from_periods:
        window = Period(sample.time, sample.end_time, label.target)
        periods.append(_window_period(window, label, entries, sample))
    return periods


def _imported_periods(entries: list[Entry], sample: Sample) -> list[StandingPeriod]:
    """Return the periods of the last import that has any."""
    imports = [entry for entry in entries if entry.act == Act.IMPORT and entry.periods]
    if not imports:
        return []
    return [_standing(period, Act.IN_IMPORTED_PERIOD, imports[-1], sample) for period in imports[-1].periods]


def _window_period(window: Period, label: Label, entries: list[Entry], sample: Sample) -> StandingPeriod:
    """Return a window's own label as a period, which ranks as the entry that gave the label does."""
    act, entry = Act.IN_PERIOD, max(entries, key=lambda standing: standing.arrived)
    if label.origin == IMPORTED:
        act, entry = Act.IN_IMPORTED_PERIOD, last_import(entries) or entry
    return _standing(window, act, entry._replace(who=label.annotator or ""), sample)._replace(is_window=True)


def covered_time(sample: Sample, request: Request | None, *, vendor_marks_periods: bool) -> tuple[float, float] | None:
    """Return the time in which nothing more is bought because of this sample.

    That is the whole stretch of a request, until it expires or is closed by answers that have no periods.
    A skip by a vendor who marks periods says that there is nothing to mark, so it frees nothing.
    """
    if sample.source is None or sample.time is None:
        return None
    periods = [period for entry in sample.history for period in entry.periods]
    if request and request.stretch and (periods or _holds_stretch(request, vendor_marks_periods=vendor_marks_periods)):
        return request.stretch
    if periods:
        return min(period.start for period in periods), max(period.end for period in periods)
    if sample.end_time is not None and (request or own_entries(sample.history)):
        return sample.time, sample.end_time
    return None


def _holds_stretch(request: Request, *, vendor_marks_periods: bool) -> bool:
    return request.status == "pending" or (request.status == "skipped" and vendor_marks_periods)


def without_retracted_time(periods: Sequence[StandingPeriod], windows: Sequence[Sample]) -> list[StandingPeriod]:
    """Return the periods without the time of those windows for which they have been retracted."""
    left = list(periods)
    for window in windows:
        for entry in retracted_period_entries(window.history):
            left = [
                part
                for period in left
                for part in (_parts_around(period, window) if is_same_act(period.entry, entry) else [period])
            ]
    return left


def _parts_around(period: StandingPeriod, window: Sample) -> list[StandingPeriod]:
    if window.time is None or window.end_time is None or window.end_time <= period.start or period.end <= window.time:
        return [period]
    parts = (period.start, window.time), (window.end_time, period.end)
    return [period._replace(start=start, end=end, is_cut=True) for start, end in parts if start < end]


def target_of_answer(periods: Sequence[Period], sample: Sample, request: Request, kind: TaskKind) -> Target | None:
    """Return what one answer's periods say of the sample that was asked about."""
    vote = Entry(Act.VOTE, None, "", (0, 0), 0, periods=tuple(periods))
    [entry] = window_entries(np.array([sample.time]), sample.seconds, _periods_of(vote, sample, request), kind)
    return entry.target if entry else None


def borders_between(starts: Doubles, seconds: float, first: float, last: float) -> list[float]:
    """Divide the time from `first` to `last` among windows in order. Return where each share begins, and `last`."""
    between = (starts[:-1] + seconds + starts[1:]) / 2 if seconds else starts[1:]
    return [first, *between.round(9).tolist(), last]


def window_entries(
    starts: Doubles, seconds: float, periods: Sequence[StandingPeriod], kind: TaskKind
) -> list[Entry | None]:
    """Return the entry that the periods give each window of this length, or None where they say too little.

    A window takes the class that covers over half of it. A period that is shorter than a window labels the windows
    that hold its midpoint, unless classes conflict there.
    """
    if not periods:
        return [None] * len(starts)
    timeline, seconds = _Timeline(periods, kind), seconds or INSTANT
    entries = timeline.majority_entries(starts, seconds)
    for window, short in timeline.short_periods(starts, seconds).items():
        entries[window] = _with_short_periods(entries[window], short, kind)
    return [period and period.entry for period in entries]


def _with_short_periods(
    majority: StandingPeriod | None, short: list[StandingPeriod], kind: TaskKind
) -> StandingPeriod | None:
    """Return the period that labels a window, given that of its `majority` and the short ones in it.

    A short period overrules a long one only if they were given together, as an exception and its rule are.
    """
    last = short[-1]
    if kind.classes.table.multi_label:
        targets = [period.target for period in (*short, majority) if period]
        return last._replace(entry=last.entry._replace(target=_union(targets, kind)))
    if len({period.target for period in short}) > 1:
        return majority
    return last if majority is None or majority.statement == last.statement else majority


class _Timeline:
    """Periods laid over each other by rank. Between two `edges` lies a segment, in which one of them is on top."""

    def __init__(self, periods: Sequence[StandingPeriod], kind: TaskKind) -> None:
        self._kind = kind
        self._periods = sorted(periods, key=lambda period: period.rank)
        bounds = np.array([(period.start, period.end) for period in self._periods])
        self.edges = np.unique(bounds)
        self._tops = np.full(len(self.edges), -1)
        """By segment, and then -1 for all time before and after them."""
        self.targets: list[Target | None] = [None] * len(self.edges)
        for number, (first, stop) in enumerate(np.searchsorted(self.edges, bounds).tolist()):
            self.targets[first:stop] = self._targets_under(self._periods[number], first, stop)
            self._tops[first:stop] = number

    def majority_entries(self, starts: Doubles, seconds: float) -> list[StandingPeriod | None]:
        """Return, for each window, the period that most of it lies in, with the classes that cover over half of it."""
        classes = sorted(
            {class_id for target in set(self.targets) if target is not None for class_id in classes_in(target)}
        )
        holds = [
            [target is not None and class_id in classes_in(target) for target in self.targets] for class_id in classes
        ]
        wins = np.array(
            [self._covers_most(is_chosen, starts, seconds) for is_chosen in (*holds, (self._tops >= 0).tolist())]
        ).T
        is_labelled = wins[:, -1] if self._kind.classes.table.multi_label else wins[:, :-1].any(axis=1)
        middles, by_window = self.segments_at(starts + seconds / 2), list[StandingPeriod | None]([None]) * len(starts)
        made: dict[tuple[int, bytes], StandingPeriod] = {}
        for window in np.flatnonzero(is_labelled).tolist():
            if (key := (middles[window], wins[window].tobytes())) not in made:
                winners = [class_id for class_id, won in zip(classes, wins[window], strict=False) if won]
                made[key] = self._period_near(int(middles[window]), winners)
            by_window[window] = made[key]
        return by_window

    def short_periods(self, starts: Doubles, seconds: float) -> dict[int, list[StandingPeriod]]:
        """Return, by window, the periods that are shorter than it and have their midpoint in it."""
        order, by_window = np.argsort(starts), defaultdict(list)
        ascending = starts[order]
        for period in self._periods:
            if period.end - period.start < seconds - INSTANT and not period.is_cut:
                middle = (period.start + period.end) / 2
                top = self._periods[self._tops[self.segments_at(np.array(middle))]]
                if top is period or (self._kind.classes.table.multi_label and top.statement == period.statement):
                    first, stop = np.searchsorted(ascending, [middle - seconds, middle], side="right")
                    for window in order[first:stop].tolist():
                        by_window[window].append(period)
        return by_window

    def segments_at(self, times: Doubles) -> Indices:
        """Return the segment that holds each time. That of any time outside them all has no target."""
        return np.searchsorted(self.edges, times, side="right") - 1

    def _targets_under(self, period: StandingPeriod, first: int, stop: int) -> list[Target | None]:
        """Return the targets of some segments once a period lies over them. Sets that were given together add up."""
        if not self._kind.classes.table.multi_label:
            return [period.target] * (stop - first)
        return [
            _union([target, period.target], self._kind)
            if target is not None and self._periods[top].statement == period.statement
            else period.target
            for target, top in zip(self.targets[first:stop], self._tops[first:stop].tolist(), strict=True)
        ]

    def _covers_most(self, is_chosen: Sequence[bool], starts: Doubles, seconds: float) -> Mask:
        """Return whether the chosen segments cover over half of each window."""
        so_far = np.append(0, np.cumsum(np.diff(self.edges) * np.asarray(is_chosen)[:-1]))
        covered = np.interp(starts + seconds, self.edges, so_far) - np.interp(starts, self.edges, so_far)
        return np.asarray(covered > seconds / 2 + _ROUNDING)

    def _period_near(self, segment: int, winners: list[ClassId]) -> StandingPeriod:
        """Return the nearest period that names one of the winning classes, with those classes for its target."""
        nearest_first = (neighbour for step in range(len(self.edges)) for neighbour in (segment - step, segment + step))
        top, target = next(
            (self._periods[int(self._tops[neighbour])], target)
            for neighbour in nearest_first
            if 0 <= neighbour < len(self.edges)
            and (target := self.targets[neighbour]) is not None
            and (not winners or set(winners) & set(classes_in(target)))
        )
        return top._replace(entry=top.entry._replace(target=self._kind.consensus([*winners], [target])))


def _union(sets: Sequence[Target], kind: TaskKind) -> Target | None:
    return kind.consensus([class_id for target in sets for class_id in classes_in(target)], sets)


def _standing(period: Period, act: Act, entry: Entry, sample: Sample) -> StandingPeriod:
    """Return a period of a sample's entry, with the entry that it gives the windows inside it."""
    in_period = Entry(act, period.target, entry.who, entry.given, entry.arrived, entry.edition)
    return StandingPeriod(period.start, period.end, in_period, sample.sample_id)


def _periods_of(vote: Entry, sample: Sample, request: Request) -> list[StandingPeriod]:
    """Return one vote's periods. A plain label is the period of its window."""
    periods = vote.periods
    if not periods and vote.target is not None and sample.time is not None:
        periods = (Period(sample.time, sample.time + (sample.seconds or INSTANT), vote.target),)
    edges = request.shown_from, request.shown_to
    return [
        _standing(period, Act.IN_PERIOD, vote, sample)._replace(
            is_cut=period.end - period.start > 2 * INSTANT and (period.start in edges or period.end in edges)
        )
        for period in periods
    ]


def _agreed_periods(
    sample: Sample, request: Request, kind: TaskKind, annotators: Mapping[str, Annotator]
) -> list[StandingPeriod]:
    """Count the votes at each moment, among those who marked it. Where they tie there is no period."""
    votes = list(standing_votes(sample.history).values())
    if len(votes) == 1:
        return _periods_of(votes[0], sample, request)
    timelines = [_Timeline(_periods_of(vote, sample, request), kind) for vote in votes]
    agreed: list[Period] = []
    for start, end in pairwise(np.unique(np.concatenate([timeline.edges for timeline in timelines])).tolist()):
        targets = [timeline.targets[timeline.segments_at(np.array(start))] for timeline in timelines]
        ballots = tuple(vote._replace(target=target, periods=()) for vote, target in zip(votes, targets, strict=True))
        if (winner := count_votes(request, ballots, kind, annotators)[0]) is None:
            continue
        if agreed and (agreed[-1].end, agreed[-1].target) == (start, winner):
            start = agreed.pop().start
        agreed.append(Period(start, end, winner))
    latest = max(votes, key=lambda vote: vote.given)
    together = latest._replace(who=", ".join(vote.who for vote in votes if vote.who), target=None, periods=(*agreed,))
    return _periods_of(together, sample, request)
