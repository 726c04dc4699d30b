"""WindowByBatch: pieces in, whole batches out."""

import json
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.userstate import BagStateSpec, ReadModifyWriteStateSpec, TimerSpec, on_timer

from ..schemas.elements import Piece
from ..schemas.settings import Settings
from .coders import Element
from .open_batches import OpenBatch, OpenBatches
from .worker import WorkerHandle

_INDEX = ReadModifyWriteStateSpec("index", beam.coders.StrUtf8Coder())
_PIECES = BagStateSpec("pieces", beam.coders.PickleCoder())
_END = TimerSpec("end", beam.TimeDomain.WATERMARK)


class WindowByBatch(beam.PTransform):
    """Gathers pieces into batches. Every piece comes out exactly once.

    A batch closes when its parts are all there, or at `batch_size` samples if it has no parts.

    Args:
        settings: `Settings`, for their `batch_size`, or None for the default. It then turns `(stream, Piece)` pairs
            into `(stream, Batch)` pairs, keeps open batches in Beam's state, and closes what is left at the end of the
            Beam window. In the job it is the `WorkerHandle` instead. It then takes what Decode gives, keeps open
            batches in memory, and heartbeats close them after `batch_timeout`.
    """

    def __init__(self, settings: Settings | WorkerHandle | None = None) -> None:
        super().__init__()
        self._settings = settings or Settings()

    def expand(self, pieces: Any) -> Any:
        if isinstance(self._settings, WorkerHandle):
            return pieces | beam.ParDo(_InWorkerFn(self._settings)).with_output_types(tuple[str, Element])
        # State needs a key type with a deterministic coder, which a user's own transform may not have declared.
        keyed = pieces | "Key" >> beam.MapTuple(lambda key, event: (key, event)).with_output_types(tuple[str, Any])
        return keyed | "Gather" >> beam.ParDo(_InStateFn(self._settings)).with_output_types(tuple[str, Any])


class _InWorkerFn(beam.DoFn):
    def __init__(self, worker: WorkerHandle) -> None:
        self._worker = worker

    # Declaring state is what makes a runner send each slot's elements to one worker, in order.
    def process(self, element: tuple[str, Any], _: Any = beam.DoFn.StateParam(_INDEX)) -> Iterator[tuple[str, Any]]:
        slot, delivery = element
        for event in self._worker.get().slot(slot).windows.take(delivery):
            yield slot, event


class _InStateFn(beam.DoFn):
    def __init__(self, settings: Settings) -> None:
        self._size = settings.batch_size
        self._sizes = {stream: settings.for_stream(stream).batch_size for stream in settings.streams}

    def process(
        self,
        element: tuple[str, Piece],
        index: Any = beam.DoFn.StateParam(_INDEX),
        pieces: Any = beam.DoFn.StateParam(_PIECES),
        end: Any = beam.DoFn.TimerParam(_END),
        window: Any = beam.DoFn.WindowParam,
    ) -> Iterator[tuple[str, Any]]:
        stream, piece = element
        end.set(window.max_timestamp())
        batches = self._open(stream, index, pieces)
        closed = list(batches.add(piece))
        index.write(json.dumps({key: vars(entry) for key, entry in batches.index.items()}))
        yield from ((stream, batch) for batch in closed)

    @on_timer(_END)
    def close_all(
        self,
        stream: Any = beam.DoFn.KeyParam,
        index: Any = beam.DoFn.StateParam(_INDEX),
        pieces: Any = beam.DoFn.StateParam(_PIECES),
    ) -> Iterator[tuple[str, Any]]:
        batches = self._open(stream, index, pieces)
        yield from ((stream, batch) for batch in batches.close(list(batches.index)))
        index.clear()

    def _open(self, stream: str, index: Any, pieces: Any) -> OpenBatches:
        entries = {key: OpenBatch(**entry) for key, entry in json.loads(index.read() or "{}").items()}
        return OpenBatches(stream, self._sizes.get(stream, self._size), pieces, entries)
