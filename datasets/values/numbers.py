"""Numbers as people and spreadsheets write them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ...schemas.arrays import Doubles, Mask
from ...schemas.arrow_types import is_text
from ...schemas.errors import LabelsieveError
from ...schemas.samples import to_mask

_MISSING = pa.array(["", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "-", "--", "?", "\\n"])
_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
"""A number as Arrow casts it: `-1.5e3`, `inf`."""
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}([{0}]\d{{3}})+([{1}]\d*)?$"
"""`1,234.5`, once formatted with the thousands mark and the decimal mark."""
_FRACTION = r"^[-+]?\d*[{0}]\d+(e[-+]?\d+)?$"
"""`0,5`, once formatted with the decimal mark."""
_TWO_MARKS = r"^[-+]?\d+[{0}]\d{{3}}[.,]\d+([.,]\d+)*$"
"""`1.234,5` or `1.234.567`, once formatted with the mark that such numbers prove to be for thousands."""
NOT_WHOLE = r"^[-+]?\d*[.,]\d*[1-9]0*$"
"""`2.5` or `0,10`, but not `2.0`."""
_PRINTED = r"^(?:(?:np|numpy)\.\w+|tensor)\('?([^,']*)'?(?:,.*)?\)$"
"""`np.float32(0.5)` or `tensor(3., device='cpu')`."""
_ACCOUNTING_MINUS = r"^\(([\d.,]+)\)$|^([\d.,]+)-$"
"""`(1.5)` or `1.5-`."""
_SPACED_THOUSANDS = r"^([-+]?\d{1,3})[ '](\d{3})(?:[ '](\d{3}))?(?:[ '](\d{3}))?([.,]\d*)?$"
"""`1 234,5` or `1'234.5`."""
_REWRITES = (
    (_PRINTED, r"\1"),
    ("^true$", "1"),
    ("^false$", "0"),
    (_ACCOUNTING_MINUS, r"-\1\2"),
    (_SPACED_THOUSANDS, r"\1\2\3\4\5"),
)


class Parsed(NamedTuple):
    """Numbers that were read from cells. `values` is NaN where a cell is missing, and where it is `unreadable`."""

    values: Doubles
    unreadable: Mask


def is_numeric(kind: pa.DataType) -> bool:
    return bool(types.is_floating(kind) or types.is_integer(kind) or types.is_boolean(kind) or types.is_decimal(kind))


def cast_or_none(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Return the cells as this type, or None if any cannot be cast."""
    try:
        # A cast goes on past its first failure, and failures are slow.
        cells.slice(0, 20).cast(kind)
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def tidied(cells: pa.Array) -> pa.Array:
    """Return trimmed text in lower case with plain digits, and null where it says that it is missing."""
    cells = cells.cast(pa.string())
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
    cells = pc.ascii_lower(pc.ascii_trim_whitespace(cells))
    return pc.if_else(pc.is_in(cells, _MISSING), None, cells)


class NumberReader:
    """Reads one file's numbers, and remembers whether its decimal mark is a point or a comma."""

    def __init__(self, origin: str, markers: Sequence[str] = ()) -> None:
        """`origin` names the file in errors. `markers` are further numbers and words that mean a missing value."""
        self._origin = origin
        self._words = tidied(pa.array(markers, pa.string()))
        numbers = self._words.filter(pc.match_substring_regex(self._words, _PLAIN)).cast(pa.float64())
        # A file may hold -999.9 in single precision.
        self._numbers = np.r_[numbers, numbers.cast(pa.float32(), safe=False)]
        self._mark: str | None = None

    def read(self, cells: pa.Array) -> Parsed:
        """Read one column of any type. The `markers` are not applied."""
        if is_numeric(cells.type) or types.is_null(cells.type):
            return _parsed(cells)
        if not is_text(cells.type):
            return Parsed(np.full(len(cells), np.nan), np.asarray(cells.is_valid()))
        if self._mark != "," and (numbers := cast_or_none(cells, pa.float64())) is not None:
            self._mark = self._mark or _decimal_mark(cells.slice(0, 1_000).cast(pa.string()))
            return _parsed(numbers)
        cells = self._plain(tidied(cells))
        readable = pc.match_substring_regex(cells, _PLAIN)
        return _parsed(pc.if_else(readable, cells, None))._replace(unreadable=to_mask(pc.invert(readable)))

    def read_columns(self, columns: Sequence[pa.Array]) -> Parsed:
        """Read columns as (rows, columns) arrays.

        Those of one type are read in one go, since a file may have thousands.
        """
        alike = set(map(type, columns)) in ({pa.StringArray}, {pa.DoubleArray}, {pa.FloatArray}, {pa.Int64Array})
        if alike:
            parsed = self.read(pa.concat_arrays(columns))
        else:
            parsed = Parsed(*map(np.concatenate, zip(*map(self.read, columns), strict=True)))
        values, unreadable = parsed.values.reshape(len(columns), -1), parsed.unreadable.reshape(len(columns), -1)
        if len(self._words):
            values = np.where(np.isin(values, self._numbers), np.nan, values)
            for place in np.flatnonzero(unreadable.any(axis=1)).tolist():
                if is_text(columns[place].type):
                    unreadable[place] &= ~to_mask(pc.is_in(tidied(columns[place]), self._words))
        return Parsed(values.T, unreadable.T)

    def _plain(self, cells: pa.Array) -> pa.Array:
        """Rewrite tidied cells with a decimal point, a leading minus and no thousands marks."""
        for pattern, plain in _REWRITES:
            if pc.any(pc.match_substring_regex(cells, pattern)).as_py():
                cells = pc.replace_substring_regex(cells, pattern, plain)
        self._mark = self._mark or _decimal_mark(cells)
        mark, grouping = (",", ".") if self._mark == "," else (".", ",")
        grouped = pc.match_substring_regex(cells, _GROUPED.format(grouping, mark))
        if pc.any(grouped).as_py():
            if self._mark is None:
                example = cells.filter(grouped)[0].as_py()
                raise LabelsieveError(
                    f"{self._origin}: the comma in {example} could mark decimals or thousands; "
                    "write numbers with a decimal point and no thousands separator"
                )
            cells = pc.if_else(grouped, pc.replace_substring(cells, grouping, ""), cells)
        return pc.replace_substring(cells, ",", ".") if mark == "," else cells


def _parsed(cells: pa.Array) -> Parsed:
    return Parsed(np.asarray(cells.cast(pa.float64(), safe=False)), np.zeros(len(cells), bool))


def _decimal_mark(cells: pa.Array) -> str | None:
    """Return the mark that more cells prove to be the decimal one: 0,5 and 1.234,5 prove it, but 1,234 does not."""

    def proofs(mark: str, other: str) -> int:
        fraction, maybe_grouped, surely_grouped = (
            to_mask(pc.match_substring_regex(cells, pattern))
            for pattern in (_FRACTION.format(mark), _GROUPED.format(mark, other), _TWO_MARKS.format(other))
        )
        return int((fraction & ~maybe_grouped | surely_grouped).sum())

    points, commas = proofs(".", ","), proofs(",", ".")
    return "," if commas > points else "." if points else None
