"""The rows of delimited text or a workbook, as chunks of text columns."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...schemas.spelling import name_key
from .chunks import Chunk, Flaw, check_names, chunk_sizes
from .delimited import Sheet, TextSheet
from .headers import FilledRow, Row, is_number
from .plain_rows import plain_chunk

_LOG = logging.getLogger(__name__)
_RISING_NAMES = 10
"""So many rising numbers in a first row are names, such as a spectrum's wavelengths."""


def sheet_chunks(
    path: Path, sheet: Sheet, expected: Collection[str], *, is_header: bool, most_bytes: int, most_rows: int
) -> Iterator[Chunk]:
    """Yield the sheet's rows, in chunks of about `most_bytes` and `most_rows` at most.

    Unless it `is_header` for sure, the sheet's header may turn out to be its first row. One of the `expected` column
    names shows that it is not.
    """
    has_header = is_header or not _is_data(sheet.header.cells, expected)
    names = _column_names(sheet.header.cells, has_header)
    check_names(names, path)
    shortcut = partial(plain_chunk, sheet, names) if isinstance(sheet, TextSheet) else lambda *_: None
    sizes = chunk_sizes(most_bytes, lambda: len(names))
    parts = sheet.parts(lambda characters: min(next(sizes) // (characters + 3 * len(names)), most_rows), shortcut)
    first_part = next(parts, [])
    if not has_header:
        first_part = _with_first_row(names, sheet.header, first_part)
    for part, following in pairwise(chain([first_part], parts, [None])):
        if isinstance(part, Chunk):
            yield replace(part, has_header=has_header)
            continue
        rows = _without_total(part or [], path) if following is None else part
        if rows:
            yield replace(_parsed_chunk(names, rows), has_header=has_header)


def _column_names(cells: list[str], has_header: bool) -> list[str]:
    """Return a name for each cell of the first row, or "" for a column to leave out."""
    if not has_header:
        return [f"column{place + 1}" if cell else "" for place, cell in enumerate(cells)]
    # Blank names at the start are a data frame's index, and are named as pandas names them.
    return [cell if any(cells[: place + 1]) else f"Unnamed: {place}" for place, cell in enumerate(cells)]


def _with_first_row(names: list[str], first_row: Row, part: Chunk | list[Row]) -> Chunk | list[Row]:
    """Put a row before a part. It gets no chunk of its own, since the first chunk shows what the columns mean."""
    if not isinstance(part, Chunk):
        return [first_row, *part]
    above = _parsed_chunk(names, [first_row])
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
    """Turn rows into columns, and note the rows that have more or fewer cells than there are `names`."""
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
