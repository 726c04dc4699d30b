"""Runs of one label, and which of them are events. However the rows are cut into batches, the events are the same."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...schemas.arrays import Doubles, Mask

ABSENT, UNKNOWN = 0, 1
"""The labels that are no class's key."""
RUN = np.dtype(
    [(name, "<i8") for name in ("series", "track", "label", "first", "samples")]
    + [(name, "<f8") for name in ("start", "end", "confidence_sum", "odds", "jump")]
    + [(name, "?") for name in ("after_gap", "begun")]
)
"""A series is one task of one source. In a multi-label task it has a `track` for each class, which is there or ABSENT.

`first` is the key of the run's first sample, and an event has `begun` once it was announced. `odds` adds up its rows'
evidence, and `jump` is that of its first row.
"""
Runs = NDArray[Any]
_ROUNDING = 1e-6
_SURE_ALONE = 0.9
"""The confidence that an event of one sample needs."""


class Settled(NamedTuple):
    """The `events` in order, which of them have `ended`, and the runs that later rows may add to."""

    events: Runs
    ended: Mask
    left: Runs


def changes(*columns: NDArray[Any]) -> Mask:
    """Return which rows differ from the one before in any column. The first row does."""
    is_changed = np.ones(len(columns[0]), bool)
    is_changed[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return is_changed


def continued(earlier: Runs, new: Runs) -> Runs:
    """Return both by track, in order. A run that goes on from one to the other becomes one, unless it is empty."""
    runs = np.concatenate([earlier, new])
    runs = runs[np.lexsort((runs["track"], runs["series"]))]
    return _joined(runs, changes(runs["series"], runs["track"], runs["label"], runs["samples"] > 0) | runs["after_gap"])


def settle(runs: Runs, min_seconds: Doubles) -> Settled:
    """Join the decoder's real runs into events, given the `min_seconds` of each run's class.

    A run that is too short is flicker, and the event around it goes on. A track's last run may still grow.
    """
    places, new_track = np.arange(len(runs)), changes(runs["series"], runs["track"])
    sequence = np.cumsum(new_track | runs["after_gap"])
    is_credible = (runs["samples"] > 1) | (runs["confidence_sum"] >= _SURE_ALONE)
    long_enough = is_credible & (runs["end"] - runs["start"] >= min_seconds - _ROUNDING)
    # Each run is under the latest one that makes an event, and is part of that event if it has its label.
    current = np.maximum.accumulate(np.where(runs["begun"] | long_enough, places, -1))
    in_event = (current >= 0) & (sequence[current] == sequence) & (runs["label"][current] == runs["label"])
    is_last = np.roll(new_track, -1)

    event_sequences = sequence[in_event]
    first = changes(event_sequences, runs["label"][in_event])
    events, event_sequences = _joined(runs[in_event], first), event_sequences[first]
    ended = ~(np.roll(changes(event_sequences), -1) & np.isin(event_sequences, sequence[is_last]))
    real = events["label"] != ABSENT
    going_on = events[real & ~ended]
    going_on["begun"] = True
    left = np.concatenate([going_on, runs[is_last & ~in_event]])
    left["after_gap"] = False
    return Settled(events[real], ended[real], left)


def _joined(runs: Runs, first: Mask) -> Runs:
    """Return the runs with each merged into the one before it, unless it is a `first`."""
    if first.all():
        return runs
    starts, joined = np.flatnonzero(first), runs[first]
    joined["end"] = runs["end"][np.roll(first, -1)]
    for name in ("samples", "confidence_sum", "odds"):
        joined[name] = np.add.reduceat(runs[name], starts)
    return joined
