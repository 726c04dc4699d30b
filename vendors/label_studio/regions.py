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
GUESS_ID = "guess"
"""With a number, the id of a guessed region, which it keeps in an annotation."""
DATE_FORMAT = "%Y-%m-%d %H:%M:%S.%L+00:00"
"""How `axis_times` writes dates, in D3's notation."""

AxisTime = float | str


class Region(NamedTuple):
    """Classes from `start` to `end`, in seconds. One that `is_guess` began as the model's."""

    start: float
    end: float
    names: Sequence[str]
    is_guess: bool = False


def axis_times(seconds: Doubles, *, dated: bool) -> list[AxisTime]:
    """Return times as a plot holds them, and as its regions come back. Its dates are no finer than milliseconds."""
    if not dated:
        return list(seconds.round(6).tolist())
    stamps = np.datetime_as_string((seconds * 1_000).round().astype("int64").astype("datetime64[ms]"))
    return list(np.char.add(np.char.replace(stamps, "T", " "), "+00:00").tolist())


def axis_seconds(time: AxisTime) -> float:
    return seconds_of(time) if isinstance(time, str) else time


def region_periods(
    regions: Sequence[Region], guessed: Collection[Sequence[AxisTime]], window_seconds: float, *, multi_label: bool
) -> list[dict[str, Any]]:
    """Return the periods, or none at all if a region lacks its class. `guessed` are the ranges of the model's regions.

    What was drawn overrules the guess under it, and a guessed region that was resized overrules one that was not.
    In a multi-label task classes add up, so only "None of these" overrules.
    """
    if not all(map(_has_class, regions)):
        return []
    ranges = {tuple(map(axis_seconds, ends)) for ends in guessed}
    overruling = [region for region in regions if not multi_label or set(region.names) == {NONE_OF_THESE}]
    parts = []
    for region in regions:
        covers = [other for other in overruling if _rank(other, ranges) > _rank(region, ranges)]
        parts += _remains(region, covers, window_seconds)
    return [_period(part, multi_label=multi_label) for part in parts]


def uncovered(region: Region, covers: Iterable[Region]) -> list[Region]:
    """Return the parts of a region that lie under none of the others. An instant covers nothing."""
    parts, start = [], region.start
    for cover in sorted(covers):
        if cover.start < cover.end and cover.start < region.end and cover.end > start:
            parts.append(region._replace(start=start, end=cover.start))
            start = cover.end
    parts.append(region._replace(start=start))
    return [part for part in parts if part.start < part.end]


def frame_periods(
    label: str | list[str] | None, first: float | None, last: float | None, times: Sequence[float], picked: int
) -> list[dict[str, Any]]:
    """Return the period of a strip's frames from `first` to `last`, which count from 1, as `picked` does.

    An end that is not given is the picked frame, and a number beyond the strip is the strip's end.
    """
    if label is None or not times or (first is None and last is None):
        return []
    first, last = sorted(int(np.clip(picked if end is None else end, 1, len(times))) for end in (first, last))
    ends = [*times[1:], times[-1] + INSTANT]
    return [{"start": times[first - 1], "end": ends[last - 1], "label": label}]


def _rank(region: Region, guessed: Collection[tuple[float, ...]]) -> int:
    """Return 0 for a guess, 1 for a guess that was resized, and 2 for what was drawn."""
    return int((region.start, region.end) not in guessed) if region.is_guess else 2


def _remains(region: Region, covers: Sequence[Region], window_seconds: float) -> list[Region]:
    """Return what the covers leave of a region.

    A part that is shorter than a window is a miss by a few pixels. As a period it would be a short event, and would
    give its whole window the class that the annotator has just corrected.
    """
    if not any(cover.start < region.end and cover.end > region.start for cover in covers):
        return [region]
    return [part for part in uncovered(region, covers) if part.end - part.start > window_seconds - INSTANT]


def _has_class(region: Region) -> bool:
    return bool(region.names) and NEW_CLASS not in region.names


def _period(region: Region, *, multi_label: bool) -> dict[str, Any]:
    label = sorted(set(region.names) - {NONE_OF_THESE}) if multi_label else region.names[-1]
    return {"start": region.start, "end": region.end, "label": label}
