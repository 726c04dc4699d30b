"""`labelsieve labels`."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...datasets.columns import Columns, listed
from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings
from ..console import say, warn
from ..editing import editing
from ..log_view import warn_of_gaps
from ..options import JOB, StreamOption, file_argument, with_columns, with_settings
from ..progress import counted, working

if TYPE_CHECKING:
    from ...messaging.edits.editor import Editor
    from ...schemas.edits import Change
    from ...stages.work import StreamWork
    from ...vendors.answer_files import FileLabel
    from ...vendors.periods import LogImport

labels = typer.Typer(no_args_is_help=True, help="Export, correct and erase labels.")
app = typer.Typer()
app.add_typer(labels, name="labels", rich_help_panel="Label")


@labels.command()
@with_settings(*JOB)
def export(
    settings: Settings,
    out: Annotated[Path, file_argument(help="The .parquet, .csv, .xlsx or .jsonl file to write.")],
    stream: Annotated[str | None, typer.Option(help="Only this stream's labels.")] = None,
    pseudo: Annotated[bool, typer.Option("--pseudo-labels", help="Add the model's own confident labels.")] = False,
    lacking: Annotated[
        bool, typer.Option("--missing-features", help="Only labels that lack the newest extractor's features.")
    ] = False,
    periods: Annotated[
        bool, typer.Option("--periods", help="Write the periods that stand, in place of the samples.")
    ] = False,
) -> None:
    """Write every human label that stands, with its sample. `publish --with-labels` takes the file as it is."""
    import pyarrow as pa

    from ...datasets.output.writer import write_tables
    from ...ledger.ledger import Ledger
    from ...ledger.queries.label_export import labels_of, schema_for

    if periods:
        if pseudo or lacking:
            raise LabelsieveError("--periods writes no samples, so it takes no --pseudo-labels or --missing-features")
        _export_periods(settings, out, stream)
        return
    count = 0
    with Ledger(settings) as ledger, working() as show:
        rows = ledger.streams()[1:] if stream is None else [ledger.stream(stream)]
        schema = schema_for((row.stats for row in rows), named=any(map(ledger.columns, rows)))

        def tables() -> Iterator[pa.Table]:
            nonlocal count
            yield schema.empty_table()
            for row in rows:
                for table in labels_of(ledger, row, schema, lacking=lacking, pseudo=pseudo):
                    count += len(table)
                    show(f"Wrote {counted(count, 'label')}")
                    yield table

        write_tables(out, tables())
    say(f"Wrote {counted(count, 'label')} to {out}.")
    if sum(row.stats.labels > 0 for row in rows) > 1:
        say("It holds several streams, which `publish` would make one. --stream exports them apart.")


def _export_periods(settings: Settings, out: Path, stream: str | None) -> None:
    from ...datasets.output.writer import write_tables
    from ...ledger.ledger import Ledger
    from ...ledger.stores.streams import SqlStreams
    from ...vendors.period_export import periods_table, standing_rows

    with Ledger(settings) as ledger:
        names = ledger.named_streams() if stream is None else [ledger.choose_stream(stream)]
        table = periods_table({name: SqlStreams(ledger).read(name, standing_rows) for name in names})
    write_tables(out, [table])
    say(f"Wrote {counted(len(table), 'period')} to {out}.")


@labels.command("import")
@with_settings(*JOB)
@with_columns("id", "label", "annotator", "time", "source", "start", "end", numbers=None)
def import_labels(
    settings: Settings,
    columns: Columns,
    file: Annotated[Path, file_argument(help="Has `label`, and `id` or else `start`, `end` and perhaps `source`.")],
    stream: Annotated[
        str | None, typer.Option(help="The stream, in place of the file's or the job's only one.")
    ] = None,
    source: Annotated[
        str | None, typer.Option(help="The source of periods that name none, if the stream has several.")
    ] = None,
) -> None:
    """Set or correct labels by id or period. They overrule bought and published ones. A bad row changes nothing."""
    from ...vendors.answer_files import read_file_labels
    from ...vendors.periods import plan_log_import

    rows = read_file_labels(file, columns)
    if not (filled := [row for row in rows if row.given.label]):
        raise LabelsieveError(f"{file}: no row has a label")
    # A log may come before its readings, and so before its stream.
    may_be_first = stream and all(row.period for row in filled)
    with editing(settings, create=bool(may_be_first) and _lacks_local_ledger(settings)) as editor, working() as show:
        if stream and may_be_first and stream not in editor.ledger.named_streams():
            _add_stream(
                editor, stream, has_sources=bool(source) or all(row.period.source for row in filled if row.period)
            )
        by_stream = _by_stream(editor, filled, stream)
        show("Looking for the samples that the file labels")
        logs = {
            name: plan_log_import(editor, name, own, source)
            for name, own in by_stream.items()
            if any(row.period for row in own)
        }
        proposals = {name: partial(_propose, rows=own, log=logs.get(name)) for name, own in by_stream.items()}
        changed = sum(editor.edit_together(proposals).values())
        unchanged = sum(not row.period for row in filled) - changed
        for name, log in logs.items():
            new, same = editor.streams.run(name, log.label_earlier_samples)
            changed, unchanged = changed + new, unchanged + same
    for log in logs.values():
        warn_of_gaps(log)
    rest = {"unchanged": unchanged, "left blank": len(rows) - len(filled)}
    told = f"{counted(changed, 'label')} set{''.join(f', {count:,} {what}' for what, count in rest.items() if count)}."
    say(f"{_periods_imported(list(logs.values()))} {told}" if logs else told)


def _lacks_local_ledger(settings: Settings) -> bool:
    return settings.ledger is None and not (settings.home / "ledger.db").exists()


def _add_stream(editor: "Editor", stream: str, *, has_sources: bool) -> None:
    from pydantic import ValidationError

    from ...schemas.errors import describe
    from ...schemas.records import Envelope

    try:
        Envelope(stream=stream)
    except ValidationError as error:
        raise LabelsieveError(describe(error)) from None
    if not has_sources:
        raise LabelsieveError(f"there is no stream {stream!r} yet, so give the log's --source or --source-column")
    if others := editor.ledger.named_streams():
        warn(f"{stream!r} is a new stream; the job had only {listed(others)}")
    editor.ledger.register(stream, force=True)


def _by_stream(editor: "Editor", rows: list["FileLabel"], stream: str | None) -> dict[str, list["FileLabel"]]:
    by_stream = defaultdict(list)
    names: dict[str | None, str] = {stream: editor.ledger.choose_stream(stream)} if stream else {}
    for row in rows:
        if (named := stream or row.stream) not in names:
            try:
                names[named] = editor.ledger.choose_stream(named)
            except LabelsieveError as error:
                advice = "; for a log that comes before its readings, give --stream" if row.period else ""
                raise LabelsieveError(f"{row.given.place}: {error}{advice}") from None
        by_stream[names[named]].append(row)
    return by_stream


def _propose(work: "StreamWork", rows: list["FileLabel"], log: "LogImport | None") -> tuple[list["Change"], int]:
    """Return a stream's changes, and how many labels they change by id."""
    from ...stages.edits.imports import propose

    by_id, changed = propose(work, [row.given for row in rows if not row.period])
    return [*(log.propose(work) if log else ()), *by_id], changed


def _periods_imported(logs: list["LogImport"]) -> str:
    imported = counted(sum(len(log.rows) for log in logs), "period")
    standing = sum(log.standing for log in logs)
    return f"{imported} imported, {standing:,} already there." if standing else f"{imported} imported."


@labels.command()
@with_settings(*JOB)
def erase(
    settings: Settings,
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="A sample's id. May be repeated.")] = None,
    sources: Annotated[
        list[str] | None, typer.Option("--source", metavar="NAME", help="All samples of a source. May be repeated.")
    ] = None,
    stream: StreamOption = None,
) -> None:
    """Remove samples' text, picture, features and label for good. What was spent on them stays on record."""
    from ...messaging.edits.erasing import erase_samples

    if not (ids or sources):
        raise LabelsieveError("say what to erase with --id ID or --source NAME")
    local = not settings.bootstrap_servers and (settings.home / "topics.db").exists()
    # Samples may be waiting for a job that has never run.
    with editing(settings, create=local and _lacks_local_ledger(settings)) as editor:
        count, stats = erase_samples(editor, stream, ids or [], sources or [])
    rewritten = local and editor.topics is not None
    say(f"Erased {counted(count, 'sample')} from the ledger{' and the local topics' if rewritten else ''}.")
    if stats.backlog.prune_weights:
        when = "after `labelsieve models resume`" if stats.controls.pinned else "at the job's next fit"
        say(f"The weights of the versions that were fitted on them go {when}.")
    if not local:
        say("Kafka's topics keep their copies until retention drops them. The job passes over them.")
