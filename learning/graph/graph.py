"""Rows and the edges between them: explicit links, parent to child, and one moment to the next."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ...schemas.arrays import Doubles, Indices, Keys, Mask, find, no_indices
from ...schemas.identity import NO_KEY
from ...schemas.tasks import TaskKey
from ..data.marks import Marks
from ..data.rows import Rows

UNLABELLED = -1
REACH_IN_TIME = 32
"""Rows each way in a recording: about the length of an action, and five doublings."""
_PAUSE = 50
"""A gap of this many times a source's median is a break in the recording, not a few dropped rows."""


class Kind(IntEnum):
    """Model versions store these numbers."""

    LINK = 0
    """An explicit link with no direction."""
    PARENT = 1
    FOLLOWS = 2
    """An explicit link from an earlier to a later time in one source."""
    NEXT = 3
    """Consecutive rows of a task in one source."""
    NEAR = 4
    """Nearest neighbours in feature space, where the settings ask for them."""


IN_TIME = (Kind.FOLLOWS, Kind.NEXT)


class Edges(NamedTuple):
    """The row at the `start` and at the `end` of each edge, and its `Kind`.

    At most one edge joins a pair of rows.
    """

    start: Indices
    end: Indices
    kind: Indices

    @classmethod
    def none(cls) -> Self:
        return cls(no_indices(), no_indices(), no_indices())

    def among(self, wanted: Mask) -> Self:
        """Return the edges between the wanted rows, renumbered."""
        renumbered = np.cumsum(wanted) - 1
        kept = wanted[self.start] & wanted[self.end]
        return type(self)(renumbered[self.start[kept]], renumbered[self.end[kept]], self.kind[kept])


Relation = tuple[int, str, str]
"""A kind of edge, and the tasks at its start and end."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Some rows, the edges between them, and the labels that they are known to have.

    `labels` holds a class number for each row that a person labelled, and UNLABELLED for the others.

    In a multi-label task the number says no more than that. `sets` has the marks of the rows whose set is given.
    In a `live` graph each row is the newest of its source, so that nothing is passed back in time.
    """

    rows: Rows
    edges: Edges
    labels: Indices
    sets: dict[int, Marks] = field(default_factory=dict)
    live: bool = False

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Return the graph of rows that have no labels."""
        return cls(rows, edges_of(rows), np.full(len(rows), UNLABELLED))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def places(self) -> Indices:
        """Each row's place among the rows of its task."""
        places = np.empty(len(self), np.int64)
        for members in self.rows.members.values():
            places[members] = np.arange(len(members))
        return places

    @cached_property
    def relations(self) -> dict[Relation, tuple[Indices, Indices]]:
        """The edges of each relation, as places in the start's task and in the end's."""
        tasks = sorted(self.rows.members)
        numbers = _task_numbers(self.rows)
        shape = (len(Kind), len(tasks), len(tasks))
        if not len(self.edges.kind):
            return {}
        codes = np.ravel_multi_index((self.edges.kind, numbers[self.edges.start], numbers[self.edges.end]), shape)
        relations: dict[Relation, tuple[Indices, Indices]] = {}
        for code in np.flatnonzero(np.bincount(codes)):
            kind, start, end = np.unravel_index(code, shape)
            chosen = codes == code
            ends = self.places[self.edges.start[chosen]], self.places[self.edges.end[chosen]]
            relations[int(kind), tasks[start], tasks[end]] = ends
        return relations

    def steps(self, task: TaskKey) -> tuple[Indices, Indices]:
        """Return the places of the task's rows that follow each other: the earlier, and the later."""
        return self.ends(task, task, *IN_TIME)

    def ends(self, start_task: TaskKey, end_task: TaskKey, *kinds: Kind) -> tuple[Indices, Indices]:
        """Return the places at the start and at the end of the edges of these kinds, from one task to another."""
        by_kind = [self.relations.get((kind, start_task, end_task), (no_indices(), no_indices())) for kind in kinds]
        return np.concatenate([start for start, _ in by_kind]), np.concatenate([end for _, end in by_kind])


def edges_of(rows: Rows) -> Edges:
    """Return the edges that the rows' parents, links and times make.

    Links to unknown ids and to the row itself are dropped, and repeated ones count once.
    """
    by_kind = [(*_next_in_time(rows), Kind.NEXT)]
    if rows.has_links:
        children = np.flatnonzero(rows.parents != NO_KEY)
        targets = find(rows.keys, np.concatenate([rows.parents[children], rows.link_keys]))
        parents, linked = targets[: len(children)], targets[len(children) :]
        # Of several edges between two rows, the one that stands first here is kept.
        by_kind = [(parents, children, Kind.PARENT), *_linked(rows, linked), *by_kind]
    starts, ends, kinds = zip(*by_kind, strict=True)
    start, end = np.concatenate(starts), np.concatenate(ends)
    kind = np.repeat(list(map(int, kinds)), list(map(len, starts)))
    kept = (start >= 0) & (end >= 0) & (start != end)
    edges = Edges(start[kept], end[kept], kind[kept])
    return once_a_pair(edges, len(rows)) if rows.has_links else edges


def once_a_pair(edges: Edges, rows: int) -> Edges:
    """Return the first edge of those that join the same two rows."""
    pairs = np.minimum(edges.start, edges.end) * rows + np.maximum(edges.start, edges.end)
    kept = np.unique(pairs, return_index=True)[1]
    return Edges(edges.start[kept], edges.end[kept], edges.kind[kept])


def reach_in_seconds(times: Doubles) -> float:
    """Return how far apart two rows of a source with these times can be, and still give each other context."""
    gaps = np.diff(np.unique(times[~np.isnan(times)]))
    return REACH_IN_TIME * _PAUSE * float(np.median(gaps)) if len(gaps) else np.inf


def _task_numbers(rows: Rows) -> Indices:
    numbers = np.empty(len(rows), np.int64)
    for number, task in enumerate(sorted(rows.members)):
        numbers[rows.members[task]] = number
    return numbers


def _linked(rows: Rows, targets: Indices) -> list[tuple[Indices, Indices, Kind]]:
    """Return the edges of explicit links, given the row that each points to, or -1.

    A link between two times of one source runs forward in time. Any other runs in the order of the tasks' names.
    """
    one, other = rows.link_rows[targets >= 0], targets[targets >= 0]
    gap = rows.times[other] - rows.times[one]
    timed = (rows.sources[one] == rows.sources[other]) & (np.abs(gap) > 0)
    tasks = _task_numbers(rows)
    flipped = np.where(timed, gap < 0, tasks[one] > tasks[other])
    start, end = np.where(flipped, other, one), np.where(flipped, one, other)
    return [(start[timed], end[timed], Kind.FOLLOWS), (start[~timed], end[~timed], Kind.LINK)]


def _next_in_time(rows: Rows) -> tuple[Indices, Indices]:
    """Return the earlier and the later of each two rows that follow each other in a source.

    Rows that share their source, task and time have no order, and so no neighbours. A pause ends a chain.
    """
    starts, ends = [no_indices()], [no_indices()]
    for members in rows.members.values():
        timed = members[(rows.sources[members] != NO_KEY) & ~np.isnan(rows.times[members])]
        order = timed[np.lexsort((rows.times[timed], rows.sources[timed]))]
        same_source = rows.sources[order[1:]] == rows.sources[order[:-1]]
        tied = np.pad(same_source & (np.diff(rows.times[order]) == 0), 1)
        joined = same_source & ~(tied[:-2] | tied[1:-1] | tied[2:])
        earlier, later = order[:-1][joined], order[1:][joined]
        close = _without_pauses(rows.sources[earlier], rows.times[later] - rows.times[earlier])
        starts.append(earlier[close])
        ends.append(later[close])
    return np.concatenate(starts), np.concatenate(ends)


def _without_pauses(sources: Keys, gaps: Doubles) -> Mask:
    """Return which gaps are not many times their source's median. `sources` are sorted."""
    if not len(gaps) or gaps.max() <= _PAUSE * gaps.min():
        return np.ones(len(gaps), bool)
    middle = (np.searchsorted(sources, sources) + np.searchsorted(sources, sources, side="right") - 1) // 2
    return np.asarray(gaps <= _PAUSE * gaps[np.lexsort((gaps, sources))][middle])
