"""A label is one text: a class's name, or for a set of classes their sorted names as a JSON list."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from pydantic_core import from_json, to_json

NONE_OF_THESE = "(none of these)"
"""How people give the empty set, where nothing at all would be a blank."""

_BRACKETED = re.compile(r"\[(.*)\]", re.DOTALL)
_ITEM = re.compile(r""""([^"]*)"|'([^']*)'|([^\s,][^,]*)""")
"""An item of a printed list, in either quotes or in none."""


def set_text(names: Iterable[str]) -> str:
    """Return the label of a set of classes."""
    return to_json(sorted(set(names))).decode()


def label_text(label: str | list[str] | None) -> str | None:
    """Return a record's label, which may be a list, as one text."""
    return set_text(label) if isinstance(label, list) else label


def label_value(label: str | None) -> str | list[str] | None:
    """Return a label as records give it: a class's name, or a list of names."""
    return list(members(label)) if is_set(label) else label


def is_set(label: str | None) -> bool:
    """Return whether a label is a set of classes."""
    return label is not None and label.startswith("[") and _listed(label) is not None


def members(label: str | None) -> tuple[str, ...]:
    """Return the classes that a label names."""
    if label is None:
        return ()
    listed = _listed(label) if label.startswith("[") else None
    return (label,) if listed is None else listed


def printed_list(cell: str) -> list[str] | None:
    """Return the items of a list as data frames write it, such as `['a', 'b']`, `['a' 'b']` or `[1, 2]`, or None."""
    bracketed = _BRACKETED.fullmatch(cell.strip())
    if not bracketed:
        return None
    items = ("".join(groups).strip() for groups in _ITEM.findall(bracketed[1]))
    return [item for item in items if item]


@lru_cache(maxsize=4_096)
def _listed(label: str) -> tuple[str, ...] | None:
    with suppress(ValueError):
        names = from_json(label)
        if all(type(name) is str for name in names):
            return tuple(names)
    return None
