"""`labelsieve holdout`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...datasets.columns import Columns
from ...schemas import limits
from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings
from ..console import say, warn
from ..editing import editing
from ..listing import JsonOption, print_json, print_table
from ..options import JOB, ExtractorOption, StreamOption, file_argument, with_columns, with_settings
from ..progress import counted

if TYPE_CHECKING:
    from ...stages.work import StreamWork

holdout = typer.Typer(no_args_is_help=True, help="Keep labelled samples by which new versions are judged.")
app = typer.Typer()
app.add_typer(holdout, name="holdout", rich_help_panel="Control")
_MOST_WARNINGS = 10


@holdout.command()
@with_settings(*JOB)
@with_columns()
def add(
    settings: Settings,
    columns: Columns,
    file: Annotated[Path, file_argument(help="Samples with their labels, as `publish --with-labels` takes them.")],
    stream: StreamOption = None,
    split: Annotated[str | None, typer.Option(metavar="NAME", help="Take only this split, such as test.")] = None,
    extractor: ExtractorOption = None,
) -> None:
    """Add samples that are never trained on or bought. A version that does worse on them is kept back."""
    from ...datasets.reader import PLACE
    from ...messaging.file_publisher import check_file_labels, known_tasks, publish_file
    from ...messaging.publisher import Publisher
    from ...schemas.sample_input import to_samples
    from ...stages.edits.holdout import propose
    from ...stages.edits.imports import GivenLabel

    with editing(
        settings, create=stream is not None and settings.ledger is None and not (settings.home / "ledger.db").exists()
    ) as editor:
        name = editor.ledger.choose_stream(None) if stream is None else stream
        own, added = settings.for_stream(name), []
        if not check_file_labels(file, columns, own):
            raise LabelsieveError(f"{file}: no row has a label; name their column with --label-column")

        def take_labels(table: Any) -> None:
            if len(table) > limits.HOLDOUT or table["label"].null_count:
                problem = "a row has no label" if table["label"].null_count else f"it has over {limits.HOLDOUT:,} rows"
                raise LabelsieveError(f"{file}: {problem}; give only the rows to hold out, or name them with --split")
            rows = to_samples(table)[0].select(["id", "label", "task", "unknown_classes"]).to_pydict().values()
            given = [
                GivenLabel(f"{file}, {place}", sample, label, task, None, tuple(unknown or ()))
                for place, sample, label, task, unknown in zip(table[PLACE].to_pylist(), *rows, strict=True)
            ]
            editor.ledger.register(name, force=True)
            added.append(editor.edit(name, partial(propose, given=given)))

        with Publisher(name, settings) as publisher:
            options: dict[str, Any] = {
                "with_labels": True,
                "split": split,
                "extractor": extractor,
                "take_labels": take_labels,
            }
            tasks = known_tasks(settings, name, publisher)
            sent = list(publish_file(publisher, file, columns, limits.HOLDOUT + 1, own, tasks=tasks, **options))
        total = editor.ledger.stream(name).stats.review.holdout_samples
    faults = [fault for each in sent for fault in each.faults]
    for fault in faults[:_MOST_WARNINGS]:
        warn(f"{file}, {fault}")
    if len(faults) >= sum(each.rows for each in sent):
        raise LabelsieveError(f"{file}: none of its rows can be used")
    say(f"Added {counted(sum(added), 'sample')} to the holdout set of {name}, which has {total:,}.")


@holdout.command("list")
@with_settings(*JOB)
def list_samples(settings: Settings, stream: StreamOption = None, as_json: JsonOption = False) -> None:
    """Count the held-out samples by class. --json lists each."""
    from collections import Counter

    from ...ledger.ledger import Ledger
    from ...ledger.stores.streams import SqlStreams
    from ...schemas.label_sets import label_value

    with Ledger(settings) as ledger:
        name = ledger.choose_stream(stream)
        rows = SqlStreams(ledger).read(name, _held_out)
    if as_json:
        print_json([{"id": sample, "task": task, "label": label_value(label)} for sample, task, label in rows])
    elif rows:
        counts = sorted(Counter(row[1:] for row in rows).items())
        print_table(("task", "label", ">samples"), ((*pair, f"{count:,}") for pair, count in counts))
    else:
        say(f"{name} has no holdout set. `labelsieve holdout add FILE` makes one.")


@holdout.command()
@with_settings(*JOB)
def remove(
    settings: Settings,
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="A sample's id. May be repeated.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole set.")] = False,
    stream: StreamOption = None,
) -> None:
    """Take samples out of the holdout set. Its labels for them are not learnt, and they are still never bought."""
    from ...stages.edits.holdout import release

    if bool(ids) == everything:
        raise LabelsieveError("say what to remove with either --id ID or --all")
    with editing(settings) as editor:
        name = editor.ledger.choose_stream(stream)
        count = editor.edit(name, partial(release, ids=ids or None))
    say(f"Removed {counted(count, 'sample')} from the holdout set of {name}.")


def _held_out(work: "StreamWork") -> list[tuple[str, str, str]]:
    from ...labeling.history import held_out_label

    samples = work.labels.find(work.labels.held_out()).values()
    found = (
        (each.sample_id, each.task, work.kind(each.task).current_text(held_out_label(each.history))) for each in samples
    )
    return sorted((sample, task, label) for sample, task, label in found if label is not None)
