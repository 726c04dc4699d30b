"""How a replay's events compare with those in its test rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...labeling.names import plain
from ...learning.events.quality import LabelledRecordings
from ...schemas.event_counts import EventCounts
from ...schemas.extraction import window_seconds
from ...schemas.samples import Samples, rows_by_task
from ..sieve import Sieve


def event_counts(sieve: Sieve, samples: Samples, labels: list[str | None], *, live: bool) -> dict[str, EventCounts]:
    """Return the counts by class, of the tasks whose samples are recordings."""
    tasks, events, by_class = rows_by_task(samples), None, dict[str, EventCounts]()
    for task, rows in tasks.items():
        own, given = samples.select(["source", "time"]).take(rows), pa.array(labels, pa.string()).take(rows)
        seconds, gap = window_seconds(task.extractor), sieve.settings.event_gap
        if truth := LabelledRecordings.of(own["source"], np.asarray(own["time"]), seconds, given, gap):
            events = sieve.events(samples, live=live) if events is None else events
            found = truth.quality(_spelt_as(events.filter(pc.equal(events["task"], task.task)), truth)).by_class
            by_class |= {f"{task.task}/{name}" if len(tasks) > 1 else name: each for name, each in found.items()}
    return by_class


def _spelt_as(events: pa.Table, truth: LabelledRecordings) -> pa.Table:
    """The test rows may spell a class otherwise than the train rows."""
    spellings = {plain(name).casefold(): name for name in truth.rows_by_class}
    labels = [name and spellings.get(plain(name).casefold(), name) for name in events["label"].to_pylist()]
    return events.drop_columns(["label"]).append_column("label", pa.array(labels, pa.string()))
