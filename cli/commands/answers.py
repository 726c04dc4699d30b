"""`labelsieve answers`."""

import json
import sys
import time
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Column, Table

from ...datasets.columns import Columns
from ...schemas.errors import LabelsieveError
from ...schemas.label_sets import label_text
from ...schemas.partition import NO_STREAM
from ...schemas.settings import Settings
from ...schemas.wording import counted
from ..console import err, out, printable, say, warn
from ..editing import editing
from ..options import JOB, StreamOption, file_argument, file_option, with_columns, with_settings
from ..sheets import ForceOption, protect_answers

if TYPE_CHECKING:
    from ...vendors.importing import Import

app = typer.Typer()
answers = typer.Typer(no_args_is_help=True)
app.add_typer(answers, name="answers", help="Import answers, find wrong ones, retract them.", rich_help_panel="Label")


@answers.command("import")
@with_settings(*JOB)
@with_columns("id", "label", "annotator", "time", "start", "end", numbers=None)
def import_answers(
    settings: Settings,
    columns: Columns,
    file: Annotated[Path, file_argument(help="CSV, xlsx, JSON Lines, or an export from Label Studio.")],
    annotator: Annotated[str | None, typer.Option(help="Who answered, for rows that do not say.")] = None,
    stream: Annotated[str | None, typer.Option(help="The stream of rows that give only a sample_id.")] = None,
    revert: Annotated[bool, typer.Option("--revert", help="Also send answers that were corrected since.")] = False,
) -> None:
    """Send a file's answers to the job. A blank label leaves its request open; importing twice changes nothing."""
    from ...ledger.ledger import Ledger
    from ...messaging.topics import open_topics
    from ...schemas.codecs.answers import answer_message
    from ...vendors.answer_files import Defaults, read_answers
    from ...vendors.importing import plan_import

    with Ledger(settings) as ledger, open_topics(settings, ledger, create=False) as topics:
        has_one_stream = sum(name != NO_STREAM for name in ledger.stream_names()) == 1
        defaults = Defaults(annotator, ledger.choose_stream(stream) if stream or has_one_stream else None)
        entries = list(read_answers(file, defaults, columns))
        if entries and not any(entry.answer or entry.problem for entry in entries):
            raise LabelsieveError(f"{file}: no row has a label; if they are in another column, give --label-column")
        plan = plan_import(entries, columns, ledger, topics, time.time(), revert=revert)
        topics.send([answer_message(answer) for answer in plan.new])
    for verdict, rows in (("rejected", plan.rejected), ("passed over", plan.passed_over)):
        for place, reason in rows:
            warn(f"{file}, {place}: {verdict}: {reason}")
    say(_summary(plan))
    if plan.rejected and not (plan.new or plan.known or plan.passed_over):
        raise LabelsieveError(f"{file}: every answer was rejected")


def _summary(plan: "Import") -> str:
    """Return what became of a file's rows, as in `12 labels imported, 3 left blank.`"""
    skips = sum(answer.status == "skipped" for answer in plan.new)
    periods = sum(len(answer.periods or ()) for answer in plan.new)
    if periods:
        imported = f"{counted(len(plan.new) - skips, 'answer')} imported with {counted(periods, 'period')}"
    else:
        imported = f"{counted(len(plan.new) - skips, 'label')} imported"
    others = {
        "marked as skipped": skips,
        "already imported": plan.known,
        "left blank": plan.blank,
        "passed over": len(plan.passed_over),
        "rejected": len(plan.rejected),
    }
    return ", ".join([imported, *(f"{rows:,} {what}" for what, rows in others.items() if rows)]) + "."


@answers.command()
@with_settings(*JOB)
def doubts(
    settings: Settings,
    stream: StreamOption = None,
    top: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
    sheet: Annotated[
        Path | None, file_option("--out", help="Write them to a .csv or .xlsx file, to correct and import.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
    force: ForceOption = False,
) -> None:
    """List the labels that are most likely wrong. Each is judged by a model fitted without it."""
    from ...ledger.ledger import Ledger
    from ...messaging.topics import open_topics
    from ...vendors.request_sheet import check_sheet_name, write_sheet
    from ...vendors.reviewing import REVIEW_COLUMNS, doubted_labels

    with Ledger(settings) as ledger:
        if sheet:
            check_sheet_name(sheet)
        if sheet and sheet.exists() and not force:
            with open_topics(settings, ledger, create=False) as topics:
                protect_answers(sheet, ledger, topics)
        fits = count(1)
        with err.status("Fitting models that each leave out a fifth of the labels") as status:
            rows = doubted_labels(
                ledger, ledger.choose_stream(stream), top, lambda: status.update(f"Models fitted: {next(fits)}")
            )
    if as_json:
        sys.stdout.writelines(json.dumps(row) + "\n" for row in rows)
    else:
        _show_doubts(rows)
    if sheet:
        bought = [row for row in rows if row["request_id"]]
        write_sheet(sheet, bought, REVIEW_COLUMNS, settings.signed_buckets)
        told = f"Wrote {counted(len(bought), 'bought label')} to {sheet}. Fill in `label` where it should change."
        err.print(printable(told), soft_wrap=True)


def _show_doubts(rows: list[dict[str, Any]]) -> None:
    if not rows:
        say("No label looks wrong, or there are too few to judge by.")
        return
    headings = ("Sample", "Task", "Label", "Given by", "Label's chance", "Model says", "Confidence")
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None)
    for row in rows:
        source = ", ".join(row["given_by"]) or ("(no name)" if row["request_id"] else "(published)")
        if row.get("from_period"):
            source = f"a period of {source}" if row["given_by"] else "a period"
        label, suggested = (str(label_text(row[name])) for name in ("given", "suggested"))
        given = row["sample_id"], row["task"], label, source, f"{row['belief']:.0%}"
        table.add_row(*map(printable, (*given, suggested, f"{row['confidence']:.0%}")))
    out.print(table)


@answers.command()
@with_settings(*JOB)
def retract(
    settings: Settings,
    annotator: Annotated[str | None, typer.Option(help="Whose labels. '' means those that name nobody.")] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="ID", help="A request's, sample's or period's id. May be repeated."),
    ] = None,
    stream: Annotated[str | None, typer.Option(help="Only in this stream.")] = None,
) -> None:
    """Take labels out of training: an annotator's, those of some requests, or an annotator's on those requests."""
    from ...messaging.edits.retracting import retract_labels

    if annotator is None and not ids:
        raise LabelsieveError("say what to retract with --annotator NAME, --id ID or both")
    with editing(settings) as editor:
        counts = retract_labels(
            editor, stream and editor.ledger.choose_stream(stream), annotator and annotator.strip(), ids
        )
    for name, labels in counts.items():
        say(f"Retracted {counted(labels, 'label')} in {name}.")
    say(
        "A label that one of them had overruled stands again. The next version is fitted without them."
        if counts
        else "There was no label left to retract."
    )
