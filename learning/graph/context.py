"""Context features: what a row's neighbours look like. They are unscaled, so they outlive any model."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import partial

import numpy as np
from scipy import sparse

from ...schemas.arrays import Floats, Indices, Mask
from ...schemas.tasks import TaskKey
from .graph import IN_TIME, REACH_IN_TIME, Graph, Kind

Blocks = Mapping[str, Floats]
"""Named (rows, width) matrices that describe the same rows."""

OWN = "own"
AROUND = "around"
"""The row smoothed over its neighbours in the same task. Where this block is absent it equals OWN."""
BEFORE = "before"
AFTER = "after"
"""The mean of the rows that lead up to this one, and of those that follow it, or NaN."""
OTHER = "other:"
"""Followed by a task: the mean of the linked rows of that task, or NaN."""
OUTSIDE = "outside:"
"""Followed by a class: the probability that the sample came with, or NaN."""
PRIOR = "prior"
BELIEF = "belief"
"""The classifier's probabilities and the beliefs, as they stood before a row's label was known."""
APART = "apart"
"""One column: how far jumps in its recording cut the row off from its neighbours, from 0 to 1."""
VERDICTS = (PRIOR, BELIEF, APART)
"""The blocks that a model made, and that no model is fitted on."""

_FARTHER_SHARE = 0.4
"""Under a half, so that nearer rows weigh more."""
_ROUNDS_OVER_LINKS = 3
"""Further rounds blur the classes together."""


class View(IntEnum):
    """How much of a row's context a prediction reads. Model versions store these numbers."""

    ALONE = 0
    PAST = 1
    """All that the newest row of a recording has."""
    WHOLE = 2

    def sees(self, block: str) -> bool:
        """Return whether a prediction in this view may read the block of this name."""
        return block == OWN or self == View.WHOLE or (self == View.PAST and block not in (AROUND, AFTER))


class Lazy(Mapping[str, Floats]):
    """Blocks that are computed when first read, since a model may use only some."""

    def __init__(self, makers: Mapping[str, Callable[[], Floats]]) -> None:
        self._makers = makers
        self._made: dict[str, Floats] = {}

    def __getitem__(self, name: str) -> Floats:
        if name not in self._made:
            self._made[name] = self._makers[name]()
        return self._made[name]

    def __contains__(self, name: object) -> bool:
        return name in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


def blocks_of(graph: Graph, task: TaskKey) -> Blocks:
    """Return the blocks of a task's rows: their own features, and whichever context the graph gives them."""
    makers: dict[str, Callable[[], Floats]] = {OWN: partial(np.asarray, graph.rows.features[task])}
    kinds = {kind for kind, start, end in graph.relations if start == end == task} - {Kind.NEAR}
    if kinds:
        makers[AROUND] = partial(_around, graph, task)
    if kinds - {Kind.LINK}:
        makers |= {BEFORE: partial(_one_way, graph, task, 1), AFTER: partial(_one_way, graph, task, -1)}
    for other in _linked_tasks(graph, task):
        makers[OTHER + other] = partial(_across, graph, task, other)
    for name, column in graph.rows.outside.items():
        probabilities = column[graph.rows.members[task], None]
        if not np.isnan(probabilities).all():
            makers[OUTSIDE + name] = partial(np.asarray, probabilities)
    return Lazy(makers)


def _linked_tasks(graph: Graph, task: TaskKey) -> list[TaskKey]:
    """Return the other tasks that any edge joins to this one."""
    pairs = [{start, end} for _, start, end in graph.relations]
    return [other for other in graph.rows.features if other != task and {task, other} in pairs]


def block_or_default(blocks: Blocks, name: str, width: int) -> Floats:
    """Return a block, or what stands for it in rows without such neighbours.

    A block of another width is from before a linked task's width was overruled, and counts as absent.
    """
    if name in blocks and blocks[name].shape[1] == width:
        return blocks[name]
    return blocks[OWN] if name == AROUND else np.full((len(blocks[OWN]), width), np.nan, np.float32)


def views_of(blocks: Blocks) -> Indices:
    """Return the widest view that each row has neighbours for."""
    views = np.full(len(blocks[OWN]), View.ALONE)
    for name in blocks:
        if name == BEFORE or name.startswith(OTHER):
            views[~np.isnan(blocks[name][:, 0])] = View.PAST
    if AROUND in blocks and len(rows := _without_order(blocks)):
        # Such a row has links if smoothing changed it.
        views[rows[(blocks[AROUND][rows] != blocks[OWN][rows]).any(axis=1)]] = View.WHOLE
    views[~_lacks(blocks, AFTER)] = View.WHOLE
    return views


def _without_order(blocks: Blocks) -> Indices:
    """Return the rows that have no neighbour before or after them."""
    return np.flatnonzero(_lacks(blocks, BEFORE) & _lacks(blocks, AFTER))


def _lacks(blocks: Blocks, name: str) -> Mask:
    return np.isnan(blocks[name][:, 0]) if name in blocks else np.ones(len(blocks[OWN]), bool)


def apart_of(blocks: Blocks) -> Floats:
    """Return each row's APART, which is 0 where it has none."""
    return np.nan_to_num(blocks[APART][:, 0]) if APART in blocks else np.zeros(len(blocks[OWN]), np.float32)


def rows_of(blocks: Blocks, rows: Indices | slice) -> Blocks:
    """Return the blocks of only some rows."""
    return Lazy({name: partial(lambda block: blocks[block][rows], name) for name in blocks})


def with_block(blocks: Blocks, name: str, block: Floats) -> Blocks:
    return Lazy({other: partial(blocks.__getitem__, other) for other in blocks} | {name: partial(np.asarray, block)})


def is_from_neighbours(name: str) -> bool:
    return name in (AROUND, BEFORE, AFTER) or name.startswith(OTHER)


def without_neighbours(blocks: Blocks, rows: Mask) -> dict[str, Floats]:
    """Return the blocks as they would be if these rows had no neighbours."""
    alone = {OWN: blocks[OWN]}
    return {
        name: np.where(rows[:, None], block_or_default(alone, name, block.shape[1]), block)
        if is_from_neighbours(name)
        else block
        for name, block in blocks.items()
    }


def concat_blocks(parts: Sequence[Blocks]) -> dict[str, Floats]:
    """Return the parts' rows joined, with each block at its newest width.

    PRIOR and BELIEF get zeros for the classes that came later.
    """
    widths = {name: block.shape[1] for part in parts for name, block in part.items()}

    def at_full_width(part: Blocks, name: str) -> Floats:
        if name in (PRIOR, BELIEF) and name in part and part[name].shape[1] < widths[name]:
            return np.pad(part[name], ((0, 0), (0, widths[name] - part[name].shape[1])))
        return block_or_default(part, name, widths[name])

    return {name: np.concatenate([at_full_width(part, name) for part in parts]) for name in widths}


def _around(graph: Graph, task: TaskKey) -> Floats:
    """Return the block AROUND: each row averaged with its neighbours, several times over."""
    smoothed = graph.rows.features[task]
    start, end = graph.ends(task, task, Kind.LINK, Kind.PARENT, *_onward(graph))
    itself = np.arange(len(smoothed))
    step = _averaging(
        np.concatenate([start, end, itself]), np.concatenate([end, start, itself]), len(itself), len(itself)
    )
    for _ in range(_ROUNDS_OVER_LINKS):
        smoothed = step @ smoothed
    return smoothed


def _one_way(graph: Graph, task: TaskKey, direction: int) -> Floats:
    """Return the block BEFORE for a `direction` of 1, and AFTER for -1.

    Explicit links count one step. In a recording the reach doubles each round, and nearer rows weigh more.
    """
    features = graph.rows.features[task]
    itself = np.arange(len(features))
    in_time = IN_TIME if direction > 0 else _onward(graph)
    neighbours, rows = graph.ends(task, task, Kind.PARENT, *in_time)[::direction]
    means = _mean_of(features, rows, neighbours, len(features))
    if in_time and (Kind.NEXT, task, task) in graph.relations:
        neighbours, rows = graph.relations[Kind.NEXT, task, task][::direction]
        farther = np.full(len(features) + 1, -1)
        farther[rows] = neighbours
        has_mean = np.append(~np.isnan(means[:, 0]), False)
        shares = np.tile(np.array([1 - _FARTHER_SHARE, _FARTHER_SHARE], np.float32), len(features))
        for _ in range(REACH_IN_TIME.bit_length() - 1):
            pairs = np.column_stack([itself, np.where(has_mean[farther[:-1]], farther[:-1], itself)])
            means = (
                sparse.csr_array((shares, pairs.ravel(), 2 * np.arange(len(features) + 1)), (len(features),) * 2)
                @ means
            )
            farther = farther[farther]
    return means


def _across(graph: Graph, task: TaskKey, other: TaskKey) -> Floats:
    """Return the mean of each row's neighbours in the `other` task, or NaN."""
    outward = graph.ends(task, other, Kind.LINK, Kind.PARENT, *_onward(graph))
    inward = graph.ends(other, task, *Kind)
    rows, neighbours = np.concatenate([outward[0], inward[1]]), np.concatenate([outward[1], inward[0]])
    return _mean_of(graph.rows.features[other], rows, neighbours, len(graph.rows.members[task]))


def _onward(graph: Graph) -> tuple[Kind, ...]:
    """Return the kinds of edge along which a row sees later ones."""
    return () if graph.live else IN_TIME


def _mean_of(features: Floats, rows: Indices, neighbours: Indices, count: int) -> Floats:
    """Return, for each of `count` rows, the mean of its `neighbours`' features, or NaN. Each pair is an edge."""
    step = _averaging(rows, neighbours, count, len(features))
    means: Floats = step @ features
    means[np.diff(step.indptr) == 0] = np.nan
    return means


def _averaging(rows: Indices, columns: Indices, height: int, width: int) -> sparse.csr_array:
    """Return the (height, width) matrix that gives each of the `rows` the mean of its `columns`."""
    weights = (1 / np.bincount(rows)[rows]).astype(np.float32)
    return sparse.csr_array((weights, (rows, columns)), (height, width))
