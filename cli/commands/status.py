"""`labelsieve status`."""

import time
from enum import StrEnum
from typing import Annotated

import typer

from ...schemas.settings import Settings
from ..listing import JsonOption, print_json
from ..options import JOB, with_settings

app = typer.Typer()


class Grouping(StrEnum):
    STREAM = "stream"
    SOURCE = "source"


@app.command(rich_help_panel="Watch")
@with_settings(*JOB, "price")
def status(
    settings: Settings,
    by: Annotated[
        Grouping, typer.Option(help="`source` lists the most unknown or least accurate first.")
    ] = Grouping.STREAM,
    as_json: JsonOption = False,
) -> None:
    """Show what each stream has bought and learnt, and why it is or is not asking."""
    from ...ledger.ledger import Ledger
    from ...monitoring.overview import read_overview
    from .. import status_view

    if by == Grouping.SOURCE:
        _by_source(settings, as_json=as_json)
        return
    with Ledger(settings) as ledger:
        job = read_overview(ledger, time.time())
    if as_json:
        print_json(status_view.as_json(job))
    else:
        status_view.show(job)


def _by_source(settings: Settings, *, as_json: bool) -> None:
    from ...ledger.ledger import Ledger
    from ...ledger.queries.sources import read_sources
    from .. import status_view

    with Ledger(settings) as ledger:
        found = {row.name: read_sources(ledger, row.name, row.stats, row.settings) for row in ledger.user_streams()}
    if as_json:
        print_json({stream: list(map(status_view.source_as_json, own)) for stream, own in found.items()})
    else:
        status_view.show_sources(found)
