"""Weka's ARFF, as delimited rows. SciPy's reader holds the whole file in memory, and refuses text attributes."""

import csv
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...schemas.errors import LabelsieveError

_ATTRIBUTE = re.compile(r"""@attribute\s+(?:'(.+?)'|"(.+?)"|([^\s{]+))""", re.IGNORECASE)
_DOUBLE_QUOTED = re.compile(r'(^|,)\s*"')


def is_arff(head: Iterable[str]) -> bool:
    return next((line for line in map(str.strip, head) if line[:1] not in "%"), "").lower().startswith("@relation")


def arff_rows(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, list[str]]]:
    """The header and then the rows, each with its line."""
    names, in_data = [], False
    for number, line in enumerate(map(str.strip, lines), 1):
        if line[:1] in "%":
            continue
        if in_data and line.startswith("{"):
            raise LabelsieveError(f"{path}, line {number}: sparse ARFF is not read; use Weka's SparseToNonSparse")
        if in_data:
            quote, separator = '"' if _DOUBLE_QUOTED.search(line) else "'", "," if "," in line else "\t"
            [cells] = csv.reader([line], delimiter=separator, quotechar=quote, escapechar="\\", skipinitialspace=True)
            yield number, ["" if cell.strip() == "?" else cell for cell in cells]
        elif attribute := _ATTRIBUTE.match(line):
            names.append("".join(attribute.groups("")))
        elif in_data := line.lower().startswith("@data"):
            yield number, names
