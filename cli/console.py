"""Where commands write. Users' text is never read as markup."""

import re
from collections import Counter

from rich.console import Console

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: object) -> str:
    """Return text on one line, with control characters spelt out so that a terminal does not obey them."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(text))


def say(text: str) -> None:
    """Print a result on standard output."""
    out.print(printable(text), soft_wrap=True)


def warn(text: str) -> None:
    """Print a warning on standard error."""
    err.print(f"warning: {printable(text)}", style="yellow", soft_wrap=True)


def warn_of_left_out(left_out: Counter[str]) -> None:
    """Say how much was left out for each reason."""
    for what, count in (+left_out).items():
        warn(f"left out {what}: {count:,}")
