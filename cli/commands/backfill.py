"""`labelsieve backfill`."""

import typer

from ...schemas.settings import Settings
from ..console import say
from ..editing import editing
from ..options import JOB, StreamOption, with_settings

app = typer.Typer()


@app.command(rich_help_panel="Control")
@with_settings(*JOB)
def backfill(settings: Settings, stream: StreamOption = None) -> None:
    """Have the job predict, with the version that serves, all samples that their topic still holds."""
    from ...schemas.edits import Backfill
    from ...schemas.errors import NoModelYet

    with editing(settings) as editor:
        rows = editor.ledger.user_streams(stream)
        if not (names := [row.name for row in rows if row.stats.controls.serving]):
            raise NoModelYet("there is no model yet; once there is, the job predicts the samples that met none")
        editor.edit_together(dict.fromkeys(names, lambda _: ([Backfill()], None)))
        for row in editor.ledger.streams():
            if row.name in names:
                version = row.serving_version()
                say(f"The job will predict {row.name} again with version {version}, now or at its next start.")
