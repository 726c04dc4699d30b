"""Readings on their way into the ledger's recent chunks, from which requests show stretches."""

from collections import defaultdict
from collections.abc import Callable, Collection

import numpy as np

from ...features.sensor.recording_tags import recording_tags
from ...schemas.edits import ErasedTime
from ...schemas.elements import RawReadings
from ..edits.rules import readings_in_erased_time
from ..periods.chunks import KeptReadings, ReadingsPart, Series
from ..work import StreamWork


class UnkeptReadings:
    """Holds each source's until a window of it is cut, so that the ledger gets few and large chunks."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._parts: defaultdict[str, list[RawReadings]] = defaultdict(list)
        self._undated: dict[tuple[float, ...], tuple[str, ...]] = {}
        """The channels of each recording whose windows' tags the ledger may not know yet, by its first reading."""

    def add(self, part: RawReadings) -> None:
        self._parts[part.source].append(part)
        self.nbytes += part.values.nbytes
        if part.first:
            self._undated.setdefault(part.first, part.channels)

    def forget(self, source: str) -> None:
        self.nbytes -= sum(part.values.nbytes for part in self._parts.pop(source, ()))

    def has_any(self, sources: Collection[str] | None) -> bool:
        """Return whether there is anything to write for these sources, or for any."""
        return bool(self._undated or (self._parts if sources is None else self._parts.keys() & sources))

    def write(self, work: StreamWork, sources: Collection[str] | None, editions: Callable[[str], int]) -> None:
        """Store their readings, less any that have been erased since. `editions` gives that in which a source began."""
        rules, parts = work.journal.rules(), []
        for source in self._parts if sources is None else sorted(self._parts.keys() & sources):
            if not rules.ended_at(source) or editions(source) >= rules.ended_at(source):
                parts += _joined(self._parts[source])
        if rules.erased_times:
            parts = _without_erased(parts, rules.erased_times)
        if parts:
            work.chunks.add_recent(KeptReadings.of(parts))
        if recipe := work.stats.sensor.recipe:
            for first, channels in self._undated.items():
                work.chunks.note_recordings(recording_tags(first, channels, recipe, work.stats.sensor.grids))

    def clear(self, sources: Collection[str] | None, *, is_recipe_final: bool) -> None:
        """Forget what `write` has stored. Until the recipe is final, the tags of recordings may still change."""
        for source in list(self._parts if sources is None else sources):
            self.forget(source)
        if is_recipe_final:
            self._undated = {}


def _without_erased(parts: list[ReadingsPart], erased: list[ErasedTime]) -> list[ReadingsPart]:
    left = []
    for series, times, values in parts:
        is_kept = ~readings_in_erased_time(erased, series.source, series.first, times)
        if is_kept.any():
            left.append(ReadingsPart(series, times[is_kept], values[is_kept]))
    return left


def _joined(parts: list[RawReadings]) -> list[ReadingsPart]:
    """Return one part for each recording and set of channels."""
    by_series: defaultdict[Series, list[RawReadings]] = defaultdict(list)
    for part in parts:
        by_series[Series(part.source, part.first, part.channels)].append(part)
    return [
        ReadingsPart(series, np.concatenate([p.times for p in same]), np.concatenate([p.values for p in same]))
        for series, same in by_series.items()
    ]
