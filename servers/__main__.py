"""`make kafka`."""

import signal
import sys
from pathlib import Path

import typer

from labelsieve.schemas.errors import LabelsieveError
from servers.kafka import Kafka

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.callback()
def servers() -> None:
    """Run servers on loopback until Ctrl-C. Their data stays in --folder."""


@app.command()
def kafka(port: int = 9092, folder: Path = Path(".servers")) -> None:
    """One Apache Kafka broker."""
    print("Starting Kafka. The first start fetches its jars.", flush=True)
    with Kafka(folder / "kafka", port) as broker:
        print(f"Kafka is ready. Ctrl-C stops it. Try:\n  labelsieve demo --bootstrap-servers {broker.address}")
        sys.stdout.flush()
        broker.process.wait()
        raise LabelsieveError(f"Kafka stopped; see {broker.log}")


for each in (signal.SIGTERM, signal.SIGHUP):
    signal.signal(each, signal.default_int_handler)
try:
    app(prog_name="python -m servers")
except LabelsieveError as error:
    sys.exit(f"error: {error}")
