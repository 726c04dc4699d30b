"""Decides which runs of the best guess are real, and which are flicker.

This is the Viterbi algorithm over runs. A path through a source's runs earns the log odds of each run that it keeps,
and pays for each change of class. So one very sure row may be an event, and two doubtful ones may not.

A sequence is a track's runs between two gaps. Each is decoded by itself.
"""

import math
from typing import NamedTuple

import numpy as np

from ...schemas.arrays import Indices, Mask
from .runs import ABSENT, Runs, changes

CHANGE_COST = 1.5
"""What a change of class costs, in nats, where the features do not jump."""
_HALF_COST_JUMP = 10
"""A change costs half as much where the features take a squared step of this many times their median."""
_MOST_UNDECIDED = 16
"""Once so many runs of one track are undecided, the best path so far stands."""
_CERTAIN = 1e6


class Decoded(NamedTuple):
    """The runs that are `real`, and those that later rows have yet to decide.

    A track's `undecided` runs begin with its last real one, emptied of its samples.
    """

    real: Runs
    undecided: Runs


def decode(runs: Runs, *, is_ending: bool) -> Decoded:
    """Decode runs that are in order by track. With `is_ending`, no later run will follow them."""
    is_first = changes(runs["series"], runs["track"]) | runs["after_gap"]
    sequences, places = np.cumsum(is_first) - 1, np.arange(len(runs))
    is_last_of_track = np.roll(changes(runs["series"], runs["track"]), -1)
    is_kept, is_certain = _best_paths(runs, is_first)

    firsts, lasts = np.flatnonzero(is_first), np.flatnonzero(np.roll(is_first, -1))
    is_overdue = (lasts - firsts >= _MOST_UNDECIDED)[sequences]
    last_certain = np.maximum.reduceat(np.where(is_certain | (is_overdue & is_kept), places, -1), firsts)
    goes_on = is_last_of_track[lasts] & (not is_ending)
    decided_until = np.where(goes_on, last_certain, lasts)[sequences]

    real = _with_gaps(runs, is_kept & (places <= decided_until) & (runs["samples"] > 0), sequences, firsts)
    is_undecided = goes_on[sequences] & (places >= decided_until)
    undecided, is_anchor = runs[is_undecided], (places == decided_until)[is_undecided]
    # The last decided run stays as an empty anchor, which tells the next batch the label that holds.
    for name, value in {"samples": 0, "confidence_sum": 0, "odds": _CERTAIN, "after_gap": False}.items():
        undecided[name][is_anchor] = value
    # A class of a set is absent until a run says otherwise, which needs no remembering.
    return Decoded(real, undecided[~(is_anchor & (undecided["label"] == ABSENT))])


def _with_gaps(runs: Runs, wanted: Mask, sequences: Indices, firsts: Indices) -> Runs:
    """Return the wanted runs. The first of a sequence comes after its gap, even if flicker lay between."""
    kept = runs[wanted]
    if len(kept):
        kept["after_gap"] = changes(sequences[wanted]) & runs["after_gap"][firsts[sequences[wanted]]]
    return kept


def _best_paths(runs: Runs, is_first: Mask) -> tuple[Mask, Mask]:
    """Return which runs lie on the best path of their sequence, and which of them will whatever follows."""
    costs = CHANGE_COST / (1 + (runs["jump"].clip(max=1e9) / _HALF_COST_JUMP) ** 4)
    next_costs = np.where(np.roll(is_first, -1), CHANGE_COST, np.roll(costs, -1))
    # A run that pays for the changes on both its sides is on every best path, so only the others need a search.
    is_sure = runs["odds"] >= costs + next_costs
    is_kept, is_certain = is_sure.copy(), is_sure.copy()
    starts = np.flatnonzero(~is_sure & (is_first | np.roll(is_sure, 1)))
    stops = np.flatnonzero(~is_sure & np.roll(is_first | is_sure, -1)) + 1
    if not len(starts):
        return is_kept, is_certain

    labels = runs["label"].tolist()
    steps = list(zip(labels, runs["odds"].tolist(), costs.tolist(), next_costs.tolist(), strict=True))
    begins_sequence, is_in_set = [*is_first.tolist(), True], (runs["track"] != ABSENT).tolist()
    kept, certain = [], []
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        label_at_outset = ABSENT if is_in_set[start] else None
        before = label_at_outset if begins_sequence[start] else labels[start - 1]
        path, settled = _search(steps[start : stop if begins_sequence[stop] else stop + 1], before)
        kept += [start + offset for offset in path]
        certain += [start + offset for offset in settled]
    is_kept[kept] = is_certain[certain] = True
    return is_kept, is_certain & is_kept


def _search(steps: list[tuple[int, float, float, float]], before: int | None) -> tuple[list[int], list[int]]:
    """Return the places of the runs on the best path, and of those whose lead pays for the next change.

    A step is a run's label, its odds, and the costs of changing into and out of it. `before` is the label that holds
    at the start, and without one the first choice is free.
    """
    # By label, the score of the best path that ends in it, and that path's last run.
    ends: dict[int | None, tuple[float, int]] = {before: (0, -1)}
    from_start = (0 if before is None else -math.inf), -1
    leader, second_score = before, from_start[0]
    came_from, settled = [], []
    for place, (label, odds, cost, next_cost) in enumerate(steps):
        best_score, best_run = ends[leader]
        score, previous = max(ends.get(label, from_start), (best_score - cost, best_run))
        score += odds
        ends[label] = score, place
        came_from.append(previous)
        if label != leader:
            second_score = max(second_score, min(score, best_score))
            leader = label if score > best_score else leader
        if label == leader and score - second_score >= next_cost:
            settled.append(place)
            ends, from_start, second_score = {label: ends[label]}, (-math.inf, -1), -math.inf
    path = [ends[leader][1]]
    while path[-1] >= 0:
        path.append(came_from[path[-1]])
    return path[:-1], settled
