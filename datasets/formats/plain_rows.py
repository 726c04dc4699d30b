"""A shortcut for long files of delimited text: lines that are all ordinary rows go straight to columns.

`delimited.py` defines how a file is read. Arrow's parser is far quicker, but knows nothing of comments, short rows or
repeated headers. So it gets only lines on which the two must agree, and any doubt sends them back to `delimited.py`.
"""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ..storage.lines import Span
from ..values.formula_guard import may_hold
from ..values.numbers import cast_or_none
from .chunks import Chunk, holds
from .delimited import FILLER, TextSheet
from .headers import is_number

_NAMES_WATCHED = 3
"""How many of the header's names are searched for, to find a repeat of it."""
_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")
"""The brackets in `Time (s)`. `re.escape` would escape spaces too."""
_TOTAL = "(?i)total"
"""`Total`, `Grand total`."""


def plain_chunk(sheet: TextSheet, names: list[str], span: Span) -> Chunk | None:
    """Return the lines as text columns of these `names`, or None unless each is an ordinary row of full width."""
    content = span.content
    if sheet.names.order or _parsers_may_differ(span, sheet.separator):
        return None
    cells = _split_columns(span, sheet.separator, len(names))
    if cells is None:
        return None
    if not _surely_data(sheet.header.cells, cells) and holds(content.rstrip(b"\r\n"), _unusual_line(sheet)):
        return None
    columns = {name: column for name, column in zip(names, cells, strict=True) if name}
    if b'"' not in content and b" " in content:
        columns = {name: _without_leading_spaces(column) for name, column in columns.items()}
    return Chunk(columns, span.numbers, "line", typed=False)


def _parsers_may_differ(span: Span, separator: str) -> bool:
    """Return whether spaces before a cell could change its meaning, or a quoted cell runs on past the last line."""
    content = span.content
    has_quotes = b'"' in content
    spaces_matter = has_quotes or separator == " "
    if spaces_matter and b" " in content and holds(content, rf"(^|[\r\n{separator}]) "):
        return True
    last_line_start = span.ends[-2] if len(span.ends) > 1 else 0
    return has_quotes and content[last_line_start:].count(b'"') % 2 == 1


def _split_columns(span: Span, separator: str, width: int) -> list[pa.Array] | None:
    """Return `width` columns of text, or None unless each line is one row of that many cells."""
    content = span.content
    try:
        table = csv.read_csv(
            pa.BufferReader(content if content.endswith(b"\n") else content + b"\n"),
            csv.ReadOptions(use_threads=False, autogenerate_column_names=True, block_size=len(content) + 2),
            csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            _all_as_text(width),
        )
    except pa.ArrowInvalid:
        return None
    if table.shape != (len(span.numbers), width):
        return None
    return list(table.combine_chunks().to_batches()[0].columns)


@lru_cache(maxsize=1)
def _all_as_text(width: int) -> csv.ConvertOptions:
    return csv.ConvertOptions(column_types={f"f{place}": pa.string() for place in range(width)}, check_utf8=False)


def _without_leading_spaces(column: pa.Array) -> pa.Array:
    return pc.ascii_ltrim(column, " ") if may_hold(column, " ") else column


def _surely_data(names: list[str], cells: list[pa.Array]) -> bool:
    """Return whether some column has a number in every row, so that no row is empty, ruled or a header.

    This spares most chunks a search of all their text.
    """
    for place in (0, len(names) - 1, len(names) // 2):
        numbers = None if is_number(names[place]) else cast_or_none(cells[place], pa.float64())
        if numbers is not None and np.isfinite(np.asarray(numbers)).all():
            return place == 0 or not holds(cells[0].buffers()[2], _TOTAL)
    return False


def _unusual_line(sheet: TextSheet) -> str:
    """Return a pattern that finds any line that may be no ordinary row."""
    separator = re.escape(sheet.separator)
    filler = "".join(f"\\x{{{ord(character):x}}}" for character in f'{FILLER}{sheet.separator}"\r')
    empty_or_ruled = f"^[{filler}]*$"
    fence_or_total = r"^[ \x22]*(```|(grand\W*)?total)"
    bare_return = r"\r[^\n]"
    patterns = [empty_or_ruled, fence_or_total, bare_return]
    if words := "|".join(_PUNCTUATION.sub(r"\\\g<0>", word) for word in sheet.names.words[:_NAMES_WATCHED]):
        patterns.append(rf"(^|{separator})\W?\W?({words})\W?\W?({separator}|$)")
    return "(?im)" + "|".join(patterns)
