"""What the user's flags say about a file's columns, and which column holds which field by its name alone."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from ..schemas.errors import LabelsieveError
from ..schemas.spelling import name_key
from .values.time_names import unit_in

USUAL_NAMES = {
    "id": ("id", "sample_id"),
    "task": ("task",),
    "features": ("features", "embedding", "embeddings", "vector"),
    "parent": ("parent", "parent_id"),
    "source": ("source",),
    "time": ("time", "timestamp", "datetime", "date"),
    "links": ("links",),
    "uri": ("uri", "url"),
    "text": ("text",),
    "label": ("label", "labels", "class", "target"),
    "extractor": ("extractor",),
    "probabilities": ("probabilities",),
    "unknown_classes": ("unknown_classes",),
    "split": ("split",),
}
"""By field, the names under which its column is found without a flag, the best first."""
TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3_600.0, "days": 86_400.0}
"""The seconds in each unit."""
SHEET_DATES = "excel"
"""Days since 30 December 1899, which is how a spreadsheet saves a date whose format was lost."""
SOURCES, CHANNELS = "sources", "channels"
"""What the names of several files of readings may stand for."""
DEVICES = (
    "dev|device|subject|user|participant|person|patient|animal|machine|equipment|asset|node|station|logger|vehicle"
    "|host|serial|mac|imei|session|recording|trial|experiment"
)
"""Words for what many rows come from."""
ID_SUFFIX = re.compile(r"[\W_](?i:(uu)?id)$|[a-z]I[dD]$")
"""The end of `part_id`, `Part UUID` or `partId`, but not of `humid`."""
_TIME_WITH_UNIT = re.compile(r"(?:time|timestamp)(s|ms|us|ns|min|h|days)")
"""The key of `time_ms` or `Timestamp (s)`."""
_ROW_NUMBERS = re.compile(r"|index|unnamed\d+|indexlevel\d+")
"""The key of a saved data frame's index: no name, `index`, `Unnamed: 0` or `__index_level_0__`."""
_NUMBERED = re.compile(r"(\D*)(\d+)")
"""The stem and the number of `f12`."""


@dataclass(frozen=True)
class Known:
    """The columns that a stream or a model already has, which a file is then read by.

    A file with as many columns of numbers as one of the `bare_widths` is for a task that had no names at first, and
    keeps just those. With one of the `id_widths`, which are any extractor's, it keeps the ids that its numbers give.
    """

    numbers: Sequence[str] = ()
    categories: Sequence[str] = ()
    bare_widths: Collection[int] = ()
    id_widths: Collection[int] = ()


@dataclass(frozen=True)
class Columns:
    """What the user said about a file, mostly with flags of the same names.

    named: by field, its column, or "" if the file has none.
    features: names or `*` patterns of the columns that hold features or channels.
    day_first: whether `03/04/2025` is in April. If None, the other dates must show it.
    time_unit: one of TIME_UNITS, or SHEET_DATES, for times that are numbers.
    sample_rate: readings a second, in place of a column of times.
    time_zone: an offset or a zone's name, for times that state none.
    missing: further numbers and words that stand for a missing value.
    header_row, sheet: the header's line, from 1, and the worksheet's name.
    file_names: SOURCES or CHANNELS.
    categories: the columns to read as categories, whatever they hold.
    """

    named: Mapping[str, str] = field(default_factory=dict)
    features: Sequence[str] = ()
    day_first: bool | None = None
    time_unit: str | None = None
    sample_rate: float | None = None
    time_zone: str | None = None
    missing: Sequence[str] | None = None
    header_row: int | None = None
    sheet: str | None = None
    file_names: str | None = None
    categories: Sequence[str] = ()
    known: Known = field(default_factory=Known)
    uses_labels: bool = True
    """If not, labels that are no classes are no reason to refuse the file."""

    @property
    def expected(self) -> list[str]:
        """The column names that help to tell a file's header from a title."""
        return [*self.named.values(), *self.features, *(name for names in USUAL_NAMES.values() for name in names)]

    def fields_in(self, names: Sequence[str], path: Path) -> dict[str, str]:
        """Return the column of each field that has one among `names`, and as `date` one that goes with the time."""
        fields = {field: column_named(name, names, path) for field, name in self.named.items() if name}
        taken = {*fields.values(), *self.features_in(names, path)}
        keys = {name: _without_unit(name_key(name)) for name in names if name not in taken}
        fields |= self._by_usual_name(keys, path)
        if dates := [name for name, key in keys.items() if key == "date" and name not in fields.values()]:
            fields["date"] = dates[0]
        return fields

    def _by_usual_name(self, keys: Mapping[str, str], path: Path) -> dict[str, str]:
        """Return the columns of the fields that no flag names. `keys` has the key of each column that is free."""
        fields = {}
        for field_name in USUAL_NAMES.keys() - self.named.keys() - ({"features"} if self.features else set()):
            for usual in USUAL_NAMES[field_name]:
                wanted = name_key(usual)
                if matches := [name for name, key in keys.items() if key == wanted]:
                    fields[field_name] = column_named(usual, matches, path) if len(matches) > 1 else matches[0]
                    break
        return fields

    def features_in(self, names: Sequence[str], path: Path, *, strict: bool = True) -> list[str]:
        """Return the columns that `features` asks for, in its order. If `strict`, one that is absent is an error."""
        chosen = []
        for pattern in self.features:
            matches = [name for name in names if "*" in pattern and fnmatchcase(name.casefold(), pattern.casefold())]
            if matches or strict or name_key(pattern) in map(name_key, names):
                chosen += in_number_order(matches) or [column_named(pattern, names, path)]
        return list(dict.fromkeys(chosen))

    def unit_of(self, column: str) -> str | None:
        """Return the unit of a column of times: the flag's, or that of a name such as `time_ms`."""
        return self.time_unit or unit_in(column)


def is_row_numbers(name: str) -> bool:
    """Whether this is what a data frame's index is called once saved."""
    return bool(_ROW_NUMBERS.fullmatch(name_key(name)))


def target_in(names: Sequence[str]) -> str | None:
    """Return the column `y`, which is the label as in (X, y), unless there is an `x` to make it a coordinate."""
    by_key = {name_key(name): name for name in names}
    return None if "x" in by_key else by_key.get("y")


def in_number_order(names: Sequence[str]) -> list[str]:
    """Sort names such as f0, f1, … f10 by their numbers. Any other set of names keeps its order."""
    parts = {name: match for name in names if (match := _NUMBERED.fullmatch(name.casefold()))}
    if len(parts) < len(names) or len({match[1] for match in parts.values()}) > 1:
        return list(names)
    return sorted(names, key=lambda name: int(parts[name][2]))


def odd_ones_out(names: Sequence[str]) -> list[str]:
    """Return the few names, if any, that stand among many such as f0, f1 and f2."""
    odd = [name for name in names if not _NUMBERED.fullmatch(name)]
    return odd if 4 * len(odd) < len(names) else []


def without(names: Iterable[str], left_out: Iterable[str | None]) -> list[str]:
    """Return the names, in their order, less those that are `left_out`."""
    excluded = set(left_out)
    return [name for name in names if name not in excluded]


def listed(names: Sequence[str], most: int = 12) -> str:
    """Return the first `most` names, quoted and shortened for a message."""
    return ", ".join(f"{name!r:.40}" for name in names[:most]) + (f", … ({len(names):,})" if len(names) > most else "")


def _without_unit(key: str) -> str:
    return "time" if _TIME_WITH_UNIT.fullmatch(key) else key


def column_named(wanted: str, names: Sequence[str], path: Path) -> str:
    """Return the one of `names` that is `wanted`, in any spelling. Raises LabelsieveError if none or several are."""
    matches = [wanted] if wanted in names else [name for name in names if name_key(name) == name_key(wanted)]
    if not matches:
        raise LabelsieveError(f"{path}: there is no column {wanted!r}; it has {listed(names)}")
    if len(matches) > 1:
        raise LabelsieveError(f"{path}: {wanted!r} could be any of the columns {listed(matches)}")
    return matches[0]
