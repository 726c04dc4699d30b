"""A stream's bounded pool of candidates: the hardest rows, beside a random sample that favours recent ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...schemas.arrays import Floats, Indices, Mask, find, largest
from ...schemas.tasks import TaskKey
from ..data.rows import Rows
from ..data.segments import appended, in_pieces
from ..data.storage import stored
from ..graph.context import OWN, without_neighbours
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
    values: NDArray[np.int8]


def utility_of(probabilities: Floats, model: TaskModel) -> Floats:
    """How much a row's place in the pool is worth."""
    return np.asarray(1 - model.kind.margin(probabilities), np.float32)


def _first_of_each_task(segment: Candidates) -> Candidates:
    return segment.take(np.sort([members[0] for members in segment.rows.members.values()]))


class CandidatePool:
    """Made of immutable `segments`, so that only new ones are stored. No two rows have the same features."""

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
        """For a pool that is not empty."""
        if self._joined is None:
            self._joined = Candidates.concat(self.segments)
        return self._joined

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.segments)

    @property
    def free(self) -> Mask:
        return np.asarray(self.status <= Status.PASSED)

    def add(self, new: Candidates) -> None:
        """A copy of a row that is here is dropped. A row that was scored again replaces itself."""
        first = np.zeros(len(new), bool)
        first[np.unique(new.contents, return_index=True)[1]] = True
        status = np.full(len(new), Status.NEW, np.int8)
        if len(self):
            places = find(self._column("contents"), new.contents)
            keys = np.concatenate([each.rows.keys for each in self.segments])
            again = first & (places >= 0) & (keys[places] == new.rows.keys)
            first &= (places < 0) | again
            if again.any():
                status[again] = self.status[places[again]]
                new = replace(new, seen_at=np.where(again, self._column("seen_at")[places], new.seen_at))
                self.keep(~np.isin(np.arange(len(self)), places[again]))
        if first.any():
            self.segments.append(new if first.all() else new.take(np.flatnonzero(first)))
            self.status = np.concatenate([self.status, status[first]])
            self._joined = None

    def keep(self, wanted: Mask) -> None:
        """Drop all other rows."""
        if wanted.all():
            return
        members = self._members()
        self._probabilities = {
            task: each[wanted[members[task][: len(each)]]]
            for task, each in self._probabilities.items()
            if task in members
        }
        # Segment by segment, since joining them first would double the pool's memory.
        kept: list[Candidates] = []
        most_rows = len(self) // len(in_pieces(len(self), self.nbytes))
        # Joined with these, a segment gets the blocks that only others have, so `nbytes` is what a pick will hold.
        examples = Candidates.concat([_first_of_each_task(each) for each in self.segments])
        for segment, own in zip(self.segments, self._by_segment(wanted), strict=True):
            if own.any():
                rest = Candidates.concat([segment, examples]).take(np.flatnonzero(own))
                kept = appended(kept, rest, Candidates.concat, most_rows)
        self.segments, self._joined, self.status = kept, None, self.status[wanted]

    def forget_neighbours(self, rows: Mask) -> None:
        pool = self.all
        if rows.any() and any(pool.context.values()):
            blocks = {task: without_neighbours(pool.blocks(task), rows[own]) for task, own in pool.rows.members.items()}
            context = {task: {name: each for name, each in own.items() if name != OWN} for task, own in blocks.items()}
            self._rewrite(replace(pool, context=context))
            self._probabilities = {}

    def keep_widths(self, widths: Mapping[TaskKey, int]) -> None:
        if any(each.of_widths(widths) is not each for each in self.segments):
            wanted = np.zeros(len(self), bool)
            for task, members in self.all.rows.members.items():
                wanted[members] = widths.get(task) == self.all.rows.features[task].shape[1]
            self.keep(wanted)

    def mark(self, keys: Indices, status: Status) -> None:
        if len(self):
            own = np.concatenate([each.rows.keys for each in self.segments])
            self.status[np.isin(own, keys) & self.free] = status

    def trim(self, most_rows: int, *, uniform: bool) -> None:
        """Half the room goes to the random sample, or all of it if `uniform`, and the rest to the hardest rows."""
        if not len(self):
            return
        room = min(most_rows, max(int(POOL_BYTES * len(self) / self.nbytes), 1))
        if len(self) <= _MOST_OVERFILL * room:
            if len(self.segments) > _MOST_SEGMENTS:
                self._rewrite(self.all)
            return
        utility, seen_at, draws, odds = map(self._column, ("utility", "seen_at", "draws", "odds"))
        members = self._members()
        for task, model in self._model.tasks.items() if self._model else ():
            if (scored := self._probabilities.get(task)) is not None:
                utility[members.get(task, [])[: len(scored)]] = utility_of(scored, model)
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
        self.segments = [replace(each, odds=its_odds, utility=its_utility) for each, its_odds, its_utility in updated]
        self._joined = None
        self.keep(wanted)

    def scores(self, model: Model) -> Scores:
        """The model's view of the pool. Each row is scored once for each version."""
        pool = self.all
        if model is not self._model:
            self._model, self._probabilities = model, {}
        blocks = {task: pool.blocks(task) for task in pool.rows.members}
        known, self._probabilities = self._probabilities, {}
        for task, own in blocks.items():
            if task in model.tasks and model.tasks[task].width == own[OWN].shape[1]:
                parts, fitted = [known[task]] if task in known else [], model.tasks[task]
                if (done := sum(map(len, parts))) < len(own[OWN]):
                    rest = {name: block[done:] for name, block in own.items()}
                    parts.append(fitted.probabilities(rest))
                self._probabilities[task] = np.concatenate(parts)
        graph = Graph(pool.rows, edges_of(pool.rows), model.known_labels(pool.rows))
        scalers = {task: model.tasks[task].encoder.own for task in self._probabilities}
        return Scores(model, with_nearest(graph, model.neighbours, scalers), blocks, dict(self._probabilities))

    def release(self) -> None:
        """Free the joined copy, which would double a waiting stream's memory."""
        self._joined = None

    def _column(self, name: str) -> NDArray[Any]:
        """Return a copy of one of the values that each row has."""
        return np.concatenate([getattr(each, name) for each in self.segments])

    def _members(self) -> Mapping[TaskKey, Indices]:
        return Rows.concat([each.rows.without_features() for each in self.segments]).members

    def _by_segment(self, column: NDArray[Any]) -> list[NDArray[Any]]:
        return np.split(column, np.cumsum([len(each) for each in self.segments[:-1]], dtype=np.int64))

    def _rewrite(self, joined: Candidates) -> None:
        self.segments, self._joined = (joined.split(), joined) if len(joined) else ([], None)
