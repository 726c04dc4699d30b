"""Samples that could be asked about, with all that a model and an annotator need of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from ...schemas.arrays import Floats, Indices, Keys
from ...schemas.tasks import TaskKey
from ..data.rows import Rows
from ..data.segments import in_parts
from ..data.storage import stored
from ..graph.context import BELIEF, OWN, PRIOR, concat_blocks
from ..models.scores import Scores

_PER_ROW = ("contents", "seen_at", "draws", "odds", "utility")


@stored("candidates")
@dataclass(frozen=True, eq=False)
class Candidates:
    """Rows that may be asked about. `contents` has a hash of each one's features.

    `context` has each task's blocks other than OWN, and `fields` columns such as `uri` and `text`.

    `seen_at` is how many samples the stream had seen by each row. Each row has a fixed uniform draw, and those whose
    draw is below their `odds` form a random sample of the stream. The others were kept for their `utility`.
    """

    rows: Rows
    context: dict[TaskKey, dict[str, Floats]]
    fields: dict[str, pa.Array]
    contents: Keys
    seen_at: Indices
    draws: Floats
    odds: Floats
    utility: Floats

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def nbytes(self) -> int:
        context = sum(block.nbytes for blocks in self.context.values() for block in blocks.values())
        return int(self.rows.nbytes + context + sum(column.nbytes for column in self.fields.values()))

    def blocks(self, task: TaskKey) -> dict[str, Floats]:
        """Return all the blocks of a task's rows."""
        return {OWN: self.rows.features[task], **self.context[task]}

    def take(self, rows: Indices) -> Self:
        """Return the given ascending rows."""
        taken, wanted = self.rows.take(rows), np.zeros(len(self), bool)
        wanted[rows] = True
        return type(self)(
            taken,
            {
                task: {name: block[wanted[self.rows.members[task]]] for name, block in self.context[task].items()}
                for task in taken.members
            },
            {name: column.take(rows) for name, column in self.fields.items()},
            *(getattr(self, name)[rows] for name in _PER_ROW),
        )

    def split(self) -> list[Self]:
        """Return it in parts that are small enough to store."""
        parts = in_parts(len(self), self.nbytes)
        return [self] if len(parts) == 1 else list(map(self.take, parts))

    def of_widths(self, widths: Mapping[TaskKey, int]) -> Self:
        """Return it without the tasks that are unknown, or whose width has been overruled."""
        wanted = np.zeros(len(self), bool)
        for task, members in self.rows.members.items():
            wanted[members] = widths.get(task) == self.rows.features[task].shape[1]
        return self if wanted.all() else self.take(np.flatnonzero(wanted))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        """Return the parts' rows, one after the other. A part gets defaults for the blocks that only others have."""
        if len(parts) == 1:
            return parts[0]
        features, context = _joined_blocks(parts)
        rows = Rows.concat([replace(part.rows, features={}) for part in parts])
        return cls(
            replace(rows, features=features),
            context,
            {name: pa.concat_arrays([part.fields[name] for part in parts]) for name in parts[0].fields},
            *(np.concatenate([getattr(part, name) for part in parts]) for name in _PER_ROW),
        )


def _joined_blocks(parts: Sequence[Candidates]) -> tuple[dict[TaskKey, Floats], dict[TaskKey, dict[str, Floats]]]:
    """Return each task's own features and its other blocks, over all the parts."""
    features, context = {}, {}
    for task in dict.fromkeys(task for part in parts for task in part.context):
        context[task] = concat_blocks([part.blocks(task) for part in parts if task in part.context])
        features[task] = context[task].pop(OWN)
    return features, context


def context_of(scores: Scores, rows: Indices) -> dict[TaskKey, dict[str, Floats]]:
    """Return what a fit needs to know of some ascending rows once they are labelled, besides their own features."""
    wanted = np.zeros(len(scores.graph), bool)
    wanted[rows] = True
    context = {}
    for task, members in scores.graph.rows.members.items():
        if len(places := np.flatnonzero(wanted[members])):
            blocks = scores.blocks[task]
            context[task] = {name: blocks[name][places] for name in blocks if name != OWN}
            if task in scores.probabilities and scores.inference.edges:
                context[task] |= {PRIOR: scores.probabilities[task][places], BELIEF: scores.beliefs[task][places]}
    return context


def draws_of(keys: Keys, seed: int) -> Floats:
    """Return a uniform number in [0, 1) for each sample, which is the same on every shard and every reading."""
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    # Fibonacci hashing, of which the top 24 bits fit a float32.
    mixed = (keys.view(np.uint64) ^ salt) * np.uint64(0x9E3779B97F4A7C15)
    return np.asarray((mixed >> np.uint64(40)) / 2**24, np.float32)
