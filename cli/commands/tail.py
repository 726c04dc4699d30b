"""`labelsieve tail`."""

import sys
from typing import Annotated

import typer
from pydantic_core import to_json

from ...schemas.errors import BadRecord
from ...schemas.records import Topic
from ...schemas.settings import Settings
from ..console import warn
from ..options import JOB, with_settings

app = typer.Typer()


@app.command(rich_help_panel="Watch")
@with_settings(*JOB)
def tail(
    settings: Settings,
    topic: Annotated[str, typer.Argument(help=f"One of {', '.join(Topic)}.")],
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing as records come.")] = False,
) -> None:
    """Print a topic from its start as JSON Lines, a line per row."""
    from ...messaging.topics import open_topics
    from ...schemas.codecs.outputs import rows_of

    name = topic if topic in list(Topic) else topic.removeprefix(settings.topic_prefix)
    if name not in list(Topic):
        raise typer.BadParameter(f"choose one of {', '.join(Topic)}", param_hint="TOPIC")
    with open_topics(settings, create=follow) as topics:
        record = None
        for record in topics.read(Topic(name), follow=follow):
            try:
                lines = [to_json(row, inf_nan_mode="null", fallback=str) + b"\n" for row in rows_of(record.value)]
            except BadRecord as error:
                warn(f"partition {record.partition.number}, offset {record.offset}: {error}")
                continue
            sys.stdout.buffer.writelines(lines)
            sys.stdout.buffer.flush()
    if record is None:
        warn(f"the topic {name} is empty so far")
