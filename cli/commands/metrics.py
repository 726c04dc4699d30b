"""`labelsieve metrics`."""

import signal
import sys
import threading
from typing import Annotated

import typer

from ...schemas.settings import Settings
from ..console import say
from ..options import JOB, with_settings

app = typer.Typer()


@app.command(rich_help_panel="Watch")
@with_settings(*JOB, "price")
def metrics(
    settings: Settings,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="The port to listen on; 0 takes a free one.")] = 9464,
    once: Annotated[bool, typer.Option("--once", help="Print the metrics and exit.")] = False,
) -> None:
    """Serve the job's metrics to Prometheus."""
    from ...monitoring.metrics import metrics_text, serve_metrics

    if once:
        sys.stdout.buffer.write(metrics_text(settings))
        return
    stopping = threading.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda *_: stopping.set())
    server = serve_metrics(settings, host, port)
    say(f"Serving metrics at http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics")
    stopping.wait()
    server.shutdown()
