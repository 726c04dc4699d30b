"""How the events of one class compare with the labelled ones."""

from collections.abc import Iterable
from typing import NamedTuple, Self


class EventCounts(NamedTuple):
    """True events are `found` or `missed`. Of the `predicted` ones, the `false` overlap no true event of their class.

    An event is found if a predicted one shares half of the samples that either of them has. `border_seconds` adds up
    the mean error at the start and end of each found one, and `hours` is the labelled time.
    """

    found: int
    missed: int
    predicted: int
    false: int
    border_seconds: float
    hours: float

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        """Add up the counts of several classes over the same labelled time."""
        found, missed, predicted, false, border_seconds, hours = zip(*parts, strict=True)
        return cls(sum(found), sum(missed), sum(predicted), sum(false), sum(border_seconds), max(hours))

    @property
    def f1(self) -> float:
        return 2 * self.found / (self.found + self.missed + self.predicted or 1)

    @property
    def false_an_hour(self) -> float:
        return self.false / self.hours

    @property
    def border_error(self) -> float | None:
        """The mean error at the borders of the events that were found, in seconds."""
        return self.border_seconds / self.found if self.found else None

    def as_dict(self) -> dict[str, float | None]:
        names = "found", "missed", "false", "false_an_hour", "border_error", "f1"
        return {name: getattr(self, name) for name in names}
