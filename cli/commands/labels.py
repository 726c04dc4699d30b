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
from ...schemas.wording import counted
from ..console import say, warn
from ..editing import editing, lacks_local_ledger
from ..log_view import warn_of_gaps
from ..options import JOB, StreamOption, file_argument, with_columns, with_settings
from ..progress import working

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
        rows = ledger.user_streams(stream)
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

    rows = read_file_labels(file, columns)
    filled = [row for row in rows if row.given.label]
    if not filled:
        raise LabelsieveError(f"{file}: no row has a label")
    # A log may come before its readings, and so before its stream.
    may_make_stream = bool(stream) and all(row.period for row in filled)
    with editing(settings, create=may_make_stream and lacks_local_ledger(settings)) as editor, working() as show:
        if stream and may_make_stream and stream not in editor.ledger.named_streams():
            _add_stream(editor, stream, filled, source)
        by_stream = _by_stream(editor, filled, stream)
        show("Looking for the samples that the file labels")
        logs, changed, unchanged = _set_labels(editor, by_stream, source)
    for log in logs:
        warn_of_gaps(log)
    say(_summary(logs, changed, unchanged, blank=len(rows) - len(filled)))


def _set_labels(
    editor: "Editor", by_stream: dict[str, list["FileLabel"]], source: str | None
) -> tuple[list["LogImport"], int, int]:
    """Commit all streams' labels together. Return the logs of periods, and how many labels changed and did not."""
    from ...vendors.periods import plan_log_import

    logs = {
        stream: plan_log_import(editor, stream, rows, source)
        for stream, rows in by_stream.items()
        if any(row.period for row in rows)
    }
    proposals = {stream: partial(_propose, rows=rows, log=logs.get(stream)) for stream, rows in by_stream.items()}
    changed = sum(editor.edit_together(proposals).values())
    unchanged = sum(not row.period for rows in by_stream.values() for row in rows) - changed
    for stream, log in logs.items():
        changed_by_log, unchanged_by_log = editor.streams.run(stream, log.label_earlier_samples)
        changed += changed_by_log
        unchanged += unchanged_by_log
    return list(logs.values()), changed, unchanged


def _summary(logs: list["LogImport"], changed: int, unchanged: int, blank: int) -> str:
    labels_set = f"{counted(changed, 'label')} set"
    if unchanged:
        labels_set += f", {unchanged:,} unchanged"
    if blank:
        labels_set += f", {blank:,} left blank"
    return f"{_periods_imported(logs)} {labels_set}." if logs else f"{labels_set}."


def _add_stream(editor: "Editor", stream: str, log: list["FileLabel"], source: str | None) -> None:
    """Create a stream for a log of periods, which must name its sources since the stream has none yet."""
    from pydantic import ValidationError

    from ...schemas.errors import describe
    from ...schemas.records import Envelope

    try:
        Envelope(stream=stream)
    except ValidationError as error:
        raise LabelsieveError(describe(error)) from None
    if not (source or all(row.period.source for row in log if row.period)):
        raise LabelsieveError(f"there is no stream {stream!r} yet, so give the log's --source or --source-column")
    if others := editor.ledger.named_streams():
        warn(f"{stream!r} is a new stream; the job had only {listed(others)}")
    editor.ledger.register(stream, force=True)


def _by_stream(editor: "Editor", rows: list["FileLabel"], stream: str | None) -> dict[str, list["FileLabel"]]:
    """Group rows by their stream, which is `stream` if given, or else the row's own, or else the job's only one."""
    by_stream = defaultdict(list)
    names: dict[str | None, str] = {stream: editor.ledger.choose_stream(stream)} if stream else {}
    for row in rows:
        named = stream or row.stream
        if named not in names:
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
    with editing(settings, create=local and lacks_local_ledger(settings)) as editor:
        count, stats = erase_samples(editor, stream, ids or [], sources or [])
    rewritten = local and editor.topics is not None
    say(f"Erased {counted(count, 'sample')} from the ledger{' and the local topics' if rewritten else ''}.")
    if stats.backlog.prune_weights:
        when = "after `labelsieve models resume`" if stats.controls.pinned else "at the job's next fit"
        say(f"The weights of the versions that were fitted on them go {when}.")
    if not local:
        say("Kafka's topics keep their copies until retention drops them. The job passes over them.")
