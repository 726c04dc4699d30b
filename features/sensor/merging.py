"""Joins the readings of several recordings, in order, with a row for each moment.

One tag a message, wide rows, shuffled readings and repeated ones all come out the same.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain

import numpy as np

from ...datasets.readings.ticks import joined_rows
from ...schemas import limits
from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.reading_counts import NO_VALUE, REPEATED, add_by_name
from ...schemas.spelling import channel_key
from .cells import Cells
from .held_readings import CLOSED, FIELDS, HEARD, TIME, UNCOUNTED, VALUES, Names, Packed
from .readings import Readings
from .recording import Recording
from .repeats import repeats_of_row_before, repeats_within_tick

_LARGEST = limits.FEATURE_SIZE / 10
"""A value beyond this counts as missing."""


def merged(recordings: Sequence[Recording], channels: Names) -> Readings:
    """Return the recordings' readings of these channels. Repeats and rows without a value are counted and dropped."""
    kept = [_with_a_value(part, recordings) for part in _kept(recordings, channels)]
    new = [_with_a_value(part, recordings) for part in _new(recordings, channels)]
    readings = _one_row_a_moment(_joined(kept + new), sum(len(part.rows) for part in kept), recordings)
    if readings.cells is not None and len(readings.cells) == len(readings.rows) * len(channels):
        return Readings(readings.with_values(len(channels)), readings.owners)
    return readings


def count_outcome(outcome: str, readings: Doubles, owners: Indices, recordings: Sequence[Recording]) -> None:
    """Add the `readings` of some rows to the counts of their recordings."""
    totals = np.bincount(owners, readings)
    for place in totals.nonzero()[0].tolist():
        recordings[place].counts.note(outcome, int(totals[place]))


@lru_cache(maxsize=4_096)
def columns_of(channels: Names, names: Names) -> dict[int, int]:
    """Return the place among `channels` of each of the `names` that is one. It may be spelt another way."""
    exact = {name: place for place, name in enumerate(channels)}
    alike = {channel_key(name): place for name, place in exact.items() if name not in names}
    places = {}
    for column, name in enumerate(names):
        place = exact[name] if name in exact else alike.pop(channel_key(name), None)
        if place is not None:
            places[column] = place
    return places


def _kept(recordings: Sequence[Recording], channels: Names) -> Iterator[Readings]:
    """Yield what the last cut left. It must come first, since readings that share a time keep their order."""
    matrices: defaultdict[Names, list[tuple[int, Doubles]]] = defaultdict(list)
    for owner, recording in enumerate(recordings):
        held = recording.held
        if isinstance(held.kept, Packed):
            fields, cells = held.kept.unpacked()
            yield _of_cells(fields, np.full(len(fields), owner), cells, [held.channels], channels, recordings)
        elif held.kept is not None:
            matrices[held.channels].append((owner, held.kept))
    for names, owned in matrices.items():
        yield _of_matrices(owned, names, channels, recordings)


def _new(recordings: Sequence[Recording], channels: Names) -> Iterator[Readings]:
    """Yield the readings that have come since the last cut."""
    matrices: defaultdict[Names, list[tuple[int, Doubles]]] = defaultdict(list, {channels: []})
    for owner, recording in enumerate(recordings):
        held = recording.held
        if held.packed:
            fields, cells = held.unpacked()
            yield _of_cells(fields, np.full(len(fields), owner), cells, list(held.parts), channels, recordings)
        for names, parts in held.parts.items():
            matrices[names] += [(owner, part) for part in parts]
    for names, owned in matrices.items():
        if owned:
            yield _of_matrices(owned, names, channels, recordings)


def _of_matrices(
    owned: list[tuple[int, Doubles]], names: Names, channels: Names, recordings: Sequence[Recording]
) -> Readings:
    """Return the readings of matrices that have the same names, each given with its recording's place."""
    rows = np.concatenate([part for _, part in owned])
    owners = np.array([owner for owner, _ in owned]).repeat([len(part) for _, part in owned])
    values, places = rows[:, VALUES], columns_of(channels, names)
    # A NaN fails these comparisons too.
    are_whole = 0 < len(places) == len(channels) and values.min() >= -_LARGEST and values.max() <= _LARGEST
    if not are_whole:
        return _of_cells(rows[:, :FIELDS], owners, Cells.of(values), [names], channels, recordings)
    if names == channels:
        return Readings(rows, owners)
    return _in_recipe_order(Readings(rows, owners), names, places, recordings)


def _in_recipe_order(
    readings: Readings, names: Names, places: dict[int, int], recordings: Sequence[Recording]
) -> Readings:
    """Return whole rows with each named column moved to its place in the recipe. Those without one are counted."""
    for column, name in enumerate(names):
        if column not in places:
            _count_other_channel(name, readings.owners, recordings)
    columns = [FIELDS + column for column in sorted(places, key=places.__getitem__)]
    return Readings(readings.rows.take([*range(FIELDS), *columns], axis=1), readings.owners)


def _of_cells(
    fields: Doubles, owners: Indices, cells: Cells, names: list[Names], channels: Names, recordings: Sequence[Recording]
) -> Readings:
    """Return readings whose cells number their channels through the `names`, end to end. Others are counted."""
    places = [columns_of(channels, group).get(column, -1) for group in names for column in range(len(group))]
    in_recipe = Cells(cells.rows, np.array(places, np.int64)[cells.channels], cells.values)
    is_other = in_recipe.channels < 0
    if is_other.any():
        others, all_names = cells[is_other], list(chain(*names))
        for column in np.unique(others.channels).tolist():
            _count_other_channel(all_names[column], owners[others.rows[others.channels == column]], recordings)
    is_usable = ~is_other & (np.abs(cells.values) <= _LARGEST)
    return Readings(fields, owners, in_recipe if is_usable.all() else in_recipe[is_usable])


def _count_other_channel(name: str, owners: Indices, recordings: Sequence[Recording]) -> None:
    """Count values of a name that is not in the recipe. `owners` has the recording of each."""
    totals = np.bincount(owners)
    for owner in totals.nonzero()[0].tolist():
        add_by_name(recordings[owner].counts.other_channels, {name[:100]: int(totals[owner])})


def _with_a_value(readings: Readings, recordings: Sequence[Recording]) -> Readings:
    """Return the rows that have a value of any channel, and count the others."""
    if readings.cells is None:
        return readings
    return _without(np.bincount(readings.cells.rows, minlength=len(readings.rows)) == 0, NO_VALUE, readings, recordings)


def _joined(parts: list[Readings]) -> Readings:
    if len(parts) == 1:
        return parts[0]
    owners = np.concatenate([part.owners for part in parts])
    if all(part.cells is None for part in parts):
        return Readings(np.concatenate([part.rows for part in parts]), owners)
    fields, cells = zip(*(part.fields_and_cells() for part in parts), strict=True)
    return Readings(np.concatenate(fields), owners, Cells.joined(cells, list(map(len, fields))))


def _one_row_a_moment(as_they_came: Readings, kept: int, recordings: Sequence[Recording]) -> Readings:
    """Return the readings in order, with the tags of each time joined and without repeats. `kept` rows are old."""
    readings = _in_order(as_they_came)
    if not readings.share_time().any():
        return readings
    is_resent = repeats_within_tick(as_they_came, kept)
    if is_resent.any():
        readings = _in_order(_without(is_resent, REPEATED, as_they_came, recordings))
    readings = _tags_joined(readings)
    return _without(repeats_of_row_before(readings), REPEATED, readings, recordings)


def _in_order(readings: Readings) -> Readings:
    """Return the readings by recording and time. Those that share a time keep their order."""
    times, steps = readings.rows[:, TIME], readings.owners[1:] - readings.owners[:-1]
    if ((steps > 0) | ((steps == 0) & (times[1:] >= times[:-1]))).all():
        return readings
    # Complex numbers sort by their real part and then by their imaginary one.
    return readings.take((readings.owners + 1j * times).argsort(kind="stable"))


def _tags_joined(readings: Readings) -> Readings:
    """Join the rows of each time, as far as they have different channels."""
    rows, owners, cells = readings
    if cells is None:
        return readings
    ticks = (~readings.share_time()).cumsum() - 1
    targets = joined_rows(ticks[cells.rows], cells.channels)
    # Each row's own count goes to the last row that it gave a value to.
    last_targets = np.zeros(len(rows), np.int64)
    np.maximum.at(last_targets, cells.rows, targets)
    source_rows = np.empty(targets.max() + 1, np.int64)
    source_rows[last_targets] = np.arange(len(rows))
    joined = rows.take(source_rows, axis=0)
    joined[:, HEARD] = CLOSED
    np.maximum.at(joined[:, HEARD], targets, rows[cells.rows, HEARD])
    joined[:, UNCOUNTED] = np.bincount(last_targets, rows[:, UNCOUNTED])
    return Readings(
        joined, owners[source_rows], Cells(targets, cells.channels, cells.values)[targets.argsort(kind="stable")]
    )


def _without(unwanted: Mask, outcome: str, readings: Readings, recordings: Sequence[Recording]) -> Readings:
    """Return the readings less the `unwanted` rows, which are counted under the `outcome`."""
    if not unwanted.any():
        return readings
    count_outcome(outcome, readings.rows[unwanted, UNCOUNTED], readings.owners[unwanted], recordings)
    return readings.take((~unwanted).nonzero()[0])
