"""`labelsieve events`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings
from ...schemas.wording import counted
from ..console import err, printable, say, warn
from ..options import JOB, StreamOption, file_option, with_settings
from ..progress import working

if TYPE_CHECKING:
    from ...monitoring.event_record import EventRecord

app = typer.Typer()
_TIME = "A date, a date and time, or seconds. It is in UTC unless it states a zone."


@app.command(rich_help_panel="Watch")
@with_settings(*JOB)
def events(
    settings: Settings,
    stream: StreamOption = None,
    out: Annotated[
        Path | None,
        file_option(help="A .csv, .xlsx, .jsonl or .parquet file. Default: a table, or JSON Lines in a pipe."),
    ] = None,
    sources: Annotated[
        list[str] | None, typer.Option("--source", metavar="NAME", help="Only this source. May be repeated.")
    ] = None,
    labels: Annotated[
        list[str] | None,
        typer.Option("--label", metavar="NAME", help="Only this class, or `unknown` or `problem`. May be repeated."),
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help=f"Only those that end later. {_TIME}")] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those that start earlier. A date includes that day.")
    ] = None,
) -> None:
    """List the events in all the samples that the job holds, by the serving version and people's labels."""
    from ...datasets.output.writer import write_json_lines, write_tables
    from ...ledger.ledger import Ledger
    from ...ledger.stores.streams import SqlStreams
    from ...messaging.topics import open_topics
    from ...monitoring.event_filter import EventFilter
    from ...monitoring.event_record import read_record
    from ..event_view import show_events

    with Ledger(settings) as ledger, open_topics(settings, ledger, create=False) as topics, working() as show:
        name, streams = ledger.choose_stream(stream), SqlStreams(ledger)
        wanted = streams.read(name, lambda work: EventFilter.of(work, labels or [], since, until))
        show("Predicting the samples that the job holds")
        record = streams.read(name, lambda work: read_record(work, topics, sources or ()), snapshot=False)
    if record.version and (absent := [source for source in sources or () if source not in record.sources]):
        raise LabelsieveError(f"{name!r} holds no sample of {absent[0]!r:.80}; `status --by source` lists its sources")
    table = wanted.apply(record.events)
    if out:
        write_tables(out, [table])
        say(f"Wrote {counted(len(table), 'event')} to {out}.")
    elif sys.stdout.isatty():
        show_events(table)
    else:
        write_json_lines(sys.stdout.buffer, [table])
        sys.stdout.flush()
    if record.unpredicted:
        warn(f"left out {counted(record.unpredicted, 'sample')} that version {record.version} cannot predict")
    err.print(printable(_reach(record)), style="dim", soft_wrap=True)


def _reach(record: "EventRecord") -> str:
    """Return a sentence on the time and the samples that the record covers."""
    from ...monitoring.event_text import moment

    if not record.version:
        return "There is no model yet, so only problems of sensors can be listed."
    if record.first is None or record.last is None:
        return "The job holds no sample with a source and a time that its model can predict."
    return (
        f"The record reaches back to {moment(record.first)} and up to {moment(record.last)}:"
        f" {counted(record.samples, 'sample')}, under version {record.version}."
    )
