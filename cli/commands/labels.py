"""`labelsieve labels`."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...datasets.columns import Columns
from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings
from ..console import say, warn
from ..editing import editing
from ..options import JOB, StreamOption, file_argument, with_columns, with_settings
from ..progress import counted, working

if TYPE_CHECKING:
    from ...messaging.editor import Editor
    from ...stages.edits.imports import GivenLabel
    from ...vendors.answer_files import FileLabel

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
) -> None:
    """Write every human label that stands, with its sample. `publish --with-labels` takes the file as it is."""
    import pyarrow as pa

    from ...datasets.writer import write_tables
    from ...ledger.ledger import Ledger
    from ...ledger.queries.label_export import labels_of, schema_for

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


@labels.command("import")
@with_settings(*JOB)
@with_columns("id", "label", "annotator", "time", "source", "start", "end", numbers=None)
def import_labels(
    settings: Settings,
    columns: Columns,
    file: Annotated[Path, file_argument(help="Has `label`, and `id` or else `source`, `start` and `end`.")],
    stream: Annotated[
        str | None, typer.Option(help="The stream, in place of the file's or the job's only one.")
    ] = None,
) -> None:
    """Set or correct labels by id or period. They overrule bought and published ones. A bad row changes nothing."""
    from ...stages.edits.imports import propose
    from ...vendors.answer_files import read_file_labels

    rows = read_file_labels(file, columns)
    if not (filled := [row for row in rows if row.given.label]):
        raise LabelsieveError(f"{file}: no row has a label")
    blank = len(rows) - len(filled)
    with editing(settings) as editor:
        by_stream = {name: _by_id(editor, name, own) for name, own in _by_stream(editor, filled, stream).items()}
        if not any(by_stream.values()):
            raise LabelsieveError(
                f"{file}: no period holds a sample that the job has taken in; check the sources and --time-zone"
            )
        changed = sum(
            editor.edit_together({name: partial(propose, given=own) for name, own in by_stream.items()}).values()
        )
    rest = {"unchanged": sum(map(len, by_stream.values())) - changed, "left blank": blank}
    say(f"{counted(changed, 'label')} set{''.join(f', {count:,} {what}' for what, count in rest.items() if count)}.")


def _by_stream(editor: "Editor", rows: list["FileLabel"], stream: str | None) -> dict[str, list["FileLabel"]]:
    by_stream = defaultdict(list)
    names: dict[str | None, str] = {stream: editor.ledger.choose_stream(stream)} if stream else {}
    for row in rows:
        if (named := stream or row.stream) not in names:
            try:
                names[named] = editor.ledger.choose_stream(named)
            except LabelsieveError as error:
                raise LabelsieveError(f"{row.given.place}: {error}") from None
        by_stream[names[named]].append(row)
    return by_stream


def _by_id(editor: "Editor", stream: str, rows: list["FileLabel"]) -> list["GivenLabel"]:
    from ...vendors.periods import samples_inside

    labels = [row.given for row in rows if not row.period]
    if len(labels) < len(rows):
        with working() as show:
            show("Looking for the samples of each period")
            inside, empty = samples_inside(editor, stream, rows)
        labels += inside
        if empty:
            warn(f"{counted(len(empty), 'period')} held no sample, the first in {empty[0]}")
    return labels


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
    from ...vendors.erasing import erase_samples

    if not (ids or sources):
        raise LabelsieveError("say what to erase with --id ID or --source NAME")
    local = not settings.bootstrap_servers and (settings.home / "topics.db").exists()
    # Samples may be waiting for a job that has never run.
    with editing(
        settings, create=local and settings.ledger is None and not (settings.home / "ledger.db").exists()
    ) as editor:
        count, stats = erase_samples(editor, stream, ids or [], sources or [])
    rewritten = local and editor.topics is not None
    say(f"Erased {counted(count, 'sample')} from the ledger{' and the local topics' if rewritten else ''}.")
    if stats.backlog.prune_weights:
        when = "after `labelsieve models resume`" if stats.controls.pinned else "at the job's next fit"
        say(f"The weights of the versions that were fitted on them go {when}.")
    if not local:
        say("Kafka's topics keep their copies until retention drops them. The job passes over them.")
