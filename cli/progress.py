"""A sign of life for work whose length is not known beforehand."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.text import Text

from .console import err, printable

_LOG_EVERY_SECONDS = 10


@contextmanager
def working() -> Iterator[Callable[[str], None]]:
    """Yield a function that shows how far the work is: beside a spinner, or now and then as a line in a log."""
    shown_at = time.monotonic()
    with err.status("") as status:

        def show(text: str) -> None:
            nonlocal shown_at
            status.update(Text(printable(text)))
            if not err.is_terminal and time.monotonic() - shown_at > _LOG_EVERY_SECONDS:
                shown_at = time.monotonic()
                err.print(printable(text), soft_wrap=True)

        yield show
