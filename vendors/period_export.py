"""The periods that stand in a stream, as a table that `labels import` takes again."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from ..labeling.history import BOUGHT, IMPORTED, Act, Sample
from ..labeling.periods import StandingPeriod
from ..schemas.clock import rfc3339
from ..schemas.label_sets import is_set, set_text
from ..stages.periods.windows import periods_between
from ..stages.work import StreamWork
from .readable_times import readable_time

_COLUMNS = ("stream", "id", "task", "source", "start", "end", "label", "origin", "annotator", "labelled_at")


class PeriodRow(NamedTuple):
    """One standing period.

    `id` and `key` are those of an imported period itself, or of the sample that was asked about.
    """

    id: str
    key: int
    task: str
    source: str
    start: float
    end: float
    label: str
    origin: str
    annotator: str | None
    labelled_at: float
    unknown_classes: list[str]
    is_from_log: bool


def standing_rows(work: StreamWork, sources: Iterable[str] | None = None) -> list[PeriodRow]:
    """Return the periods of these sources or of all, by source and start. Of two alike, the one that wins is last."""
    if sources is None:
        sources = {source for _, source, _ in work.labels.places() if source is not None}
    rows = []
    for source in sorted(sources):
        periods = periods_between(work, source, -math.inf, math.inf)
        for owner, period in sorted(periods, key=lambda pair: (pair[1].start, pair[1].rank)):
            if row := _row(work, source, owner, period):
                rows.append(row)
    return rows


def periods_table(by_stream: Mapping[str, Sequence[PeriodRow]]) -> pa.Table:
    """Return a table of text. Sets of classes are JSON lists, and come with their `unknown_classes`."""
    records = [
        row._asdict()
        | {"stream": stream, "start": readable_time(row.start), "end": readable_time(row.end)}
        | {"labelled_at": rfc3339(row.labelled_at), "unknown_classes": set_text(row.unknown_classes)}
        for stream, rows in by_stream.items()
        for row in rows
    ]
    names = [*_COLUMNS, "unknown_classes"] if any(is_set(record["label"]) for record in records) else _COLUMNS
    return pa.Table.from_pylist(records, pa.schema(dict.fromkeys(names, pa.string())))


def _row(work: StreamWork, source: str, owner: Sample, period: StandingPeriod) -> PeriodRow | None:
    """Return the row of a period in the history of `owner`, or None if its class has been dropped."""
    kind, entry = work.kind(owner.task), period.entry
    if (target := kind.current(period.target)) is None:
        return None
    origin = IMPORTED if entry.act == Act.IN_IMPORTED_PERIOD else BOUGHT
    return PeriodRow(
        owner.sample_id,
        owner.key,
        owner.task,
        source,
        period.start,
        period.end,
        label=kind.text(target),
        origin=(period.is_window and owner.label.origin) or origin,
        annotator=entry.who or None,
        labelled_at=entry.given[0],
        unknown_classes=kind.classes.names(kind.unknown_in(target)),
        is_from_log=owner.is_imported_period,
    )
