"""`labelsieve bridge`."""

import os
import signal
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

import typer
from pydantic import SecretStr

from ...schemas.errors import LabelsieveError, Outage
from ...schemas.settings import Settings
from ..console import say
from ..options import JOB, file_option, with_settings

app = typer.Typer()
bridge = typer.Typer(no_args_is_help=True)
app.add_typer(bridge, name="bridge", help="Connect the job to a labelling tool.", rich_help_panel="Label")

_TOKEN_VARIABLE = "LABEL_STUDIO_API_KEY"


@bridge.command("label-studio")
@with_settings(*JOB)
def label_studio(
    settings: Settings,
    url: Annotated[str, typer.Option(envvar="LABEL_STUDIO_URL", help="The server.")] = "http://localhost:8080",
    token_file: Annotated[
        Path | None, file_option(help=f"Holds a personal or legacy token. Default: the variable {_TOKEN_VARIABLE}.")
    ] = None,
    title: Annotated[str, typer.Option(help="What the titles of new projects start with.")] = "labelsieve",
    every: Annotated[float, typer.Option(min=0.1, max=86_400, help="Seconds between rounds.")] = 5,
    once: Annotated[bool, typer.Option("--once", help="Do one round and exit.")] = False,
    fetch_pictures: Annotated[
        bool, typer.Option(help="Try each picture's address, and hold its task back until it loads.")
    ] = True,
) -> None:
    """Send requests to Label Studio as tasks, and bring its answers, corrections and skips back."""
    from ...messaging.retry import with_retries
    from ...messaging.topics import open_topics
    from ...vendors.label_studio.bridge import Bridge
    from ...vendors.label_studio.client import Client

    with (
        closing(Client(url, _token(token_file))) as client,
        open_topics(settings, create=False) as topics,
        closing(Bridge(client, topics, settings, title, say, fetch_pictures=fetch_pictures)) as link,
    ):
        if once:
            link.exchange()
            return
        # It may be killed at any point, so it need not wait for a server that hangs.
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(signal_number, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            say(f"Bridging to {client.url}. Stop with Ctrl-C.")
            while True:
                try:
                    link.exchange()
                except Outage as outage:
                    say(f"Paused: {outage}")
                    with_retries(link.exchange)
                    say(f"The server is back. Bridging to {client.url} again.")
                time.sleep(every)


def _token(file: Path | None) -> SecretStr:
    """Never from a flag: other users can read a command line."""
    try:
        token = file.read_text("utf-8-sig", "replace") if file else os.environ.get(_TOKEN_VARIABLE)
    except OSError as error:
        # Without the name, which may be the token itself, given by mistake.
        raise LabelsieveError(f"--token-file: {error.strerror}") from None
    if token is None:
        raise LabelsieveError(f"set {_TOKEN_VARIABLE} or pass --token-file; the token is under Account & Settings")
    return SecretStr(token.strip())
