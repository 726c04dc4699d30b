"""A stream's bounded pool of candidates: the hardest rows, beside a random sample that favours recent ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schemas.arrays import Floats, Indices, Keys, Mask, find, largest
from ...schemas.tasks import TaskKey
from ..data.rows import Rows
from ..data.segments import appended, in_parts
from ..data.storage import stored
from ..graph.context import OWN, Blocks, without_neighbours
from ..graph.graph import Graph, edges_of
from ..graph.neighbours import with_nearest
from ..models.model import Model
from ..models.scores import Scores
from ..models.task_model import TaskModel
from .candidates import Candidates

POOL_BYTES = 64 * 2**20
_MOST_OVERFILL = 1.25
"""The pool is cut back only once it is this much over its size, since cutting rewrites all of it."""
_MOST_SEGMENTS = 64
"""Each is a row in the ledger, so a trickle of small batches is merged."""
_UNIFORM_AGE = 10
_HARD_AGE = 100
"""In pool sizes: the age at which a row's claim to a place has fallen to 1/e."""
_ASKED_KEPT = 0.1
"""The share of the pool that the newest requests may hold, so that their near copies are not bought."""


class Status(IntEnum):
    """Ledgers store these numbers."""

    NEW = 0
    """No strategy has had a free choice of it yet."""
    PASSED = 1
    ASKED = 2
    LABELLED = 3


@stored("pool-status")
@dataclass(frozen=True, eq=False)
class PoolStatus:
    """The `Status` of each row of a pool. It is stored apart from the segments, since it changes."""

    values: NDArray[np.int8]


def utility_of(probabilities: Floats, model: TaskModel) -> Floats:
    """Return how much a row's place in the pool is worth."""
    return np.asarray(1 - model.kind.margin(probabilities), np.float32)


def _first_of_each_task(segment: Candidates) -> Candidates:
    return segment.take(np.sort([members[0] for members in segment.rows.members.values()]))


def _with_new_rows(scored: Floats | None, model: TaskModel, blocks: Blocks) -> Floats:
    """Return the probabilities of all a task's rows, given those of the first that were `scored` already."""
    parts = [] if scored is None else [scored]
    done = sum(map(len, parts))
    if done < len(blocks[OWN]):
        parts.append(model.probabilities({name: block[done:] for name, block in blocks.items()}))
    return np.concatenate(parts)


class CandidatePool:
    """The candidates of one stream, and the `status` of each. No two rows have the same features.

    It is made of immutable `segments`, so that only new ones are stored.
    """

    def __init__(self, segments: Sequence[Candidates] = (), status: PoolStatus | None = None) -> None:
        self.segments = list(segments)
        self.status = status.values.copy() if status else np.empty(0, np.int8)
        self._joined: Candidates | None = None
        self._model: Model | None = None
        self._probabilities: dict[TaskKey, Floats] = {}

    def __len__(self) -> int:
        return len(self.status)

    @property
    def all(self) -> Candidates:
        """All the rows as one. The pool must not be empty."""
        if self._joined is None:
            self._joined = Candidates.concat(self.segments)
        return self._joined

    @property
    def nbytes(self) -> int:
        return sum(segment.nbytes for segment in self.segments)

    @property
    def free(self) -> Mask:
        """Which rows may still be asked about."""
        return np.asarray(self.status <= Status.PASSED)

    def add(self, new: Candidates) -> None:
        """Add candidates.

        A copy of a row that is here is dropped. A row that was scored again replaces itself.
        """
        is_added = np.zeros(len(new), bool)
        is_added[np.unique(new.contents, return_index=True)[1]] = True
        status = np.full(len(new), Status.NEW, np.int8)
        if len(self):
            places = find(self._column("contents"), new.contents)
            is_rescored = is_added & (places >= 0) & (self._keys()[places] == new.rows.keys)
            is_added &= (places < 0) | is_rescored
            if is_rescored.any():
                status[is_rescored] = self.status[places[is_rescored]]
                new = replace(new, seen_at=np.where(is_rescored, self._column("seen_at")[places], new.seen_at))
                self.keep(~np.isin(np.arange(len(self)), places[is_rescored]))
        if is_added.any():
            self.segments.append(new if is_added.all() else new.take(np.flatnonzero(is_added)))
            self.status = np.concatenate([self.status, status[is_added]])
            self._joined = None

    def keep(self, wanted: Mask) -> None:
        """Keep the `wanted` rows, and drop all others."""
        if wanted.all():
            return
        members = self._members()
        self._probabilities = {
            task: scored[wanted[members[task][: len(scored)]]]
            for task, scored in self._probabilities.items()
            if task in members
        }
        # Segment by segment, since joining them first would double the pool's memory.
        kept: list[Candidates] = []
        most_rows = len(self) // len(in_parts(len(self), self.nbytes))
        # Joined with these, a segment gets the blocks that only others have, so `nbytes` is what a pick will hold.
        examples = Candidates.concat([_first_of_each_task(segment) for segment in self.segments])
        for segment, is_kept in zip(self.segments, self._by_segment(wanted), strict=True):
            if is_kept.any():
                rest = Candidates.concat([segment, examples]).take(np.flatnonzero(is_kept))
                kept = appended(kept, rest, Candidates.concat, most_rows)
        self.segments, self._joined, self.status = kept, None, self.status[wanted]

    def forget_neighbours(self, rows: Mask) -> None:
        """Clear what some rows hold of their neighbours' features, as when those were erased."""
        pool = self.all
        if not (rows.any() and any(pool.context.values())):
            return
        context = {}
        for task, members in pool.rows.members.items():
            blocks = without_neighbours(pool.blocks(task), rows[members])
            context[task] = {name: block for name, block in blocks.items() if name != OWN}
        self._rewrite(replace(pool, context=context))
        self._probabilities = {}

    def keep_widths(self, widths: Mapping[TaskKey, int]) -> None:
        """Drop the rows that do not have their task's width."""
        if any(segment.of_widths(widths) is not segment for segment in self.segments):
            wanted = np.zeros(len(self), bool)
            for task, members in self.all.rows.members.items():
                wanted[members] = widths.get(task) == self.all.rows.features[task].shape[1]
            self.keep(wanted)

    def mark(self, keys: Indices, status: Status) -> None:
        """Set the status of the free rows that have these keys."""
        if len(self):
            self.status[np.isin(self._keys(), keys) & self.free] = status

    def trim(self, most_rows: int, *, uniform: bool) -> None:
        """Cut the pool back to `most_rows`, or to POOL_BYTES, once it is well over.

        Half the room goes to the random sample, or all of it if `uniform`, and the rest to the hardest rows.
        """
        if not len(self):
            return
        room = min(most_rows, max(int(POOL_BYTES * len(self) / self.nbytes), 1))
        if len(self) <= _MOST_OVERFILL * room:
            if len(self.segments) > _MOST_SEGMENTS:
                self._rewrite(self.all)
            return
        utility = self._current_utility()
        seen_at, draws, odds = map(self._column, ("seen_at", "draws", "odds"))
        age = (seen_at.max() - seen_at) / room

        # Priority sampling (Duffield, Lund and Thorup, 2007), which leaves each row with known odds.
        weights = np.exp(-np.minimum(age / _UNIFORM_AGE, 80))
        priority = np.where(draws < odds, draws / weights, np.inf)
        sampled = room if uniform else room // 2
        threshold = np.partition(priority, sampled)[sampled]
        odds = np.minimum(odds, threshold * weights).astype(np.float32)
        wanted = draws < odds

        wanted[np.flatnonzero(self.status == Status.ASKED)[-max(int(_ASKED_KEPT * room), 1) :]] = True
        claims = np.where(self.free & ~wanted, (utility + 1e-3) * np.exp(-age / _HARD_AGE), -1)
        wanted[largest(claims, max(room - int(wanted.sum()), 0))] = True
        updated = zip(self.segments, self._by_segment(odds), self._by_segment(utility), strict=True)
        self.segments = [
            replace(segment, odds=new_odds, utility=new_utility) for segment, new_odds, new_utility in updated
        ]
        self._joined = None
        self.keep(wanted)

    def scores(self, model: Model) -> Scores:
        """Return the model's view of the pool. Each row is scored once for each version."""
        pool = self.all
        if model is not self._model:
            self._model, self._probabilities = model, {}
        blocks = {task: pool.blocks(task) for task in pool.rows.members}
        scored, self._probabilities = self._probabilities, {}
        for task, task_blocks in blocks.items():
            if task in model.tasks and model.tasks[task].width == task_blocks[OWN].shape[1]:
                self._probabilities[task] = _with_new_rows(scored.get(task), model.tasks[task], task_blocks)
        graph = Graph(pool.rows, edges_of(pool.rows), model.known_labels(pool.rows))
        scalers = {task: model.tasks[task].encoder.own for task in self._probabilities}
        return Scores(model, with_nearest(graph, model.neighbours, scalers), blocks, dict(self._probabilities))

    def release(self) -> None:
        """Free the joined copy, which would double a waiting stream's memory."""
        self._joined = None

    def _current_utility(self) -> Floats:
        """Return each row's utility by the last version that scored it."""
        utility = self._column("utility")
        if self._model:
            members = self._members()
            for task, scored in self._probabilities.items():
                utility[members.get(task, [])[: len(scored)]] = utility_of(scored, self._model.tasks[task])
        return utility

    def _keys(self) -> Keys:
        return np.concatenate([segment.rows.keys for segment in self.segments])

    def _column(self, name: str) -> NDArray[Any]:
        """Return a copy of one of the values that each row has."""
        return np.concatenate([getattr(segment, name) for segment in self.segments])

    def _members(self) -> Mapping[TaskKey, Indices]:
        return Rows.concat([segment.rows.without_features() for segment in self.segments]).members

    def _by_segment(self, column: NDArray[Any]) -> list[NDArray[Any]]:
        """Return a value for each row, cut up as the segments are."""
        return np.split(column, np.cumsum([len(segment) for segment in self.segments[:-1]], dtype=np.int64))

    def _rewrite(self, joined: Candidates) -> None:
        self.segments, self._joined = (joined.split(), joined) if len(joined) else ([], None)
