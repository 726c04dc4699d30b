"""Channels as loggers write them: on and off, a unit after each number, and markers in place of missing values."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.arrays import Doubles
from ...schemas.arrow_types import is_text
from ...schemas.errors import LabelsieveError
from ..formats.chunks import Chunk
from ..values.numbers import tidied

_SWITCHES = {"off": "0", "on": "1", "no": "0", "yes": "1", "closed": "0", "open": "1"}
_WITH_UNIT = r"^\s*(?P<number>[-+−]?[.,]?\d[\d.,]*(?:[eE][-+]?\d+)?)\s*(?P<unit>[^\d\s.,:'+-][^\d\s]{0,9}[23]?)\s*$"
"""The number and the unit of `21.5 °C` or `9,8m/s2`."""
_MARKER = re.compile(r"-?9{3,}(\.9+|\.25)?|-[67]999|-3276[78]|32767|65535|-?(9\.91?e\+37|3\.40?\d*e\+38|1e\+30)")
"""What loggers write for a missing value: `-9999`, `-999.25`, `32767`, `9.9e+37`."""
_MARKER_DISTANCE = 3
"""How far a marker lies from a channel's other values at least, in multiples of their range."""


def is_switch(cells: pa.Array) -> bool:
    """Whether most cells say on or off."""
    if not is_text(cells.type):
        return False
    words = tidied(cells).drop_null()
    return bool((pc.mean(pc.is_in(words, pa.array(list(_SWITCHES)))).as_py() or 0) > 0.9)


def units_in(cells: pa.Array) -> list[str]:
    """Return the distinct units that follow the numbers, if most cells have one."""
    if not is_text(cells.type):
        return []
    units = pc.extract_regex(cells.cast(pa.string()), _WITH_UNIT).flatten()[1].drop_null()
    return list(units.unique().to_pylist()) if 2 * len(units) > len(tidied(cells).drop_null()) else []


class PlainNumbers:
    """Rewrites one file's columns as bare numbers. A channel must keep its unit."""

    def __init__(self, path: Path, switches: Sequence[str], with_units: Sequence[str], mixed: Sequence[str]) -> None:
        """`switches` name columns of on and off, and `with_units` those such as `21.5 °C`.

        `mixed` may hold on and off among numbers, as the values of a long table do.
        """
        self._mixed = list(mixed)
        self._path = path
        self.switches, self.with_units = list(switches), list(with_units)
        self._units: dict[tuple[str, str], str] = {}

    def of(self, chunk: Chunk) -> Chunk:
        """Return the chunk with its units taken off, and with 1 and 0 for on and off."""
        columns = dict(chunk.columns)
        for name in _texts(chunk, self.with_units):
            cells = columns[name].cast(pa.string())
            columns[name] = pc.coalesce(pc.extract_regex(cells, _WITH_UNIT).flatten()[0], cells)
        for name in _texts(chunk, self.switches + self._mixed):
            cells = columns[name].cast(pa.string())
            digits = pa.array(list(_SWITCHES.values())).take(pc.index_in(tidied(cells), pa.array(list(_SWITCHES))))
            columns[name] = pc.coalesce(digits, cells)
        return replace(chunk, columns=columns)

    def check_units(self, chunk: Chunk, names: Sequence[str], channels: pa.Array) -> None:
        """Raise if one of these columns changes its unit. `channels` says which one each row of a long table is of."""
        for name in _texts(chunk, [name for name in self.with_units if name in names]):
            units = pc.extract_regex(chunk.columns[name].cast(pa.string()), _WITH_UNIT).flatten()[1]
            rows = pa.table({"channel": channels, "unit": units, "row": np.arange(len(chunk))}).drop_null()
            firsts = rows.group_by(["channel", "unit"], use_threads=False).aggregate([("row", "min")])
            for first in firsts.sort_by("row_min").to_pylist():
                if (unit := self._units.setdefault((name, first["channel"]), first["unit"])) != first["unit"]:
                    raise LabelsieveError(
                        f"{self._path}, {chunk.place(first['row_min'])}: {first['channel'] or name!r:.80} changes its "
                        f"unit from {unit} to {first['unit']}; use one unit, or leave it out with --channel-columns"
                    )


def _texts(chunk: Chunk, names: Sequence[str]) -> list[str]:
    return [name for name in names if name in chunk.columns and is_text(chunk.columns[name].type)]


def marker_in(values: Doubles) -> tuple[int, str] | None:
    """Return the first place and the text of a number such as -9999 that lies far from the channel's real values."""
    ends = {f"{end:.7g}": end for end in (np.fmin.reduce(values), np.fmax.reduce(values))}
    markers = {text: end for text, end in ends.items() if _MARKER.fullmatch(text)}
    if not markers:
        return None
    others = values[np.isfinite(values) & ~np.isin(values, list(markers.values()))]
    for text, marker in markers.items():
        if _stands_apart(marker, others):
            return int((values == marker).argmax()), text if "e" not in text else repr(float(marker))
    return None


def _stands_apart(marker: float, others: Doubles) -> bool:
    if not len(others):
        # A dead sensor gives nothing else, but 999 may also be the air's pressure.
        return marker < 0
    far = _MARKER_DISTANCE * max(np.ptp(others), abs(marker) / 20)
    return bool((np.abs(others - marker) > far).all())
