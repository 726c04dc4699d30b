"""Finds what a path names in a decoded record. Each path is compiled once, into a function."""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from ..errors import BadRecord
from ..paths import EACH_ITEM, ROOTS, FieldPath
from .samples import parse_any_json

ABSENT: Any = object()
"""What is found where a record has no such field. A null is None."""

Scope = tuple[Any, ...]
"""A record's parts in the order of `ROOTS`. For each loop that is entered, the item and its name or position follow."""
Finder = Callable[[Any], Any]

_BOUNDARY = re.compile(r"\.|(?<=[^.])(?=\[\d{1,9}\])")
"""Where one step of a path ends: at the dot of `acc.x`, or before the bracket of `axes[0]`."""
_POSITION = re.compile(r"(?:(\d{1,9})|\[(\d{1,9})\])(?:\.(?=.)|(?=\[)|$)")
"""A first step that is a position in a list, as in `0.x` or `[0].x`."""


def item_place(depth: int) -> int:
    """Return where a scope holds the item of its `depth`th loop, counted from 1."""
    return len(ROOTS) + 2 * (depth - 1)


def scope_finder(path: FieldPath, *, refuse_positions: bool = False) -> Callable[[Scope], Any]:
    """Compile a path into a function of a scope that has entered all of the path's loops."""
    place = item_place(len(path.loops)) if path.loops else ROOTS.index(path.root)
    find = finder(path.steps, path.text if refuse_positions else None)
    name = path.steps
    if not name or _BOUNDARY.search(name):
        return lambda scope: find(scope[place])

    def find_field(scope: Scope) -> Any:
        # Most paths are one name, and are found for every reading, so they save the call.
        value = scope[place]
        return value.get(name, ABSENT) if type(value) is dict else find(value)

    return find_field


@cache
def finder(steps: str, refusing_for: str | None = None) -> Finder:
    """Compile steps such as `acc.axes.0` into a function that follows them, also into text that holds JSON.

    A name that has dots in it beats the nested fields that it could also mean. With `refusing_for`, which is the whole
    path, a position in a list of objects raises BadRecord.
    """
    if not steps:
        return _itself
    splits = [(steps[: cut.start()], steps[cut.end() :]) for cut in _BOUNDARY.finditer(steps)]
    nested = [(name, finder(rest, refusing_for)) for name, rest in splits if rest]
    in_list = _position_finder(steps, refusing_for)

    def find(value: Any) -> Any:
        if type(value) is dict:
            if steps in value:
                return value[steps]
            for name, find_rest in nested:
                if name in value:
                    return None if value[name] is None else find_rest(value[name])
            return ABSENT
        if isinstance(value, list | memoryview):
            return in_list(value)
        return ABSENT if (content := opened(value)) is value else find(content)

    return find


def opened(value: Any) -> Any:
    """Return the object or list that text or bytes hold as JSON, and any other value as it is."""
    if type(value) in (str, bytes) and isinstance(content := _parsed(value), dict | list):
        return content
    return value


@lru_cache(maxsize=2)
def _parsed(text: str | bytes) -> Any:
    """Return parsed JSON, or None.

    The cache serves the paths that lead into one text, so no caller may change the result.
    """
    try:
        return parse_any_json(text.encode() if isinstance(text, str) else text)
    except BadRecord:
        return None


def _itself(value: Any) -> Any:
    return value


def _position_finder(steps: str, refusing_for: str | None) -> Finder:
    """Compile steps that start with a position into a function of a list."""
    match = _POSITION.match(steps)
    if not match:
        return lambda _: ABSENT
    position, find_rest = int(match[1] or match[2]), finder(steps[match.end() :], refusing_for)

    def find(items: Any) -> Any:
        if refusing_for and len(items) and type(items[0]) is dict:
            raise BadRecord(
                "bad_field",
                f"{refusing_for} takes one place in a list of objects, which would mix tags or lose readings;"
                f" write {EACH_ITEM} in place of {position}, and set channel and value if the objects name their tags",
            )
        if position >= len(items):
            return ABSENT
        return None if items[position] is None else find_rest(items[position])

    return find
