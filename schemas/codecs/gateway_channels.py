"""Finds the channels of one reading in a gateway's message, and tells their numbers from text."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from ..errors import BadRecord
from ..input_settings import VALUE_FIELDS, InputSettings
from ..paths import EACH_FIELD, EACH_ITEM, FieldPath
from .lookup import ABSENT, Scope, finder, opened, scope_finder
from .reading_fields import NUMBER_TYPES

Channels = dict[str, Any]
"""Values by name, as the message has them."""

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")
"""A number that is sent as text, in lower case: `-1.5e3`."""
_WORDS = {"true": 1.0, "false": 0.0, "": None, "null": None, "nan": None}
_LONGEST_NUMBER = 100


class ValueFinder:
    """Finds the values at one path of `channels` or `value`.

    `find` follows the path as far as it shares the loops that give the readings. `inner` has a finder for the steps
    after each further `*`.
    """

    def __init__(self, path: FieldPath, settings: InputSettings) -> None:
        self.path = path
        loops = settings.reading_loops()
        depth = max(depth for depth in range(len(loops) + 1) if path.lies_in(loops[:depth]))
        # Its other loops are over the fields of an object, and each field is a channel.
        steps, *inner = [*(loop.steps for loop in path.loops[depth:]), path.steps]
        start = path._replace(loops=path.loops[:depth], steps=steps)
        self.find = scope_finder(start, refuse_positions=True)
        self.inner = [finder(steps, path.text) for steps in inner]
        self._taken = taken_names(start, settings)

    def add(self, value: Any, name: str, channels: Channels) -> None:
        """Add the channels in a value that `find` gave, under `name`. A nested one is named as in `name.acc.x`."""
        if not (name or self.inner) and NUMBER_TYPES.issuperset(map(type, value.values())):
            # The usual object needs no walk.
            channels |= {field: number for field, number in value.items() if field not in self._taken}
        else:
            self._add(value, name, "", 0, channels)

    def only_field(self, value: Any) -> Any:
        """Return the one value under the path's `*`, as in {"doubleValue": 1.5}, or an object of several."""
        channels: Channels = {}
        self.add(value, "", channels)
        filled = {name: content for name, content in channels.items() if content is not None}
        if len(filled) > 1:
            return filled
        return next(iter(filled.values()), None) if channels else ABSENT

    def flattened(self, value: dict[str, Any], name: str) -> Channels:
        """Return the channels in an object that is past the path's last step."""
        channels: Channels = {}
        self._add(value, name, "", len(self.inner), channels)
        return channels

    def _add(self, value: Any, name: str, inner_name: str, level: int, channels: Channels) -> None:
        """Walk down a value that lies `level` objects deep, at `inner_name`, and add each leaf to `channels`."""
        in_loop = level < len(self.inner)
        if in_loop and not level:
            value = fields_of(value, self.path)
        if type(value) is dict:
            for field, content in value.items():
                field_name = f"{inner_name}.{field}" if inner_name else field
                if field_name not in self._taken:
                    content = self.inner[level](content) if in_loop else content
                    self._add(content, name, field_name, level + 1, channels)
        elif value is not ABSENT and not in_loop:
            channels[f"{name}.{inner_name}" if name and inner_name else name or inner_name] = value


def channels_finder(settings: InputSettings) -> Callable[[Scope, bool], Channels | None]:
    """Compile `fields.channels` into a function of a scope, which returns None if no path finds anything.

    Its second argument is whether the format has nulls. If not, a named channel that is absent is a missing value.
    """
    setting = settings.fields["channels"]
    finders = [ValueFinder(path, settings) for path in settings.paths("channels")]
    names = list(setting) if isinstance(setting, dict) else _default_names(finders)
    named = list(zip(names, finders, strict=True))
    is_one_path = isinstance(setting, str)

    def find(scope: Scope, has_nulls: bool) -> Channels | None:
        channels: Channels = {}
        is_found = False
        for name, value_finder in named:
            value = value_finder.find(scope)
            if is_one_path:
                value = opened(value)
            if value is ABSENT:
                if not (has_nulls or value_finder.inner):
                    channels[name] = None
            elif type(value) is dict or value_finder.inner:
                before = len(channels)
                value_finder.add(value, "" if is_one_path else name, channels)
                is_found = is_found or len(channels) > before or not value
            else:
                channels[name], is_found = value, True
        return channels if is_found else None

    return find


def fields_of(value: Any, path: FieldPath) -> dict[str, Any]:
    """Return the fields that a `*` of `path` goes over. Raises BadRecord."""
    value = opened(value)
    if isinstance(value, list | memoryview):
        raise BadRecord("bad_field", f"{path.text} meets a list; write {EACH_ITEM} in place of {EACH_FIELD}")
    return value if type(value) is dict else {}


def numbers_of(channels: Channels, text_fields: set[str]) -> Channels:
    """Return the channels that hold a number, a null or a list of those. Add the others' names to `text_fields`."""
    numbers = {}
    for name, value in channels.items():
        if type(value) is memoryview:
            value = value.tolist()
        number = _number_list(value) if type(value) is list else _number(value)
        if number is ABSENT:
            text_fields.add(name)
        else:
            numbers[name] = number
    return numbers


def numbers_within(value: Any) -> Iterator[float]:
    """Yield every number at any depth of a value, also of text that holds JSON."""
    waiting = [value]
    while waiting:
        value = opened(waiting.pop())
        if isinstance(value, dict | list | memoryview):
            waiting += value.values() if isinstance(value, dict) else value
        elif (number := _number(value)) not in (None, ABSENT):
            yield number


def _number(value: Any) -> Any:
    """Return a number, None for a missing one, or ABSENT for anything else."""
    if type(value) in NUMBER_TYPES:
        return value
    if type(value) is not str or len(value) > _LONGEST_NUMBER:
        return ABSENT
    text = value.strip().lower()
    return float(text) if _NUMBER.fullmatch(text) else _WORDS.get(text, ABSENT)


def _number_list(items: list[Any]) -> Any:
    """Return a list's numbers, in which a word is a missing value.

    One number is returned alone, a list of nulls as None, and a list of words as ABSENT.
    """
    if not NUMBER_TYPES.issuperset(map(type, items)):
        numbers = list(map(_number, items))
        items = [None if number is ABSENT else number for number in numbers]
        if items.count(None) == len(items):
            return ABSENT
    if items.count(None) == len(items):
        return None
    return items if len(items) > 1 else items[0]


def _default_names(finders: list[ValueFinder]) -> list[str]:
    """Name each path by its last step, or by all of it if two end alike. The fields under a `*` name themselves."""
    paths = [value_finder.path for value_finder in finders]
    names = [path.plain_steps.rpartition(".")[2] or path.text for path in paths]
    if len(set(names)) < len(paths):
        names = [path.text for path in paths]
    starred = [place for place, value_finder in enumerate(finders) if value_finder.inner]
    for place in starred:
        # Several, such as `acc.*` and `gyro.*`, could have fields of the same names.
        names[place] = paths[place].plain_steps if len(starred) > 1 else ""
    return names


def taken_names(start: FieldPath, settings: InputSettings) -> set[str]:
    """Return the names within the object at `start` that hold its source, time and so on, and so are no channels."""
    prefix = f"{start.steps}." if start.steps else ""
    others = settings.paths(*settings.fields.keys() - VALUE_FIELDS)
    beside = [path.steps for path in others if (path.root, path.loops) == (start.root, start.loops)]
    return {steps.removeprefix(prefix) for steps in beside if steps.startswith(prefix)}
