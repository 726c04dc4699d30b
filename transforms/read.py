"""Read: one polling splittable DoFn over all input topics, shaped to run live in process and on Flink."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker

from ..messaging.retry import STOPPING, with_retries
from ..messaging.router import Router
from ..messaging.source import Poll, Source, Until
from .coders import Element
from .worker import ReadAttempt, Worker, WorkerHandle

_NEVER = 2**62


@dataclass(frozen=True)
class Reading:
    """How `Read` polls. It has nothing to do with a sensor's readings.

    Attributes:
        bundle_seconds: How long one Beam bundle polls. In process a run is one bundle: the end of each would leak
            25 KB, and wait up to 0.2 s for Beam's state sampler.
        until: When the run ends. None runs until it is stopped. "caught_up" ends once the input is read and all that is
            due has been done. "idle" also closes open batches and fits every label.
    """

    bundle_seconds: float = math.inf
    until: Until = None


class Read(beam.PTransform):
    """Polls the job's input topics, and emits `Poll`s of records and heartbeats. Apply it to the pipeline itself.

    Records are delivered at least once, in order within a partition.

    The runner's checkpoint holds no offsets, only a token. When a bundle starts from any token but the one that
    the last bundle left, elements may have been lost in between, and the reader starts again from the ledger.

    Args:
        worker: The handle that all the job's transforms share. There is one reader for each of its slots.
        reading: How long a bundle polls, and when the run ends.
    """

    def __init__(self, worker: WorkerHandle, reading: Reading) -> None:
        super().__init__()
        self._worker = worker
        self._reading = reading

    def expand(self, begin: Any) -> Any:
        # A reader's name has the count in it, since a job restored from a savepoint has the readers that were saved.
        readers = begin | "Readers" >> beam.Create(self._worker.slots, reshuffle=False)
        return readers | "Poll" >> beam.ParDo(_PollFn(self._worker, self._reading)).with_output_types(Element)


class _Tokens(OffsetRestrictionTracker):
    def is_bounded(self) -> bool:
        return False

    def try_split(self, fraction_of_remainder: float) -> Any:
        # Two halves would be two readers of the same partitions.
        return None if fraction_of_remainder else super().try_split(0)


class _TokenProvider(beam.RestrictionProvider):
    def initial_restriction(self, reader: str) -> Any:
        return OffsetRange(0, _NEVER)

    def create_tracker(self, restriction: Any) -> _Tokens:
        return _Tokens(restriction)

    def restriction_size(self, reader: str, restriction: Any) -> int:
        return 1


_TOKENS = _TokenProvider()


class _PollFn(beam.DoFn):
    def __init__(self, worker: WorkerHandle, reading: Reading) -> None:
        self._worker = worker
        self._reading = reading

    @beam.DoFn.unbounded_per_element()
    def process(self, name: str, tracker: Any = beam.DoFn.RestrictionParam(_TOKENS)) -> Iterator[Poll]:
        """Yield one bundle's polls. The `tracker` claims a token, by which the next bundle knows that it follows."""
        worker, reading = self._worker.get(), self._reading
        start = tracker.current_restriction().start
        # The clock makes a token that no other worker or attempt has used.
        token = max(start, time.time_ns() // 1_000)
        if not tracker.try_claim(token):
            return
        reader = self._resumed(worker, name, start)
        reader.token = -1

        deadline = time.monotonic() + reading.bundle_seconds
        ending = False
        while not (ending or STOPPING.is_set()):
            if reader.router.stale:
                reader = _restarted(worker, name)
            poll = with_retries(partial(reader.source.poll, max(deadline - time.monotonic(), 0.001), reading.until))
            commits = worker.commits
            if poll.records or poll.heartbeat:
                yield poll
            # The stages have handled the heartbeat by now. Each may have made work for another, until none has.
            busy = worker.commits != commits or worker.fitting or reader.router.stale
            ending = worker.finished = bool(poll.heartbeat and poll.heartbeat.finish and not busy)
            if not ending and time.monotonic() >= deadline:
                reader.token = token + 1
                tracker.defer_remainder()
                return
        yield Poll(name, [], reader.source.last_heartbeat())
        tracker.try_claim(_NEVER)

    def _resumed(self, worker: Worker, name: str, token: int) -> ReadAttempt:
        """Return the attempt that the last bundle left with this token, or else begin a new one."""
        reader = worker.readers.get(name)
        # In process nothing can be lost between bundles, as any failure ends the run.
        if reader is None or (self._worker.remote and reader.token != token):
            return _restarted(worker, name)
        return reader


def _restarted(worker: Worker, name: str) -> ReadAttempt:
    """Begin a new attempt of a reader, from the ledger's offsets."""
    if name in worker.readers:
        worker.readers[name].source.close()
    source = Source(worker.topics, worker.ledger, name, worker.clock)
    worker.readers[name] = ReadAttempt(source, Router(worker.ledger, worker.slot_count, worker.clock))
    return worker.readers[name]
