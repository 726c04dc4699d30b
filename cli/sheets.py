"""What the commands that write and read spreadsheets share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..datasets.columns import Columns
from ..schemas.errors import LabelsieveError
from ..schemas.wording import counted

if TYPE_CHECKING:
    from ..ledger.ledger import Ledger
    from ..messaging.topics.interface import Topics

_UNNAMED = "unnamed"
"""Stands in for the stream of a row that gives only a sample_id, which could be of any stream."""
ForceOption = Annotated[bool, typer.Option("--force", help="Overwrite a file whose answers were not imported.")]


def protect_answers(path: Path, ledger: "Ledger", topics: "Topics") -> None:
    """Refuse to write over somebody's work."""
    from ..vendors.answer_files import Defaults, read_answers
    from ..vendors.importing import Knowledge, targets_of

    try:
        entries = list(read_answers(path, Defaults(stream=_UNNAMED), Columns(day_first=True))) if path.is_file() else []
    except LabelsieveError:
        return
    streams = ledger.stream_names()
    entries += [
        entry._replace(answer=entry.answer.model_copy(update={"stream": stream}))
        for entry in entries
        if entry.answer and not entry.answer.request_id and entry.answer.stream == _UNNAMED
        for stream in streams
    ]
    if unsent := Knowledge(ledger, topics, targets_of(entries)).count_unheard(entries):
        raise LabelsieveError(
            f"{path} holds {counted(unsent, 'answer')} not yet imported; run `answers import` first, or pass --force"
        )
