"""The syntax of a path, which says where a field stands in a record of someone else's topic."""

import re
from difflib import get_close_matches
from typing import NamedTuple

ROOTS = MESSAGE, KEY, HEADERS, TIMESTAMP = "$", "$key", "$headers", "$timestamp"
"""The parts of a Kafka record. A path that names none of them starts in the message."""
EACH_ITEM, EACH_FIELD = "[*]", "*"

_FIRST_STEP = re.compile(r"[^.\[]*")
_WILDCARD = re.compile(r"(\.?\[\*?\]|(?:^|\.)\*(?=$|[.\[]))")
"""The `[*]` of `rows[*].x`, the `[]` of `rows[]`, or the `.*` of `tags.*.value`."""


class Loop(NamedTuple):
    """A wildcard, and the steps that lead to its list or object from the wildcard before it."""

    steps: str
    wildcard: str


class FieldPath(NamedTuple):
    """A parsed path. `steps` are those after the last wildcard.

    `data.rows[*].acc.x` has one loop, over the items of `data.rows`, and then the steps `acc.x`.
    """

    text: str
    root: str
    loops: tuple[Loop, ...]
    steps: str

    @property
    def plain_steps(self) -> str:
        """All its steps, without the wildcards."""
        return ".".join(filter(None, [*(loop.steps for loop in self.loops), self.steps]))

    def lies_in(self, loops: tuple[Loop, ...]) -> bool:
        """Return whether the path starts with these loops."""
        return self.loops[: len(loops)] == loops


def parse_path(text: str) -> FieldPath:
    """Split a path at its wildcards. Raises ValueError."""
    if not text:
        raise ValueError("a path cannot be empty")
    root, rest = _split_root(text)
    # The parts are steps and wildcards in turn.
    parts = _WILDCARD.split(rest)
    if any(part and part[0] not in ".[" for part in parts[2::2]):
        raise ValueError(f"{text!r} needs a dot after {EACH_ITEM}")
    steps = [parts[0], *(part.removeprefix(".") for part in parts[2::2])]
    wildcards = [EACH_ITEM if part.endswith("]") else EACH_FIELD for part in parts[1::2]]
    if wildcards and root != MESSAGE:
        raise ValueError(f"{text!r} has a {wildcards[0]} outside the message")
    if rest and root == TIMESTAMP:
        raise ValueError(f"{TIMESTAMP} is a number, so nothing can follow it (got {text!r})")
    return FieldPath(text, root, tuple(map(Loop, steps, wildcards)), steps[-1])


def _split_root(text: str) -> tuple[str, str]:
    """Return the part of the record in which a path starts, and the rest of the path."""
    rest = _FIRST_STEP.sub("", text, count=1)
    first = text.removesuffix(rest)
    if first in ROOTS:
        return first, rest.removeprefix(".")
    # Other names that start with a dollar, such as `$id`, are fields of the message.
    meant = get_close_matches(first.lower(), ROOTS[1:], 1, 0.65) if first.startswith("$") else []
    if meant:
        raise ValueError(f"write {meant[0]} for that part of the record, or $.{text} for a field of the message")
    return MESSAGE, text
