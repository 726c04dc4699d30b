"""Scores events against what people labelled.

Train uses it on the holdout set, and `labelsieve replay` on its test rows, where those are whole recordings.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...schemas.arrays import Doubles, Indices, Mask
from ...schemas.event_counts import EventCounts
from ...schemas.identity import text_keys
from ...schemas.label_sets import members
from .runs import changes
from .series import STEPS_IN_A_GAP

_LEAST_OVERLAP = 0.5
_EVEN_SHARE = 0.8
"""Samples are recordings if this share of them follow each other at the same step. Scattered ones hold no events."""
_ROUNDING = 1e-5


class EventQuality(NamedTuple):
    """How one task's predicted events compare with the true ones.

    `is_found` has an entry for each true event, in an order that depends on the labels alone.
    """

    by_class: dict[str, EventCounts]
    is_found: Mask


@dataclass(frozen=True, eq=False)
class LabelledRecordings:
    """One task's labelled samples, by source and time. Each lasts `seconds`, and `is_first` after a gap."""

    sources: Indices
    times: Doubles
    seconds: float
    is_first: Mask
    hours: float
    rows_by_class: dict[str, Mask]

    @classmethod
    def of(cls, sources: pa.Array, times: Doubles, seconds: float, labels: pa.Array, event_gap: float) -> Self | None:
        """Return the labelled samples in order, or None unless they are recordings in which classes last."""
        keys, times = text_keys(sources), np.asarray(times, np.float64)
        rows = np.flatnonzero(np.asarray(pc.and_(sources.is_valid(), labels.is_valid())) & ~np.isnan(times))
        rows = rows[np.lexsort((times[rows], keys[rows]))]
        if len(rows) < 2:
            return None
        steps, is_first = np.diff(times[rows], prepend=0), changes(keys[rows])
        if is_first.all():
            return None
        step = float(np.quantile(steps[~is_first], 0.25))
        if step <= 0:
            return None
        coded = labels.take(rows).dictionary_encode()
        codes, classes = np.asarray(coded.indices), list(map(members, coded.dictionary.to_pylist()))
        if np.mean(np.abs(steps[~is_first] / step - 1) < 0.5) < _EVEN_SHARE or changes(codes).mean() > 0.5:
            return None
        is_first |= steps > max(event_gap, STEPS_IN_A_GAP * step)
        by_class = {
            name: np.array([name in label_set for label_set in classes])[codes]
            for name in sorted(set().union(*classes))
        }
        return cls(keys[rows], times[rows], seconds, is_first, len(rows) * step / 3_600, by_class)

    def quality(self, events: pa.Table) -> EventQuality:
        """Score the task's events. What they say of time without a label is not judged."""
        firsts, stops = self._rows_of(events)
        labels = np.where(stops > firsts, np.asarray(events["label"].fill_null("")), "")
        by_class, is_found = {}, [np.empty(0, bool)]
        for name in dict.fromkeys([*self.rows_by_class, *sorted(set(labels.tolist()) - {""})]):
            of_class = np.flatnonzero(labels == name)
            of_class = of_class[np.argsort(firsts[of_class])]
            truth = self.rows_by_class.get(name, np.zeros(len(self.times), bool))
            by_class[name], is_class_found = self._counts(truth, firsts[of_class], stops[of_class])
            is_found.append(is_class_found)
        return EventQuality(by_class, np.concatenate(is_found))

    def _rows_of(self, events: pa.Table) -> tuple[Indices, Indices]:
        """Return the first row of each event, and the one after its last."""
        sources = text_keys(events["source"].combine_chunks())
        moments, known = np.unique(self.times), np.unique(self.sources)

        def places(keys: Indices, times: Doubles) -> Indices:
            return np.searchsorted(known, keys) * (len(moments) + 1) + np.searchsorted(moments, times)

        edges = np.asarray(events["start"]) - _ROUNDING, np.asarray(events["end"]) - self.seconds + _ROUNDING
        firsts, stops = (np.searchsorted(places(self.sources, self.times), places(sources, edge)) for edge in edges)
        return firsts, np.where(np.isin(sources, known), stops, firsts)

    def _counts(self, truth: Mask, firsts: Indices, stops: Indices) -> tuple[EventCounts, Mask]:
        """Compare one class's rows with its predicted events, which are in order. Also return which were found."""
        is_border = changes(truth) | self.is_first
        true_firsts, true_stops = np.flatnonzero(truth & is_border), np.flatnonzero(truth & np.roll(is_border, -1)) + 1
        is_found, errors = np.zeros(len(true_firsts), bool), np.zeros(len(true_firsts))
        for candidates in _events_at_middle(true_firsts, true_stops, firsts):
            shared = np.minimum(true_stops, stops[candidates]) - np.maximum(true_firsts, firsts[candidates])
            union = np.maximum(true_stops, stops[candidates]) - np.minimum(true_firsts, firsts[candidates])
            matches = shared >= _LEAST_OVERLAP * union
            pairs = (true_firsts, firsts[candidates]), (true_stops - 1, stops[candidates] - 1)
            errors[matches] = np.mean([np.abs(self.times[a] - self.times[b]) for a, b in pairs], axis=0)[matches]
            is_found |= matches
        true_so_far = np.append(0, np.cumsum(truth))
        found_count, false_count = int(is_found.sum()), int((true_so_far[stops] == true_so_far[firsts]).sum())
        return EventCounts(
            found_count, len(is_found) - found_count, len(firsts), false_count, float(errors.sum()), self.hours
        ), is_found


def _events_at_middle(true_firsts: Indices, true_stops: Indices, firsts: Indices) -> Iterator[Indices]:
    """Yield the predicted events that could match each true one. A match must hold one of its two middle rows."""
    if not len(firsts):
        return
    for middles in ((true_firsts + true_stops - 1) // 2, (true_firsts + true_stops) // 2):
        yield (np.searchsorted(firsts, middles, "right") - 1).clip(0)
