"""A label is one text: a class's name, or for a set of classes their sorted names as a JSON list."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from pydantic_core import from_json, to_json

NONE_OF_THESE = "(none of these)"
"""How people give the empty set, where nothing at all would be a blank."""

_QUOTED = r""""([^"]*)"|'([^']*)'"""


def set_text(names: Iterable[str]) -> str:
    return to_json(sorted(set(names))).decode()


def label_text(label: str | list[str] | None) -> str | None:
    return set_text(label) if isinstance(label, list) else label


def label_value(label: str | None) -> str | list[str] | None:
    """A label as records give it."""
    return list(members(label)) if is_set(label) else label


def is_set(label: str | None) -> bool:
    return label is not None and label.startswith("[") and _listed(label) is not None


def members(label: str | None) -> tuple[str, ...]:
    """The classes that a label names."""
    if label is None:
        return ()
    listed = _listed(label) if label.startswith("[") else None
    return (label,) if listed is None else listed


def printed_list(cell: str) -> list[str] | None:
    """The items of a cell such as `['a', 'b']`, `['a' 'b']` or `[1, 2]`, as data frames write a list."""
    if not (found := re.fullmatch(r"\[(.*)\]", cell.strip(), re.DOTALL)):
        return None
    return [item for parts in re.findall(rf"{_QUOTED}|([^\s,][^,]*)", found[1]) if (item := "".join(parts).strip())]


@lru_cache(maxsize=4_096)
def _listed(label: str) -> tuple[str, ...] | None:
    with suppress(ValueError):
        names = from_json(label)
        if all(type(name) is str for name in names):
            return tuple(names)
    return None
