"""`labelsieve pause` and `labelsieve resume`."""

from typing import Annotated

import typer

from ...schemas.settings import Settings
from ..console import say
from ..editing import editing
from ..options import JOB, StreamOption, with_settings

app = typer.Typer()

_AllOption = Annotated[bool, typer.Option("--all", help="Every stream that the job has now.")]


@app.command(rich_help_panel="Control")
@with_settings(*JOB)
def pause(settings: Settings, stream: StreamOption = None, everything: _AllOption = False) -> None:
    """Stop a stream's spending. It still predicts, and learns from answers."""
    for name in _switch(settings, stream, everything, paused=True):
        say(f"Paused {name}: it asks for no more labels until `labelsieve resume`. Open requests stay open.")


@app.command(rich_help_panel="Control")
@with_settings(*JOB)
def resume(settings: Settings, stream: StreamOption = None, everything: _AllOption = False) -> None:
    """Let a paused stream spend again."""
    for name in _switch(settings, stream, everything, paused=False):
        say(f"Resumed {name}: it may ask for labels again.")


def _switch(settings: Settings, stream: str | None, everything: bool, *, paused: bool) -> list[str]:
    from ...schemas.edits import Pause

    if everything and stream is not None:
        raise typer.BadParameter("give --stream or --all, not both")
    with editing(settings) as editor:
        names = (everything and editor.ledger.named_streams()) or [editor.ledger.choose_stream(stream)]
        editor.edit_together(dict.fromkeys(names, lambda _: ([Pause(paused=paused)], None)))
    return names
