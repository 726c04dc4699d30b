"""`labelsieve classes`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ...schemas.settings import Settings
from ...schemas.wording import counted
from ..console import say
from ..editing import editing
from ..listing import JsonOption, print_json, print_table
from ..options import JOB, StreamOption, with_settings

if TYPE_CHECKING:
    from ...stages.edits.apply import Proposal

classes = typer.Typer(no_args_is_help=True, help="List, rename, merge and drop classes.")
app = typer.Typer()
app.add_typer(classes, name="classes", rich_help_panel="Label")

_Task = Annotated[str | None, typer.Option(help="The task, if several have the class.")]


@classes.command("list")
@with_settings(*JOB)
def list_classes(
    settings: Settings,
    stream: Annotated[str | None, typer.Option(help="Only this stream.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the classes on offer, with their labels and earlier names."""
    from ...labeling.classes import classes_of
    from ...ledger.ledger import Ledger

    with Ledger(settings) as ledger:
        rows = ledger.user_streams(stream)
    listing = [
        (
            row.name,
            task,
            task_classes.table.entries[class_id].name,
            task_classes.table.counts.get(class_id, 0),
            task_classes.old_names(class_id),
        )
        for row in rows
        for task in row.stats.classes
        for task_classes in [classes_of(task, row.stats, row.settings)]
        for class_id in task_classes.offered
    ]
    if as_json:
        print_json(
            [dict(zip(("stream", "task", "class", "labels", "old_names"), cells, strict=True)) for cells in listing]
        )
    elif listing:
        headings = "stream", "task", "class", ">labels", "old names"
        print_table(headings, ((*cells[:3], f"{cells[3]:,}", ", ".join(cells[4])) for cells in listing))
    else:
        say("There are no classes yet. They come with the first labels.")


@classes.command()
@with_settings(*JOB)
def rename(settings: Settings, old: str, new: str, stream: StreamOption = None, task: _Task = None) -> None:
    """Give a class another name. Answers under the old one still land in it."""
    from ...stages.edits import classes as edits

    moved = _edit(settings, stream, lambda work: edits.rename(work, task, old, new))
    say(f"Renamed {old!r} to {new!r}, with its {counted(moved, 'label')}. The next version predicts the new name.")


@classes.command()
@with_settings(*JOB)
def merge(
    settings: Settings,
    old: Annotated[list[str], typer.Argument(metavar="CLASS")],
    into: Annotated[str, typer.Option(metavar="CLASS", help="One of them, another class, or a new name.")],
    stream: StreamOption = None,
    task: _Task = None,
) -> None:
    """Make several classes one. Answers under the old names still land in it."""
    from ...stages.edits import classes as edits

    moved = _edit(settings, stream, lambda work: edits.merge(work, task, old, into))
    say(f"Moved {counted(moved, 'label')} into {into!r}. The next version is fitted on the merged class.")


@classes.command()
@with_settings(*JOB)
def drop(settings: Settings, name: str, stream: StreamOption = None, task: _Task = None) -> None:
    """Take a class away. Its samples lose their labels, and are not bought again."""
    from ...stages.edits import classes as edits

    lost = _edit(settings, stream, lambda work: edits.drop(work, task, name))
    say(f"Dropped {name!r} and its {counted(lost, 'label')}. `labelsieve labels import` can label those samples anew.")


def _edit(settings: Settings, stream: str | None, propose: "Proposal[int]") -> int:
    with editing(settings) as editor:
        return editor.edit(editor.ledger.choose_stream(stream), propose)
