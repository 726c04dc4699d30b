"""What can be wrong with a sensor. Extract finds these problems, and they are events like any other."""

from typing import Literal, NamedTuple

ProblemKind = Literal["silent", "no_values", "rate"]


class Problem(NamedTuple):
    """One that has no `channel` is about all of them. `start` and `end` are on the source's own clock."""

    kind: ProblemKind
    channel: str | None
    start: float
    end: float | None = None
