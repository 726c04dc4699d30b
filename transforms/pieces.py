"""ToPieces: a user's samples, in the form that WindowByBatch takes.

A piece is some samples of one stream and batch that travel together. WindowByBatch gathers pieces into batches.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import apache_beam as beam
import numpy as np

from ..schemas.elements import Piece
from ..schemas.sample_checks import sound_rows
from ..schemas.sample_input import has_ids, to_samples
from ..schemas.samples import keep

_REFUSED = "refused"


class ToPieces(beam.PTransform):
    """Samples to two collections: `(stream, Piece)` pairs, and a dict for each sample that is refused.

    An element is a dict with the fields of the `samples` topic and perhaps `stream` and `batch`, or an Arrow table with
    those fields as columns. Samples need ids. A refusal has `stream`, `id`, `reason` and `detail`. It keeps no state.

    Args:
        stream: The stream of every table, and of each dict that names none.
    """

    def __init__(self, stream: str = "default") -> None:
        super().__init__()
        self._stream = stream

    def expand(self, samples: Any) -> Any:
        groups = samples | beam.BatchElements(min_batch_size=1_000, max_batch_size=1_000, element_size_fn=_rows_in)
        outputs = groups | beam.ParDo(_CheckFn(self._stream)).with_outputs(_REFUSED, main="pieces")
        return outputs.pieces, outputs[_REFUSED]


def _rows_in(element: Any) -> int:
    return 1 if isinstance(element, Mapping) else len(element)


class _CheckFn(beam.DoFn):
    def __init__(self, stream: str) -> None:
        self._stream = stream
        self._rows_seen = 0

    def process(self, elements: list[Any]) -> Iterator[Any]:
        rows = defaultdict(list)
        for element in elements:
            if isinstance(element, Mapping):
                batch = element.get("batch")
                rows[str(element.get("stream") or self._stream), None if batch is None else str(batch)].append(element)
            else:
                yield from self._checked(self._stream, None, element)
        for (stream, batch), group in rows.items():
            yield from self._checked(stream, batch, group)

    def _checked(self, stream: str, batch: str | None, data: Any) -> Iterator[Any]:
        # Numbers made up here would differ between workers and attempts.
        samples, faults = to_samples(data) if has_ids(data, {}) else to_samples(data, id=None)
        for fault in faults:
            refusal = {"id": samples["id"][fault.row].as_py(), "reason": fault.reason, "detail": fault.detail}
            yield beam.pvalue.TaggedOutput(_REFUSED, {"stream": stream} | refusal)
        samples = keep(samples, sound_rows(len(samples), faults))
        # Each sample counts as a message of its own, so that a batch can close after any of them.
        offsets = np.arange(self._rows_seen, self._rows_seen + len(samples))
        self._rows_seen += len(samples)
        if len(samples):
            yield stream, Piece(stream, samples, batch, offsets=offsets, rows=np.zeros_like(offsets))
