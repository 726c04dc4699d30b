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
    from ..ledger.ledger import Ledger
    from ..messaging.edits.editor import Editor

    with Ledger(settings, create=create) as ledger, Editor(ledger) as editor:
        yield editor
        if editor.problem:
            warn(f"the job will write this to the edits topic when it next runs, since {editor.problem}")
