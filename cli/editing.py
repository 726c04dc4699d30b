"""What the commands that change a job share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ..schemas.settings import Settings
from .console import warn

if TYPE_CHECKING:
    from ..messaging.edits.editor import Editor


@contextmanager
def editing(settings: Settings, *, create: bool = False) -> Iterator["Editor"]:
    """Open the ledger for edits, and warn afterwards if they could not be sent to the `edits` topic."""
    from ..ledger.ledger import Ledger
    from ..messaging.edits.editor import Editor

    with Ledger(settings, create=create) as ledger, Editor(ledger) as editor:
        yield editor
        if editor.problem:
            warn(f"the job will write this to the edits topic when it next runs, since {editor.problem}")


def lacks_local_ledger(settings: Settings) -> bool:
    """Return whether the ledger is the home's own, and no job has made it yet."""
    return settings.ledger is None and not (settings.home / "ledger.db").exists()
