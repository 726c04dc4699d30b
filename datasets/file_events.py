"""The events among a file's predictions."""

from collections.abc import Sequence

import pyarrow as pa

from ..learning.events.tracker import Tracker
from ..schemas.codecs.outputs import EVENTS
from ..schemas.settings import StreamSettings


def events_of(predictions: Sequence[pa.Table], stream: str, settings: StreamSettings) -> pa.Table:
    """A row for each event, by source and time. The tables have their samples' `parent` too, and any order."""
    tracker, records = Tracker().add(predictions, stream, settings.model_copy(update={"events": True}), 0)
    table = pa.Table.from_batches([*records, *tracker.ended(stream)[1]], EVENTS)
    return table.filter(table["end"].is_valid()).sort_by([(name, "ascending") for name in ("source", "start")])
