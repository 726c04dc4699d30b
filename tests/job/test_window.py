"""WindowByBatch in a bounded Beam pipeline, with no ledger and no heartbeats."""

import apache_beam as beam
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from labelsieve.schemas.events import Piece
from labelsieve.schemas.sample_input import to_samples
from labelsieve.schemas.settings import Settings
from labelsieve.transforms import WindowByBatch
from tests.support.data import blobs


def piece(stream, first, count, *envelope):
    return stream, Piece(stream, to_samples(blobs(count, first=first)[0])[0], *envelope)


def test_batches_close_when_whole_when_full_and_at_the_end():
    pieces = [
        piece("a", 0, 2, "whole", 1, 2),
        piece("b", 0, 3, "whole", 0, 2),
        piece("a", 2, 3, "whole", 0, 2),
        *(piece("c", first, 2) for first in range(0, 10, 2)),
    ]
    with beam.Pipeline(FnApiRunner(), argv=[]) as pipeline:
        batches = pipeline | beam.Create(pieces) | WindowByBatch(Settings(batch_size=4))
        sizes = batches | beam.MapTuple(lambda stream, batch: (stream, len(batch.samples)))
        assert_that(sizes, equal_to([("a", 5), ("b", 3), ("c", 4), ("c", 4), ("c", 2)]))
