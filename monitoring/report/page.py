"""One page about a job. It holds its own pictures and styles, and no script."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.figure import Figure

from ...datasets.storage.paths import write_file
from ...labeling.audits import first_with_all_classes, wilson
from ...ledger.ledger import Ledger
from ...ledger.queries.sources import read_sources
from ...ledger.queries.totals import read_days, read_totals
from ...ledger.stores.dead_letters import find_letters
from ...schemas.clock import rfc3339
from ...schemas.wording import counted
from .. import event_text, status_text
from ..overview import StreamOverview, read_overview
from . import charts, tables
from .timeline import timelines

_VERSIONS_SHOWN = 8
_DAYS_SHOWN = 14
_STREAMS_SHOWN = 12


class HeldOut(NamedTuple):
    """What only a simulation knows: accuracy on unseen samples, beside that of as many random picks."""

    chart: Figure
    accuracy: float
    random_accuracy: float


def write_report(
    ledger: Ledger,
    path: Path,
    *,
    only: str | None = None,
    held_out: HeldOut | None = None,
    track: Callable[[list[StreamOverview]], Iterable[StreamOverview]] = iter,
) -> None:
    """Write the page to `path`.

    Every stream is listed, and the costliest few, or `only` one, have a section. `track` can show progress through
    those.
    """
    job = read_overview(ledger, time.time())
    by_cost = sorted(job.streams, key=lambda stream: -stream.stats.purchases.spent)
    names = {only} if only else {stream.name for stream in by_cost[:_STREAMS_SHOWN]}
    shown = [stream for stream in job.streams if stream.name in names]
    sections = [_section(ledger, stream) for stream in track(shown)]
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": "{:,}".format,
        "percent": "{:.0%}".format,
        "duration": status_text.duration,
        "money": lambda amount: status_text.money(amount, job.currency),
        "minute": lambda timestamp: timestamp[:16].replace("T", " "),
    }
    page = templates.get_template("report.html.jinja").render(
        job=job,
        written_at=rfc3339(job.now),
        sections=sections,
        places={overview.name: place for place, overview in enumerate(shown, 1)},
        days=read_days(ledger, _DAYS_SHOWN),
        latest_details={
            (kept.letter["stream"] or "", kept.letter["reason"]): kept.letter["detail"]
            for kept in find_letters(ledger, with_resent=True)
        },
        held_out=held_out,
        data_uri=charts.data_uri,
        counted=counted,
        event_text=event_text,
        status_text=status_text,
        wilson=wilson,
    )
    write_file(path, page.encode())


def _section(ledger: Ledger, stream: StreamOverview) -> dict[str, Any]:
    """Return what the template needs for one stream's section."""
    totals = read_totals(ledger, stream.name, stream.stats.training.model_version, first_with_all_classes(stream.stats))
    annotators = [(name, record) for name, record in stream.stats.requests.annotators.items() if record.requests]
    sources = read_sources(ledger, stream.name, stream.stats, stream.settings)
    audited = [note for note in totals.versions if note["audit_answers"] >= status_text.FEWEST_AUDITS]
    return {
        "stream": stream,
        "sources": sources,
        "timelines": timelines(ledger, stream.name, sources),
        "accuracy_chart": audited and charts.data_uri(charts.accuracy_chart(audited)),
        "spend_chart": totals.purchases
        and charts.data_uri(charts.spend_chart(totals.purchases, stream.settings.max_labels)),
        "tasks": tables.classes_by_task(totals.outcomes, stream),
        "annotators": sorted(annotators, key=lambda each: (-each[1].requests, each[0])),
        "latency": tables.latency_bands(stream.stats.requests.vendor_seconds),
        "versions": [
            (note, stream.stats.controls.state_of(note, kept=kept))
            for note, kept in reversed(ledger.versions(stream.name, _VERSIONS_SHOWN))
        ],
    }
