"""Keeps a round's picks far enough apart in time for each to show a stretch of its own."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ...learning.data.rows import Rows
from ...learning.selection.select import AUDIT, Plan
from ...learning.selection.strategies.protocol import Quota
from ...schemas.arrays import Indices, Mask, no_indices
from ...schemas.extraction import FIRST_DATE, window_seconds, window_tag
from ...schemas.identity import text_key, text_keys
from ..periods.chunks import has_surroundings

_MOST_TURNS = 6
"""Each asks the strategy again, for as many picks as were too close to others."""


def spaced(rows: Rows, plan: Plan, select: Callable[[Plan], dict[str, Indices]], seconds: float) -> dict[str, Indices]:
    """Return picks by reason, of which no two of one recording lie within so many seconds.

    Those that are too close are replaced only under a rate. Otherwise the strategy's count was one of windows, and
    one stretch answers for many of those.
    """
    series, accepted = _series_numbers(rows), dict[str, Indices]()
    is_near = np.zeros(len(rows), bool)
    for _ in range(_MOST_TURNS):
        picks, dropped = select(plan), 0
        for reason in sorted(picks, key=lambda name: name != AUDIT):
            apart = _take_apart(picks[reason], rows, series, is_near, seconds)
            accepted[reason] = np.concatenate([accepted.get(reason, no_indices()), apart])
            dropped += len(picks[reason]) - len(apart)
        if not (dropped and plan.quota.fill and (plan.free & ~is_near).any()):
            break
        asked = plan.asked.copy()
        asked[np.concatenate(list(accepted.values()))] = True
        free, cold = plan.free & ~is_near, plan.cold & ~is_near
        plan = replace(plan, quota=Quota(dropped, fill=True), free=free, cold=cold, asked=asked, audit_share=0)
    return accepted


def _take_apart(picks: Indices, rows: Rows, series: Indices, is_near: Mask, seconds: float) -> Indices:
    """Return the picks that are near no earlier one, and mark their own neighbours in `is_near`."""
    apart = []
    for row in picks.tolist():
        if not is_near[row]:
            apart.append(row)
            is_near[row] = True
            if series[row] >= 0:
                is_near |= (series == series[row]) & (np.abs(rows.times - rows.times[row]) < seconds)
    return np.array(apart, np.int64)


def _series_numbers(rows: Rows) -> Indices:
    """Number the rows' tasks, sources and recordings. A row that has no stretch gets -1."""
    keys = rows.sources.copy()
    for task, members in rows.members.items():
        keys[members] ^= text_key(task.task)
        if window_seconds(task.extractor) and len(undated := members[rows.times[members] < FIRST_DATE]):
            keys[undated] ^= text_keys(pa.array(map(window_tag, rows.ids.take(undated).to_pylist()), pa.string()))
    return np.where(has_surroundings(rows), np.unique(keys, return_inverse=True)[1], -1)
