"""`labelsieve run`."""

import signal
from typing import Annotated

import typer

from ...schemas.settings import Settings
from ..options import JOB, PICKING, SPENDING, with_settings

app = typer.Typer()


@app.command(rich_help_panel="Run")
@with_settings(*JOB, *PICKING, *SPENDING)
def run(
    settings: Settings,
    until_idle: Annotated[bool, typer.Option("--until-idle", help="Exit once the input is used up.")] = False,
) -> None:
    """Run the job: pick samples, request labels, learn from answers, predict."""
    from ...connectors.patience import STOPPING

    for each in (signal.SIGTERM, signal.SIGINT):
        signal.signal(each, lambda *_: STOPPING.set())
    from ...pipelines.job import run_in_process

    run_in_process(settings, until_idle=until_idle)
