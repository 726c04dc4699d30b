"""Joins values that come one channel at a time into whole readings, for files and for the job alike."""

import numpy as np

from ...schemas.arrays import Indices


def joined_rows(ticks: Indices, channels: Indices) -> Indices:
    """Return the reading that each value goes to, counted from 0.

    A tick is the values that share a time, and `ticks` numbers them in rising order. Every channel's first value in
    a tick makes one reading, its second another, and so on.
    """
    keys = ticks * (channels.max() + 1) + channels
    order = keys.argsort(kind="stable")
    places = np.arange(len(keys))
    starts_channel = np.diff(keys[order], prepend=-1) != 0
    turns = np.empty_like(places)
    turns[order] = places - np.maximum.accumulate(places * starts_channel)
    readings_by_tick = np.zeros(ticks[-1] + 1, np.int64)
    np.maximum.at(readings_by_tick, ticks, turns + 1)
    return np.asarray((readings_by_tick.cumsum() - readings_by_tick)[ticks] + turns)
