"""`labelsieve migrate`."""

import typer

from ...schemas.settings import Settings
from ..console import say
from ..options import JOB, with_settings

app = typer.Typer()


@app.command(rich_help_panel="Control")
@with_settings(*JOB)
def migrate(settings: Settings) -> None:
    """Bring the ledger of an earlier release up to date, as `run` does. That release cannot open it afterwards."""
    from ...ledger.ledger import Ledger

    with Ledger(settings, migrate=True) as ledger:
        say(f"The ledger {ledger.database.name} is {'now' if ledger.database.migrated else 'already'} up to date.")
