"""Each record is claimed once, in whatever company it comes."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from labelsieve.schemas.partition import Partition
from labelsieve.schemas.records import Topic
from labelsieve.stages.progress import Progress

PIECES = st.lists(st.tuples(st.integers(0, 2), st.sets(st.integers(0, 20))), max_size=6)


@given(commits=st.lists(PIECES, max_size=4))
def test_only_the_first_piece_with_a_record_claims_it(commits):
    progress, handled = Progress("{}", "{}"), set()
    for pieces in commits:
        records = [(Partition(Topic.SAMPLES, number), np.array(sorted(each), np.int64)) for number, each in pieces]
        for (number, offsets), claimed in zip(pieces, progress.claim_each(records), strict=True):
            assert claimed.tolist() == [offset for offset in sorted(offsets) if (number, offset) not in handled]
            handled |= {(number, offset) for offset in offsets}
