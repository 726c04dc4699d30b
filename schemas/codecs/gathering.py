"""Gathers a poll's readings into few arrays, since each array costs as much to take in as a thousand readings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..elements import ParsedReadings, RawReadings, Record
from ..partition import Partition


class _Singles:
    """Single readings of one source, with the same channels. `numbers` are their places in the order of arrival."""

    __slots__ = ("numbers", "offsets", "rows", "stamp")

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self.offsets: list[int] = []
        self.rows: list[list[Any]] = []
        self.stamp = 0.0


_Source = tuple[str, str, tuple[float, ...] | None, Partition]
_ByChannels = dict[tuple[str, ...], _Singles]


class Gatherer:
    """Puts together the readings of a source that have the same channels.

    No reading gains a channel that its message lacked. Those that share a time and a channel stay in their order of
    arrival, also from one array to the next.
    """

    def __init__(self) -> None:
        self._parts: list[RawReadings] = []
        self._waiting: defaultdict[_Source, _ByChannels] = defaultdict(dict)
        self._count = 0

    def add(self, record: Record, readings: ParsedReadings) -> None:
        """Take in what one record says of one source."""
        stream, source, channels, first, times, values = readings
        key = stream, source, first, record.partition
        if type(values) is list:
            waiting = self._waiting[key]
            if (singles := waiting.get(channels)) is None:
                singles = waiting[channels] = _Singles()
            self._count += 1
            singles.numbers.append(self._count)
            singles.offsets.append(record.offset)
            singles.rows.append([times, *values])
            singles.stamp = record.timestamp
        elif len(times):
            if key in self._waiting and not all(map(set(channels).isdisjoint, self._waiting[key])):
                self._parts += _as_arrays(key, self._waiting.pop(key))
            offsets = np.full(len(times), record.offset)
            self._parts.append(RawReadings(*readings[:4], record.partition, record.timestamp, offsets, times, values))

    def finish(self) -> list[RawReadings]:
        """Return all the readings that were added."""
        parts = list(_joined(self._parts))
        for key, waiting in self._waiting.items():
            parts += _as_arrays(key, waiting)
        return parts


def _as_arrays(key: _Source, waiting: _ByChannels) -> list[RawReadings]:
    stream, source, first, partition = key
    parts = []
    for channels, singles in waiting.items():
        rows, offsets = np.array(singles.rows, np.float64), np.array(singles.offsets)
        parts.append(
            RawReadings(stream, source, channels, first, partition, singles.stamp, offsets, rows[:, 0], rows[:, 1:])
        )
    return in_order_of_arrival(parts, [singles.numbers for singles in waiting.values()])


def in_order_of_arrival(parts: list[RawReadings], numbers: Sequence[Sequence[int]]) -> list[RawReadings]:
    """Return one source's parts, split if need be so that readings of the same time and channel keep their order.

    `numbers` gives each part's readings their places in the order of arrival.
    """
    return _in_order(parts, numbers) if len(parts) > 1 and _may_repeat(parts) else parts


def _may_repeat(parts: list[RawReadings]) -> bool:
    """Return whether some channel is in two of the parts, and some time comes twice."""
    names = [name for part in parts for name in part.channels]
    if len(set(names)) == len(names):
        return False
    times = np.concatenate([part.times for part in parts])
    return len(np.unique(times)) < len(times)


def _in_order(parts: list[RawReadings], numbers: Sequence[Sequence[int]]) -> list[RawReadings]:
    """Split the parts where a reading would get ahead of an earlier one of its time and channel."""
    arrivals = sorted((number, part, row) for part, rows in enumerate(numbers) for row, number in enumerate(rows))
    channels = [set(part.channels) for part in parts]
    runs: list[tuple[int, list[int]]] = []
    open_run: dict[int, int] = {}
    # By time, the runs that hold it, each with its part.
    holders: defaultdict[float, dict[int, int]] = defaultdict(dict)
    for _, part, row in arrivals:
        run, others = open_run.get(part), holders[parts[part].times[row]]
        if run is None or any(later > run and channels[other] & channels[part] for later, other in others.items()):
            run = open_run[part] = len(runs)
            runs.append((part, []))
        runs[run][1].append(row)
        others[run] = part
    return [parts[part].keeping(np.array(rows)) for part, rows in runs]


def _joined(parts: list[RawReadings]) -> Iterator[RawReadings]:
    """Join the bursts of a source that follow each other."""
    latest: dict[tuple[str, str], list[RawReadings]] = {}
    runs: list[list[RawReadings]] = []
    for part in parts:
        run = latest.get(part[:2])
        # The first five fields name the stream, source, channels, recording and partition.
        if not (run and run[-1][:5] == part[:5] and run[-1].times[-1] < part.times[0]):
            run = latest[part[:2]] = []
            runs.append(run)
        run.append(part)
    for run in runs:
        columns = zip(*((part.offsets, part.times, part.values) for part in run), strict=True)
        yield run[0] if len(run) == 1 else RawReadings(*run[-1][:6], *map(np.concatenate, columns))
