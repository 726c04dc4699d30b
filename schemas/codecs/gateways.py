"""Reads the readings out of a message in a gateway's own shape, as `inputs.readings.fields` describes it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from .. import limits
from ..clock import in_seconds
from ..elements import GatewayMessage, ParsedReadings
from ..errors import BadRecord
from ..input_settings import VALUE_FIELDS, InputSettings, Paths
from ..paths import EACH_FIELD, EACH_ITEM, MESSAGE, FieldPath
from ..records import ReadingBurst
from .gateway_channels import Channels, ValueFinder, channels_finder, fields_of, numbers_of, numbers_within, taken_names
from .lookup import ABSENT, Scope, item_place, opened, scope_finder
from .reading_fields import NUMBER_TYPES, checked_name, checked_rate, parse_readings, top_channels

_OWN_FIELDS: dict[str, Paths] = {name: name for name in ReadingBurst.model_fields}
_SHOWN_FIELDS = 10

_Find = Callable[[Scope], Any]


class GatewayReader:
    """The paths of `inputs.readings`, compiled once. Without `fields`, they are those of labelsieve's own format."""

    def __init__(self, settings: InputSettings) -> None:
        self._is_own_format = not settings.fields
        self._settings = settings = settings.model_copy(update={"fields": settings.fields or _OWN_FIELDS})
        self._loops = settings.reading_loops()
        self._value_paths = settings.paths(*VALUE_FIELDS)
        self._loop_finders = self._compiled_loops()
        self._finders = [
            (name, find)
            for name in settings.fields
            if name not in VALUE_FIELDS
            for find in _field_finders(settings, name)
        ]
        self._defaults = settings.model_dump(include={"stream", "source"}, exclude_none=True)
        self._has_pairs = "value" in settings.fields
        self._values = [ValueFinder(path, settings) for path in settings.paths("value")]
        self._find_channels = None if self._has_pairs else channels_finder(settings)
        self._items_share_a_time = not self._in_each_item("time", "start")
        self._items_follow_a_rate = self._items_share_a_time and self._is_one_series()

    @property
    def reads_bare_values(self) -> bool:
        """Whether a message is one value and nothing else, so that it need not be JSON."""
        return self._settings.fields.get("value") == MESSAGE

    def read(self, record: Scope, *, has_nulls: bool = True) -> GatewayMessage:
        """Return the readings of a record, which may be none. Raises BadRecord if any part of it is bad."""
        if self._is_own_format and type(record[0]) is dict:
            with suppress(BadRecord):
                return self._as_on_our_topic(record[0])
            record = (_with_channels(record[0]), *record[1:])
        message, channels_found = GatewayMessage([], {}), []
        scopes = self._scopes(record)
        for scope in scopes:
            fields = self._fields(scope)
            channels = self._find_channels(scope, has_nulls) if self._find_channels else self._pair(scope, fields)
            if channels is not None:
                channels_found.append(channels)
                self._add_reading(scope, self._defaults | fields, channels, message)
            elif type(tag := fields.get("channel")) in (str, int):
                # It may keep its number elsewhere than at `value`.
                _note({str(tag)}, (self._defaults | fields).get("stream"), message)
        if scopes and not message.readings:
            self._check_nothing_is_lost(scopes, channels_found)
        if self._items_share_a_time:
            self._check_no_repeats(message.readings)
        return message

    def _as_on_our_topic(self, content: dict[str, Any]) -> GatewayMessage:
        """Read a message that labelsieve's own topic would take, which needs no paths. Raises BadRecord."""
        fields = self._defaults | content
        stream = checked_name(fields.get("stream"), "stream", limits.NAME_BYTES)
        if content.get("channels") is not None:
            return GatewayMessage([parse_readings(stream, fields, content["channels"])], {})
        channels, text_fields = top_channels(content)
        return GatewayMessage([parse_readings(stream, fields, channels)], {stream: text_fields})

    def _compiled_loops(self) -> list[Callable[[Scope], Iterable[tuple[Any, Any]]]]:
        """Return a function for each loop that gives readings, from the outermost."""
        path = next(path for path in self._value_paths if path.lies_in(self._loops))
        return [_items_finder(path, depth, self._settings) for depth in range(len(self._loops))]

    def _is_one_series(self) -> bool:
        """Return whether the innermost loop is over a list whose items share their source, channels and rate."""
        return self._loops[-1].wildcard == EACH_ITEM and not self._in_each_item("source", "channel", "rate")

    def _in_each_item(self, *fields: str) -> bool:
        """Return whether each reading has one of these fields for itself, as is so if there is no list."""
        return any(path.lies_in(self._loops) for path in self._settings.paths(*fields))

    def _scopes(self, record: Scope) -> list[Scope]:
        """Return a scope for each reading. A list that is absent gives one whose item is absent."""
        scopes = [record]
        for find_items in self._loop_finders:
            entered = ((*scope, item, name) for scope in scopes for name, item in find_items(scope))
            scopes = list(islice(entered, limits.BATCH_ROWS + 1))
            if len(scopes) > limits.BATCH_ROWS:
                raise BadRecord("too_large", f"the message lists more readings than the limit of {limits.BATCH_ROWS:,}")
        return scopes

    def _fields(self, scope: Scope) -> dict[str, Any]:
        """Return those of a reading's source, time and so on that are found, each by the first path that has it."""
        fields = {}
        for name, find in self._finders:
            value = find(scope)
            if value is not ABSENT and value is not None and name not in fields:
                fields[name] = value.tolist() if type(value) is memoryview else value
        return fields

    def _pair(self, scope: Scope, fields: dict[str, Any]) -> Channels | None:
        """Return the one channel of a name and value pair, or None if no path finds a value."""
        channels: Channels | None = None
        for value_finder in self._values:
            value = value_finder.find(scope)
            if value_finder.inner and value is not ABSENT:
                value = value_finder.only_field(value)
            if value is None:
                channels = {}
            elif value is not ABSENT:
                return self._named(scope, fields.get("channel"), value, value_finder)
        return channels

    def _named(self, scope: Scope, name: Any, value: Any, value_finder: ValueFinder) -> Channels:
        """Return a pair's value under its `name`. It may lack a name only if it holds no number."""
        if name is None:
            if next(numbers_within(value), None) is None:
                return {}
            raise self._nothing_at("channel", scope)
        name = checked_name(name, "channel", limits.NAME_BYTES)
        return value_finder.flattened(value, name) if type(value) is dict else {name: value}

    def _add_reading(self, scope: Scope, fields: dict[str, Any], channels: Channels, message: GatewayMessage) -> None:
        """Add one scope's channels to `message`, unless they are all missing."""
        if NUMBER_TYPES.issuperset(map(type, channels.values())):
            parts = [(channels, fields)]
        else:
            parts = self._split(channels, fields, message)
        for numbers, timing in parts:
            if list(numbers.values()).count(None) < len(numbers):
                message.readings.append(self._parsed(scope, timing, numbers))

    def _split(
        self, channels: Channels, fields: dict[str, Any], message: GatewayMessage
    ) -> list[tuple[Channels, dict[str, Any]]]:
        """Pass over text, and part the lists of numbers from the single ones. Return each part with its fields."""
        passed_over: set[str] = set()
        numbers = numbers_of(channels, passed_over)
        bursts = {name: value for name, value in numbers.items() if type(value) is list}
        singles = {name: value for name, value in numbers.items() if name not in bursts}
        times = fields.get("start", fields.get("time"))
        if self._has_pairs and self._loops and "rate" not in fields and type(times) is not list:
            # No setting could leave out a tag that holds an array, so it must not cost the other tags their readings.
            passed_over.update(bursts)
            numbers, bursts = singles, {}
        _note(passed_over, fields.get("stream"), message)
        if not bursts or all(value is None for value in singles.values()):
            return [(numbers, fields)]
        first_time = {"start": times[0]} if type(times) is list and times else {}
        return [(bursts, fields), (singles, fields | first_time)]

    def _parsed(self, scope: Scope, fields: dict[str, Any], numbers: Channels) -> ParsedReadings:
        for name in ("stream", "source"):
            if name not in fields:
                raise self._nothing_at(name, scope)
        if "time" not in fields and "start" not in fields:
            raise self._nothing_at("time" if "time" in self._settings.fields else "start", scope)
        readings = parse_readings(checked_name(fields["stream"], "stream", limits.NAME_BYTES), fields, numbers)
        if self._items_follow_a_rate and "rate" in fields and type(readings.values) is list:
            position = scope[-1]
            return readings._replace(times=readings.times + position / checked_rate(fields["rate"], position + 1))
        return readings

    def _check_nothing_is_lost(self, scopes: list[Scope], channels_found: list[Channels]) -> None:
        """Refuse a message that gave no reading, unless it is the gateway's and holds no number that could be one."""
        field = "value" if self._has_pairs else "channels"
        if channels_found and not self._is_own_format:
            if next(numbers_within(channels_found), None) is not None:
                raise BadRecord(
                    "bad_features",
                    f"{self._shown_paths(field)} finds numbers only within a list or a text; lead the path into it,"
                    f" with {EACH_ITEM} for a list of readings, or give a list of numbers a rate",
                )
            return
        described = list(map(self._fields, scopes))
        if not any(described) or set(numbers_within(scopes[0][0])) - set(numbers_within(described)):
            raise self._nothing_at(field, scopes[0])

    def _check_no_repeats(self, readings: list[ParsedReadings]) -> None:
        """Refuse a list whose items give a channel several values for the one time that stands outside it."""
        seen = set()
        for reading in readings:
            time = reading.times if type(reading.values) is list else reading.times[0]
            for channel in reading.channels:
                if (place := (reading.stream, reading.source, channel, time)) in seen:
                    raise BadRecord(
                        "bad_field",
                        f"the list gives the channel {channel!r:.80} several values at one time;"
                        f" give time a path through the list's {EACH_ITEM}, or set start and rate",
                    )
                seen.add(place)

    def _nothing_at(self, field: str, scope: Scope) -> BadRecord:
        """Return the error for a field whose paths find nothing."""
        reason = {"stream": "bad_envelope", "channels": "bad_features", "value": "bad_features"}.get(field, "bad_field")
        detail = f"there is nothing at {self._shown_paths(field)}"
        if type(content := scope[0]) is dict and content:
            detail += f"; the message's fields begin with {', '.join(list(content)[:_SHOWN_FIELDS]):.300}"
        return BadRecord(reason, detail)

    def _shown_paths(self, field: str) -> str:
        return f"{' or '.join(path.text for path in self._settings.paths(field)):.300} (fields.{field})"


def _field_finders(settings: InputSettings, field: str) -> list[_Find]:
    """Compile the paths of a field other than the values into functions of a scope, to try in turn."""
    finders = [_name_finder(path) or scope_finder(path) for path in settings.paths(field)]
    if isinstance(parts := settings.fields[field], dict):
        by_part = dict(zip(parts, finders, strict=True))
        return [lambda scope: _joined_time(by_part["seconds"](scope), by_part["nanos"](scope))]
    return finders


def _name_finder(path: FieldPath) -> _Find | None:
    """Compile a path that ends in `*`, which gives the name of each field. Any other gives None."""
    if path.steps or not path.loops or path.loops[-1].wildcard != EACH_FIELD:
        return None
    place = item_place(len(path.loops)) + 1
    return lambda scope: scope[place]


def _joined_time(seconds: Any, nanos: Any) -> float | None:
    if seconds is None or seconds is ABSENT:
        return None
    try:
        return float(in_seconds(float(seconds)) + (0 if nanos is None or nanos is ABSENT else float(nanos) / 1e9))
    except (ValueError, TypeError, OverflowError):
        raise BadRecord("bad_field", "the seconds and nanos of a time must be numbers") from None


def _items_finder(path: FieldPath, depth: int, settings: InputSettings) -> Callable[[Scope], Iterable[tuple[Any, Any]]]:
    """Compile one loop of a path into a function of a scope, which gives each item after its name or position."""
    steps, wildcard = path.loops[depth]
    container_path = path._replace(loops=path.loops[:depth], steps=steps)
    find, taken = scope_finder(container_path), taken_names(container_path, settings)

    def find_items(scope: Scope) -> Iterable[tuple[Any, Any]]:
        container = opened(find(scope))
        if container is None:
            return ()
        if container is ABSENT:
            return [(None, ABSENT)]
        if wildcard == EACH_FIELD:
            return ((name, item) for name, item in fields_of(container, path).items() if name not in taken)
        # Some gateways send one reading without a list around it.
        return enumerate(container if isinstance(container, list | memoryview) else [container])

    return find_items


def _note(names: set[str], stream: Any, message: GatewayMessage) -> None:
    """Note in `message` the names of fields that were passed over."""
    if names and type(stream) in (str, int):
        message.text_fields.setdefault(str(stream), set()).update(names)


def _with_channels(content: dict[str, Any]) -> dict[str, Any]:
    """Return a message in labelsieve's own format with `channels`. One without them has them at its top."""
    if content.get("channels") is not None:
        return content
    channels = {name: value for name, value in content.items() if name not in _OWN_FIELDS and type(value) is not dict}
    return content | {"channels": channels}
