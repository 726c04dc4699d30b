"""What an annotator marks in a stretch, as an answer's periods: regions of a plot, or a range of frames."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...labeling.periods import INSTANT
from ...schemas.arrays import Doubles
from ...schemas.clock import seconds_of
from ...schemas.label_sets import NONE_OF_THESE

REGIONS = "regions"
REGION_NAME = "region_name"
FIRST_FRAME = "first_frame"
LAST_FRAME = "last_frame"
"""The names of the controls, which are also columns of Label Studio's flat exports."""
NEW_CLASS = "(another class)"
"""The label of a region whose class is typed."""
DATE_FORMAT = "%Y-%m-%d %H:%M:%S.%L+00:00"
"""How `axis_times` writes dates, in D3's notation."""

AxisTime = float | str


class Region(NamedTuple):
    """Classes from `start` to `end`, in seconds."""

    start: float
    end: float
    names: Sequence[str]


def axis_times(seconds: Doubles, *, dated: bool) -> list[AxisTime]:
    """Return times as a plot holds them, and as its regions come back. Its dates are no finer than milliseconds."""
    if not dated:
        return list(seconds.round(6).tolist())
    stamps = np.datetime_as_string((seconds * 1_000).round().astype("int64").astype("datetime64[ms]"))
    return list(np.char.add(np.char.replace(stamps, "T", " "), "+00:00").tolist())


def axis_seconds(time: AxisTime) -> float:
    return seconds_of(time) if isinstance(time, str) else time


def region_periods(
    regions: Sequence[Region], guessed: Collection[Sequence[AxisTime]], *, multi_label: bool
) -> list[dict[str, Any]]:
    """Return the periods, or none at all if a region lacks its class. `guessed` are the ranges of the model's regions.

    Where one class is wanted, a region that was drawn or resized overrules the guessed ones under it.
    """
    if not all(each.names and NEW_CLASS not in each.names for each in regions):
        return []
    if multi_label:
        return [_period(each, sorted(set(each.names) - {NONE_OF_THESE})) for each in regions]
    ranges = {tuple(map(axis_seconds, each)) for each in guessed}
    drawn = [each for each in regions if (each.start, each.end) not in ranges]
    kept = [part for each in regions if (each.start, each.end) in ranges for part in uncovered(each, drawn)]
    return [_period(each, each.names[-1]) for each in kept + drawn]


def uncovered(region: Region, covers: Iterable[Region]) -> list[Region]:
    """Return the parts of a region that lie under none of the others. An instant covers nothing."""
    parts, start = [], region.start
    for cover in sorted(covers):
        if cover.start < cover.end and cover.start < region.end and cover.end > start:
            parts.append(region._replace(start=start, end=cover.start))
            start = cover.end
    parts.append(region._replace(start=start))
    return [each for each in parts if each.start < each.end]


def frame_periods(
    label: str | list[str] | None, first: float | None, last: float | None, times: Sequence[float], picked: int
) -> list[dict[str, Any]]:
    """Return the period of a strip's frames from `first` to `last`, which count from 1, as `picked` does.

    An end that is not given is the picked frame, and a number beyond the strip is the strip's end.
    """
    if label is None or not times or (first is None and last is None):
        return []
    first, last = sorted(int(np.clip(picked if each is None else each, 1, len(times))) for each in (first, last))
    ends = [*times[1:], times[-1] + INSTANT]
    return [{"start": times[first - 1], "end": ends[last - 1], "label": label}]


def _period(region: Region, label: str | list[str]) -> dict[str, Any]:
    return {"start": region.start, "end": region.end, "label": label}
