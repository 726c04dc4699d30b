"""`labelsieve streams`."""

import sys
from typing import Annotated

import typer

from ...schemas.errors import LabelsieveError
from ...schemas.settings import Settings
from ...schemas.wording import counted
from ..console import say
from ..editing import editing
from ..options import JOB, with_settings

streams = typer.Typer(no_args_is_help=True, help="Remove a stream or a task.")
app = typer.Typer()
app.add_typer(streams, name="streams", rich_help_panel="Control")


@streams.command()
@with_settings(*JOB)
def remove(
    settings: Settings,
    name: str,
    task: Annotated[str | None, typer.Option(help="Remove only this task of the stream.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Go on even if paid labels would go.")] = False,
) -> None:
    """Remove a stream or task with its labels and models. Its spend and the ids asked about stay on record."""
    from ...schemas.edits import Removal
    from ...stages.edits.removal import paid_labels

    with editing(settings) as editor:
        name = editor.ledger.choose_stream(name)
        what = f"the stream {name!r}" if task is None else f"the task {task!r} of {name!r}"
        paid = editor.edit(name, lambda work: ([], paid_labels(work, task)))
        say(f"Removing {what} takes {counted(paid, 'paid label')} with it.")
        if paid and not (yes or (sys.stdin.isatty() and typer.confirm("Remove it?"))):
            raise LabelsieveError("nothing was removed; `labelsieve labels export` saves the labels, and --yes goes on")
        editor.edit(name, lambda _: ([Removal(task=task)], None))
    say(f"Removed {what}. New samples under that name would start it afresh.")
