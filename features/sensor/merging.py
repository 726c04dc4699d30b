"""Joins the readings of several recordings into one matrix, in order, with a row for each moment.

One tag a message, wide rows, shuffled readings and repeated ones all come out the same.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ...schemas import limits
from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.reading_counts import NO_VALUE, REPEATED, add_by_name
from ...schemas.spelling import name_key
from .recording import CLOSED, CODES, FIELDS, HEARD, TIME, UNCOUNTED, VALUES, Recording


def merged(recordings: Sequence[Recording], channels: tuple[str, ...]) -> tuple[Doubles, Indices]:
    """Return the recordings' rows with these channels as their values, and the place of each row's recording.

    Repeats and rows without a value are counted and dropped.
    """
    rows, owners = _joined(recordings, channels)
    values = rows[:, VALUES]
    largest = limits.FEATURE_SIZE / 10
    is_dense = bool(-largest <= values.min() and values.max() <= largest)
    if not is_dense:
        has_value = np.abs(values) <= largest
        values[~has_value] = np.nan
        rows, owners = _without(np.asarray(~has_value.any(axis=1)), NO_VALUE, rows, owners, recordings)
    rows, owners = _in_order(rows, owners)
    if _shares_time(rows, owners).any():
        if not is_dense:
            rows, owners = _tags_joined(rows, owners)
        rows, owners = _without_repeats(rows, owners, recordings)
    return rows, owners


def count_outcome(outcome: str, readings: Doubles, owners: Indices, recordings: Sequence[Recording]) -> None:
    """Add the `readings` of some rows to the counts of their recordings."""
    totals = np.bincount(owners, readings)
    for place in totals.nonzero()[0].tolist():
        recordings[place].counts.note(outcome, int(totals[place]))


@lru_cache(maxsize=4_096)
def columns_of(channels: tuple[str, ...], names: tuple[str, ...]) -> dict[int, int]:
    """Return the place among `channels` of each of the `names` that is one. Case and punctuation may differ."""
    exact = {name: place for place, name in enumerate(channels)}
    alike = {name_key(name): place for name, place in exact.items() if name not in names and name_key(name)}
    places = {}
    for column, name in enumerate(names):
        place = exact[name] if name in exact else alike.pop(name_key(name), None)
        if place is not None:
            places[column] = place
    return places


def _joined(recordings: Sequence[Recording], channels: tuple[str, ...]) -> tuple[Doubles, Indices]:
    # What an earlier cut left comes first, since readings that share a time keep their order.
    by_names: defaultdict[tuple[str, ...], list[tuple[int, Doubles]]] = defaultdict(list, {channels: []})
    for owner, recording in enumerate(recordings):
        for names, parts in recording.parts.items():
            by_names[names] += [(owner, part) for part in parts]
    all_rows, all_owners = [], []
    for names, owned in by_names.items():
        if not owned:
            continue
        rows = np.concatenate([part for _, part in owned])
        owners = np.array([owner for owner, _ in owned]).repeat([len(part) for _, part in owned])
        all_rows.append(rows if names == channels else _with_channels(rows, names, channels, owners, recordings))
        all_owners.append(owners)
    if len(all_rows) == 1:
        return all_rows[0], all_owners[0]
    return np.concatenate(all_rows), np.concatenate(all_owners)


def _with_channels(
    rows: Doubles, names: tuple[str, ...], channels: tuple[str, ...], owners: Indices, recordings: Sequence[Recording]
) -> Doubles:
    """Return the rows with a column for each of the channels, and count the values of any other name."""
    places = columns_of(channels, names)
    for column, name in enumerate(names):
        if column not in places:
            totals = np.bincount(owners, ~np.isnan(rows[:, FIELDS + column]))
            for owner in totals.nonzero()[0].tolist():
                add_by_name(recordings[owner].counts.other_channels, {name[:100]: int(totals[owner])})
    taken = np.zeros(FIELDS + len(channels), np.int64)
    taken[:FIELDS] = range(FIELDS)
    taken[[FIELDS + place for place in places.values()]] = [FIELDS + column for column in places]
    result = rows.take(taken, axis=1)
    result[:, VALUES][:, taken[VALUES] == 0] = np.nan
    return result


def _in_order(rows: Doubles, owners: Indices) -> tuple[Doubles, Indices]:
    times, steps = rows[:, TIME], owners[1:] - owners[:-1]
    if ((steps > 0) | ((steps == 0) & (times[1:] >= times[:-1]))).all():
        return rows, owners
    # Complex numbers sort by their real part and then by their imaginary one.
    order = (owners + 1j * times).argsort(kind="stable")
    return rows.take(order, axis=0), owners[order]


def _shares_time(rows: Doubles, owners: Indices) -> Mask:
    """Return which rows have the time and recording of the row before."""
    shares = np.zeros(len(rows), bool)
    shares[1:] = (rows[1:, TIME] == rows[:-1, TIME]) & (owners[1:] == owners[:-1])
    return shares


def _tags_joined(rows: Doubles, owners: Indices) -> tuple[Doubles, Indices]:
    """Join the rows of each time: every channel's first value there makes one row, its second another, and so on."""
    is_first = ~_shares_time(rows, owners)
    moments, firsts = is_first.cumsum() - 1, is_first.nonzero()[0]
    channels, sources = (~np.isnan(rows[:, VALUES])).T.nonzero()
    starts_turns = np.ones(len(sources), bool)
    starts_turns[1:] = (channels[1:] != channels[:-1]) | (moments[sources[1:]] != moments[sources[:-1]])
    cells = np.arange(len(sources))
    turns = cells - np.maximum.accumulate(cells * starts_turns)
    targets = firsts[moments[sources]] + turns

    # Each row's own count goes to the last row that it gave a value to.
    last_targets = np.zeros(len(rows), np.int64)
    np.maximum.at(last_targets, sources, targets)
    kept = np.unique(last_targets)
    targets, last_targets = kept.searchsorted(targets), kept.searchsorted(last_targets)
    joined = np.full((len(kept), rows.shape[1]), np.nan)
    joined[:, TIME] = rows[kept, TIME]
    joined[:, HEARD] = CLOSED
    np.maximum.at(joined[:, HEARD], targets, rows[sources, HEARD])
    joined[:, UNCOUNTED] = np.bincount(last_targets, rows[:, UNCOUNTED])
    joined[last_targets, CODES] = rows[:, CODES]
    joined[targets, FIELDS + channels] = rows[sources, FIELDS + channels]
    return joined, owners[kept]


def _without_repeats(rows: Doubles, owners: Indices, recordings: Sequence[Recording]) -> tuple[Doubles, Indices]:
    """Drop each row that has the time of the row before, and no value that differs from it."""
    is_repeat = _shares_time(rows, owners)
    tied = is_repeat.nonzero()[0]
    values = rows[tied, VALUES]
    is_repeat[tied] = ((values == rows[tied - 1, VALUES]) | np.isnan(values)).all(axis=1)
    # A closed row opens again, so that a window which is sent again is seen whole.
    originals = np.maximum.accumulate(np.arange(len(rows)) * ~is_repeat)
    np.maximum.at(rows[:, HEARD], originals[is_repeat], rows[is_repeat, HEARD])
    return _without(is_repeat, REPEATED, rows, owners, recordings)


def _without(
    unwanted: Mask, outcome: str, rows: Doubles, owners: Indices, recordings: Sequence[Recording]
) -> tuple[Doubles, Indices]:
    if not unwanted.any():
        return rows, owners
    count_outcome(outcome, rows[unwanted, UNCOUNTED], owners[unwanted], recordings)
    return rows[~unwanted], owners[~unwanted]
