"""The pool keeps to its size."""

import numpy as np
import pyarrow as pa

from labelsieve.learning.data.rows import Rows
from labelsieve.learning.graph.context import AFTER, AROUND, BEFORE
from labelsieve.learning.selection.candidate_pool import CandidatePool
from labelsieve.learning.selection.candidates import Candidates, draws_of
from labelsieve.schemas.tasks import TaskKey

TASK = TaskKey.of("default")


def candidates(first, count, blocks=()):
    keys, features = np.arange(first, first + count), np.zeros((count, 64), np.float32)
    members = {TASK: np.arange(count)}
    rows = Rows(pa.array(keys.astype(str)), keys, keys, keys, keys * 1.0, keys[:0], keys[:0], members, {TASK: features})
    context, ones = {TASK: dict.fromkeys(blocks, features)}, np.ones(count, np.float32)
    return Candidates(rows, context, {}, keys, keys, draws_of(keys, 0), ones, ones)


def test_a_pool_that_was_cut_back_counts_the_context_that_a_pick_gives_every_row():
    pool = CandidatePool()
    pool.add(candidates(0, 1_000))
    pool.add(candidates(1_000, 100, (AROUND, BEFORE, AFTER)))
    pool.trim(500, uniform=False)
    assert len(pool) == 500
    assert pool.nbytes == pool.all.nbytes == 500 * (4 * 64 * 4 + 64)
