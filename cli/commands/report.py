"""`labelsieve report`."""

from pathlib import Path
from typing import Annotated

import typer

from ...schemas.settings import Settings
from ..console import err, say
from ..options import JOB, file_option, with_settings

app = typer.Typer()


@app.command(rich_help_panel="Watch")
@with_settings(*JOB, "price")
def report(
    settings: Settings,
    out: Annotated[Path, file_option(help="The page to write.")] = Path("labelsieve-report.html"),
    stream: Annotated[str | None, typer.Option(help="Give details of this stream alone.")] = None,
) -> None:
    """Write one self-contained HTML page on what the labels bought."""
    from rich.progress import Progress

    from ...ledger.ledger import Ledger
    from ...monitoring.report.page import write_report

    with Ledger(settings) as ledger, Progress(console=err, transient=True, disable=not err.is_terminal) as progress:
        only = None if stream is None else ledger.choose_stream(stream)
        write_report(
            ledger, out, only=only, track=lambda streams: progress.track(streams, description="Reading streams")
        )
    say(f"Wrote {out}")
