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
    """Return the found, missed and false events by class, for the tasks whose samples are recordings."""
    tasks, events = rows_by_task(samples), None
    by_class: dict[str, EventCounts] = {}
    for task, rows in tasks.items():
        truth = LabelledRecordings.of(
            samples["source"].take(rows),
            np.asarray(samples["time"].take(rows)),
            window_seconds(task.extractor),
            pa.array(labels, pa.string()).take(rows),
            sieve.settings.event_gap,
        )
        if not truth:
            continue
        if events is None:
            events = sieve.events(samples, live=live)
        task_events = events.filter(pc.equal(events["task"], task.task))
        prefix = f"{task.task}/" if len(tasks) > 1 else ""
        for name, counts in truth.quality(_spelt_as(task_events, truth)).by_class.items():
            by_class[prefix + name] = counts
    return by_class


def _spelt_as(events: pa.Table, truth: LabelledRecordings) -> pa.Table:
    """Return the events with the test rows' spelling of each class, which may differ from the train rows'."""
    spellings = {plain(name).casefold(): name for name in truth.rows_by_class}
    labels = [name and spellings.get(plain(name).casefold(), name) for name in events["label"].to_pylist()]
    return events.drop_columns(["label"]).append_column("label", pa.array(labels, pa.string()))
