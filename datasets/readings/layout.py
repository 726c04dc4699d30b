"""What the columns of a file of readings mean: its clock, its sources and its channels."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.arrays import Doubles, Indices
from ...schemas.errors import LabelsieveError
from ...schemas.spelling import name_key
from ..columns import DEVICES, ID_SUFFIX, TIME_UNITS, Columns, column_named, is_row_numbers, listed, without
from ..formats.chunks import Chunk
from ..values.fields import FieldReader
from ..values.numbers import NOT_WHOLE
from ..values.time_names import is_time_name, unit_named
from .channels import PlainNumbers, is_switch, units_in
from .column_names import CLOCK, is_counter_name, is_quantity_name

# These patterns match the keys of column names.
_DEVICE_ID = re.compile(f"({DEVICES})id")
"""`device_id`, which names sources however few rows each has."""
_SOURCE = re.compile(rf"({DEVICES})?(uu)?id|({DEVICES})|({DEVICES}|sensor|unit|run)(id|name|no|nr|number|address)")
"""`machine`, `sensor_name`, `unit_no`."""
_CLASS_ID = re.compile(r"(activity|label|class|target|gesture|state|status|event|mode|type)id")
"""`activity_id`, which is a class and no device."""
_CHANNEL_NAME = re.compile(
    r"(sensor|channel|variable|metric|measure|measurement|field|tag|param|parameter|signal|quantity|axis|topic|)"
    r"(name|type|key)?|(channel|entity|metric|signal|tag)id"
)
"""The column of a long table that names channels: `sensor`, `tag_name`, `metric_id`."""
_VALUE = re.compile(r"(sensor|measure|measurement|metric|raw)?(value|val|reading)|measurement|state|result")
"""The column of a long table that holds their values: `value`, `reading`."""
_TIME = re.compile(r"t|ts|epoch|(unix|event|utc)time|(seconds|time)?elapsed(time|seconds)?|seconds|\w+edat")
"""A name that may be a clock's, if the cells look like times: `ts`, `epoch`, `created_at`."""
_COUNTS_TIME = re.compile(r"(seconds|time)?elapsed(time|seconds)?|seconds|secs|millis|milliseconds")
"""A name that is a clock's even if it holds small whole numbers: `elapsed`, `millis`."""
_TABLE = "a table of readings needs a row for each reading, with its time and a column of numbers for each channel"
_HEADER = "; if that is not the header, give its line with --header-row"
_DATE_PART = re.compile(r"year|month|day|hour|minute|second|millisecond")
"""`Year` or `Minute`, where a date is spread over columns."""
_MOST = 0.9
"""The share of steps that must follow a pattern. A counter may wrap round, and lose a packet now and then."""
_FEWEST_ROWS = 8
"""It takes so many rows to show a pattern."""
_LARGEST_RAMP_START = 1_000
"""A column of unknown name that rises steadily from further up is a clock."""
_MOST_UNITS = 3
"""A column with more words after its numbers holds codes."""
_LARGEST_ROW_NUMBER = 1e8
"""A whole number above it, in a data frame's index, is a time since 1970."""


class Layout:
    """The meaning of a file's columns, as its first chunk shows it.

    A series is the rows that share their `sources` columns and, in a long table, their `naming` columns, which say what
    channel a row's value is of. A key is any column of repeated names or whole numbers, which might tell series apart.

    `fields` has the columns of the time, date, label and split. `values` are all that could be channels, even if only
    some are asked for, as a window's id must not depend on which. `kept` names columns that are channels even if they
    look like a counter or the label.
    """

    fields: dict[str, str]
    sources: list[str]
    naming: list[str]
    values: list[str]

    def __init__(self, path: Path, chunk: Chunk, columns: Columns, kept: Sequence[str] = ()) -> None:
        self._path = path
        self._rate = columns.sample_rate
        self._counts: Counter[tuple[str, str]] = Counter()
        self.columns = list(chunk.columns)
        self._header_advice = "" if chunk.typed else _HEADER
        self.asked = columns
        self._kept = _in_any_spelling(self.columns, kept)
        self.clocks: list[str] = []
        """The columns of numbers that only tell the time, or count the rows."""
        self._doubtful: list[str] = []
        """Values that look like a clock or the label, but are channels."""
        self._given = self._given_keys()
        free, asked, source = self._find_fields(chunk)
        unit = self._unit_below_header(chunk)
        self.has_units_row = unit is not None
        chunk = chunk.without_first() if self.has_units_row else chunk
        self.cells = FieldReader(path, replace(columns, features=(), time_unit=columns.time_unit or unit))
        ids, keys = self._ids_and_keys(chunk, [name for name in free if name not in asked])
        candidates = [name for name in free if name not in (*ids, *self.fields.values())]
        self._plain = self._plain_numbers(chunk, candidates, keys)
        chunk = self._plain.of(chunk)
        numbers = self._numbers_in(chunk, candidates, asked)
        is_long, devices = self._find_series(chunk, numbers, keys, ids, source)
        self._check_other_keys(chunk, keys, devices, is_long)
        self._settle_values(chunk, asked)
        self.unused = self._unused_of(free)
        """The columns of text, clocks and counters."""
        # Looking at the first chunk's times has counted its rows.
        self._counts.clear()

    @property
    def keys(self) -> list[str]:
        """The columns that say which series a row is of."""
        return [*self.sources, *self.naming]

    @property
    def outside_ids(self) -> list[str]:
        """The values that the ids in ledgers do not hash: those that are doubtful, or more than bare numbers."""
        return self._doubtful if self.naming else [*self._doubtful, *self._plain.switches, *self._plain.with_units]

    def meet(self, chunk: Chunk) -> set[str]:
        """Take in any fields that this chunk adds, and return all so far.

        In JSON, a label may first appear anywhere.
        """
        late = Columns().fields_in([name for name in chunk.columns if name not in self.columns], self._path)
        self.fields = late | self.fields
        return set(self.fields)

    def with_plain_numbers(self, chunk: Chunk, wanted: Sequence[str]) -> Chunk:
        """Return the chunk with bare numbers in its channels. Raises if a `wanted` one changes its unit."""
        if self._plain.with_units:
            self._plain.check_units(chunk, wanted, self._joined(chunk, self.naming, "_"))
        return self._plain.of(chunk)

    def series_in(self, chunk: Chunk) -> tuple[list[tuple[str, str]], Indices]:
        """Return each series' source and channel name, and each row's series.

        A name that the file does not give is empty.
        """
        sources = self._joined(chunk, self.sources, "/").dictionary_encode()
        names = self._joined(chunk, self.naming, "_").dictionary_encode()
        count = len(names.dictionary)
        pairs = pa.array(np.asarray(sources.indices, np.int64) * count + np.asarray(names.indices)).dictionary_encode()
        of_source, of_name = np.divmod(np.asarray(pairs.dictionary), count)
        source_names = np.asarray(sources.dictionary)[of_source].tolist()
        channel_names = np.asarray(names.dictionary)[of_name].tolist()
        return list(zip(source_names, channel_names, strict=True)), np.asarray(pairs.indices, np.int64)

    def times_in(self, chunk: Chunk) -> tuple[Doubles, Doubles]:
        """Return each row's earliest time, and how many seconds later it could be in an hour that the clock repeats.

        With a sample rate, each series' rows are counted instead, on from the last call.
        """
        if not self._rate:
            times, shifts = self.cells.earliest_times(chunk, self.fields)
            return times.values, shifts
        series, members = self.series_in(chunk)
        counts, before = np.bincount(members), np.array([self._counts[pair] for pair in series])
        self._counts.update(dict(zip(series, counts.tolist(), strict=True)))
        numbers = np.empty(len(chunk))
        numbers[np.argsort(members, kind="stable")] = np.arange(len(chunk)) + (
            before - counts.cumsum() + counts
        ).repeat(counts)
        return numbers / self._rate, np.zeros(len(chunk))

    def _given_keys(self) -> dict[str, list[str]]:
        """Return the columns that flags name as the source or as the channel's name, which may each be several."""
        keys = {}
        for field in self.asked.named.keys() & {"source", "channel_name"}:
            text = self.asked.named[field]
            names = [text] if text in self.columns else text.split(",")
            keys[field] = [column_named(name, self.columns, self._path) for name in names if name]
        return keys

    def _find_fields(self, chunk: Chunk) -> tuple[list[str], list[str], str | None]:
        """Set `fields`. Return the columns that are left, those of them that were asked for, and the source's."""
        flagged = set(chain.from_iterable(self._given.values()))
        free = [name for name in self.columns if name not in flagged]
        asked = self.asked.features_in(free, self._path, strict=False)
        named = {field: name for field, name in self.asked.named.items() if field not in self._given}
        self.fields = Columns(named, asked).fields_in(free, self._path)
        if "label" not in named and self.fields.get("label") in self._kept:
            self._doubtful.append(self.fields.pop("label"))
        self._find_time(chunk, without(free, asked), is_named="time" in named)
        source = self.fields.pop("source", None)
        taken = [source, *map(self.fields.get, ("time", "date", "label", "split"))]
        return without(free, taken), without(asked, taken), source

    def _find_time(self, chunk: Chunk, names: list[str], *, is_named: bool) -> None:
        """Look among `names` for the time, where its usual names gave none or only a date."""
        spelt_out = list(filter(is_time_name, names))
        if spelt_out and not is_named and name_key(self.fields.get("time", "")) == "date":
            # Beside `Date`, a column such as `Time (UTC)` has the rest.
            cells = chunk.columns[spelt_out[0]]
            if pa.types.is_time(cells.type) or ":" in str(cells[-1]):
                self.fields |= {"date": self.fields["time"], "time": spelt_out[0]}
        elif "time" not in self.fields and not self._rate:
            self.fields["time"] = self._clock_in(chunk, spelt_out)

    def _ids_and_keys(self, chunk: Chunk, names: list[str]) -> tuple[list[str], list[str]]:
        """Return the columns that are named as ids, and those that are keys."""
        ids = [name for name in names if ID_SUFFIX.search(name) or name == self.fields.get("id")]
        return ids, [name for name in names if self._is_key(chunk, name)]

    def _unused_of(self, names: list[str]) -> list[str]:
        used = [*self.values, *self.keys, *self.fields.values()]
        return [name for name in without(names, used) if not is_row_numbers(name)]

    def _unit_below_header(self, chunk: Chunk) -> str | None:
        """Return the unit of time that a row of units under the header gives, if there is one."""
        cell = chunk.columns[self.fields["time"]][0].as_py() if "time" in self.fields and len(chunk) > 1 else None
        return unit_named(cell) if isinstance(cell, str) else None

    def _plain_numbers(self, chunk: Chunk, names: list[str], keys: list[str]) -> PlainNumbers:
        """Find the columns that hold on and off, or numbers with units."""
        values = _matching(_VALUE, names)
        switches, with_units = [], []
        for name in without(names, _matching(_SOURCE, keys)):
            first_cells = chunk.columns[name].slice(0, 1_000)
            if is_switch(first_cells):
                switches.append(name)
            most_units = 1 if name in keys else _MOST_UNITS
            if name in values:
                # Each channel of a long table may have a unit of its own.
                most_units = len(chunk)
            if 0 < len(units_in(first_cells)) <= most_units:
                with_units.append(name)
        return PlainNumbers(self._path, switches, with_units, values)

    def _find_series(
        self, chunk: Chunk, numbers: list[str], keys: list[str], ids: list[str], source: str | None
    ) -> tuple[bool, list[str]]:
        """Set `naming`, `sources` and `values`. Return whether the table is long, and the columns of devices."""
        bare = without(numbers, [*self._plain.switches, *self._plain.with_units])
        value = (_matching(_VALUE, bare) or _matching(_VALUE, numbers))[:1]
        is_long = bool(value) and all(CLOCK.search(name_key(name)) for name in without(bare, [*keys, *value]))
        channel_keys = _matching(_CHANNEL_NAME, keys) if is_long else []
        self.naming = self._given.get("channel_name", _surely_naming(chunk, channel_keys))
        devices = self._devices(without(keys, channel_keys), ids, is_long)
        self.sources = self._given.get("source", [source] if source else devices)
        self.values = value if self.naming and value else without(numbers, devices)
        return is_long, devices

    def _devices(self, keys: list[str], ids: list[str], is_long: bool) -> list[str]:
        """Return the keys whose names say that they tell devices apart."""
        devices = [name for name in keys if name in ids or _SOURCE.fullmatch(name_key(name))]
        devices = without(devices, _matching(_CLASS_ID, devices))
        if is_long and not self.naming:
            # Beside a plain `value`, a sensor's id could as well name a channel.
            return [name for name in devices if not name_key(name).startswith("sensor")]
        return devices

    def _check_other_keys(self, chunk: Chunk, keys: list[str], devices: list[str], is_long: bool) -> None:
        """Keep apart the series that another key tells apart.

        A device's key joins `sources`, and any other is refused.
        """
        if self._given.get("source") == []:
            return
        for name in keys:
            if name in self.keys or not self._tells_apart(chunk, name, is_long):
                continue
            if name not in devices:
                raise LabelsieveError(
                    f"{self._path}: the column {name!r} tells apart several series of readings. If it names devices, "
                    f"give --source-column {','.join([*self.sources, name])!r}; if channels, "
                    f"--channel-name-column {','.join([*self.naming, name])!r}; if neither, --source-column ''"
                )
            self.sources.append(name)

    def _settle_values(self, chunk: Chunk, asked: list[str]) -> None:
        """Check that there are channels, and move the clocks and counters among them from `values` to `clocks`."""
        if not self.naming:
            self.asked.features_in(self.columns, self._path)
        if not self.values:
            raise self._no_channels()
        steady = self._like_clocks(chunk, asked)
        if len(steady) < len(self.values):
            ramps = [name for name, values in steady.items() if name in self._kept or _is_ramp(name, values)]
            self._doubtful += ramps
            self.clocks = without(steady, ramps)
            self.values = without(self.values, self.clocks)

    def _no_channels(self) -> LabelsieveError:
        return LabelsieveError(
            f"{self._path}: found no channels among the columns {listed(self.columns)}; {_TABLE}{self._header_advice}"
        )

    def _joined(self, chunk: Chunk, columns: Sequence[str], separator: str) -> pa.Array:
        """Return each row's cells in these columns as one text."""
        parts = [self.cells.text(chunk.having(columns), name).fill_null("") for name in columns]
        return pc.binary_join_element_wise(*parts, separator) if parts else pa.repeat("", len(chunk))

    def _clock_in(self, chunk: Chunk, spelt_out: list[str]) -> str:
        """Return the column of times in a file that has none under a usual name.

        That is a data frame's index or a column with a less usual name, if it holds times; or else one whose name is
        `spelt_out`, as `Time (sec)` is.
        """
        for name in chunk.columns:
            if (is_row_numbers(name) or _TIME.fullmatch(name_key(name))) and self._holds_times(chunk, name):
                return name
        if names := spelt_out or _matching(_COUNTS_TIME, chunk.columns):
            return names[0]
        # A JSON document, with its readings nested in it, is one row. No flag would help.
        if len(chunk) == 1 or not FieldReader(self._path, self.asked).holding_numbers(chunk, self.columns):
            raise self._no_channels()
        raise LabelsieveError(
            f"{self._path}: no column is called time; name one of {listed(list(chunk.columns))} with --time-column, "
            f"or give the number of readings a second with --sample-rate{self._header_advice}"
        )

    def _holds_times(self, chunk: Chunk, name: str) -> bool:
        """Return whether a column holds dates, or rising numbers that could not be the rows' numbers."""
        cells = FieldReader(self._path, Columns(day_first=True, time_unit="s"))
        times = cells.earliest_times(chunk, {"time": name})[0].values
        numbers = cells.matrix(chunk, [name]).values
        could_count = ((numbers % 1 == 0) & (numbers < _LARGEST_ROW_NUMBER)).all()
        is_date = np.isfinite(times).mean() > _MOST and np.isnan(numbers).all()
        return bool(is_date or (_rises(np.diff(times)) and not could_count))

    def _numbers_in(self, chunk: Chunk, names: list[str], asked: list[str]) -> list[str]:
        """Return the columns `asked` for, and the others that hold numbers, unless those cannot be read."""
        try:
            numbers = self.cells.holding_numbers(chunk, [name for name in names if not is_row_numbers(name)])
        except LabelsieveError:
            if not asked:
                raise
            return asked
        return list(dict.fromkeys([*asked, *numbers]))

    def _is_key(self, chunk: Chunk, name: str) -> bool:
        """Whether it holds names or whole numbers that come again and again."""
        if pa.types.is_nested(kind := chunk.columns[name].type) or pa.types.is_temporal(kind):
            return False
        if _DEVICE_ID.fullmatch(name_key(name)):
            return True
        distinct = self.cells.text(chunk, name).drop_null().unique()
        is_fraction = pc.match_substring_regex(distinct, NOT_WHOLE)
        # A fleet may be so large that each device has few rows in a chunk.
        fewest = 2 if name_key(name) != "id" and _SOURCE.fullmatch(name_key(name)) else _FEWEST_ROWS
        return 0 < fewest * len(distinct) <= len(chunk) and not pc.any(is_fraction).as_py()

    def _longest_series(self, chunk: Chunk) -> tuple[Indices, Doubles]:
        """Return the rows and times of the longest series, less those of a repeated hour, which would look like two."""
        (times, shifts), members = self.times_in(chunk), self.series_in(chunk)[1]
        rows = np.flatnonzero((members == np.bincount(members).argmax()) & np.isfinite(times))
        rows = rows if shifts[rows].all() else rows[shifts[rows] == 0]
        return rows, times[rows]

    def _tells_apart(self, chunk: Chunk, name: str, is_long: bool) -> bool:
        """Whether the rows are a steady series for each of its values, and the series overlap in time."""
        rows, times = self._longest_series(chunk)
        codes = np.asarray(self._joined(chunk, [name], "").take(rows).dictionary_encode().indices)
        is_channel = name in self.values
        turns, count = np.count_nonzero(np.diff(codes)), len(np.unique(codes))
        if not turns or (is_channel and CLOCK.search(name_key(name))):
            return False
        # Series that follow one another are told apart by their clock, which starts again.
        if turns < count and not is_channel and not is_long:
            return False
        order = np.lexsort((times, codes))
        steps, merged = np.diff(times[order])[np.diff(codes[order]) == 0], np.diff(np.sort(times))
        if self._rate or not len(steps) or not np.median(steps):
            # With a coarse clock or none, only names that take turns show it.
            return not is_channel and 3 * int(turns) > len(rows)
        return _are_interleaved(steps, merged, count, is_channel=is_channel)

    def _like_clocks(self, chunk: Chunk, asked: list[str]) -> dict[str, Doubles]:
        """Return the columns not `asked` for that look like clocks, each with its values in the longest series."""
        rows, times = self._longest_series(chunk)
        order = np.argsort(times, kind="stable")
        seconds, clocks = np.diff(times[order]), {}
        for name, values in zip(self.values, self.cells.matrix(chunk, self.values).values.T, strict=True):
            in_order = values[rows[order]]
            if name not in asked and _is_like_clock(name, values, np.diff(in_order), seconds):
                clocks[name] = in_order
        return clocks


def _matching(pattern: re.Pattern[str], names: Iterable[str]) -> list[str]:
    """Return the names whose keys match the pattern."""
    return [name for name in names if pattern.fullmatch(name_key(name))]


def _in_any_spelling(names: list[str], wanted: Sequence[str]) -> list[str]:
    keys = set(map(name_key, wanted))
    return [name for name in names if name_key(name) in keys]


def _surely_naming(chunk: Chunk, names: list[str]) -> list[str]:
    """Return the columns that name channels. Of several that vary, as `name` and `sensor` may, only the last does."""
    varying = [name for name in names if len(chunk.columns[name].unique()) > 1]
    return without(names, varying[:-1])


def _are_interleaved(steps: Doubles, merged_steps: Doubles, count: int, *, is_channel: bool) -> bool:
    """Return whether `count` groups of rows are steady series that run at the same time.

    `steps` are the seconds between rows of one group, and `merged_steps` those between any rows. It takes more to
    believe this of a column that `is_channel` otherwise.
    """
    rows = len(merged_steps) + 1
    share_a_clock = (merged_steps == 0).mean() > 0.3 and count * np.count_nonzero(merged_steps) <= 2 * rows
    if share_a_clock:
        return bool((steps > 0).mean() > _MOST)
    if is_channel and count >= _FEWEST_ROWS:
        # Many numbers that take turns are a counter that wraps round.
        return False
    usual = np.median(steps)
    is_steady = (np.abs(steps / usual - 1) < 0.5).mean() > (_MOST if is_channel else 0.7)
    return bool(is_steady and (merged_steps < 0.6 * usual).mean() > 0.3)


def _is_like_clock(name: str, values: Doubles, steps: Doubles, seconds: Doubles) -> bool:
    """Return whether a column keeps step with the time or with the rows.

    `values` are all its rows. `steps` are its changes along the longest series, which took `seconds` each.
    """
    if _DATE_PART.fullmatch(name_key(name)):
        return True
    if len(steps) < _FEWEST_ROWS:
        return False
    counts_rows = (steps == 1).mean() > _MOST or (np.diff(values) == 1).mean() > _MOST
    rate = np.median(steps[seconds > 0] / seconds[seconds > 0]) if seconds.any() else 0
    keeps_time = any(abs(rate * unit - 1) < 0.01 for unit in TIME_UNITS.values()) and _rises(steps)
    is_steady = _rises(steps) or ((steps == np.median(steps)) & (steps > 0)).mean() > 0.5
    return bool(counts_rows or keeps_time or (is_steady and CLOCK.search(name_key(name))))


def _is_ramp(name: str, values: Doubles) -> bool:
    """Whether values that rise like a clock are a measurement, such as an oven's that gains a degree a minute.

    Where the name does not tell, a clock or counter is what starts at 0 or 1, wraps round to there, or is large.
    """
    if is_quantity_name(name):
        return True
    if is_counter_name(name) or _DATE_PART.fullmatch(name_key(name)):
        return False
    lowest = np.fmin.reduce(values)
    return bool(lowest < 0 or 1 < lowest < _LARGEST_RAMP_START)


def _rises(steps: Doubles) -> bool:
    """Return whether nearly all the steps that are not 0 go up."""
    return bool((steps > 0).sum() > _MOST * np.count_nonzero(steps))
