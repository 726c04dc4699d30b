"""The rows of delimited text or a workbook, as chunks of text columns."""

import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from ...schemas.spelling import name_key
from ..storage.lines import Span
from ..values.formula_guard import may_hold
from ..values.numbers import cast_or_none
from .chunks import Chunk, Flaw, check_names, chunk_sizes, holds
from .delimited import FILLER, Sheet, TextSheet
from .headers import FilledRow, Row, is_number

_LOG = logging.getLogger(__name__)
_RISING_NAMES = 10
_NAMES_WATCHED = 3


def sheet_chunks(
    path: Path, sheet: Sheet, expected: Collection[str], *, is_header: bool, most_bytes: int, most_rows: int
) -> Iterator[Chunk]:
    """Unless it `is_header` for sure, the sheet's header may turn out to be its first row."""
    names, first = sheet.header.cells, []
    if not is_header and _is_data(names, expected):
        names, first = [f"column{place + 1}" if name else "" for place, name in enumerate(names)], [sheet.header]
    else:
        names = [name if any(names[: place + 1]) else f"Unnamed: {place}" for place, name in enumerate(names)]
    check_names(names, path)
    quick = partial(_plain_chunk, sheet, names) if isinstance(sheet, TextSheet) else lambda *_: None
    sizes = chunk_sizes(most_bytes, lambda: len(names))
    parts = sheet.parts(lambda characters: min(next(sizes) // (characters + 3 * len(names)), most_rows), quick)
    head = next(parts, [])
    for part, following in pairwise(chain([_joined(names, first, head)], parts, [None])):
        if isinstance(part, Chunk):
            yield replace(part, has_header=not first)
        elif rows := part if following is not None else _without_total(part or [], path):
            yield replace(_parsed_chunk(names, rows), has_header=not first)


def _joined(names: list[str], first: list[Row], part: Chunk | list[Row]) -> Chunk | list[Row]:
    """A first row does not get a chunk of its own, since the first chunk shows what the columns mean."""
    if not first or not isinstance(part, Chunk):
        return part if isinstance(part, Chunk) else first + part
    above = _parsed_chunk(names, first)
    columns = {name: pa.concat_arrays([above.columns[name], column]) for name, column in part.columns.items()}
    return Chunk(columns, [*above.places, *part.places], "line", typed=False)


def _is_data(header: list[str], expected: Collection[str]) -> bool:
    """Whether a file starts with a row of data. Columns may also be named 0, 1, 2, or for rising wavelengths."""
    cells = [cell for cell in header if cell]
    numbers = list(filter(is_number, cells))
    if 2 * len(numbers) <= len(cells) or set(map(name_key, cells)) & set(map(name_key, expected)):
        return False
    counted = len(numbers) > 1 and any(numbers == list(map(str, range(n, n + len(numbers)))) for n in (0, 1))
    rising = len(numbers) < len(cells) and len(numbers) >= _RISING_NAMES and _rises(numbers)
    return not (counted or rising)


def _rises(numbers: list[str]) -> bool:
    try:
        return all(float(one) < float(other) for one, other in pairwise(numbers))
    except ValueError:
        return False


def _without_total(rows: list[Row], path: Path) -> list[Row]:
    if rows and name_key(rows[-1].cells[0]) in ("total", "totals", "grandtotal"):
        _LOG.warning(f"{path}, line {rows[-1].line}: left out, as a row of totals")
        return rows[:-1]
    return rows


def _parsed_chunk(names: list[str], rows: list[Row]) -> Chunk:
    width = len(names)
    lines, cells = map(list, zip(*rows, strict=True))
    flaws, short = {}, {}
    if FilledRow in set(map(type, rows)):
        flaw = Flaw(f"the row has fewer cells than the header's {width}")
        short = {at: flaw for at, row in enumerate(rows) if isinstance(row, FilledRow)}
    for row in np.flatnonzero(np.fromiter(map(len, cells), np.int64) != width).tolist():
        flaw = Flaw(f"the row has {len(cells[row])} cells, but the header has {width}")
        if "".join(cells[row][width:]).strip():
            flaws[row] = flaw
        elif any(names[len(cells[row]) :]):
            short[row] = flaw
        cells[row] = (cells[row] + [""] * width)[:width]
    flat = pa.array(list(chain.from_iterable(cells)), pa.string())
    by_column = flat.take(np.arange(len(flat)).reshape(len(rows), width).T.ravel())
    columns = {name: by_column.slice(place * len(rows), len(rows)) for place, name in enumerate(names) if name}
    return Chunk(columns, lines, "line", flaws, typed=False, short=short)


def _plain_chunk(sheet: TextSheet, names: list[str], span: Span) -> Chunk | None:
    """By Arrow's parser, which is ten times as quick, if each line is an ordinary row with the header's width."""
    content, separator = span.content, sheet.separator
    has_quotes = b'"' in content
    if sheet.names.order or ((has_quotes or separator == " ") and _is_spaced(content, separator)):
        return None
    if has_quotes and content[span.ends[-2] if len(span.ends) > 1 else 0 :].count(b'"') % 2:
        return None
    try:
        table = csv.read_csv(
            pa.BufferReader(content if content.endswith(b"\n") else content + b"\n"),
            csv.ReadOptions(use_threads=False, autogenerate_column_names=True, block_size=len(content) + 2),
            csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            _all_as_text(len(names)),
        )
    except pa.ArrowInvalid:
        return None
    if table.shape != (len(span.numbers), len(names)):
        return None
    cells = table.combine_chunks().to_batches()[0].columns
    if not _surely_data(sheet.header.cells, cells) and holds(content.rstrip(b"\r\n"), _unusual(sheet)):
        return None
    columns = {name: column for name, column in zip(names, cells, strict=True) if name}
    if not has_quotes and b" " in content:
        columns = {name: pc.ascii_ltrim(each, " ") if may_hold(each, " ") else each for name, each in columns.items()}
    return Chunk(columns, span.numbers, "line", typed=False)


@lru_cache(maxsize=1)
def _all_as_text(width: int) -> csv.ConvertOptions:
    return csv.ConvertOptions(column_types={f"f{place}": pa.string() for place in range(width)}, check_utf8=False)


def _is_spaced(content: bytes, separator: str) -> bool:
    return b" " in content and holds(content, rf"(^|[\r\n{separator}]) ")


def _surely_data(names: list[str], cells: list[pa.Array]) -> bool:
    """Spares most chunks a search of all their text: a row with a number is not empty, ruled or a header."""
    for place in (0, len(names) - 1, len(names) // 2):
        numbers = None if is_number(names[place]) else cast_or_none(cells[place], pa.float64())
        if numbers is not None and np.isfinite(np.asarray(numbers)).all():
            return not place or not holds(cells[0].buffers()[2], "(?i)total")
    return False


def _unusual(sheet: TextSheet) -> str:
    """Finds what may be an empty or ruled row, a comment, a total or a header, and lines that end in a bare return."""
    separator = re.escape(sheet.separator)
    filler = "".join(f"\\x{{{ord(each):x}}}" for each in f'{FILLER}{sheet.separator}"\r')
    words = "|".join(re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", word) for word in sheet.names.words[:_NAMES_WATCHED])
    header = rf"|(^|{separator})\W?\W?({words})\W?\W?({separator}|$)" if words else ""
    return rf"(?im)^[{filler}]*$|^[ \x22]*(```|(grand\W*)?total)|\r[^\n]{header}"
