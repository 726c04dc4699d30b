"""`labelsieve classes`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from ...schemas.settings import Settings
from ..console import say
from ..listing import JsonOption, print_json, print_table
from ..options import JOB, StreamOption, with_settings
from ..progress import counted

if TYPE_CHECKING:
    from ...ledger.stores.streams import StreamTransaction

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
        rows = ledger.streams()[1:] if stream is None else [ledger.stream(stream)]
    found = [
        (row.name, task, name, state.counts[name], [old for old, new in state.renamed.items() if new == name])
        for row in rows
        for task, state in row.stats.classes.items()
        for name in classes_of(task, row.stats, row.settings).offered
    ]
    if as_json:
        print_json([dict(zip(("stream", "task", "class", "labels", "old_names"), each, strict=True)) for each in found])
    elif found:
        headings = "stream", "task", "class", ">labels", "old names"
        print_table(headings, ((*each[:3], f"{each[3]:,}", ", ".join(each[4])) for each in found))
    else:
        say("There are no classes yet. They come with the first labels.")


@classes.command()
@with_settings(*JOB)
def rename(settings: Settings, old: str, new: str, stream: StreamOption = None, task: _Task = None) -> None:
    """Give a class another name. Answers under the old one still land in it."""
    from ...ledger.class_edits import rename_class

    moved = _edit(settings, stream, lambda step: rename_class(step, task, old, new))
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
    from ...ledger.class_edits import merge_classes

    moved = _edit(settings, stream, lambda step: merge_classes(step, task, old, into))
    say(f"Moved {counted(moved, 'label')} into {into!r}. The next version is fitted on the merged class.")


@classes.command()
@with_settings(*JOB)
def drop(settings: Settings, name: str, stream: StreamOption = None, task: _Task = None) -> None:
    """Take a class away. Its samples lose their labels, and are not bought again."""
    from ...ledger.class_edits import drop_class

    lost = _edit(settings, stream, lambda step: drop_class(step, task, name))
    say(f"Dropped {name!r} and its {counted(lost, 'label')}. `labelsieve labels import` can label those samples anew.")


def _edit(settings: Settings, stream: str | None, act: "Callable[[StreamTransaction], int]") -> int:
    from ...ledger.ledger import Ledger
    from ...ledger.stores.streams import StreamStore

    with Ledger(settings) as ledger:
        return StreamStore(ledger).run(ledger.choose_stream(stream), act)
