"""Holds each source's readings until their windows are complete."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from ...schemas.arrays import Doubles
from ...schemas.errors import LabelsieveError
from .resampling import spread_ties, usual_steps
from .windows import Grid, Readings, Windows

MOST_VALUES = 10_000_000
"""Readings times channels, in one window."""
_LATE = "readings that came too late"


class Recordings:
    """The first reading's values of the channels `in_id` go into a recording's ids."""

    def __init__(self, window: float, hop: float, left_out: Counter[str], in_id: Sequence[int] | None = None) -> None:
        self._settings = window, hop, left_out, in_id
        self._left_out = left_out
        self._current: dict[str, Recording] = {}
        self._set_back: dict[str, Recording] = {}
        """Readings far behind their source's: stragglers, or the start of a recording whose clock was set back."""

    def add(self, source: str, readings: Readings) -> Iterable[Windows]:
        """The windows that these readings complete."""
        if not len(readings):
            return ()
        current = self._current.get(source) or self._current.setdefault(source, Recording(source, *self._settings))
        behind = self._set_back.pop(source, None)
        if not current.is_past(readings.times.max()):
            self._left_out[_LATE] += behind.size if behind else 0
            return current.add(readings)
        behind = behind or Recording(source, *self._settings)
        if not (windows := list(behind.add(readings))):
            self._set_back[source] = behind
            return ()
        self._current[source] = behind
        return chain(current.finish(), windows)

    def finish(self, source: str | None = None) -> Iterable[Windows]:
        """The last windows of one source, or of all, if the readings reach their end."""
        names = list(self._current) if source is None else [source]
        ending = [held.pop(name) for name in names for held in (self._current, self._set_back) if name in held]
        return chain(*(recording.finish() for recording in ending))


class Recording:
    """One source's readings, as long as its clock runs on. Without a `grid`, its first reading gives one."""

    def __init__(
        self,
        source: str,
        window: float,
        hop: float,
        left_out: Counter[str],
        in_id: Sequence[int] | None = None,
        grid: Grid | None = None,
    ) -> None:
        self._given_grid = grid
        self._source, self._window, self._hop = source, window, hop
        self._left_out = left_out
        self._in_id = slice(None) if in_id is None else list(in_id)
        self._grid: Grid | None = None
        """Settled when the first window closes, since an earlier reading may come until then."""
        self._held: list[Readings] = []
        self._open_from, self._latest = math.inf, -math.inf
        """The start of the first open window, and the latest time."""
        self._next = 0
        self._last_known: Doubles | None = None
        self.size = 0

    @property
    def closed_until(self) -> float:
        """A reading before this time is too late."""
        return self._open_from if self._grid else -math.inf

    def is_past(self, time: float) -> bool:
        """Whether this time is more than a window before all that is open."""
        return bool(self._held) and time < self._open_from - self._window

    def add(self, readings: Readings) -> Iterable[Windows]:
        if self._grid:
            late = self._grid.stamps(readings.times) < self._grid.edges(self._next)[0]
            self._left_out[_LATE] += int(np.count_nonzero(late))
            readings = readings.where(~late)
        else:
            self._open_from = readings.times.min(initial=self._open_from)
        self._held.append(readings)
        self.size += len(readings)
        self._latest = readings.times.max(initial=self._latest)
        # This saves sorting all that is held at every call.
        may_close = self._latest + 1e-5 >= self._open_from + self._window
        windows = self._cut(ended=False) if may_close else ()
        if self.size * readings.values.shape[1] > MOST_VALUES:
            raise LabelsieveError(f"a window may hold {MOST_VALUES:,} values; shorten it, or check the unit of time")
        return windows

    def finish(self) -> Iterable[Windows]:
        """The windows that the readings reach the end of. More may still be added."""
        return self._cut(ended=True) if self.size else ()

    def _cut(self, *, ended: bool) -> Iterable[Windows]:
        held = Readings.joined(self._held).in_order()
        self._held, self.size = [held], len(held)
        grid = self._grid or self._given_grid
        grid = grid or Grid(self._window, self._hop, float(held.times[0]), held.values[0, self._in_id])
        stamps = grid.stamps(held.times)
        spread = spread_ties(stamps)
        if len(spread) < 2:
            return ()
        reach = spread[-1] + 1.5 * usual_steps(spread[-100:]) if ended else stamps[-1]
        first = self._next if self._grid else grid.first_whole(spread, float(usual_steps(spread[:100])))
        stop = grid.first_open(float(reach))
        if stop <= first:
            return ()
        # Two stamps before the next window stay, since ties are spread by the steps around them.
        kept = int(stamps.searchsorted(open_from := grid.edges(stop)[0]))
        for _ in range(2):
            kept = int(stamps.searchsorted(stamps[max(kept - 1, 0)]))
        known = self._carried_forward(held.values)
        # Copies, so that the rest of a large call can be freed.
        self._held, self._last_known = [held[np.arange(kept, len(held))]], known[kept].copy()
        self._grid, self._next, self.size = grid, stop, len(held) - kept
        self._open_from = grid.start_time(float(open_from))
        numbers = grid.numbers(spread)
        return grid.windows(self._source, numbers[(first <= numbers) & (numbers < stop)], spread, held, known)

    def _carried_forward(self, values: Doubles) -> Doubles:
        """Each channel's latest value at each reading, and 0 before its first."""
        if not (missing := np.isnan(values)).any():
            return values
        before = np.zeros(values.shape[1]) if self._last_known is None else self._last_known
        latest = np.maximum.accumulate(np.where(missing, 0, np.arange(1, len(values) + 1)[:, None]))
        return np.take_along_axis(np.vstack([before, values]), latest, axis=0)
