"""The settings of a topic that others own: its name, and where labelsieve's fields stand in its records."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict, Field

from .paths import EACH_FIELD, EACH_ITEM, TIMESTAMP, FieldPath, Loop, parse_path
from .records import RAW_TOPICS, Answer, Envelope, Frame, Name, ReadingBurst, Sample

Paths = str | tuple[str, ...] | dict[str, str]
"""Where a field stands in a message of others: at one path, or in parts at several."""
VALUE_FIELDS = ("channels", "value")
"""The fields that hold the numbers of a reading."""

_KNOWN_FIELDS = {
    "samples": [*Sample.model_fields, *Envelope.model_fields, "samples"],
    "labels": list(Answer.model_fields),
    "readings": [*ReadingBurst.model_fields, "channel", "value"],
    "frames": list(Frame.model_fields),
}
_NEEDED_FIELDS = {
    "samples": {"stream", "id", "features"},
    "labels": {"label", "stream", "sample_id"},
    "readings": {"stream", "source"},
    "frames": {"stream", "source"},
}


class InputSettings(BaseModel):
    """A Kafka topic that others own, read beside one of the job's own and never written.

    `stream` and `source` stand for those of every message that names none.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    topic: str = Field(pattern=r"^[\w.-]+$", max_length=249)
    stream: Name | None = None
    source: Name | None = None
    fields: dict[str, Paths] = {}

    def paths(self, *names: str) -> list[FieldPath]:
        """Return the parsed paths of those of these fields that are set. Raises ValueError."""
        texts: list[str] = []
        for name in names:
            paths = self.fields.get(name, ())
            if isinstance(paths, str):
                texts.append(paths)
            else:
                texts += paths.values() if isinstance(paths, dict) else paths
        return list(map(parse_path, texts))

    def reads(self, *roots: str) -> bool:
        """Return whether any path starts in one of these parts of the record."""
        return any(path.root in roots for path in self.paths(*self.fields))

    def reading_loops(self) -> tuple[Loop, ...]:
        """Return the nested loops that give one reading on each turn of the innermost."""
        loops = [_reading_loops(name, path) for name in self.fields for path in self.paths(name)]
        return max(loops, key=len, default=())

    def check(self, name: str) -> None:
        """Check the settings as those of the input `name`. Raises ValueError."""
        if self.source and name not in RAW_TOPICS:
            raise ValueError(f"inputs.{name}.source: only readings and frames take it")
        if not self.fields:
            return
        for field in sorted(self.fields):
            try:
                self._check_field(name, field)
            except ValueError as error:
                raise ValueError(f"inputs.{name}.fields.{field}: {error}") from None
        self._check_needed_fields(name)
        if name == "readings":
            self._check_reading_fields()
            self._check_reading_loops()
            self._check_times_of_tags()

    def _check_needed_fields(self, name: str) -> None:
        named = {*self.fields, *(field for field in ("stream", "source") if getattr(self, field))}
        needed = {"label"} if "request_id" in named else _NEEDED_FIELDS[name]
        if missing := needed - named:
            raise ValueError(f"inputs.{name} needs {' and '.join(sorted(missing))}, as only the named fields are read")

    def _check_field(self, name: str, field: str) -> None:
        """Raise ValueError unless the input `name` has such a `field`, and its paths are of a form that it takes."""
        if field not in _KNOWN_FIELDS[name]:
            raise ValueError(f"no such field; choose from {', '.join(_KNOWN_FIELDS[name])}")
        paths, setting = self.paths(field), self.fields[field]
        if name != "readings":
            if looping := [path.text for path in paths if path.loops]:
                hint = "; name a list of samples in `samples`" if name == "samples" else ""
                raise ValueError(f"only readings take {EACH_ITEM} and {EACH_FIELD} (got {looping[0]!r}){hint}")
        elif not paths:
            raise ValueError("give at least one path")
        elif isinstance(setting, dict) and field in ("time", "start"):
            if setting.keys() != {"seconds", "nanos"}:
                raise ValueError("a time in two parts is a table of `seconds` and `nanos`")
        elif isinstance(setting, dict) and field != "channels":
            raise ValueError("give a path, or a list of paths to try in turn")

    def _check_reading_fields(self) -> None:
        if self.fields.keys() & {"channels", "channel", "value"} not in ({"channels"}, {"channel", "value"}):
            raise ValueError("inputs.readings.fields needs either channels, or both channel and value")
        if not self.fields.keys() & {"time", "start"}:
            raise ValueError(f"inputs.readings.fields needs time or start; the record's own time is {TIMESTAMP}")

    def _check_reading_loops(self) -> None:
        """Check that all paths go through the same lists, and that the innermost holds the values."""
        loops, values = self.reading_loops(), self.paths(*VALUE_FIELDS)
        holds_values = _any_lies_in(values, loops)
        for field in self.fields:
            for path in self.paths(field):
                path_loops = _reading_loops(field, path)
                if path_loops != loops[: len(path_loops)]:
                    raise ValueError(
                        f"inputs.readings.fields.{field}: {path.text!r} goes through another list than the other paths;"
                        f" a list of numbers needs no {EACH_ITEM}"
                    )
                if path_loops == loops and not holds_values:
                    raise ValueError(
                        f"inputs.readings.fields.{field}: {path.text!r} goes through a list that {values[0].text!r}"
                        " is not in; write each path from the top of the message"
                    )

    def _check_times_of_tags(self) -> None:
        """Refuse `channels = "tags.*.value"` with a time for each tag, as that would call them all "value"."""
        loops = self.reading_loops()
        loops_over_tags = bool(loops) and loops[-1].wildcard == EACH_FIELD
        has_own_times = any(path.steps and path.lies_in(loops) for path in self.paths("time", "start"))
        has_own_sources = _any_lies_in(self.paths("source"), loops)
        if "channels" in self.fields and loops_over_tags and has_own_times and not has_own_sources:
            raise ValueError(
                "inputs.readings.fields.channels: where each field has a time of its own, set value in its place,"
                f" and channel to the same path up to its {EACH_FIELD}"
            )


def _reading_loops(field: str, path: FieldPath) -> tuple[Loop, ...]:
    """Return the path's loops, without those at the end that only go over the values of one reading."""
    loops = path.loops
    while field in VALUE_FIELDS and loops and loops[-1].wildcard == EACH_FIELD:
        loops = loops[:-1]
    return loops


def _any_lies_in(paths: Iterable[FieldPath], loops: tuple[Loop, ...]) -> bool:
    return any(path.lies_in(loops) for path in paths)
