"""The job's stages after Read. Each waits out an outage, and each may safely see an element again.

From WindowByBatch on, elements are `(slot, event)` pairs. An event is here anything that a stage handles, such as a
batch or a heartbeat, and not a record of the `events` topic. There must be no shuffle between these stages, because a
heartbeat says that all records before it have been passed on.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import apache_beam as beam

from ..ledger.stores.outbox import OutboxEntry
from ..messaging.retry import with_retries
from ..schemas.elements import Batch, Heartbeat, Raw, Replies
from ..schemas.partition import Shard
from ..stages.decide.answers import take_replies
from .coders import Element
from .deliveries import Delivery
from .worker import Slot, WorkerHandle


class _NewLabels(NamedTuple):
    """A stream has committed samples with labels, which may be worth a fit before its next batch is scored."""

    stream: str
    more_coming: bool


_Element = Batch | Replies | Raw | Heartbeat | OutboxEntry | _NewLabels


class Decode(beam.PTransform):
    """Decodes Read's records, and addresses each to the slot that has its shard, stream or source.

    It turns `Poll`s into `(slot, Delivery)` pairs of pieces, answers, raw data and heartbeats. A bad record goes on as
    a dead letter inside one of those.

    Args:
        worker: The handle that all the job's transforms share.
    """

    def __init__(self, worker: WorkerHandle) -> None:
        super().__init__()
        self._worker = worker

    def expand(self, polls: Any) -> Any:
        return polls | beam.FlatMap(_decode, self._worker).with_output_types(tuple[str, Element])


def _decode(poll: Any, handle: WorkerHandle) -> Iterator[tuple[str, Any]]:
    reader = handle.get().readers[poll.reader]
    for slot, event in reader.router.route(poll):
        number = reader.sent[slot] = reader.sent.get(slot, -1) + 1
        yield handle.slots[slot], Delivery(reader.attempt, number, event)


class _Stage(beam.PTransform):
    """A transform that passes each event to `handle`, with the state of its slot."""

    handle: Callable[[Slot, Any], Iterator[_Element]]

    def __init__(self, worker: WorkerHandle) -> None:
        """Make a stage over `(slot, event)` pairs, which passes on the events that it does not use up.

        Args:
            worker: The handle that all the job's transforms share.
        """
        super().__init__()
        self._worker = worker

    def expand(self, events: Any) -> Any:
        return events | beam.FlatMap(_apply, type(self), self._worker).with_output_types(tuple[str, Element])


def _apply(element: tuple[str, Any], stage: Any, worker: WorkerHandle) -> Iterator[tuple[str, Any]]:
    name, event = element
    return ((name, output) for output in stage.handle(worker.get().slot(name), event))


class Extract(_Stage):
    """Makes samples of each source's readings and frames, and sends them to the samples topic."""

    @staticmethod
    def handle(slot: Slot, event: _Element) -> Iterator[_Element]:
        if isinstance(event, Raw | Heartbeat):
            with_retries(partial(slot.extract.catch_up, slot.windows.deliveries.attempts))
        if isinstance(event, Raw):
            with_retries(partial(slot.extract.add, event))
            with_retries(slot.extract.embed_frames)
            return
        if isinstance(event, Heartbeat):
            with_retries(partial(slot.extract.on_heartbeat, event))
        yield event


class Score(_Stage):
    """Predicts every row of each shard's batches, and commits the predictions and a shortlist with its offsets."""

    @staticmethod
    def handle(slot: Slot, event: _Element) -> Iterator[_Element]:
        if isinstance(event, Batch):
            yield from _score_batch(slot, event)
            return
        if isinstance(event, Heartbeat):
            yield from _commit(slot, slot.score.note(event))
            slot.rereader.begin(event)
            while with_retries(partial(slot.rereader.read_some, event)):
                yield from slot.shards.take_entries()
            with_retries(partial(slot.score.save, event))
        yield event


def _score_batch(slot: Slot, batch: Batch) -> Iterator[_Element]:
    """Give a batch to Score, and yield what that commits.

    A run that ends learns from a stream's labels before it scores the batch that follows them.
    """
    shard, waiting = batch.shard, slot.labels_waiting
    labelled = not slot.decide.live and batch.has_labels
    if not labelled and shard in waiting:
        yield from _commit(slot, [shard] if waiting.pop(shard) else [])
        yield _NewLabels(shard.stream, more_coming=False)
    yield from _commit(slot, slot.score.add(shard, batch))
    if labelled:
        waiting[shard] += sum(len(piece.samples) for piece in batch.pieces)
        if slot.decide.is_worth_taking(shard.stream, waiting[shard]):
            yield from _commit(slot, [shard])
            waiting[shard] = 0
            yield _NewLabels(shard.stream, more_coming=True)


def _commit(slot: Slot, shards: Iterable[Shard]) -> Iterator[_Element]:
    for shard in shards:
        with_retries(partial(slot.score.commit, shard))
        yield from slot.shards.take_entries()


class Decide(_Stage):
    """Applies each stream's answers, keeps its candidates, and buys labels within the budget."""

    @staticmethod
    def handle(slot: Slot, event: _Element) -> Iterator[_Element]:
        if isinstance(event, Replies):
            with_retries(lambda: slot.streams.run(event.stream, partial(take_replies, replies=event.replies)))
        elif isinstance(event, _NewLabels):
            with_retries(partial(slot.decide.take_in, event.stream))
        elif isinstance(event, Heartbeat):
            with_retries(partial(slot.decide.on_heartbeat, event))
        yield from slot.streams.take_entries()
        if not isinstance(event, Replies):
            yield event


class Train(_Stage):
    """Fits each stream's next version when one is due, and publishes it."""

    @staticmethod
    def handle(slot: Slot, event: _Element) -> Iterator[_Element]:
        if isinstance(event, _NewLabels):
            with_retries(partial(slot.train.fit_if_due, event.stream, more_coming=event.more_coming))
        elif isinstance(event, Heartbeat):
            with_retries(partial(slot.train.on_heartbeat, event))
        yield from slot.streams.take_entries()
        if not isinstance(event, _NewLabels):
            yield event


class Write(_Stage):
    """Sends committed messages at least once, and clears them from the outbox."""

    @staticmethod
    def handle(slot: Slot, event: _Element) -> Iterator[_Element]:
        if isinstance(event, OutboxEntry):
            with_retries(partial(slot.sender.deliver, event))
        elif isinstance(event, Heartbeat):
            with_retries(partial(slot.sender.on_heartbeat, event))
            with_retries(partial(slot.housekeeping.on_heartbeat, event))
        return iter(())
