"""What the columns of a file of readings mean: its clock, its sources and its channels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.arrays import Doubles, Indices
from ...schemas.errors import LabelsieveError
from ...schemas.spelling import name_key
from ..columns import DEVICES, ID_SUFFIX, TIME_UNITS, Columns, column_named, is_row_numbers, listed
from ..formats.chunks import Chunk
from ..values.fields import FieldReader
from ..values.time_names import is_time_name, unit_named
from .channels import PlainNumbers, is_switch, units_in
from .column_names import CLOCK, is_counter_name, is_quantity_name

_SOURCE = re.compile(rf"({DEVICES})?(uu)?id|({DEVICES})|({DEVICES}|sensor|unit|run)(id|name|no|nr|number|address)")
_CLASS_ID = re.compile(r"(activity|label|class|target|gesture|state|status|event|mode|type)id")
_CHANNEL_NAME = re.compile(
    r"(sensor|channel|variable|metric|measure|measurement|field|tag|param|parameter|signal|quantity|axis|topic|)"
    r"(name|type|key)?|(channel|entity|metric|signal|tag)id"
)
_VALUE = re.compile(r"(sensor|measure|measurement|metric|raw)?(value|val|reading)|measurement|state|result")
_TIME = re.compile(r"t|ts|epoch|(unix|event|utc)time|(seconds|time)?elapsed(time|seconds)?|seconds|\w+edat")
_COUNTS_TIME = re.compile(r"(seconds|time)?elapsed(time|seconds)?|seconds|secs|millis|milliseconds")
_TABLE = "a table of readings needs a row for each reading, with its time and a column of numbers for each channel"
_HEADER = "; if that is not the header, give its line with --header-row"
_DATE_PART = re.compile(r"year|month|day|hour|minute|second|millisecond")
_MOST = 0.9
"""The share of steps that must follow a pattern. A counter may wrap round, and lose a packet now and then."""
_FEWEST_ROWS = 8
"""That show a pattern."""
_LARGEST_RAMP_START = 1_000
"""A column of unknown name that rises steadily from further up is a clock."""
_MOST_UNITS = 3
"""A column with more words after its numbers holds codes."""
_LARGEST_ROW_NUMBER = 1e8
"""A whole number above it, in a data frame's index, is a time since 1970."""


class Layout:
    """Settled on a file's first chunk. In a long table, the columns `naming` say which channel a row's value is of.

    `values` are all that could be channels, even if only some are asked for, as a window's id must not depend on which.
    `kept` names columns that are channels even if they look like a counter or the label.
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
        self._kept = [name for name in self.columns if name_key(name) in map(name_key, kept)]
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

        ids = [name for name in free if name not in asked and (ID_SUFFIX.search(name) or name == self.fields.get("id"))]
        keys = [name for name in free if name not in asked and self._is_key(chunk, name)]
        candidates = [name for name in free if name not in (*ids, *self.fields.values())]
        self._plain = self._plain_numbers(chunk, candidates, keys)
        chunk = self._plain.of(chunk)
        numbers = self._numbers_in(chunk, candidates, asked)
        is_long, devices = self._find_series(chunk, numbers, keys, ids, source)
        self._check_other_keys(chunk, keys, devices, is_long)
        self._settle_values(chunk, asked)
        self.unused = [
            name
            for name in free
            if name not in (*self.values, *self.keys, *self.fields.values()) and not is_row_numbers(name)
        ]
        """The columns of text, clocks and counters."""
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
        """The fields so far. In JSON, a label may first appear anywhere."""
        late = Columns().fields_in([name for name in chunk.columns if name not in self.columns], self._path)
        self.fields = late | self.fields
        return set(self.fields)

    def with_plain_numbers(self, chunk: Chunk, wanted: Sequence[str]) -> Chunk:
        if self._plain.with_units:
            self._plain.check_units(chunk, wanted, self._joined(chunk, self.naming, "_"))
        return self._plain.of(chunk)

    def series_in(self, chunk: Chunk) -> tuple[list[tuple[str, str]], Indices]:
        """Each series' source and channel name, and each row's series. A name that the file does not give is empty."""
        sources = self._joined(chunk, self.sources, "/").dictionary_encode()
        names = self._joined(chunk, self.naming, "_").dictionary_encode()
        count = len(names.dictionary)
        pairs = pa.array(np.asarray(sources.indices, np.int64) * count + np.asarray(names.indices)).dictionary_encode()
        of_source, of_name = np.divmod(np.asarray(pairs.dictionary), count)
        found = np.asarray(sources.dictionary)[of_source].tolist(), np.asarray(names.dictionary)[of_name].tolist()
        return list(zip(*found, strict=True)), np.asarray(pairs.indices, np.int64)

    def times_in(self, chunk: Chunk) -> tuple[Doubles, Doubles]:
        """Each row's earliest time, and how much later it could be if it lies in an hour that the clock repeats."""
        if not self._rate:
            times, shifts = self.cells.earliest_times(chunk, self.fields)
            return times.values, shifts
        series, members = self.series_in(chunk)
        counts, before = np.bincount(members), np.array([self._counts[each] for each in series])
        self._counts.update(dict(zip(series, counts.tolist(), strict=True)))
        numbers = np.empty(len(chunk))
        numbers[np.argsort(members, kind="stable")] = np.arange(len(chunk)) + (
            before - counts.cumsum() + counts
        ).repeat(counts)
        return numbers / self._rate, np.zeros(len(chunk))

    def _given_keys(self) -> dict[str, list[str]]:
        """The columns that flags name as the source or as the channel's name, which may each be several."""
        given = {}
        for field in self.asked.named.keys() & {"source", "channel_name"}:
            text = self.asked.named[field]
            names = [text] if text in self.columns else text.split(",")
            given[field] = [column_named(name, self.columns, self._path) for name in names if name]
        return given

    def _find_fields(self, chunk: Chunk) -> tuple[list[str], list[str], str | None]:
        """Sets `fields`. Returns the columns that are left, those of them that were asked for, and the source's."""
        free = [name for name in self.columns if not any(name in each for each in self._given.values())]
        asked = self.asked.features_in(free, self._path, strict=False)
        named = {field: name for field, name in self.asked.named.items() if field not in self._given}
        self.fields = Columns(named, asked).fields_in(free, self._path)
        if "label" not in named and self.fields.get("label") in self._kept:
            self._doubtful.append(self.fields.pop("label"))
        spelt_out = [name for name in free if name not in asked and is_time_name(name)]
        if spelt_out and "time" not in named and name_key(self.fields.get("time", "")) == "date":
            # Beside `Date`, a column such as `Time (UTC)` has the rest.
            if pa.types.is_time((cells := chunk.columns[spelt_out[0]]).type) or ":" in str(cells[-1]):
                self.fields |= {"date": self.fields["time"], "time": spelt_out[0]}
        elif "time" not in self.fields and not self._rate:
            self.fields["time"] = self._clock_in(chunk, spelt_out)
        source = self.fields.pop("source", None)
        taken = (source, *map(self.fields.get, ("time", "date", "label", "split")))
        return [name for name in free if name not in taken], [name for name in asked if name not in taken], source

    def _unit_below_header(self, chunk: Chunk) -> str | None:
        cell = chunk.columns[self.fields["time"]][0].as_py() if "time" in self.fields and len(chunk) > 1 else None
        return unit_named(cell) if isinstance(cell, str) else None

    def _plain_numbers(self, chunk: Chunk, names: list[str], keys: list[str]) -> PlainNumbers:
        values = [name for name in names if _VALUE.fullmatch(name_key(name))]
        names = [name for name in names if name not in keys or not _SOURCE.fullmatch(name_key(name))]
        few = {name: chunk.columns[name].slice(0, 1_000) for name in names}
        switches = [name for name in names if is_switch(few[name])]
        units = {name: len(units_in(few[name])) for name in names}
        most = {name: len(chunk) if name in values else 1 if name in keys else _MOST_UNITS for name in names}
        with_units = [name for name in names if 0 < units[name] <= most[name]]
        return PlainNumbers(self._path, switches, with_units, values)

    def _find_series(
        self, chunk: Chunk, numbers: list[str], keys: list[str], ids: list[str], source: str | None
    ) -> tuple[bool, list[str]]:
        """Sets `naming`, `sources` and `values`. Returns whether the table is long, and the columns of devices."""
        bare = [name for name in numbers if name not in (*self._plain.switches, *self._plain.with_units)]
        value = sorted((name for name in numbers if _VALUE.fullmatch(name_key(name))), key=lambda n: n not in bare)[:1]
        is_long = bool(value) and all(name in (*keys, *value) or CLOCK.search(name_key(name)) for name in bare)
        naming = [name for name in keys if is_long and _CHANNEL_NAME.fullmatch(name_key(name))]
        # Of two such as `name` and `sensor`, one may be the device.
        doubtful = [name for name in naming if len(chunk.columns[name].unique()) > 1][:-1]
        self.naming = self._given.get("channel_name", [name for name in naming if name not in doubtful])
        devices = [
            name
            for name in keys
            if (name in ids or _SOURCE.fullmatch(name_key(name))) and not _CLASS_ID.fullmatch(name_key(name))
            # Beside a plain `value`, a sensor's id could as well name a channel.
            if name not in naming and (self.naming or not is_long or not name_key(name).startswith("sensor"))
        ]
        self.sources = self._given.get("source", [source] if source else devices)
        self.values = value if self.naming and value else [name for name in numbers if name not in devices]
        return is_long, devices

    def _check_other_keys(self, chunk: Chunk, keys: list[str], devices: list[str], is_long: bool) -> None:
        """Series that some other column tells apart must not be merged."""
        for name in keys if self._given.get("source") != [] else ():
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
        if not self.naming:
            self.asked.features_in(self.columns, self._path)
        if not self.values:
            raise self._no_channels()
        steady = {name: values for name, values in self._like_clocks(chunk).items() if name not in asked}
        if len(steady) < len(self.values):
            ramps = [name for name, values in steady.items() if name in self._kept or _is_ramp(name, values)]
            self._doubtful += ramps
            self.clocks = [name for name in steady if name not in ramps]
            self.values = [name for name in self.values if name not in self.clocks]

    def _no_channels(self) -> LabelsieveError:
        return LabelsieveError(
            f"{self._path}: found no channels among the columns {listed(self.columns)}; {_TABLE}{self._header_advice}"
        )

    def _joined(self, chunk: Chunk, columns: Sequence[str], separator: str) -> pa.Array:
        parts = [self.cells.text(chunk.having(columns), name).fill_null("") for name in columns]
        return pc.binary_join_element_wise(*parts, separator) if parts else pa.repeat("", len(chunk))

    def _clock_in(self, chunk: Chunk, spelt_out: list[str]) -> str:
        """A data frame's index that holds times, or else a rising column with a less usual name for them."""
        for name in chunk.columns:
            if is_row_numbers(name) or _TIME.fullmatch(name_key(name)):
                cells = FieldReader(self._path, Columns(day_first=True, time_unit="s"))
                times = cells.earliest_times(chunk, {"time": name})[0].values
                numbers = cells.matrix(chunk, [name]).values
                could_count = ((numbers % 1 == 0) & (numbers < _LARGEST_ROW_NUMBER)).all()
                is_date = np.isfinite(times).mean() > _MOST and np.isnan(numbers).all()
                if is_date or (_rises(np.diff(times)) and not could_count):
                    return name
        if names := spelt_out or [name for name in chunk.columns if _COUNTS_TIME.fullmatch(name_key(name))]:
            return names[0]
        # A JSON document, with its readings nested in it, is one row. No flag would help.
        if len(chunk) == 1 or not FieldReader(self._path, self.asked).holding_numbers(chunk, self.columns):
            raise self._no_channels()
        raise LabelsieveError(
            f"{self._path}: no column is called time; name one of {listed(list(chunk.columns))} with --time-column, "
            f"or give the number of readings a second with --sample-rate{self._header_advice}"
        )

    def _numbers_in(self, chunk: Chunk, names: list[str], asked: list[str]) -> list[str]:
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
        if re.fullmatch(f"({DEVICES})id", name_key(name)):
            return True
        distinct = self.cells.text(chunk, name).drop_null().unique()
        is_fraction = pc.match_substring_regex(distinct, r"^[-+]?\d*[.,]\d*[1-9]0*$")
        # A fleet may be so large that each device has few rows in a chunk.
        fewest = 2 if name_key(name) != "id" and _SOURCE.fullmatch(name_key(name)) else _FEWEST_ROWS
        return 0 < fewest * len(distinct) <= len(chunk) and not pc.any(is_fraction).as_py()

    def _longest_series(self, chunk: Chunk) -> tuple[Indices, Doubles]:
        """Its rows and their times, less those of a repeated hour, which would look like two series."""
        (times, shifts), members = self.times_in(chunk), self.series_in(chunk)[1]
        rows = np.flatnonzero((members == np.bincount(members).argmax()) & np.isfinite(times))
        rows = rows if shifts[rows].all() else rows[shifts[rows] == 0]
        return rows, times[rows]

    def _tells_apart(self, chunk: Chunk, name: str, is_long: bool) -> bool:
        """Whether the rows are a steady series for each of its values, and the series overlap in time."""
        rows, times = self._longest_series(chunk)
        codes = np.asarray(self._joined(chunk, [name], "").take(rows).dictionary_encode().indices)
        is_channel, turns, count = name in self.values, np.count_nonzero(np.diff(codes)), len(np.unique(codes))
        if not turns or (is_channel and CLOCK.search(name_key(name))):
            return False
        # Series that follow one another are told apart by their clock, which starts again.
        if turns < count and not is_channel and not is_long:
            return False
        order = np.lexsort((times, codes))
        steps, merged = np.diff(times[order])[np.diff(codes[order]) == 0], np.diff(np.sort(times))
        if self._rate or not len(steps) or not (usual := np.median(steps)):
            # With a coarse clock or none, only names that take turns show it.
            return not is_channel and 3 * int(turns) > len(rows)
        if (merged == 0).mean() > 0.3 and count * np.count_nonzero(merged) <= 2 * len(rows):
            return bool((steps > 0).mean() > _MOST)
        # Each has its own clock. Many numbers that take turns are a counter that wraps round.
        steady = (np.abs(steps / usual - 1) < 0.5).mean() > (_MOST if is_channel else 0.7)
        return bool(steady and (merged < 0.6 * usual).mean() > 0.3 and not (is_channel and count >= _FEWEST_ROWS))

    def _like_clocks(self, chunk: Chunk) -> dict[str, Doubles]:
        """The columns that keep step with the time or with the rows, and their values in the longest series."""
        rows, times = self._longest_series(chunk)
        order = np.argsort(times, kind="stable")
        seconds, found = np.diff(times[order]), {}
        for name, values in zip(self.values, self.cells.matrix(chunk, self.values).values.T, strict=True):
            in_order = values[rows[order]]
            steps = np.diff(in_order)
            if _DATE_PART.fullmatch(name_key(name)):
                found[name] = in_order
            elif len(steps) >= _FEWEST_ROWS:
                counts = any((each == 1).mean() > _MOST for each in (steps, np.diff(values)))
                rate = np.median(steps[seconds > 0] / seconds[seconds > 0]) if seconds.any() else 0
                keeps_time = any(abs(rate * unit - 1) < 0.01 for unit in TIME_UNITS.values())
                steady = _rises(steps) or ((steps == np.median(steps)) & (steps > 0)).mean() > 0.5
                if counts or (keeps_time and _rises(steps)) or (steady and CLOCK.search(name_key(name))):
                    found[name] = in_order
        return found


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
    return bool((steps > 0).sum() > _MOST * np.count_nonzero(steps))
