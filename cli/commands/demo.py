"""`labelsieve demo`."""

import signal
from typing import Annotated

import typer

from ...pipelines.beam_import import import_beam
from ...schemas.settings import Settings
from ..console import out
from ..options import PICKING, with_settings

app = typer.Typer()


@app.command(rich_help_panel="Start")
@with_settings("home", "bootstrap_servers", *PICKING)
def demo(
    settings: Settings,
    no_vendor: Annotated[
        bool, typer.Option("--no-vendor", help="Leave the requests for a person to answer, and run until Ctrl-C.")
    ] = False,
    sensors: Annotated[
        bool, typer.Option("--sensors", help="Go from a made-up fleet's raw readings to events instead.")
    ] = False,
) -> None:
    """Watch the job learn handwritten digits from a simulated vendor, beside random picks."""
    from ...messaging.retry import STOPPING

    if sensors and no_vendor:
        raise typer.BadParameter("the demo of sensors always has a simulated annotator", param_hint="--no-vendor")
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: STOPPING.set())
    title = "from raw readings to events" if sensors else "learning to read handwritten digits from few labels"
    out.print(f"labelsieve demo: {title}", style="bold")
    with out.status("Loading Apache Beam"):
        import_beam()
        from ..demo_view import run_demo
        from ..sensor_demo_view import run_sensor_demo

    has_finished = run_sensor_demo(settings) if sensors else run_demo(settings, simulate_vendor=not no_vendor)
    if not has_finished:
        raise typer.Exit(128 + signal.SIGINT)
