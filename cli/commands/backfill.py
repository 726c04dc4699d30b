"""`labelsieve backfill`."""

import typer

from ...schemas.settings import Settings
from ..console import say, warn
from ..options import JOB, StreamOption, with_settings

app = typer.Typer()


@app.command(rich_help_panel="Control")
@with_settings(*JOB)
def backfill(settings: Settings, stream: StreamOption = None) -> None:
    """Have the job predict, with the version that serves, all samples that their topic still holds."""
    from ...ledger.ledger import Ledger
    from ...ledger.stores.sharding import read_again
    from ...schemas.errors import NoModelYet

    with Ledger(settings) as ledger:
        names = ledger.named_streams() if stream is None else [ledger.choose_stream(stream)]
        rows = [row for row in ledger.streams() if row.name in names and row.stats.model_version]
        if not rows:
            raise NoModelYet("there is no model yet; once there is, the job predicts the samples that met none")
        for row in rows:
            with ledger.database.writing() as connection:
                read_again(connection, row.name, "backfill")
            say(
                f"The job will predict {row.name} again with version {row.serving_version()}, now or at its next start."
            )
            if row.pinned:
                warn(f"version {row.pinned} is pinned, so these rows carry a lower model_version than some before them")
