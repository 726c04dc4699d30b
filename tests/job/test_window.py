"""WindowByBatch in a bounded Beam pipeline."""

from contextlib import closing
from typing import Any

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from labelsieve import Settings
from labelsieve.schemas.elements import Heartbeat, Piece
from labelsieve.schemas.sample_input import to_samples
from labelsieve.transforms import WindowByBatch, WorkerHandle
from labelsieve.transforms.deliveries import Delivery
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


def heartbeats_through_a_window(tmp_path, deliveries):
    worker = WorkerHandle(Settings(home=tmp_path))
    sent = [(worker.slots[0], Delivery(attempt, n, Heartbeat(now, {}, 0, 0))) for attempt, n, now in deliveries]
    with closing(worker), beam.Pipeline(FnApiRunner(), argv=[]) as pipeline:
        events = pipeline | beam.Create([sent]) | beam.FlatMap(iter).with_output_types(tuple[str, Any])
        assert_that(events | WindowByBatch(worker) | beam.MapTuple(lambda _, beat: beat.now), equal_to([3, 4]))


def test_what_a_checkpoint_sends_again_is_dropped(tmp_path):
    heartbeats_through_a_window(tmp_path, [("old", 7, 1), ("old", 8, 2), ("new", 0, 3), ("old", 0, 2), ("new", 1, 4)])


def test_a_worker_that_missed_records_of_a_running_reader_fails(tmp_path):
    with pytest.raises(RuntimeError, match="must read them again"):
        heartbeats_through_a_window(tmp_path, [("running", n, n) for n in range(1, 60)])
