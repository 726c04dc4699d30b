"""Weka's ARFF, as delimited rows. SciPy's reader holds the whole file in memory, and refuses text attributes."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...schemas.errors import LabelsieveError

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'(.+?)'|"(.+?)"|([^\s{]+))""", re.IGNORECASE)
"""The name in `@attribute 'petal width' real`, with either quotes or none."""
_DOUBLE_QUOTED = re.compile(r'(^|,)\s*"')
"""A cell that starts with a double quote, as in `1, "a b"`."""


def is_arff(head: Iterable[str]) -> bool:
    """Return whether a file's first lines, less blank ones and comments, start with `@relation`."""
    return next((line for line in map(str.strip, head) if line[:1] not in "%"), "").lower().startswith("@relation")


def arff_rows(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the header and then the rows, each as its line number and its cells."""
    names, in_data = [], False
    for number, line in enumerate(map(str.strip, lines), 1):
        if line[:1] in "%":
            continue
        if in_data and line.startswith("{"):
            raise LabelsieveError(f"{path}, line {number}: sparse ARFF is not read; use Weka's SparseToNonSparse")
        if in_data:
            yield number, _cells(line)
        elif attribute := _ATTRIBUTE.match(line):
            names.append("".join(attribute.groups("")))
        elif line.lower().startswith("@data"):
            in_data = True
            yield number, names


def _cells(line: str) -> list[str]:
    """Split a line of data. ARFF allows either quote and either separator, and writes `?` for a missing value."""
    quote = '"' if _DOUBLE_QUOTED.search(line) else "'"
    separator = "," if "," in line else "\t"
    [cells] = csv.reader([line], delimiter=separator, quotechar=quote, escapechar="\\", skipinitialspace=True)
    return ["" if cell.strip() == "?" else cell for cell in cells]
