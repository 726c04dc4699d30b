"""`labelsieve requests`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ...features.previews.addresses import PLOT
from ...schemas.label_sets import NONE_OF_THESE
from ...schemas.records import LabelRequest
from ...schemas.settings import Settings
from ...schemas.wording import counted
from ..console import say
from ..options import JOB, file_argument, with_settings
from ..sheets import ForceOption, protect_answers

app = typer.Typer()
requests = typer.Typer(no_args_is_help=True)
app.add_typer(requests, name="requests", help="Hand open requests to people who label.", rich_help_panel="Label")


@requests.command()
@with_settings(*JOB)
def export(
    settings: Settings,
    out: Annotated[Path, file_argument(help="The .csv or .xlsx file to write.")],
    stream: Annotated[str | None, typer.Option(help="Only this stream's requests.")] = None,
    annotator: Annotated[
        str | None, typer.Option(help="Fill in this name, and leave out the requests that it has answered.")
    ] = None,
    time_zone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Show the stretches' times in this zone. Default: UTC.")
    ] = None,
    force: ForceOption = False,
) -> None:
    """Write the open requests to a spreadsheet, with an empty label column to fill in."""
    from ...ledger.ledger import Ledger
    from ...messaging.topics import open_topics
    from ...vendors.importing import still_open
    from ...vendors.readable_times import zone_named
    from ...vendors.request_sheet import check_sheet_name, is_workbook, request_columns, write_sheet
    from ...vendors.stretch_rows import with_stretches

    check_sheet_name(out)
    zone = zone_named(time_zone)
    with Ledger(settings) as ledger, open_topics(settings, ledger, create=False) as topics:
        if not force:
            protect_answers(out, ledger, topics)
        wanted = still_open(ledger, topics, stream and ledger.choose_stream(stream), annotator)
        rows = with_stretches(ledger, wanted, zone, with_pictures=is_workbook(out))
    rows = [row | {"annotator": annotator} for row in rows]
    write_sheet(out, rows, request_columns(out, rows), settings.signed_buckets)
    say(f"Wrote {counted(len(wanted), 'open request')} to {out}.")
    if not wanted:
        say("Nothing is waiting for a label. `labelsieve status` says why.")
        return
    needs_name = not annotator and any(request["votes"] > 1 for request in wanted)
    columns = "`label` and `annotator`" if needs_name else "`label`"
    say(f"Fill in {columns}, or put an x under `skip`. Then run: labelsieve answers import {out}")
    _explain(wanted, has_stretches=any(row.get("shown_from") for row in rows), draws_plots=is_workbook(out))


def _explain(wanted: Sequence[LabelRequest], *, has_stretches: bool, draws_plots: bool) -> None:
    """Say how to fill in what is special about these requests."""
    if has_stretches:
        say(
            "A label alone is for the picked window. To label more of the stretch, fill in `start` and `end` too, "
            "and add a row with the same `request_id` for each further period."
        )
    if not draws_plots and any(PLOT.search(request["uri"] or "") for request in wanted):
        say("Its links to plots open while `labelsieve preview` runs. An .xlsx file shows the plots themselves.")
    if any(request.get("multi_label") for request in wanted):
        say(f"Write several classes as a;b, and no class as {NONE_OF_THESE}.")
